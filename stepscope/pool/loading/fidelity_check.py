"""Check a model that we rounded against float32, once, on a probe text.

The rounded model scores the text first and keeps its distributions in a file. A short-lived float32 process
then measures against that file, so the rounded one need not stay resident meanwhile.
"""

import os
import secrets
import threading
import weakref
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace

import psutil

from engines import memory_estimate
from engines.events import Event, Failed, Generate, Ready, Score, Scored
from engines.precision_plan import PrecisionPlan, Verdict, judged
from engines.spec import Facts, ModelSpec, context_for
from stepscope.pool.process.messages import Load
from stepscope.pool.process.worker import Worker

# Prose, dialogue, figures and code: about 110 of GPT-2's tokens.
PROBE = (
    "The ferry left at half past six, when the harbour was still grey.\n\n"
    '"Will it rain?" asked the boy. His mother looked at the hills and said that it would not, '
    "though she had packed both their coats.\n\n"
    "Water boils at 100 degrees at sea level, and at about 71 on the highest mountains.\n\n"
    "def mean(values):\n    return sum(values) / len(values)\n\n"
    "Question: What is 12 times 7?\nAnswer: It is 84."
)
# Letters and spaces alone, for a character-level model that lacks some of the above.
PLAIN_PROBE = " ".join("".join(c if c.isalpha() else " " for c in PROBE.lower()).split())
REFERENCE_CONTEXT = 512
STEPWISE = 32  # of its last tokens are run one at a time, since a reply may take another path than a prompt
REMEMBERED = 256  # verdicts, for replies that were given before them
MAX_PENDING = 16  # each keeps a file of some tens of megabytes

Outcome = Verdict | str  # or why there is none


class Check:
    def __init__(self, plan: PrecisionPlan, backend: ModelSpec, facts: Facts) -> None:
        context = min(context_for(backend, facts.context), plan.filler + REFERENCE_CONTEXT)
        self._backend = backend
        self._plan = plan
        self._reference = replace(
            backend,
            runtime="torch",
            precision="float32",
            converted=None,
            reference=True,
            slots=1,
            context=context,
        )
        self._kept = plan.folder / f"{os.getpid()}-{secrets.token_hex(4)}.kept"
        self._text = PROBE
        self.needed = memory_estimate.estimate(self._reference, facts)

    def _request(self) -> Score:
        return Score(self._text, after=Generate(""), filler=self._plan.filler)

    def probe(self, worker: Worker) -> Failed | None:
        """Have the rounded model score the text."""
        for leftover in self._kept.parent.glob("*.kept"):
            with suppress(ValueError, OSError):
                if not psutil.pid_exists(int(leftover.name.partition("-")[0])):
                    leftover.unlink()
        weakref.finalize(self, self._kept.unlink, missing_ok=True)  # which also runs at exit
        for self._text in (PROBE, PLAIN_PROBE):
            self._kept.unlink(missing_ok=True)
            outcome = _score(worker, replace(self._request(), keep=self._kept, stepwise=STEPWISE))
            if not isinstance(outcome, Failed) or outcome.cause != "prompt":
                break
        return outcome if isinstance(outcome, Failed) else None

    def measure(self, worker: Worker) -> Outcome:
        """Load float32 in a new worker, compare, end the worker, and record the verdict."""
        try:
            outcome: object = worker.perform(Load(self._reference), lambda _: None)
            if not isinstance(outcome, Failed):
                outcome = _score(worker, replace(self._request(), against=self._kept, reverse=True))
        finally:
            worker.stop()
            self._kept.unlink(missing_ok=True)
        if not self._plan.identity.is_current():  # float32 may have been loaded from other weights
            return "its files changed during the check"
        if isinstance(outcome, Failed):
            return outcome.message.rstrip(".")
        if not (isinstance(outcome, Scored) and outcome.kl):
            return "float32 read the text differently"
        parts = outcome.kl[:-STEPWISE], outcome.kl[-STEPWISE:]
        verdict = judged(self._backend, max(sum(part) / len(part) for part in parts if part))
        self._plan.record(self._backend, verdict)
        return verdict


class Checks:
    """The checks in progress. A model that is loaded again meanwhile waits for the one that it began."""

    def __init__(self, *, enabled: bool) -> None:
        self.enabled = enabled
        self.in_background = False  # a server's first reply does not wait for it; a command's does
        self.turn = threading.Lock()  # in the background, one at a time
        self._lock = threading.Lock()
        self._pending: dict[str, Future[Outcome]] = {}
        self._verdicts: dict[str, Future[Ready | None]] = {}

    @contextmanager
    def expecting(self) -> Iterator[tuple[str, Future[Ready | None]]]:
        """The `check_id` for a model that answers before its verdict, and where to put that verdict."""
        name, verdict = secrets.token_hex(8), Future[Ready | None]()
        with self._lock:
            self._verdicts[name] = verdict
            for old in [old for old, known in self._verdicts.items() if known.done()][:-REMEMBERED]:
                del self._verdicts[old]
        try:
            yield name, verdict
        finally:
            if not verdict.done():
                verdict.set_result(None)

    def settled(self, ready: Ready) -> Future[Ready | None]:
        """How a model ran, once its check is over. None if it failed: what it said must then not be kept."""
        known = Future[Ready | None]()
        known.set_result(None if ready.check_id else ready)
        return self._verdicts.get(ready.check_id, known)

    def failed(self) -> list[str]:
        with self._lock:
            return [name for name, known in self._verdicts.items() if known.done() and not known.result()]

    def excuse(self, check: Check, cap: int, resident: int) -> str | None:
        if not self.enabled:
            return "the owner turned the check off"
        if check.needed + (resident if self.in_background else 0) > cap:
            return "that would not fit in memory"
        return (
            "too many checks are waiting"
            if len(self._pending) >= MAX_PENDING and self.in_background
            else None
        )

    @contextmanager
    def joined(self, name: str) -> Iterator[tuple[Future[Outcome], bool]]:
        """A check's outcome, and whether it is the caller's to find."""
        ours: Future[Outcome] = Future()
        with self._lock:
            outcome = self._pending.setdefault(name, ours) if self.in_background else ours
        try:
            yield outcome, outcome is ours
        finally:
            with self._lock:
                if self._pending.get(name) is ours:
                    del self._pending[name]
            if not ours.done():
                ours.set_result("it was interrupted")


def _score(worker: Worker, request: Score) -> Event:
    events: list[Event] = []
    worker.run(request, events.append, threading.Event())
    return events[-1]
