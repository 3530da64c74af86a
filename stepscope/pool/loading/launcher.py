"""The steps that put one model into a worker process: find it room, convert it, start it and publish it.

Which backend to try, and in what order, is the business of `load_job.py`.
"""

from dataclasses import dataclass, replace
from functools import partial

from engines import memory_estimate
from engines.errors import ModelError, UserError
from engines.events import Failed, Progress, Ready
from engines.precision_plan import PrecisionPlan
from engines.spec import Facts, ModelSpec
from engines.verdict import OVERFLOWED
from stepscope.catalog import Cancelled, Catalog
from stepscope.pool.loading import refusals
from stepscope.pool.process.messages import Load, Prepare
from stepscope.pool.process.worker import AdapterWorker, AnyWorker, Worker
from stepscope.pool.scheduling.pool import Pool
from stepscope.pool.scheduling.resident import Resident
from stepscope.pool.scheduling.supervisor import Supervisor

TINY = 5_000_000  # parameters; below this, threads spend more on meeting than they save


@dataclass
class Launcher:
    resident: Resident
    catalog: Catalog
    pool: Pool
    supervisor: Supervisor
    just_converted: bool = False
    _layers_on_gpu: int | None = None  # where not all that were wanted fit

    @property
    def facts(self) -> Facts:
        assert self.resident.facts is not None
        return self.resident.facts

    def fit(self, spec: ModelSpec, facts: Facts, leaving: int = 0) -> ModelSpec:
        """Give up batch slots until the model is under the caps, or raise if it cannot be.

        It also gives them up to leave this much RAM free.
        """
        spec = memory_estimate.fitted(spec, facts, self.pool.caps.ram - leaving, self.pool.gpu_room())
        if not self.pool.could_hold(*memory_estimate.need(spec, facts)):
            raise refusals.too_large(self.pool, self.resident.entry, spec, facts)
        return spec

    def admit(self, spec: ModelSpec, leaving: int = 0) -> ModelSpec:
        """Wait for a resident slot, and return the spec that fits in it."""
        resident, wanted_layers = self.resident, spec.n_gpu_layers
        spec = self.fit(spec, self.facts, leaving)
        is_on_torch = not memory_estimate.on_llama(spec, self.facts)
        self.pool.reserve(resident, *memory_estimate.need(spec, self.facts), grows=is_on_torch)
        resident.slots = spec.slots
        self._layers_on_gpu = None if spec.n_gpu_layers == wanted_layers else spec.n_gpu_layers
        return replace(spec, gpu_memory=self._gpu_grant(spec))

    def _gpu_grant(self, spec: ModelSpec) -> int | None:
        """Return how much the worker may hold on its GPU, adapters included. A Mac's is its share of the RAM."""
        family = self.resident.family
        if spec.hardware.memory:
            return sum(one.reserved_gpu for one in family)
        return sum(one.reserved for one in family) if spec.hardware.uses_gpu else None

    def _with_placement(self, ready: Ready | Failed) -> Ready | Failed:
        """Add a note, if the model has less of the GPU than it could use."""
        note = self.resident.placement.note if self.resident.placement else None
        if self._layers_on_gpu is not None:
            note = f"The GPU has room for {self._layers_on_gpu} of its layers, and the others run on the CPU."
        return replace(ready, notes=(*ready.notes, note)) if note and isinstance(ready, Ready) else ready

    def convert(self, plan: PrecisionPlan, backend: ModelSpec) -> None:
        """Hash the weights and write their GGUF, in a worker that then ends."""
        try:
            if backend.converted:
                self.catalog.make_room(self.resident.entry, memory_estimate.weights(backend, self.facts))
        except UserError:
            plan.decline("there is no room on the disk for a converted copy")
            return
        self.resident.report(Progress("converting" if backend.converted else "loading"))
        worker = self.new_worker()
        self.just_converted = True
        outcome = worker.perform(Prepare(plan.spec, plan.folder, plan.declined), self.resident.report)
        worker.stop()
        if isinstance(outcome, Failed) and outcome.cause == "disk":
            plan.decline(outcome.message)
        elif isinstance(outcome, Failed):
            raise ModelError(outcome.message)
        elif not (plan.identity.is_current() and plan.is_prepared(plan.choose()[0])):
            raise ModelError(f"{self.resident.entry.label} changed while it was being loaded. Try again.")

    def new_worker(self, *, warm: bool = False, network: bool = False) -> Worker:
        """Start a worker process, which ends if the load is given up."""
        worker = self.supervisor.start_worker(self.resident.reserved, warm=warm, network=network)
        if 0 < (self.facts.parameters or 0) < TINY:
            worker.most_threads = 1
        self.pool.attach(self.resident, worker)
        return worker

    def start(self, spec: ModelSpec) -> tuple[Worker, Ready | Failed]:
        """Load the model in a worker of its own."""
        self.resident.report(Progress("loading"))
        on_llama = bool(spec.converted) or self.facts.format == "gguf"
        if spec.converted:
            self.supervisor.last_converted = spec
        worker = self.new_worker(warm=on_llama, network=bool(spec.fetch))
        outcome = worker.perform(Load(spec), self.resident.report)
        assert isinstance(outcome, Ready | Failed)
        return worker, self._with_placement(outcome)

    def join_base(self, spec: ModelSpec) -> Resident:
        """Have an adapter's base loaded, and return it."""
        entry = self.catalog.base_entry(self.resident.entry, spec)
        return self.pool.join(self.resident, self.catalog.key(entry), entry)

    def attach(self, spec: ModelSpec, base: Resident) -> tuple[AdapterWorker, Ready | Failed]:
        """Load an adapter in its base's worker."""
        assert isinstance(base.worker, Worker)
        self.pool.reserve_in_base(self.resident, *memory_estimate.need(spec, self.facts))
        self.resident.slots = base.slots
        self.resident.report(Progress("loading"))
        worker = AdapterWorker(base.worker)
        self.pool.attach(self.resident, worker)
        return worker, self._with_placement(worker.attach(replace(spec, gpu_memory=self._gpu_grant(spec))))

    def publish(self, worker: AnyWorker, ready: Ready | Failed) -> None:
        """Open the model to requests, or raise if it has failed."""
        if isinstance(worker, Worker):
            worker.on_death = partial(self.pool.remove, self.resident)
        outcome = worker.failure or ready
        if isinstance(outcome, Failed):
            raise ModelError(outcome.message)
        assert self.resident.identity is not None
        self.resident.identity.verify()
        self.pool.publish(self.resident, replace(outcome, stamp=self.resident.identity.stamp))

    def fall_back(self, plan: PrecisionPlan, backend: ModelSpec, failure: Failed) -> None:
        """Tell the plan why a backend failed, so that it chooses again. Raise where no other would do better."""
        if self.resident.abandoned.is_set():
            raise Cancelled
        if failure.cause == "overflow":
            plan.record(backend, OVERFLOWED)
        elif backend.shares_base and failure.cause == "disk":
            plan.decline(failure.message)
        elif not backend.converted or failure.cause == "ended":
            raise ModelError(failure.message)
        elif self.just_converted:
            first_sentence = failure.message.partition(". ")[0]
            plan.decline(first_sentence.rstrip("."))
        else:  # an old conversion may have been damaged
            backend.converted.unlink(missing_ok=True)
