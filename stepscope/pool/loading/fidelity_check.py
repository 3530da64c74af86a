"""Check a model that we rounded against float32, once, on a fixed text.

The rounded model scores the text first and keeps its distributions in a file. The reference (`engines/reference/`)
then measures against that file. It runs in the model's own worker if that has torch on the CPU. Otherwise it has a
process of its own, and the rounded model need not stay resident meanwhile.
"""

import os
import secrets
import threading
import time
import weakref
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property

import psutil

from engines import memory_estimate, readers
from engines.events import Done, Event, Failed, Generate, Progress, Ready, Score, Scored
from engines.precision_plan import PrecisionPlan
from engines.spec import ModelSpec
from engines.verdict import CheckVerdict, Measured, judged
from stepscope.pool.loading.reference import ReferenceProcess
from stepscope.pool.process.in_flight import Signal
from stepscope.pool.process.messages import Measure
from stepscope.pool.process.worker import AnyWorker, Worker
from stepscope.pool.scheduling.resident import Resident

# Prose, dialogue, figures and code: about 110 of GPT-2's tokens.
TEXT = (
    "The ferry left at half past six, when the harbour was still grey.\n\n"
    '"Will it rain?" asked the boy. His mother looked at the hills and said that it would not, '
    "though she had packed both their coats.\n\n"
    "Water boils at 100 degrees at sea level, and at about 71 on the highest mountains.\n\n"
    "def mean(values):\n    return sum(values) / len(values)\n\n"
    "Question: What is 12 times 7?\nAnswer: It is 84."
)
# Letters and spaces alone, for a character-level model that lacks some of the above.
PLAIN_TEXT = " ".join("".join(c if c.isalpha() else " " for c in TEXT.lower()).split())
MOST_TOKENS = 512  # that any tokenizer makes of it
STEPWISE = 32  # of its last tokens are run one at a time, since a reply may take another path than a prompt
STEPWISE_ON_BASE = 8  # of an adapter's, whose base has had its own check
QUIET_SECONDS = 0.5  # for which a base has had no visitor, before an adapter's check runs on it
PATIENCE_SECONDS = 120.0  # after which that check runs beside the visitors
REMEMBERED = 256  # verdicts, for replies that were given before them
MAX_PENDING = 16  # each keeps a file of some tens of megabytes

CHECKING = Progress("loading", detail="Checking against float32 (first time only)")

Outcome = CheckVerdict | str  # or why there is none


class BaseIsBusy:
    """A signal that is set while a visitor uses a resident's worker, or did a moment ago.

    The server's own work does not count, since that waits for the check.
    """

    def __init__(self, resident: Resident) -> None:
        self._resident = resident
        self._until = resident.admitted_at + PATIENCE_SECONDS

    def is_set(self) -> bool:
        base, now = self._resident.family[0], time.monotonic()
        has_visitor = any(lease.visitor for one in base.family for lease in list(one.leases))
        is_busy = has_visitor or (bool(base.last_visitor) and now - base.last_used < QUIET_SECONDS)
        return is_busy and now < self._until and not self._resident.failure

    def wait_until_quiet(self) -> None:
        while self.is_set() and not self._resident.abandoned.wait(0.1):
            pass


class Check:
    """One backend's check: `score_text` in the rounded model, and then `measure` in float32."""

    def __init__(self, plan: PrecisionPlan, backend: ModelSpec, *, on_cpu: bool = False) -> None:
        """Plan a check. Its reference runs on the backend's device, or with `on_cpu` leaves the GPU to the model."""
        self._plan = plan
        self._backend = backend
        self._reference = replace(backend, device="cpu", found=None) if on_cpu else backend
        self._kept = plan.folder / "none"
        self._stepwise = STEPWISE_ON_BASE if backend.shares_base else STEPWISE
        self._scored: Scored | None = None

    @cached_property
    def needed(self) -> memory_estimate.Need:
        """The memory that its reference needs."""
        headers = readers.headers(self._plan.spec)
        return memory_estimate.need_of_check(self._reference, headers, self._plan.filler + MOST_TOKENS)

    @property
    def ram_in_own_worker(self) -> int | None:
        """The RAM that its reference needs in the model's own worker, or None if it cannot run there."""
        if self._backend.runtime != "torch" or self._backend.hardware.kind != "cpu":
            return None
        return self.needed.ram - memory_estimate.TORCH_OVERHEAD + memory_estimate.PEFT_OVERHEAD

    def score_text(self, worker: AnyWorker, cancel: Signal | None = None) -> Event:
        """Have the rounded model score the text. It ends with Scored, Failed, or Done if it was cancelled."""
        for leftover in self._kept.parent.glob("*.kept"):
            with suppress(ValueError, OSError):
                if not psutil.pid_exists(int(leftover.name.partition("-")[0])):
                    leftover.unlink()
        events: list[Event] = []
        for text in (TEXT, PLAIN_TEXT):
            # A new name each time, since a cancelled request may still write a few rows.
            self._kept.unlink(missing_ok=True)
            self._kept = self._kept.with_name(f"{os.getpid()}-{secrets.token_hex(4)}.kept")
            weakref.finalize(self, self._kept.unlink, missing_ok=True)  # which also runs at exit
            request = Score(
                text,
                Generate(""),
                cut=True,
                keep=self._kept,
                stepwise=self._stepwise,
                filler=self._plan.filler,
            )
            worker.run(request, events.append, cancel or threading.Event())
            outcome = events[-1]
            if not isinstance(outcome, Failed) or outcome.cause != "prompt":
                break
        self._scored = outcome if isinstance(outcome, Scored) else None
        return outcome

    def score_text_when_quiet(self, worker: AnyWorker, resident: Resident) -> Event:
        """Have an adapter score the text, giving way whenever a visitor wants its base."""
        base_is_busy = BaseIsBusy(resident)
        while True:
            base_is_busy.wait_until_quiet()
            outcome = self.score_text(worker, base_is_busy)
            if not isinstance(outcome, Done):
                return outcome

    def measure(self, worker: Worker) -> Outcome:
        """Compare in the reference's process, and record the verdict."""
        return self._conclude(worker.perform(self._task(), lambda _: None))

    def measure_in_own_worker(self, worker: Worker, *, background: bool) -> Outcome | None:
        """Compare in the model's worker, and record the verdict. Return None if that worker ends first."""
        outcome = worker.measure(self._task(), background=background)
        if isinstance(outcome, Failed) and worker.failure:
            return None
        return self._conclude(outcome)

    def _task(self) -> Measure:
        assert self._scored is not None
        return Measure(self._reference, self._scored.token_ids, self._scored.start, self._kept)

    def _conclude(self, outcome: object) -> Outcome:
        self._kept.unlink(missing_ok=True)
        if not self._plan.identity.is_current():  # float32 may have been loaded from other weights
            return "its files changed during the check"
        if isinstance(outcome, Failed):
            return outcome.message.rstrip(".")
        assert isinstance(outcome, Measured)
        verdict = judged(self._backend, outcome, self._stepwise)
        self._plan.record(self._backend, verdict)
        return verdict


class Checks:
    """The checks in progress. A model that is loaded again meanwhile waits for the one that it began."""

    def __init__(self, reference: ReferenceProcess, *, enabled: bool) -> None:
        self.enabled = enabled
        self.reference = reference
        self.in_background = False  # a server's first reply does not wait for it; a command's does
        self.reference_lock = threading.Lock()
        # A server's checks use a model's worker one at a time, and so take one batch slot and one text's logits.
        self.own_worker_lock = threading.Lock()
        self._lock = threading.Lock()
        self._pending: dict[str, Future[Outcome]] = {}
        self._verdicts: dict[str, Future[Ready | None]] = {}

    @contextmanager
    def expecting(self) -> Iterator[tuple[str, Future[Ready | None]]]:
        """Give the `check_id` for a model that answers before its verdict, and the future for that verdict."""
        name, verdict = secrets.token_hex(8), Future[Ready | None]()
        with self._lock:
            self._verdicts[name] = verdict
            finished = [old for old, known in self._verdicts.items() if known.done()]
            for old in finished[:-REMEMBERED]:
                del self._verdicts[old]
        try:
            yield name, verdict
        finally:
            if not verdict.done():
                verdict.set_result(None)

    def final_ready(self, ready: Ready) -> Future[Ready | None]:
        """Return a future for how a model ran, which is done once its check is over.

        Its result is None if the check failed: what the model said must then not be kept.
        """
        known = Future[Ready | None]()
        known.set_result(None if ready.check_id else ready)
        return self._verdicts.get(ready.check_id, known)

    def failed(self) -> list[str]:
        """List the `check_id` of each model that answered, and then did not pass."""
        with self._lock:
            return [name for name, known in self._verdicts.items() if known.done() and not known.result()]

    def reason_to_skip(self) -> str | None:
        if not self.enabled:
            return "the owner turned the check off"
        if self.in_background and len(self._pending) >= MAX_PENDING:
            return "too many checks are waiting"
        return None

    @contextmanager
    def joined(self, name: str) -> Iterator[tuple[Future[Outcome], bool]]:
        """Give the future for a check's outcome, and whether it is the caller who must make the check."""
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
