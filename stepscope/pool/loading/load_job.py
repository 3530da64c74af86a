"""One model's load, from its source to a worker that answers. Each runs in a thread of its own.

It downloads the files, picks the fastest backend with nothing against it, waits for a resident slot, converts,
starts a worker and checks it against float32. A backend that fails gives way to the next. An adapter
takes no slot and starts no worker: it has its base loaded, and goes into that one's.
"""

import logging
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from engines import memory_estimate, readers
from engines.errors import ModelError, UserError
from engines.events import Failed, Progress, Ready
from engines.precision_plan import PrecisionPlan, Verdict, can_narrow
from engines.spec import GGUFS, Device, Facts, ModelSpec
from stepscope.catalog import Cancelled, Catalog, on_demand
from stepscope.pool.loading.fidelity_check import CHECKING, NO_ROOM, Check, Checks, Outcome
from stepscope.pool.process.messages import Load, Prepare
from stepscope.pool.process.worker import AdapterWorker, AnyWorker, Worker
from stepscope.pool.scheduling.pool import Pool
from stepscope.pool.scheduling.resident import Resident
from stepscope.pool.scheduling.supervisor import Supervisor
from stepscope.units import show_bytes

log = logging.getLogger(__name__)

TINY = 5_000_000  # parameters; below this, threads spend more on meeting than they save
OVERFLOWED = Verdict(failure="its numbers overflowed float16")
BEING_CHECKED = "Still being checked against float32, so this answer may yet turn out to be wrong."


@dataclass
class LoadJob:
    resident: Resident
    catalog: Catalog
    pool: Pool
    supervisor: Supervisor
    checks: Checks
    device: Device
    slots: int | None = None  # where the usual number is too few
    unchecked: str | None = None  # why the check is left out
    just_converted: bool = False

    def run(self) -> None:
        resident = self.resident
        try:
            with self.catalog.hold(resident.entry) as keep:
                spec, resident.facts = self._download()
                spec = replace(spec, device=self.device)
                if self.slots and not spec.fetch:
                    spec = memory_estimate.widened(spec, resident.facts, self.slots, self.pool.caps.ram // 8)
                if resident.facts.format not in GGUFS and can_narrow(spec):
                    self._load_fastest(PrecisionPlan(spec, self.catalog.native_folder), keep)
                elif resident.facts.format == "gguf-lora":
                    readers.read(spec)  # what it lacks is said before its base is loaded
                    resident.identity = self.catalog.identify(spec)
                    self._publish(*self._attach(replace(spec, shares_base=True), self._join(spec)))
                else:
                    resident.identity = self.catalog.identify(spec)
                    keep([spec.fetch.folder] if spec.fetch and spec.fetch.folder else [])
                    self._publish(*self._start(self._admit(spec)))
                if not resident.base:  # an adapter leaves nothing on the disk
                    self.catalog.disk.tidy()
                resident.abandoned.wait()  # its files are held for as long as it is resident
        except Cancelled:
            self.pool.remove(resident)
        except UserError as error:
            self.pool.remove(resident, Failed(str(error)))
        except Exception as error:
            log.exception("Loading %s failed", resident.entry.id)
            self.pool.remove(resident, Failed(f"{resident.entry.label} could not be loaded: {error}"))

    @property
    def facts(self) -> Facts:
        assert self.resident.facts is not None
        return self.resident.facts

    def _download(self) -> tuple[ModelSpec, Facts]:
        entry, report, cancel = self.resident.entry, self.resident.report, self.resident.abandoned
        if entry.expert_cache:
            return on_demand.prepare(self.catalog, entry, report, cancel, self._fit)
        if not self.catalog.is_local(entry):
            report(Progress("downloading"))
            is_gguf = entry.format == "gguf" or ".gguf" in entry.source.lower()
            # Other formats may be stored in float32, and then run in a half or a quarter of their size.
            shrink = 1 if is_gguf else 4 if entry.precision == "q8" else 2
            if (least := (self.catalog.weight_bytes(entry) or 0) // shrink) > self.pool.caps.ram:
                raise self._too_large(f"at least {show_bytes(least)}", may_have_experts=is_gguf)
        spec = self.catalog.fetch(entry, report, cancel)
        return spec, readers.inspect(spec)

    def _load_fastest(self, plan: PrecisionPlan, keep: Callable[[Iterable[Path]], None]) -> None:
        """Return once the model is open to requests, and any check that this load makes has ended."""
        self.resident.identity = plan.identity
        while True:
            backend, notes = plan.choose()
            worker: AnyWorker
            if not backend.shares_base:
                self.pool.leave(self.resident)
                backend = self._admit(backend)
                keep([backend.converted] if backend.converted else [])
                if not plan.is_prepared(backend):
                    self._convert(plan, backend)
                    continue
                worker, ready = self._start(backend)
            elif base := self._join_if_it_suits(plan, backend):
                with ThreadPoolExecutor(1) as meanwhile:  # quick, now that its base's are known
                    hashed = meanwhile.submit(plan.identity.weights)
                    worker, ready = self._attach(backend, base)
                if hashed.result() and plan.choose()[0] != backend:  # these weights have failed before
                    worker.stop()
                    continue
            else:
                continue
            if isinstance(ready, Ready):
                ready = replace(ready, notes=ready.notes + notes, stamp=plan.identity.stamp)
            if backend.precision == "float32":
                return self._publish(worker, ready)
            if isinstance(ready, Failed):
                self._fall_back(plan, backend, ready)
            elif self._check(plan, backend, worker, ready):
                return None
            worker.stop()

    def _join(self, spec: ModelSpec) -> Resident:
        entry = self.catalog.base_entry(self.resident.entry, spec)
        return self.pool.join(self.resident, self.catalog.key(entry), entry)

    def _join_if_it_suits(self, plan: PrecisionPlan, backend: ModelSpec) -> Resident | None:
        """Its loaded base. None if the plan has learnt something, and must choose again."""
        base = self._join(plan.spec)
        assert base.ready is not None and base.identity is not None
        if base.ready.runtime != "llama.cpp":
            reasons = (note.partition("llama.cpp: ")[2] for note in base.ready.notes)
            plan.decline(next(filter(None, reasons), "its base does").rstrip("."))
        elif not base.identity.spec.path.samefile(backend.weights_path):
            plan.decline_sharing("another version of that base is loaded")
        else:
            return base
        return None

    def _attach(self, spec: ModelSpec, base: Resident) -> tuple[AdapterWorker, Ready | Failed]:
        assert isinstance(base.worker, Worker)
        self.pool.reserve_in_base(self.resident, memory_estimate.estimate(spec, self.facts))
        self.resident.slots = base.slots
        self.resident.report(Progress("loading"))
        self.pool.attach(self.resident, worker := AdapterWorker(base.worker))
        return worker, worker.attach(spec)

    def _admit(self, spec: ModelSpec) -> ModelSpec:
        """Wait for a resident slot."""
        spec = self._fit(spec, self.facts)
        self.pool.reserve(self.resident, memory_estimate.estimate(spec, self.facts))
        self.resident.slots = spec.slots
        return spec

    def _fit(self, spec: ModelSpec, facts: Facts) -> ModelSpec:
        spec = memory_estimate.fitted(spec, facts, self.pool.caps.ram)
        if (needed := memory_estimate.estimate(spec, facts)) > self.pool.caps.ram:
            raise self._too_large(f"about {show_bytes(needed)}", may_have_experts=facts.experts > 0)
        return spec

    def _too_large(self, needs: str, *, may_have_experts: bool) -> ModelError:
        cure = "offer a smaller copy"
        if self.resident.entry.expert_cache:
            cure = "lower `expert_cache`"
        elif may_have_experts:
            cure = (
                "set `expert_cache` on a mixture of experts' GGUF, so that its experts are fetched on demand"
            )
        return ModelError(
            f"{self.resident.entry.label} is too large: it needs {needs} of memory, and models may use "
            f"{show_bytes(self.pool.caps.ram)} here. The owner can raise `ram`, or {cure}."
        )

    def _convert(self, plan: PrecisionPlan, backend: ModelSpec) -> None:
        """Hash the weights and write their GGUF, in a worker that then ends."""
        try:
            if backend.converted:
                self.catalog.make_room(self.resident.entry, memory_estimate.weights(backend, self.facts))
        except UserError:
            plan.decline("there is no room on the disk for a converted copy")
            return
        self.resident.report(Progress("converting" if backend.converted else "loading"))
        worker, self.just_converted = self._new_worker(), True
        outcome = worker.perform(Prepare(plan.spec, plan.folder, plan.declined), self.resident.report)
        worker.stop()
        if isinstance(outcome, Failed) and outcome.cause == "disk":
            plan.decline(outcome.message)
        elif isinstance(outcome, Failed):
            raise ModelError(outcome.message)
        elif not (plan.identity.is_current() and plan.is_prepared(plan.choose()[0])):
            raise ModelError(f"{self.resident.entry.label} changed while it was being loaded. Try again.")

    def _new_worker(self, *, warm: bool = False, network: bool = False) -> Worker:
        """It ends if the load is given up."""
        worker = self.supervisor.start_worker(self.resident.reserved, warm=warm, network=network)
        if 0 < (self.facts.parameters or 0) < TINY:
            worker.most_threads = 1
        self.pool.attach(self.resident, worker)
        return worker

    def _start(self, spec: ModelSpec) -> tuple[Worker, Ready | Failed]:
        self.resident.report(Progress("loading"))
        on_llama = bool(spec.converted) or self.facts.format == "gguf"
        if spec.converted:
            self.supervisor.last_converted = spec
        worker = self._new_worker(warm=on_llama, network=bool(spec.fetch))
        outcome = worker.perform(Load(spec), self.resident.report)
        assert isinstance(outcome, Ready | Failed)
        return worker, outcome

    def _publish(self, worker: AnyWorker, ready: Ready | Failed) -> None:
        """Open the model to requests."""
        if isinstance(worker, Worker):
            worker.on_death = partial(self.pool.remove, self.resident)
        if isinstance(outcome := worker.failure or ready, Failed):
            raise ModelError(outcome.message)
        assert self.resident.identity is not None
        self.resident.identity.verify()
        self.pool.publish(self.resident, replace(outcome, stamp=self.resident.identity.stamp))

    def _fall_back(self, plan: PrecisionPlan, backend: ModelSpec, failure: Failed) -> None:
        if self.resident.abandoned.is_set():
            raise Cancelled
        if failure.cause == "overflow":
            plan.record(backend, OVERFLOWED)
        elif backend.shares_base and failure.cause == "disk":
            plan.decline(failure.message)
        elif not backend.converted or failure.cause == "ended":
            raise ModelError(failure.message)
        elif self.just_converted:
            plan.decline(failure.message.partition(". ")[0].rstrip("."))
        else:  # an old conversion may have been damaged
            backend.converted.unlink(missing_ok=True)

    def _check(self, plan: PrecisionPlan, backend: ModelSpec, worker: AnyWorker, ready: Ready) -> bool:
        """Publish the model with its check done, begun or excused. False if it must be loaded again."""
        if backend.precision == "float16":
            self.resident.on_overflow = partial(self._overflowed, plan, backend)
        verdict, check = plan.verdict(backend), Check(plan, backend, self.facts)
        excuse = self.unchecked or self.checks.excuse(
            check, self.pool.caps.ram, self.resident.family[0].reserved
        )
        if verdict.kl is not None or excuse:
            self._publish(worker, _labelled(ready, verdict if verdict.kl is not None else str(excuse)))
            return True
        with self.checks.joined(plan.name(backend)) as (outcome, is_ours):
            is_deferred = backend.shares_base and self.checks.in_background
            if is_ours and not is_deferred and isinstance(failure := check.probe(worker), Failed):
                if failure.cause == "overflow" or worker.failure:
                    self._fall_back(plan, backend, failure)
                    return False
                self._publish(worker, _labelled(ready, failure.message.rstrip(".")))
            elif self.checks.in_background:
                verify = partial(self._verify, plan, backend, check, worker) if is_ours else None
                self._check_while_serving(verify, outcome, worker, ready)
            else:
                return self._check_first(check, worker, ready)
        return True

    def _check_first(self, check: Check, worker: AnyWorker, ready: Ready) -> bool:
        self.resident.report(CHECKING)
        has_adapters = self.facts.format == "peft" or len(self.resident.family) > 1
        measured = self._measure(check) if has_adapters else None
        if measured is None and not self.resident.base:
            worker.stop()  # the check takes over its memory, so a command needs room for only one of them
            self.pool.reserve(self.resident, check.needed)
            self.resident.report(CHECKING)
            measured = check.measure(reference := self._new_worker())
            reference.stop()
            self.unchecked = measured if isinstance(measured, str) else None
            return False
        if isinstance(measured, Verdict) and measured.failure:
            return False
        self._publish(worker, _labelled(ready, measured or NO_ROOM))
        return True

    def _measure(self, check: Check) -> Outcome | None:
        """Beside the model. None if a command has no room for that."""
        reference, background = self.checks.reference, self.checks.in_background
        with self.checks.turn:
            if not (worker := reference.take(check.base, check.needed, self.resident, background=background)):
                return None
            try:
                return check.measure(worker)
            finally:
                reference.put_back(stays=self._has_unchecked_adapters(check.base), background=background)

    def _has_unchecked_adapters(self, base: Path) -> bool:
        for spec in self.catalog.adapters_on(base, self.resident.entry.run):
            with suppress(UserError):
                plan = PrecisionPlan(replace(spec, device=self.device), self.catalog.native_folder)
                if (
                    can_narrow(spec)
                    and (backend := plan.choose()[0]).precision != "float32"
                    and plan.verdict(backend).kl is None
                ):
                    return True
        return False

    def _verify(self, plan: PrecisionPlan, backend: ModelSpec, check: Check, worker: AnyWorker) -> Outcome:
        """The part of a check that a server makes while the model answers."""
        if backend.shares_base:
            with self.checks.probing:
                probed = check.probe_when_quiet(worker, self.resident)
            if isinstance(probed, Failed) and probed.cause == "overflow":
                plan.record(backend, OVERFLOWED)
                return OVERFLOWED
            if isinstance(probed, Failed):
                return (
                    "it was unloaded before its turn"
                    if probed.cause == "ended"
                    else probed.message.rstrip(".")
                )
        return self._measure(check) or NO_ROOM

    def _check_while_serving(
        self, verify: Callable[[], Outcome] | None, outcome: Future[Outcome], worker: AnyWorker, ready: Ready
    ) -> None:
        """With no `verify`, an earlier load of these weights is making it."""
        with ExitStack() as stack:
            check_id, settled = stack.enter_context(self.checks.expecting())
            notes = (*ready.notes, BEING_CHECKED)
            self._publish(worker, replace(ready, check="being checked", check_id=check_id, notes=notes))
            if verify:
                outcome.set_result(verify())
            expectation = stack.pop_all()

        def conclude(done: Future[Outcome]) -> None:
            with expectation:
                if not (isinstance(found := done.result(), Verdict) and found.failure):
                    self.pool.publish(self.resident, checked := _labelled(ready, found))
                    settled.set_result(checked)
                elif not self.resident.abandoned.is_set():
                    log.warning("%s failed its check: %s.", self.resident.entry.id, found.failure)
                    self.pool.retire(self.resident)
                    threading.Thread(target=self._load_again, name="reload", daemon=True).start()

        # No thread waits: on a busy server a model may be loaded many times before its check gets a turn.
        outcome.add_done_callback(conclude)

    def _load_again(self) -> None:
        """So that its pane says why, without waiting for the next prompt."""
        with suppress(UserError, Cancelled):
            (lease,) = self.pool.acquire(
                [(self.resident.key, self.resident.entry)], blind=self.resident.is_hidden
            )
            try:
                self.pool.wait(lease, lambda _: None, threading.Event())
            finally:
                self.pool.release(lease)

    def _overflowed(self, plan: PrecisionPlan, backend: ModelSpec) -> str:
        plan.record(backend, OVERFLOWED)
        self.pool.retire(self.resident)
        return "The model's numbers overflowed float16. Try again, and it will run in a wider precision."


def _labelled(ready: Ready, outcome: Outcome) -> Ready:
    if isinstance(outcome, str):
        return replace(
            ready, check="not checked", notes=(*ready.notes, f"Not checked against float32: {outcome}.")
        )
    added = [f"Rounding to 8 bits moved its answers from float32's by a mean KL of {outcome.kl:.1e}."]
    return replace(
        ready, check="checked", kl=outcome.kl, notes=(*ready.notes, *added * (ready.precision == "Q8_0"))
    )
