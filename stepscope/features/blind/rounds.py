"""Blind rounds and their votes. Until the vote, nothing that leaves this module says which checkpoints played."""

import logging
import random
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

from engines.errors import Busy, UserError
from engines.identity import digest
from stepscope.catalog import Cancelled
from stepscope.catalog.registry.schema import Entry
from stepscope.features.blind.ratings import Votes, how_it_runs, standings
from stepscope.service.abilities import abilities_of
from stepscope.service.batch.checking import PRECISIONS, wait_for_checks
from stepscope.service.batch.keys import identify
from stepscope.service.database import Database
from stepscope.service.requests import checked_text, make_ask, new_seed, thinking
from stepscope.service.results import Answer, Stream, collect
from stepscope.service.service import Service
from stepscope.service.settings import home
from stepscope.service.visitors import address_of

FILE = "votes.sqlite"
REPLY_TOKENS = 96
MAX_PROMPT = 2000  # characters
OPEN_SECONDS = 24 * 3600  # a round that nobody votes on is forgotten after this
FAILED = "One of the two could not answer. Try again; the Compare tab shows what is wrong with a checkpoint."

Vote = Literal["a", "b", "tie", "both_bad"]

_TABLES = (
    """CREATE TABLE rounds (
        id TEXT PRIMARY KEY, at REAL NOT NULL, seed INTEGER NOT NULL,
        a TEXT NOT NULL, a_weights TEXT NOT NULL, a_engine TEXT NOT NULL,
        b TEXT NOT NULL, b_weights TEXT NOT NULL, b_engine TEXT NOT NULL,
        vote TEXT CHECK (vote IN ('a', 'b', 'tie', 'both_bad')))""",
    "CREATE INDEX unvoted ON rounds (at) WHERE vote IS NULL",
)
_MIGRATIONS = ("ALTER TABLE rounds ADD COLUMN voter TEXT",)
_REVEALED = ("a", "b", "a_engine", "b_engine", "seed", "vote")

log = logging.getLogger(__name__)


class Round:
    """A round is two replies in the making. Sides are drawn only when both are whole, so no timing can point to one."""

    def __init__(
        self, pair: Sequence[Entry], prompt: str, seed: int, visitor: str, ask: Callable[[], Stream]
    ) -> None:
        self.pair, self.prompt, self.seed, self.visitor, self.ask = pair, prompt, seed, visitor, ask
        self.stream = ask()
        self.left = threading.Event()  # the visitor has gone

    def answers(self) -> list[Answer]:
        answers = [Answer(entry.id) for entry in self.pair]
        collect(self.stream, answers, lambda: self.left.is_set() or any(answer.error for answer in answers))
        if self.left.is_set():
            raise Cancelled
        failed = [answer.model for answer in answers if answer.error]
        if failed:
            log.warning("A blind round failed on %s.", ", ".join(failed))
            raise UserError(FAILED)
        return answers


class BlindTest:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._database = Database(home() / FILE, _TABLES, _MIGRATIONS)
        self._salt = secrets.token_hex()  # never stored, so no address can be worked out from the file
        self._random = random.SystemRandom()

    def start(self, candidates: Sequence[Entry], prompt: str, visitor: str = "") -> Round:
        if not checked_text(prompt, "prompt", MAX_PROMPT).strip():
            raise UserError("Type a few words first, or pick an example.")
        pair, seed = self._draw(candidates), new_seed()
        asks = [
            make_ask(entry.id, prompt, {"max_tokens": REPLY_TOKENS} | thinking([entry], False), seed=seed)
            for entry in pair
        ]

        def ask() -> Stream:
            try:
                return self._service.compare([replace(a, routes=False) for a in asks], visitor, blind=True)
            except Busy as busy:  # these messages may name a model
                raise Busy("The server is busy. Try again in a moment.", busy.retry_after) from None
            except UserError:
                raise UserError(FAILED) from None

        return Round(pair, prompt, seed, visitor, ask)

    def _draw(self, candidates: Sequence[Entry]) -> list[Entry]:
        shuffled = self._random.sample(candidates, len(candidates))
        for rival in shuffled[1:]:
            first = shuffled[0]
            is_copy = rival.id in (first.id, *self._service.catalog.duplicates(first))
            if not is_copy or how_it_runs(rival) != how_it_runs(first):
                return [first, rival]
        raise UserError("A blind test needs two checkpoints that differ. Choose more players.")

    def finish(self, played: Round) -> dict[str, str]:
        """Wait for both replies. The round is on disk before anyone can vote on it."""
        for _ in range(PRECISIONS):
            answers = played.answers()
            if wait_for_checks(self._service, answers, played.left):
                break
            played.stream = played.ask()
        else:
            raise UserError(FAILED)
        sides = list(map(self._side, played.pair, answers))
        a, b = self._random.sample([0, 1], 2)
        # A completer's reply starts with a space, and a chat model's does not.
        # Its thought is no part of an answer, and would tell which model it is.
        texts = {"a": answers[a].parts.answer.strip(), "b": answers[b].parts.answer.strip()}
        secret, now = secrets.token_urlsafe(), time.time()
        key = _key(secret, played.prompt, texts["a"], texts["b"])
        voter = digest(self._salt, address_of(played.visitor))[:16]
        row = (key, now, played.seed, *sides[a], *sides[b], voter)
        with self._database.writing() as connection:
            connection.execute("DELETE FROM rounds WHERE vote IS NULL AND at < ?", (now - OPEN_SECONDS,))
            connection.execute("INSERT INTO rounds VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, ?)", row)
        return {"round": key, "secret": secret, **texts}

    def reopen(self, secret: str, prompt: str, a: str, b: str) -> tuple[dict[str, str], dict[str, Any]]:
        """Take back a round that a browser kept. Return its replies, and its players if it has had its vote."""
        key = _key(secret, prompt, a, b)
        with self._database.reading() as connection:
            found = _read_round(connection, key)
        return {"round": key, "secret": secret, "a": a, "b": b}, found if found["vote"] else {}

    def _side(self, entry: Entry, answer: Answer) -> tuple[str, str, str]:
        """Return its id, the weights that gave the answer (empty where they cannot be read through), and its engine."""
        engine = f"{answer.ready.runtime} · {answer.ready.precision}" if answer.ready else ""
        if not abilities_of(entry).reads_weights:
            return entry.id, "", engine
        with suppress(UserError):  # its message may name the model
            identity = identify(self._service, entry)
            if identity and answer.ready and identity.stamp == answer.ready.stamp:
                return entry.id, identity.weights(), engine
        raise UserError(FAILED)

    def vote(self, key: str, vote: Vote) -> dict[str, Any]:
        """Count a round's first vote, and name its players. Sending it again is harmless."""
        with self._database.writing() as connection:
            changed = connection.execute(
                "UPDATE rounds SET vote = ? WHERE id = ? AND vote IS NULL", (vote, key)
            )
            return _read_round(connection, key) | {"counted": bool(changed.rowcount)}

    def ratings(self) -> dict[str, Any]:
        with self._database.reading() as connection:
            rows = connection.execute(
                "SELECT a, a_weights, b, b_weights, vote, voter, COUNT(*) FROM rounds WHERE vote IS NOT NULL "
                "GROUP BY 1, 2, 3, 4, 5, 6"
            ).fetchall()
        return standings(self._service, [Votes(row[:2], row[2:4], *row[4:]) for row in rows])


def _key(secret: str, prompt: str, a: str, b: str) -> str:
    """Name a round by its words, so that a browser cannot bring it back with other words than the models wrote.

    The secret is kept by the browser only, so the words cannot be guessed from the file of votes.
    """
    return digest(secret, prompt, a, b)


def _read_round(connection: sqlite3.Connection, key: str) -> dict[str, Any]:
    row = connection.execute(f"SELECT {', '.join(_REVEALED)} FROM rounds WHERE id = ?", (key,)).fetchone()
    if row is None:
        raise UserError("That round is not known here, or is more than a day old. Start a new one.")
    return dict(zip(_REVEALED, row, strict=True))
