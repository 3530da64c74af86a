"""The owner's latest suite of each name, kept so that a report can find its stored results again."""

import json
import sqlite3
import time
from collections.abc import Sequence
from dataclasses import astuple, replace
from typing import Any, NamedTuple

from engines.events import Message, ToolCall
from stepscope.service.database import Database, rows_of_earlier
from stepscope.service.settings import home
from stepscope.suites.items import Item, Suite

FILE = "suites.sqlite"
_TABLES = (
    "CREATE TABLE suites (name TEXT PRIMARY KEY, items TEXT NOT NULL, max_tokens INTEGER NOT NULL, "
    "at REAL NOT NULL, graders TEXT NOT NULL)",
)


class StoredSuite(NamedTuple):
    suite: Suite
    max_tokens: int | None
    graders: Sequence[str] = ()  # the names of their metrics


class SuiteStore:
    def __init__(self) -> None:
        self._database = Database(home() / FILE, _TABLES, fill=self._copy_earlier_file)

    def save(self, stored: StoredSuite) -> None:
        items = json.dumps([astuple(item) for item in stored.suite.items])
        name = stored.suite.name.encode(errors="replace").decode()  # a file's name need not be text
        row = (name, items, stored.max_tokens or 0, time.time(), json.dumps(stored.graders))
        with self._database.writing() as connection:
            connection.execute("INSERT OR REPLACE INTO suites VALUES (?, ?, ?, ?, ?)", row)

    def newest_first(self) -> list[StoredSuite]:
        with self._database.reading() as connection:
            query = "SELECT name, items, max_tokens, graders FROM suites ORDER BY at DESC"
            rows = connection.execute(query).fetchall()
        found = []
        for name, items, max_tokens, graders in rows:
            suite = Suite(name, tuple(_item(*row) for row in json.loads(items)))
            found.append(StoredSuite(suite, max_tokens or None, json.loads(graders)))
        return found

    def _copy_earlier_file(self, connection: sqlite3.Connection) -> None:
        earlier = self._database.path.with_name("evaluations.sqlite")
        for row in rows_of_earlier(earlier, 2, "SELECT * FROM suites"):
            with_graders = (*row, "[]")[:5]  # its format 1 had none
            connection.execute("INSERT INTO suites VALUES (?, ?, ?, ?, ?)", with_graders)


def _item(
    prompt: str, right: list[str], choices: list[str], category: str, turns: Sequence[list] = (), *rest: Any
) -> Item:
    """Read an item's row. The oldest have only the first four fields."""
    item = Item(prompt, tuple(right), tuple(choices), category, _messages(turns), *rest)
    return replace(item, after_prompt=_messages(item.after_prompt), answer_turns=_messages(item.answer_turns))


def _messages(rows: Sequence[Any]) -> tuple[Message, ...]:
    messages = (Message(*row) for row in rows)
    return tuple(replace(one, tool_calls=_calls(one.tool_calls)) for one in messages)


def _calls(rows: Sequence[Any]) -> tuple[ToolCall, ...]:
    return tuple(ToolCall(*row) for row in rows)
