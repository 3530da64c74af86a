"""One model's load, from its source to a worker that answers. Each runs in a thread of its own.

It downloads the files, and tries the fastest backend with nothing against it: `launcher.py` starts it, and
`load_check.py` has it checked against float32. A backend that fails gives way to the next. An adapter takes no
resident slot and starts no worker: it has its base loaded, and goes into that one's.
"""

import logging
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from engines import devices, memory_estimate, readers
from engines.errors import UserError
from engines.events import Failed, Progress, Ready
from engines.precision_plan import PrecisionPlan, can_narrow
from engines.spec import BATCH_SLOTS, GGUFS, Device, Facts, ModelSpec
from stepscope.catalog import Cancelled, Catalog, on_demand
from stepscope.pool.loading import refusals
from stepscope.pool.loading.fidelity_check import Checks
from stepscope.pool.loading.launcher import Launcher
from stepscope.pool.loading.load_check import LoadCheck
from stepscope.pool.process.worker import AnyWorker
from stepscope.pool.scheduling.placement import place, require_llama
from stepscope.pool.scheduling.pool import Pool
from stepscope.pool.scheduling.resident import Resident
from stepscope.pool.scheduling.supervisor import Supervisor

log = logging.getLogger(__name__)

Keep = Callable[[Iterable[Path]], None]  # saves files from the cache's clean-up while the model is resident
Launched = tuple[AnyWorker, Ready | Failed]


@dataclass
class LoadJob:
    resident: Resident
    catalog: Catalog
    pool: Pool
    supervisor: Supervisor
    checks: Checks
    device: Device
    slots: int | None = None  # where the usual number is too few

    @cached_property
    def _launcher(self) -> Launcher:
        return Launcher(self.resident, self.catalog, self.pool, self.supervisor)

    def run(self) -> None:
        """Load the model, and hold its files for as long as it is resident."""
        resident = self.resident
        try:
            with self.catalog.hold(resident.entry) as keep:
                self._load(keep)
                # An adapter leaves only its verdict on the disk, but there is no end to its strengths.
                if not resident.base or resident.entry.strength:
                    self.catalog.disk.tidy()
                resident.abandoned.wait()
        except Cancelled:
            self.pool.remove(resident)
        except UserError as error:
            self.pool.remove(resident, Failed(str(error)))
        except Exception as error:
            log.exception("Loading %s failed", resident.entry.id)
            self.pool.remove(resident, Failed(f"{resident.entry.label} could not be loaded: {error}"))

    def _load(self, keep: Keep) -> None:
        resident, launcher = self.resident, self._launcher
        spec, facts = self._download()
        resident.facts = facts
        is_for_batches = (self.slots or 0) >= BATCH_SLOTS
        spec = replace(
            spec, device=self.device, found=devices.find(self.device), is_for_batches=is_for_batches
        )
        spec = place(self.pool, resident, spec, facts, self.catalog.native_folder)
        if self.slots and not spec.fetch:
            memory = self.pool.gpu_room() if spec.hardware.memory else self.pool.caps.ram
            spec = memory_estimate.widened(spec, facts, self.slots, memory // 8)

        if facts.format not in GGUFS and can_narrow(spec):
            self._load_fastest(PrecisionPlan(spec, self.catalog.native_folder), keep)
        elif facts.format == "gguf-lora":
            readers.read(spec)  # what it lacks is said before its base is loaded
            resident.identity = self.catalog.identify(spec)
            base = launcher.join_base(spec)
            launcher.publish(*launcher.attach(replace(spec, shares_base=True), base))
        else:
            resident.identity = self.catalog.identify(spec)
            keep([spec.fetch.folder] if spec.fetch and spec.fetch.folder else [])
            spec = launcher.admit(spec)
            launcher.publish(*launcher.start(spec))

    def _download(self) -> tuple[ModelSpec, Facts]:
        entry, report, cancel = self.resident.entry, self.resident.report, self.resident.abandoned
        if entry.format == "gguf" or entry.expert_cache or entry.source.lower().endswith(".gguf"):
            require_llama(devices.find(self.device), "A GGUF")  # before it is downloaded
        if entry.expert_cache:
            return on_demand.prepare(self.catalog, entry, report, cancel, self._launcher.fit)
        if not self.catalog.is_local(entry):
            report(Progress("downloading"))
            self._refuse_if_too_large()
        spec = self.catalog.fetch(entry, report, cancel)
        return spec, readers.inspect(spec)

    def _refuse_if_too_large(self) -> None:
        """Raise, before anything is downloaded, if the files' size shows that the model cannot fit in RAM."""
        entry = self.resident.entry
        is_gguf = entry.format == "gguf" or ".gguf" in entry.source.lower()
        least = self.catalog.weight_bytes(entry) or 0
        if not is_gguf:  # it may be stored in float32, and then run in a half or a quarter of its size
            least //= 4 if entry.precision == "q8" else 2
        if least > self.pool.caps.ram:
            raise refusals.too_large_to_download(self.pool, entry, least, is_gguf=is_gguf)

    def _load_fastest(self, plan: PrecisionPlan, keep: Keep) -> None:
        """Try backends until the model is open to requests, and any check that this load makes has ended."""
        launcher = self._launcher
        check = LoadCheck(launcher, self.checks, plan)
        self.resident.identity = plan.identity
        while True:
            backend, notes = plan.choose()
            self.resident.why_not_llama = plan.why_not_llama()
            if backend.shares_base:
                launched = self._launch_in_base(plan, backend)
            else:
                self.pool.leave(self.resident)
                backend = launcher.admit(backend, leaving=check.ram_to_leave())
                keep([backend.converted] if backend.converted else [])
                if backend.converted and not plan.is_prepared(backend):
                    check.prepare(backend)
                launched = self._launch_alone(plan, backend)
            if launched is None:
                continue

            worker, ready = launched
            if isinstance(ready, Ready):
                ready = replace(ready, notes=ready.notes + notes, stamp=plan.identity.stamp)
            if backend.precision == "float32":
                launcher.publish(worker, ready)
                return
            if isinstance(ready, Failed):
                launcher.fall_back(plan, backend, ready)
            elif check.publish(backend, worker, ready):
                return
            worker.stop()

    def _launch_alone(self, plan: PrecisionPlan, backend: ModelSpec) -> Launched | None:
        """Start the model in its own worker. Return None if it had to be prepared, and the plan must choose again."""
        if plan.is_prepared(backend):
            return self._launcher.start(backend)
        self._launcher.convert(plan, backend)
        return None

    def _launch_in_base(self, plan: PrecisionPlan, backend: ModelSpec) -> Launched | None:
        """Put an adapter on its base. Return None if the plan has learnt something, and must choose again."""
        base = self._launcher.join_base(plan.spec)
        assert base.ready is not None and base.identity is not None
        plan.follow_base(base.ready.runtime, base.ready.precision, base.why_not_llama)
        if plan.choose()[0] != backend:
            return None
        if not base.identity.spec.path.samefile(backend.weights_path):
            plan.decline_sharing("another version of that base is loaded")
            return None
        with ThreadPoolExecutor(1) as meanwhile:  # hashing is quick, now that its base's hashes are known
            hashed = meanwhile.submit(plan.identity.weights)
            worker, ready = self._launcher.attach(backend, base)
        if isinstance(ready, Failed) and ready.code == "unstackable":
            plan.decline_sharing(ready.message)
        if hashed.result() and plan.choose()[0] != backend:  # that, or these weights have failed before
            worker.stop()
            return None
        return worker, ready
