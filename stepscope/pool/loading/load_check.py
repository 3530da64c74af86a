"""Decide when a model that has just been loaded is checked against float32, and act on the verdict.

A command waits for the verdict. A server publishes the model first, and takes it back if the check fails.
The measurement itself is in `fidelity_check.py`.
"""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from engines.errors import UserError
from engines.events import Failed, Ready
from engines.precision_plan import PrecisionPlan, can_narrow
from engines.spec import ModelSpec
from engines.verdict import OVERFLOWED, Verdict
from stepscope.catalog import Cancelled
from stepscope.pool.loading.fidelity_check import CHECKING, NO_ROOM, Check, Checks, Outcome
from stepscope.pool.loading.launcher import Launcher
from stepscope.pool.process.worker import AnyWorker

log = logging.getLogger(__name__)

BEING_CHECKED = "Still being checked against float32, so this answer may yet turn out to be wrong."


class LoadCheck:
    """The checks of one load, which may try several backends."""

    def __init__(self, launcher: Launcher, checks: Checks, plan: PrecisionPlan) -> None:
        self._launcher = launcher
        self._resident = launcher.resident
        self._pool = launcher.pool
        self._checks = checks
        self._plan = plan
        self._why_unchecked: str | None = None  # set once a check has given no verdict

    def publish(self, backend: ModelSpec, worker: AnyWorker, ready: Ready) -> bool:
        """Publish the model with its check done, begun or skipped. Return False if it must be loaded again."""
        plan, checks = self._plan, self._checks
        if backend.precision == "float16":
            self._resident.on_overflow = partial(self._on_overflow, backend)
        verdict = plan.verdict(backend)
        check = Check(plan, backend, self._launcher.facts)
        if verdict.kl is not None:
            self._launcher.publish(worker, _labelled(ready, verdict))
            return True
        resident_bytes = self._resident.family[0].reserved
        why_skipped = self._why_unchecked or checks.reason_to_skip(check, self._pool.caps.ram, resident_bytes)
        if why_skipped:
            self._launcher.publish(worker, _labelled(ready, why_skipped))
            return True

        with checks.joined(plan.name(backend)) as (outcome, is_ours):
            is_deferred = backend.shares_base and checks.in_background
            if is_ours and not is_deferred:
                scored = check.score_text(worker)
                if isinstance(scored, Failed):
                    return self._after_failed_scoring(backend, worker, ready, scored)
            if not checks.in_background:
                return self._check_first(check, worker, ready)
            verify = partial(self._verify, backend, check, worker) if is_ours else None
            self._check_while_serving(verify, outcome, worker, ready)
        return True

    def _after_failed_scoring(
        self, backend: ModelSpec, worker: AnyWorker, ready: Ready, failure: Failed
    ) -> bool:
        """Fall back if the backend is at fault. Otherwise publish the model as not checked, and return True."""
        if failure.cause == "overflow" or worker.failure:
            self._launcher.fall_back(self._plan, backend, failure)
            return False
        self._launcher.publish(worker, _labelled(ready, failure.message.rstrip(".")))
        return True

    def _check_first(self, check: Check, worker: AnyWorker, ready: Ready) -> bool:
        """Finish the check before the model answers. Return False if it must be loaded again."""
        self._resident.report(CHECKING)
        has_adapters = self._launcher.facts.format == "peft" or len(self._resident.family) > 1
        measured = self._measure_beside(check) if has_adapters else None
        if measured is None and not self._resident.base:
            self._measure_in_place_of(worker, check)
            return False
        if isinstance(measured, Verdict) and measured.failure:
            return False
        self._launcher.publish(worker, _labelled(ready, measured or NO_ROOM))
        return True

    def _measure_in_place_of(self, worker: AnyWorker, check: Check) -> None:
        """Stop the model and run float32 in its memory, so that a command needs room for only one of them."""
        worker.stop()
        self._pool.reserve(self._resident, check.needed)
        self._resident.report(CHECKING)
        reference = self._launcher.new_worker()
        measured = check.measure(reference)
        reference.stop()
        self._why_unchecked = measured if isinstance(measured, str) else None

    def _measure_beside(self, check: Check) -> Outcome | None:
        """Run float32 while the model stays loaded. Return None if a command has no room for both."""
        reference, background = self._checks.reference, self._checks.in_background
        with self._checks.reference_lock:
            worker = reference.take(check.base, check.needed, self._resident, background=background)
            if not worker:
                return None
            try:
                return check.measure(worker)
            finally:
                reference.put_back(stays=self._has_unchecked_adapters(check.base), background=background)

    def _has_unchecked_adapters(self, base: Path) -> bool:
        catalog = self._launcher.catalog
        for spec in catalog.adapters_on(base, self._resident.entry.run):
            if not can_narrow(spec):
                continue
            with suppress(UserError):
                plan = PrecisionPlan(replace(spec, device=self._plan.spec.device), catalog.native_folder)
                backend, _ = plan.choose()
                if backend.precision != "float32" and plan.verdict(backend).kl is None:
                    return True
        return False

    def _verify(self, backend: ModelSpec, check: Check, worker: AnyWorker) -> Outcome:
        """Make the part of a check that a server makes while the model answers."""
        if backend.shares_base:
            with self._checks.scoring_lock:
                scored = check.score_text_when_quiet(worker, self._resident)
            if isinstance(scored, Failed):
                if scored.cause == "overflow":
                    self._plan.record(backend, OVERFLOWED)
                    return OVERFLOWED
                if scored.cause == "ended":
                    return "it was unloaded before its turn"
                return scored.message.rstrip(".")
        return self._measure_beside(check) or NO_ROOM

    def _check_while_serving(
        self, verify: Callable[[], Outcome] | None, outcome: Future[Outcome], worker: AnyWorker, ready: Ready
    ) -> None:
        """Publish the model now, and act on its verdict when that comes.

        With no `verify`, an earlier load of these weights is making the check.
        """
        with ExitStack() as stack:
            check_id, final_ready = stack.enter_context(self._checks.expecting())
            notes = (*ready.notes, BEING_CHECKED)
            provisional = replace(ready, check="being checked", check_id=check_id, notes=notes)
            self._launcher.publish(worker, provisional)
            if verify:
                outcome.set_result(verify())
            expectation = stack.pop_all()

        def conclude(done: Future[Outcome]) -> None:
            with expectation:
                found = done.result()
                failure = found.failure if isinstance(found, Verdict) else None
                if not failure:
                    checked = _labelled(ready, found)
                    self._pool.publish(self._resident, checked)
                    final_ready.set_result(checked)
                elif not self._resident.abandoned.is_set():
                    log.warning("%s failed its check: %s.", self._resident.entry.id, failure)
                    self._pool.retire(self._resident)
                    threading.Thread(target=self._load_again, name="reload", daemon=True).start()

        # No thread waits: on a busy server a model may be loaded many times before its check gets a turn.
        outcome.add_done_callback(conclude)

    def _load_again(self) -> None:
        """Load the model on its next backend, so that its pane says why without waiting for a prompt."""
        resident = self._resident
        with suppress(UserError, Cancelled):
            (lease,) = self._pool.acquire([(resident.key, resident.entry)], blind=resident.is_hidden)
            try:
                self._pool.wait(lease, lambda _: None, threading.Event())
            finally:
                self._pool.release(lease)

    def _on_overflow(self, backend: ModelSpec) -> str:
        """Retire a model whose reply overflowed, and return what its visitor is told."""
        self._plan.record(backend, OVERFLOWED)
        self._pool.retire(self._resident)
        return "The model's numbers overflowed float16. Try again, and it will run in a wider precision."


def _labelled(ready: Ready, outcome: Outcome) -> Ready:
    """Add a check's outcome to what is said of a loaded model."""
    if isinstance(outcome, str):
        note = f"Not checked against float32: {outcome}."
        return replace(ready, check="not checked", notes=(*ready.notes, note))
    notes = ready.notes
    if ready.precision == "Q8_0":
        notes += (f"Rounding to 8 bits moved its answers from float32's by a mean KL of {outcome.kl:.1e}.",)
    return replace(ready, check="checked", kl=outcome.kl, notes=notes)
