"""Blind rounds and their votes. Until the vote, nothing that leaves this module says which checkpoints played."""

import logging
import random
import secrets
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, Literal

from engines.errors import Busy, UserError
from engines.events import Token
from stepscope.analysis.ratings import bradley_terry
from stepscope.catalog import Cancelled
from stepscope.catalog.schema import Entry
from stepscope.service.answers import Answer
from stepscope.service.database import Database
from stepscope.service.identity import weights_of
from stepscope.service.requests import checked_text, make_ask, new_seed
from stepscope.service.service import Service
from stepscope.service.settings import home
from stepscope.service.stream import Stream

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
_REVEALED = ("a", "b", "a_engine", "b_engine", "seed", "vote")

log = logging.getLogger(__name__)


class Round:
    """Two replies in the making. Sides are drawn only when both are whole, so no timing can point to one."""

    def __init__(self, pair: Sequence[Entry], seed: int, stream: Stream) -> None:
        self.pair, self.seed, self.stream = pair, seed, stream
        self.left = threading.Event()  # the visitor has gone

    def answers(self) -> list[Answer]:
        answers, ended = [Answer(entry.id) for entry in self.pair], set()
        for batch in self.stream.batches(interval=0.1):
            for lane, event in batch:
                if lane not in ended:
                    answers[lane].absorb(event)
                if isinstance(event, Token) and event.end_of_text:  # only a completer would write on
                    ended.add(lane)
                    self.stream.cancelled[lane].set()
            if self.left.is_set() or any(answer.error for answer in answers):
                self.stream.cancel()
        if self.left.is_set():
            raise Cancelled
        if failed := [answer.model for answer in answers if answer.error]:
            log.warning("A blind round failed on %s.", ", ".join(failed))
            raise UserError(FAILED)
        return answers


class BlindTest:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._database = Database(home() / FILE, 1, _TABLES)
        self._random = random.SystemRandom()

    def start(self, candidates: Sequence[Entry], prompt: str, visitor: str = "") -> Round:
        if not checked_text(prompt, "prompt", MAX_PROMPT).strip():
            raise UserError("Type a few words first, or pick an example.")
        pair, seed = self._draw(candidates), new_seed()
        asks = [make_ask(entry.id, prompt, {"max_tokens": REPLY_TOKENS}, seed=seed) for entry in pair]
        try:
            return Round(pair, seed, self._service.compare([replace(a, routes=False) for a in asks], visitor))
        except Busy as busy:  # these messages may name a model
            raise Busy("The server is busy. Try again in a moment.", busy.retry_after) from None
        except UserError:
            raise UserError(FAILED) from None

    def _draw(self, candidates: Sequence[Entry]) -> list[Entry]:
        def same(one: Entry, other: Entry) -> bool:
            twins = (one.id, *self._service.catalog.twins(one))
            settings = {"kind", "template", "precision"}
            return other.id in twins and one.model_dump(include=settings) == other.model_dump(
                include=settings
            )

        shuffled = self._random.sample(candidates, len(candidates))
        if rival := next((entry for entry in shuffled[1:] if not same(shuffled[0], entry)), None):
            return [shuffled[0], rival]
        raise UserError("A blind test needs two checkpoints that differ. Choose more players.")

    def finish(self, played: Round) -> dict[str, str]:
        """Wait for both replies. The round is on disk before anyone can vote on it."""
        answers = played.answers()
        try:
            weights = [weights_of(self._service, entry) or "" for entry in played.pair]
        except UserError:
            raise UserError(FAILED) from None
        a, b = self._random.sample([0, 1], 2)
        key, now = secrets.token_urlsafe(), time.time()
        engines = [f"{one.ready.runtime} · {one.ready.precision}" if one.ready else "" for one in answers]
        sides = [(answer.model, *rest) for answer, *rest in zip(answers, weights, engines, strict=True)]
        row = (key, now, played.seed, *sides[a], *sides[b])
        with self._database.writing() as connection:
            connection.execute("DELETE FROM rounds WHERE vote IS NULL AND at < ?", (now - OPEN_SECONDS,))
            connection.execute("INSERT INTO rounds VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)", row)
        # A completer's reply starts with a space, and a chat model's does not.
        return {"round": key, "a": answers[a].text.strip(), "b": answers[b].text.strip()}

    def vote(self, key: str, vote: Vote) -> dict[str, Any]:
        """Only a round's first vote counts. Sending it again is harmless, in case its answer was lost."""
        with self._database.writing() as connection:
            changed = connection.execute(
                "UPDATE rounds SET vote = ? WHERE id = ? AND vote IS NULL", (vote, key)
            )
            row = connection.execute(
                f"SELECT {', '.join(_REVEALED)} FROM rounds WHERE id = ?", (key,)
            ).fetchone()
        if row is None:
            raise UserError("That round is not known here, or is more than a day old. Start a new one.")
        return dict(zip(_REVEALED, row, strict=True)) | {"counted": bool(changed.rowcount)}

    def ratings(self) -> dict[str, Any]:
        """A checkpoint whose weights were replaced starts again: the old votes were for another model."""
        with self._database.reading() as connection:
            rows = connection.execute(
                "SELECT a, a_weights, b, b_weights, vote, COUNT(*) FROM rounds WHERE vote IS NOT NULL "
                "GROUP BY 1, 2, 3, 4, 5 ORDER BY MAX(rowid)"
            ).fetchall()
        latest = {model: weights for row in rows for model, weights in (row[:2], row[2:4])}
        wins: defaultdict[tuple[str, str], float] = defaultdict(float)
        records: defaultdict[str, Counter[str]] = defaultdict(Counter)
        votes = 0
        for a, a_weights, b, b_weights, vote, count in rows:
            if (a_weights, b_weights) != (latest[a], latest[b]):
                continue
            votes += count
            for side, model, rival in (("a", a, b), ("b", b, a)):
                outcome = vote if vote in ("tie", "both_bad") else "won" if vote == side else "lost"
                records[model][outcome] += count
                wins[model, rival] += count * {"won": 1, "lost": 0}.get(outcome, 0.5)
        labels = {e.id: e.label for run in self._service.catalog.registry.runs for e in run.checkpoints}
        ranked = sorted(bradley_terry(wins).items(), key=lambda one: (one[1].group, -one[1].value))
        table = [
            {"model": model, "label": labels[model], **asdict(rating)}
            | {outcome: records[model][outcome] for outcome in ("won", "lost", "tie", "both_bad")}
            for model, rating in ranked
            if model in labels  # what is no longer on offer may never have been meant for these visitors
        ]
        return {"votes": votes, "ratings": table}
