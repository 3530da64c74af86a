"""Results, kept by what was measured: the checkpoint's identity and the item. Names play no part."""

import hashlib
import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Protocol

from stepscope.service.database import Database
from stepscope.service.evaluation.measuring import Result
from stepscope.service.evaluation.suites import Item, Suite
from stepscope.service.settings import home

FILE = "evaluations.sqlite"
METHOD = 2  # raise it when a measure changes its meaning, and older results are measured again

_TABLES = (
    "CREATE TABLE results (identity TEXT, item TEXT, result TEXT NOT NULL, PRIMARY KEY (identity, item))",
    # For reports: the owner's latest suite of each name. For Ray: what a source held when last seen.
    "CREATE TABLE suites (name TEXT PRIMARY KEY, items TEXT NOT NULL, max_tokens INTEGER NOT NULL, at REAL NOT NULL)",
    "CREATE TABLE checkpoints (files TEXT PRIMARY KEY, identity TEXT NOT NULL)",
)


def item_key(item: Item, max_tokens: int) -> str:
    asked = [METHOD, item.prompt, item.expected, item.choices, None if item.choices else max_tokens]
    return hashlib.sha256(json.dumps(asked).encode()).hexdigest()[:32]


class Results(Protocol):
    def results(self, identity: str) -> dict[str, Result]:
        """By item key."""

    def save(self, identity: str, results: Mapping[str, Result]) -> None: ...


class InMemory:
    """For a visitor's own suite, of which nothing is written to disk."""

    def __init__(self) -> None:
        self._results: dict[str, dict[str, Result]] = {}

    def results(self, identity: str) -> dict[str, Result]:
        return dict(self._results.get(identity, {}))

    def save(self, identity: str, results: Mapping[str, Result]) -> None:
        self._results.setdefault(identity, {}).update(results)


class Store:
    def __init__(self) -> None:
        self._database = Database(home() / FILE, _TABLES)

    def results(self, identity: str) -> dict[str, Result]:
        with self._database.reading() as connection:
            rows = connection.execute("SELECT item, result FROM results WHERE identity = ?", (identity,))
            return {item: Result(**json.loads(result)) for item, result in rows}

    def save(self, identity: str, results: Mapping[str, Result]) -> None:
        rows = [(identity, item, json.dumps(asdict(result))) for item, result in results.items()]
        with self._database.writing() as connection:
            connection.executemany("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", rows)

    def note_suite(self, suite: Suite, max_tokens: int) -> None:
        items = json.dumps([[i.prompt, i.expected, i.choices, i.category] for i in suite.items])
        name = suite.name.encode(errors="replace").decode()  # a file's name need not be text
        with self._database.writing() as connection:
            row = (name, items, max_tokens, time.time())
            connection.execute("INSERT OR REPLACE INTO suites VALUES (?, ?, ?, ?)", row)

    def suites(self) -> list[tuple[Suite, int]]:
        """Newest first, each with its length of reply."""
        with self._database.reading() as connection:
            rows = connection.execute(
                "SELECT name, items, max_tokens FROM suites ORDER BY at DESC"
            ).fetchall()
        return [(Suite(name, _items(json.loads(items))), max_tokens) for name, items, max_tokens in rows]

    def note_checkpoint(self, files: str, identity: str) -> None:
        if self.identity(files) != identity:
            with self._database.writing() as connection:
                connection.execute("INSERT OR REPLACE INTO checkpoints VALUES (?, ?)", (files, identity))

    def identity(self, files: str) -> str | None:
        with self._database.reading() as connection:
            row = connection.execute("SELECT identity FROM checkpoints WHERE files = ?", (files,)).fetchone()
        return row and str(row[0])


def _items(rows: Sequence[list]) -> tuple[Item, ...]:
    return tuple(
        Item(prompt, tuple(right), tuple(choices), category) for prompt, right, choices, category in rows
    )
