"""A model that is in memory or on its way there, and the requests that hold it."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from engines.devices import Hardware
from engines.events import Failed, Progress, Ready
from engines.identity import Identity
from engines.spec import Facts
from stepscope.catalog.registry.schema import Entry
from stepscope.pool.process.in_flight import Sink
from stepscope.pool.process.worker import AnyWorker
from stepscope.pool.scheduling.gpu import Gpu


@dataclass(eq=False)
class Lease:
    """One request's hold on a model. It runs once it has one of the model's batch slots."""

    resident: "Resident"
    visitor: str
    group: object  # the same for leases that were taken together
    blind: bool = False  # nothing that visitors can see may tell that it holds this model
    has_slot: bool = False
    taken_at: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class Placement:
    """The hardware that some weights were given."""

    weights: Path
    hardware: Hardware
    note: str | None = None  # why that is not the whole GPU


@dataclass(eq=False)
class Resident:
    key: str  # entries with the same key share this copy
    entry: Entry  # the one that it was first asked for as
    gpu: Gpu = field(default_factory=lambda: Gpu(Hardware()))
    leases: list[Lease] = field(default_factory=list)
    reserved: int = 0  # bytes; 0 until it has a resident slot under the caps
    reserved_gpu: int = 0  # bytes, on a GPU that has its own memory
    placement: Placement | None = None
    identity: Identity | None = None  # of the files that it is loaded from
    facts: Facts | None = None
    slots: int = 0  # visitors that it serves at once
    worker: AnyWorker | None = None
    progress: Progress = field(default_factory=lambda: Progress("loading"))
    ready: Ready | None = None
    failure: Failed | None = None
    why_not_llama: str | None = None  # why it runs on torch, which its adapters must then do too
    probes: Mapping[str, Any] = field(default_factory=dict)  # as of the latest token
    draining: bool = False  # it takes no new requests, because another model has waited long for its slot
    retired: bool = False  # it takes none ever again
    on_overflow: Callable[[], str | None] = lambda: None  # steps the precision down, and says so
    watchers: list[Sink] = field(default_factory=list)
    abandoned: threading.Event = field(default_factory=threading.Event)
    last_used: float = field(default_factory=time.monotonic)
    last_seen: float | None = None  # the same, but for blind rounds; None if only they have used it
    last_visitor: str = ""
    admitted_at: float = 0.0
    base: "Resident | None" = None  # in whose worker, resident slot and batch slots it runs
    adapters: list["Resident"] = field(default_factory=list)  # that run in its own

    @property
    def family(self) -> list["Resident"]:
        """All that share its worker, the base first."""
        base = self.base or self
        return [base, *base.adapters]

    @property
    def in_use(self) -> bool:
        return bool(self.leases) or any(adapter.leases for adapter in self.adapters)

    @property
    def idle(self) -> bool:
        return self.ready is not None and not self.in_use

    @property
    def is_open(self) -> bool:
        """Whether it takes new requests."""
        return not (self.draining or self.retired) and (self.base is None or self.base.is_open)

    @property
    def is_hidden(self) -> bool:
        return self.last_seen is None

    @property
    def open_leases(self) -> list[Lease]:
        return [lease for one in (self, *self.adapters) for lease in one.leases if not lease.blind]

    @property
    def state(self) -> str:
        if not self.ready:
            return self.progress.stage
        return "busy" if self.open_leases else "ready"

    @property
    def waiting(self) -> int:
        """The number of requests that it cannot serve yet."""
        if not self.ready:
            return len(self.leases)
        free = self.slots - sum(lease.has_slot for lease in self._sharing())
        return sum(lease.resident is self for lease in self.line()[max(0, free) :])

    def _sharing(self) -> list[Lease]:
        """Return the leases that want its worker's batch slots, oldest first."""
        leases = (lease for one in self.family if one.ready for lease in one.leases)
        return sorted(leases, key=lambda lease: lease.taken_at)

    @property
    def gauges(self) -> Mapping[str, Any]:
        return self.worker.gauges if self.worker else {}

    def line(self) -> list[Lease]:
        """List the leases without a batch slot, next first.

        Every visitor's first request comes before anyone's second.
        """
        ahead: Counter[object] = Counter()
        ranked: list[tuple[int, int, int, Lease]] = []
        for lease in sorted(self._sharing(), key=lambda lease: not lease.has_slot):
            if not lease.has_slot:
                ranked.append((ahead[lease.visitor], ahead[lease.group], len(ranked), lease))
            ahead.update((lease.visitor, lease.group))
        return [lease for *_, lease in sorted(ranked)]

    def free_slots(self, lease: Lease) -> int:
        """Count the batch slots that a lease may take.

        A visitor's call that already has one on this model leaves the last for somebody else.
        """
        running = [other for other in self._sharing() if other.has_slot]
        free = self.slots - len(running)
        if lease.visitor and any(other.group is lease.group and other.resident is self for other in running):
            free -= 1
        return max(0, free)

    def rss(self) -> int:
        """Measure its worker's RAM. An adapter's is in its base's."""
        return self.gpu.ram_of(self.worker) if self.worker and not self.base else 0

    def gpu_bytes(self) -> int | None:
        """Measure what its worker holds on the GPU, if anything tells. An adapter's is in its base's."""
        return None if self.base else self.gpu.held_by(self.worker)

    def charge(self) -> int:
        """Return what counts against the RAM cap: the estimate, or the truth if that is more."""
        if self.base:
            return 0  # it is in its base's
        return max(self.reserved + sum(adapter.reserved for adapter in self.adapters), self.rss())

    def gpu_charge(self) -> int:
        """Return what counts against the GPU's cap: what it was granted, or the truth if that is more."""
        if self.base or not self.gpu.hardware.memory:
            return 0
        return max(sum(one.reserved_gpu for one in self.family), self.gpu_bytes() or 0)

    def touch(self, *, seen: bool) -> None:
        """Note that it, and its base, were used just now. Use in a blind round is not `seen`."""
        now = time.monotonic()
        for one in filter(None, (self, self.base)):
            one.last_used = now
            if seen:
                one.last_seen = now

    def report(self, progress: Progress) -> None:
        self.progress = progress
        for watcher in list(self.watchers):
            watcher(progress)
        for adapter in list(self.adapters):
            if not (self.ready or adapter.ready):
                adapter.report(progress)
