"""Decide when a model that has just been loaded is checked against float32, and act on the verdict.

A command waits for the verdict. A server publishes the model first, and takes it back if the check fails.
The measurement itself is in `fidelity_check.py`.
"""

import logging
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

from engines import memory_estimate
from engines.errors import UserError
from engines.events import Failed, Ready
from engines.memory_estimate import Need
from engines.precision_plan import PrecisionPlan, can_narrow
from engines.spec import ModelSpec
from engines.verdict import OVERFLOWED, CheckVerdict
from stepscope.catalog import Cancelled
from stepscope.pool.loading import refusals
from stepscope.pool.loading.fidelity_check import CHECKING, BaseIsBusy, Check, Checks, Outcome
from stepscope.pool.loading.launcher import TINY, Launcher
from stepscope.pool.process.messages import WarmUpReference
from stepscope.pool.process.worker import AnyWorker, Worker
from stepscope.pool.scheduling.pool import Pool
from stepscope.pool.scheduling.resident import Resident

log = logging.getLogger(__name__)

BEING_CHECKED = "Still being checked against float32, so this answer may yet turn out to be wrong."
CROWDED = "other models were using the memory"
ADAPTERS_OF_A_RUN = 8  # that a base leaves room for, beside their check


class LoadCheck:
    """The checks of one load, which may try several backends."""

    def __init__(self, launcher: Launcher, checks: Checks, plan: PrecisionPlan) -> None:
        self._launcher = launcher
        self._resident = launcher.resident
        self._pool = launcher.pool
        self._checks = checks
        self._plan = plan
        self._why_unchecked: str | None = None  # set once a check has given no verdict

    def ram_to_leave(self) -> int:
        """Return the RAM that a model should leave free, so that it and its adapters can be checked beside it."""
        adapters = [one.facts for one in self._resident.adapters if one.facts]
        if not self._checks.enabled or not adapters:
            return 0  # a model alone can make way for its check
        backend, _ = self._plan.choose()
        each = max(memory_estimate.estimate(replace(backend, shares_base=True), one) for one in adapters)
        # The reference holds an adapter too, in float32.
        return Check(self._plan, backend).needed.ram + (ADAPTERS_OF_A_RUN + 2) * each

    def prepare(self, backend: ModelSpec) -> None:
        """Have the reference do its slow imports while the model is converted, if there is ample room for it."""
        facts = self._launcher.facts
        is_worth_it = facts.format == "transformers" and (facts.parameters or 0) >= TINY
        if not is_worth_it or self._checks.reason_to_skip():
            return
        needed = Check(self._plan, backend).needed
        if not needed.gpu and self._pool.spare_bytes() >= 2 * needed.ram:
            threading.Thread(
                target=self._warm_reference, args=(needed,), name="reference", daemon=True
            ).start()

    def _warm_reference(self, needed: Need) -> None:
        reference, background = self._checks.reference, self._checks.in_background
        with suppress(Cancelled), self._checks.reference_lock:
            worker = reference.take(needed, self._resident, background=background)
            if worker:
                try:
                    worker.perform(WarmUpReference(self._expects_more_checks()), lambda _: None)
                finally:
                    reference.put_back(stays=True, background=background)

    def publish(self, backend: ModelSpec, worker: AnyWorker, ready: Ready) -> bool:
        """Publish the model with its check done, begun or skipped. Return False if it must be loaded again."""
        plan, checks = self._plan, self._checks
        if backend.precision == "float16":
            self._resident.on_overflow = partial(self._on_overflow, backend)
        verdict = plan.verdict(backend)
        if verdict.kl is not None:
            self._launcher.publish(worker, _labelled(ready, verdict))
            return True
        why_skipped = self._why_unchecked or checks.reason_to_skip()
        if why_skipped:
            self._launcher.publish(worker, _labelled(ready, why_skipped))
            return True

        check = self._check_that_fits(backend)
        must_make_way = not self._fits_beside(check, [self._resident])
        with checks.joined(plan.name(backend)) as (outcome, is_ours):
            is_deferred = backend.shares_base and checks.in_background
            if is_ours and not is_deferred:
                scored = check.score_text(worker)
                if isinstance(scored, Failed):
                    return self._after_failed_scoring(backend, worker, ready, scored)
            if not checks.in_background or (is_ours and must_make_way):
                return self._check_first(check, worker, ready)
            verify = partial(self._verify, backend, check, worker) if is_ours else None
            self._check_while_serving(verify, outcome, worker, ready)
        return True

    def _check_that_fits(self, backend: ModelSpec) -> Check:
        """Plan the check, or raise if there is no room for it. No model goes unchecked for its size."""
        base = self._resident.base
        staying = [base, self._resident] if base else []  # a model alone can make way for its check
        check = Check(self._plan, backend)
        if not self._fits_beside(check, staying):
            check = Check(self._plan, backend, on_cpu=True)
        if not self._fits_beside(check, staying):
            needed = _together(check, staying).ram
            raise refusals.too_large_to_check(self._pool, self._resident.entry, needed)
        return check

    def _fits_beside(self, check: Check, residents: list[Resident]) -> bool:
        return self._pool.could_hold(*_together(check, residents))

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
        measured = None if self._checks.in_background else self._measure_beside(check)
        if measured is None and not self._resident.base:
            self._measure_in_place_of(worker, check)
            return False
        if isinstance(measured, CheckVerdict) and measured.failure:
            return False
        self._launcher.publish(worker, _labelled(ready, measured or CROWDED))
        return True

    def _measure_in_place_of(self, worker: AnyWorker, check: Check) -> None:
        """Stop the model and run the reference in its memory, so that room is needed for only one of them."""
        worker.stop()
        self._pool.reserve(self._resident, *check.needed)
        self._resident.report(CHECKING)
        reference = self._launcher.new_worker()
        measured = check.measure(reference)
        reference.stop()
        self._why_unchecked = measured if isinstance(measured, str) else None

    def _measure_beside(self, check: Check) -> Outcome | None:
        """Run the reference while the model stays loaded. Return None if a command has no room for both."""
        return self._measure_in_own_worker(check) or self._measure_in_a_process(check)

    def _measure_in_own_worker(self, check: Check) -> Outcome | None:
        """Run the reference in the model's worker. Return None if it cannot be finished there."""
        resident, background = self._resident, self._checks.in_background
        worker, needed = resident.family[0].worker, check.ram_in_own_worker
        if needed is None or not isinstance(worker, Worker):
            return None
        if background:
            BaseIsBusy(resident).wait_until_quiet()
        with self._checks.reference_lock:
            if worker.failure or (background and self._pool.crowded):
                return None
            loan = self._pool.lend(needed, resident, wait=False)
            if not loan:
                return None
            try:
                return check.measure_in_own_worker(worker, background=background)
            finally:
                self._pool.repay(loan)

    def _measure_in_a_process(self, check: Check) -> Outcome | None:
        resident, background = self._resident, self._checks.in_background
        reference = self._checks.reference
        with self._checks.reference_lock:
            # A base that has filled the memory with adapters is evicted once it is idle: its scores are kept.
            is_in_the_way = background and not self._fits_beside(check, resident.family)
            sparing = None if is_in_the_way else resident
            worker = reference.take(check.needed, sparing, background=background)
            while not worker and resident.base and self._pool.evict_one():  # such as another adapter
                worker = reference.take(check.needed, sparing, background=background)
            if not worker:
                return None
            try:
                return check.measure(worker)
            finally:
                reference.put_back(stays=self._expects_more_checks(), background=background)

    def _expects_more_checks(self) -> bool:
        catalog, ours = self._launcher.catalog, self._plan.spec
        if ours.strength:  # whoever tries one strength tries another
            return True
        base = ours.base if self._launcher.facts.format == "peft" and ours.base else ours.path
        for spec in catalog.adapters_on(base, self._resident.entry.run):
            if not can_narrow(spec):
                continue
            with suppress(UserError):
                placed = replace(
                    spec, device=ours.device, found=ours.found, is_for_batches=ours.is_for_batches
                )
                plan = PrecisionPlan(placed, catalog.native_folder)
                backend, _ = plan.choose()
                if backend.precision != "float32" and plan.verdict(backend).kl is None:
                    return True
        return False

    def _verify(self, backend: ModelSpec, check: Check, worker: AnyWorker) -> Outcome:
        """Make the part of a check that a server makes while the model answers."""
        outcome = None
        if backend.shares_base or check.ram_in_own_worker is not None:
            with self._checks.own_worker_lock:
                if backend.shares_base:
                    outcome = self._score_adapter(backend, check, worker)
                outcome = outcome or self._measure_in_own_worker(check)
        return outcome or self._measure_in_a_process(check) or CROWDED

    def _score_adapter(self, backend: ModelSpec, check: Check, worker: AnyWorker) -> Outcome | None:
        """Have an adapter score the text. Return None if it did, and otherwise the check's outcome."""
        scored = check.score_text_when_quiet(worker, self._resident)
        if not isinstance(scored, Failed):
            return None
        if scored.cause == "overflow":
            self._plan.record(backend, OVERFLOWED)
            return OVERFLOWED
        if scored.cause == "ended":
            return "it was unloaded before its turn"
        return scored.message.rstrip(".")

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

        # On a busy server a model may be loaded many times before its check gets a turn. So no thread waits for
        # the outcome, and a load that has been evicted meanwhile is not kept in memory for it.
        pool, weak_resident = self._pool, weakref.ref(self._resident)

        def conclude(done: Future[Outcome]) -> None:
            with expectation:
                found, resident = done.result(), weak_resident()
                failure = found.failure if isinstance(found, CheckVerdict) else None
                if not failure:
                    checked = _labelled(ready, found)
                    if resident:
                        pool.publish(resident, checked)
                    final_ready.set_result(checked)
                elif resident and not resident.abandoned.is_set():
                    log.warning("%s failed its check: %s.", resident.entry.id, failure)
                    pool.retire(resident)
                    threading.Thread(
                        target=_load_again, args=(pool, resident), name="reload", daemon=True
                    ).start()

        outcome.add_done_callback(conclude)

    def _on_overflow(self, backend: ModelSpec) -> str:
        """Retire a model whose reply overflowed, and return what its visitor is told."""
        self._plan.record(backend, OVERFLOWED)
        self._pool.retire(self._resident)
        return "The model's numbers overflowed float16. Try again, and it will run in a wider precision."


def _load_again(pool: Pool, resident: Resident) -> None:
    """Load a model on its next backend, so that its pane says why without waiting for a prompt."""
    with suppress(UserError, Cancelled):
        (lease,) = pool.acquire([(resident.key, resident.entry)], blind=resident.is_hidden)
        try:
            pool.wait(lease, lambda _: None, threading.Event())
        finally:
            pool.release(lease)


def _together(check: Check, residents: list[Resident]) -> Need:
    """Add up the memory of a check's reference and of these models."""
    ram = sum(one.reserved for one in residents)
    gpu = sum(one.reserved_gpu for one in residents) if check.needed.gpu else 0
    return Need(check.needed.ram + ram, check.needed.gpu + gpu)


def _labelled(ready: Ready, outcome: Outcome) -> Ready:
    """Add a check's outcome to what is said of a loaded model."""
    if isinstance(outcome, str):
        note = f"Not checked against float32: {outcome}."
        return replace(ready, check="not checked", notes=(*ready.notes, note))
    notes = ready.notes
    if ready.precision == "Q8_0":
        notes += (f"Rounding to 8 bits moved its answers from float32's by a mean KL of {outcome.kl:.1e}.",)
    if outcome.is_faint:
        notes += (
            f"Its adapter changes less than rounding to {ready.precision} does, so the check cannot tell whether "
            "all of it is applied, and differences from its base are mostly rounding. Precision float32 shows them.",
        )
    return replace(ready, check="checked", kl=outcome.kl, notes=notes)
