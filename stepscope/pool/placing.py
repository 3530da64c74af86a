"""The steps of one model's load: get a place that fits, start a worker in it, and open it to requests."""

from dataclasses import replace

from engines import footprint
from engines.errors import ModelError
from engines.events import Failed, Progress, Ready
from engines.spec import Facts, ModelSpec
from stepscope.pool.crew import Crew
from stepscope.pool.messages import Finished, Load
from stepscope.pool.pool import Pool
from stepscope.pool.resident import Resident
from stepscope.pool.worker import Worker
from stepscope.units import show_bytes

TINY = 5_000_000  # parameters; below this, threads spend more on meeting than they save


def too_large(resident: Resident, needs: str, cap: int, *, may_have_experts: bool) -> ModelError:
    cure = "offer a smaller copy"
    if resident.entry.expert_cache:
        cure = "lower `expert_cache`"
    elif may_have_experts:
        cure = "set `expert_cache` on a mixture of experts' GGUF, so that its experts are fetched on demand"
    return ModelError(
        f"{resident.entry.label} is too large: it needs {needs} of memory, and models may use "
        f"{show_bytes(cap)} here. The owner can raise `ram`, or {cure}."
    )


class Placing:
    def __init__(self, pool: Pool, crew: Crew, resident: Resident, facts: Facts) -> None:
        self.pool = pool
        self.crew = crew
        self.resident = resident
        self.facts = facts

    def fit(self, spec: ModelSpec) -> ModelSpec:
        """With fewer visitors at once, if that is what it takes to be under the RAM cap."""
        cap = self.pool.caps.ram
        while (needed := footprint.estimate(spec, self.facts)) > cap and spec.slots > 1:
            spec = replace(spec, slots=spec.slots // 2)
        if needed > cap:
            raise too_large(
                self.resident, f"about {show_bytes(needed)}", cap, may_have_experts=self.facts.experts > 0
            )
        return spec

    def place(self, spec: ModelSpec) -> ModelSpec:
        spec = self.fit(spec)
        self.pool.reserve(self.resident, footprint.estimate(spec, self.facts))
        self.resident.slots = spec.slots
        return spec

    def hire(self, *, warm: bool = False, network: bool = False) -> Worker:
        """A worker that ends if the load is given up."""
        worker = self.crew.hire(self.resident.reserved, warm=warm, network=network)
        if 0 < (self.facts.parameters or 0) < TINY:
            worker.most_threads = 1
        self.pool.attach(self.resident, worker)
        return worker

    def start(self, spec: ModelSpec) -> tuple[Worker, Ready | Failed]:
        self.resident.report(Progress("loading"))
        worker = self.hire(
            warm=bool(spec.converted) or self.facts.format == "gguf", network=bool(spec.supply)
        )
        outcome = worker.perform(Load(spec), self.resident.report)
        assert not isinstance(outcome, Finished)
        return worker, outcome

    def publish(self, worker: Worker, ready: Ready | Failed, notes: tuple[str, ...] = ()) -> None:
        worker.on_death = lambda failure: self.pool.remove(self.resident, failure)
        if isinstance(outcome := worker.failure or ready, Failed):
            raise ModelError(outcome.message)
        assert self.resident.identity is not None
        self.resident.identity.verify()
        stamp = self.resident.identity.stamp
        self.pool.publish(self.resident, replace(outcome, notes=outcome.notes + notes, stamp=stamp))
