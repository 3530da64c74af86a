"""Which models are resident, and whose turn it is. A LoadJob fills a resident slot.

A lease keeps a model; without one, it stays until its resident slot is needed.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from engines.errors import Busy, ModelError, UserError
from engines.events import Failed, Progress, Ready
from engines.identity import Identity
from engines.spec import Facts
from stepscope.catalog import Cancelled
from stepscope.catalog.registry.schema import Entry
from stepscope.pool.process.worker import UNLOADED, Sink, Worker

DRAIN_SECONDS = 3.0  # after this long in the queue, a model gets a busy one's slot when its replies end
IN_USE_SECONDS = 30.0  # a visitor cannot unload what another used this recently


@dataclass(eq=False)
class Lease:
    """One request's hold on a model. It runs once it has one of the model's batch slots."""

    resident: "Resident"
    visitor: str
    group: object  # the same for leases that were taken together
    blind: bool = False  # nothing that visitors can see may tell that it holds this model
    has_slot: bool = False


@dataclass(eq=False)
class Resident:
    key: str  # entries with the same key share this copy
    entry: Entry  # the one that it was first asked for as
    leases: list[Lease] = field(default_factory=list)
    reserved: int = 0  # bytes; 0 until it has a resident slot under the caps
    identity: Identity | None = None  # of the files that it is loaded from
    facts: Facts | None = None
    slots: int = 0  # visitors that it serves at once
    worker: Worker | None = None
    progress: Progress = field(default_factory=lambda: Progress("loading"))
    ready: Ready | None = None
    failure: Failed | None = None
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

    @property
    def idle(self) -> bool:
        return self.ready is not None and not self.leases

    @property
    def is_hidden(self) -> bool:
        return self.last_seen is None

    @property
    def open_leases(self) -> list[Lease]:
        return [lease for lease in self.leases if not lease.blind]

    @property
    def state(self) -> str:
        if not self.ready:
            return self.progress.stage
        return "busy" if self.open_leases else "ready"

    @property
    def waiting(self) -> int:
        """Requests that it cannot serve yet."""
        return max(0, len(self.leases) - self.slots) if self.ready else len(self.leases)

    @property
    def gauges(self) -> Mapping[str, Any]:
        return self.worker.gauges if self.worker else {}

    def line(self) -> list[Lease]:
        """The leases without a batch slot, next first: every visitor's first request comes before anyone's second."""
        ahead: Counter[object] = Counter()
        ranked: list[tuple[int, int, int, Lease]] = []
        for lease in sorted(self.leases, key=lambda lease: not lease.has_slot):
            if not lease.has_slot:
                ranked.append((ahead[lease.visitor], ahead[lease.group], len(ranked), lease))
            ahead.update((lease.visitor, lease.group))
        return [lease for *_, lease in sorted(ranked)]

    def free_slots(self, lease: Lease) -> int:
        """A visitor's call that has a batch slot leaves the last one for somebody else."""
        running = [other for other in self.leases if other.has_slot]
        spared = bool(lease.visitor) and any(other.group is lease.group for other in running)
        return max(0, self.slots - len(running) - spared)

    def rss(self) -> int:
        return self.worker.rss() if self.worker else 0

    def charge(self) -> int:
        """What counts against the RAM cap: the estimate, or the truth if that is more."""
        return max(self.reserved, self.rss())

    def report(self, progress: Progress) -> None:
        self.progress = progress
        for watcher in list(self.watchers):
            watcher(progress)


@dataclass(frozen=True)
class Caps:
    max_resident: int
    ram: int  # bytes, for all workers together
    threads: int
    idle_timeout: float = 0  # seconds; 0 never unloads


class Pool:
    def __init__(self, caps: Caps, load: Callable[[Resident], None]) -> None:
        """`load` runs in a new thread for each new resident, and ends in `publish` or `remove`."""
        self.caps = caps
        self.evictions = 0
        self._load = load
        self._changed = threading.Condition()
        self._residents: list[Resident] = []
        self._queue: list[Resident] = []  # for a resident slot; first come first served
        self._lent = 0  # bytes, to processes that serve no visitor
        self.closed = False

    @property
    def crowded(self) -> bool:
        return bool(self._queue)

    def residents(self) -> list[Resident]:
        with self._changed:
            return list(self._residents)

    def visible(self) -> list[Resident]:
        """Those that visitors may know of."""
        return [resident for resident in self.residents() if not resident.is_hidden]

    def acquire(
        self, wanted: Iterable[tuple[str, Entry]], visitor: str = "", blind: bool = False
    ) -> list[Lease]:
        """Lease these models, by key, without waiting, and start to load those that are not resident.

        All are leased in one go, so none is evicted to make room for another before it has had its turn.
        Release each as soon as it is done with, whatever the others are doing: then nothing can deadlock.
        """
        group, leases = object(), []
        with self._changed:
            if self.closed:
                raise Busy("Stepscope is shutting down. Try again in a moment.")
            for key, entry in wanted:
                self.retire_outdated(key)
                same = (r for r in self._residents if r.key == key and not (r.draining or r.retired))
                resident = next(same, None) or self._start(key, entry)
                resident.leases.append(lease := Lease(resident, visitor, group, blind))
                resident.last_seen = resident.last_seen if blind else time.monotonic()
                leases.append(lease)
        return leases

    def wait(self, lease: Lease, on_progress: Sink, cancel: threading.Event) -> tuple[Worker, Ready]:
        """Follow a leased model's load to its end."""
        resident = lease.resident
        with self._changed:
            resident.watchers.append(on_progress)
            try:
                if not resident.ready:
                    on_progress(resident.progress)
                while not (resident.worker and resident.ready) or resident.failure:
                    self._pause(resident, cancel)
                return resident.worker, resident.ready
            finally:
                resident.watchers.remove(on_progress)

    def wait_for_slot(self, lease: Lease, on_progress: Sink, cancel: threading.Event) -> None:
        """Wait until the loaded model has room for one more request."""
        resident, told = lease.resident, 0
        with self._changed:
            while (position := resident.line().index(lease) + 1 - resident.free_slots(lease)) > 0:
                if position != told:
                    on_progress(Progress("waiting", position=(told := position)))
                self._pause(resident, cancel)
            lease.has_slot = True

    def release(self, lease: Lease) -> None:
        resident = lease.resident
        with self._changed:
            resident.leases.remove(lease)
            resident.last_used = time.monotonic()
            if not lease.blind:
                resident.last_seen, resident.last_visitor = resident.last_used, lease.visitor
            # A load that nobody waits for is dropped too.
            if not resident.leases and (resident.retired or not resident.ready):
                self.remove(resident)
            self._changed.notify_all()

    def unload(self, key: str, entry: Entry, visitor: str = "") -> bool:
        """Whether there was anything to unload."""
        with self._changed:
            found = [r for r in self.visible() if r.key == key or r.entry.id == entry.id]
            for resident in found:
                recent = time.monotonic() - (resident.last_seen or 0) < IN_USE_SECONDS
                if resident.open_leases or (
                    recent and visitor and resident.last_visitor not in ("", visitor)
                ):
                    raise UserError(
                        f"{entry.label} is in use, so it cannot be unloaded now. Try again when it is idle."
                    )
            for resident in found:
                resident.last_seen = None
                self.retire(resident)
            return bool(found)

    def retire_outdated(self, key: str | None = None) -> None:
        """Close the models whose files have changed or gone since they were loaded."""
        with self._changed:
            for resident in self.residents():
                is_meant = key in (None, resident.key) and not resident.retired
                if is_meant and resident.identity and not resident.identity.is_current():
                    self.retire(resident)

    def unload_idle(self) -> None:
        """Unload what nobody has used for the idle timeout."""
        with self._changed:
            for resident in self._idle():
                if 0 < self.caps.idle_timeout <= time.monotonic() - resident.last_used:
                    self.remove(resident)

    def close(self) -> None:
        with self._changed:
            self.closed = True
            for resident in self.residents():
                self.remove(resident)

    def reserve(self, resident: Resident, needed: int) -> None:
        """Wait for a resident slot of this size. One that it holds already is kept if it is large enough."""
        with self._changed:
            if resident.failure:
                raise Cancelled
            if needed > resident.reserved:
                resident.reserved = 0
                self._queue.append(resident)
                self._changed.notify_all()
                try:
                    self._queue_up(resident, needed)
                finally:
                    self._queue.remove(resident)
                    self._reopen()
            resident.reserved, resident.admitted_at = needed, time.monotonic()
            self._changed.notify_all()

    def attach(self, resident: Resident, worker: Worker) -> None:
        with self._changed:
            resident.worker = worker
            if resident.failure:
                worker.stop()
                raise Cancelled

    def publish(self, resident: Resident, ready: Ready) -> None:
        with self._changed:
            resident.ready = ready
            self._changed.notify_all()

    def retire(self, resident: Resident) -> None:
        """Let its replies end, and give the next request a new copy."""
        with self._changed:
            resident.retired = True
            if not resident.leases:
                self.remove(resident)

    def remove(self, resident: Resident, reason: Failed = UNLOADED) -> None:
        with self._changed:
            if resident in self._residents:
                self._residents.remove(resident)
            resident.failure = resident.failure or reason
            resident.abandoned.set()
            if resident.worker:
                resident.worker.stop(reason)
            self._changed.notify_all()

    @contextmanager
    def lend(self, needed: int, sparing: Resident) -> Iterator[None]:
        """RAM for a short job, once no model is waiting for any."""
        with self._changed:
            while not self.closed and (self._queue or not self._make_room(needed, slots=0, sparing=sparing)):
                self._changed.wait(1)
            if self.closed:
                raise Cancelled
            self._lent += needed
        try:
            yield
        finally:
            with self._changed:
                self._lent -= needed
                self._changed.notify_all()

    def spare_bytes(self) -> int:
        with self._changed:
            return self.caps.ram - self._lent - sum(resident.charge() for resident in self._residents)

    def evict_one(self) -> bool:
        with self._changed:
            for victim in self._idle()[:1]:
                self.remove(victim)
                self.evictions += 1
                return True
            return False

    def _start(self, key: str, entry: Entry) -> Resident:
        for outdated in [r for r in self._idle() if r.entry.id == entry.id]:  # its link leads elsewhere now
            self.remove(outdated)
        self._residents.append(resident := Resident(key, entry))
        threading.Thread(target=self._load, args=(resident,), name="load", daemon=True).start()
        return resident

    def _pause(self, resident: Resident, cancel: threading.Event) -> None:
        if cancel.is_set():
            raise Cancelled
        if resident.failure:
            raise ModelError(resident.failure.message)
        self._changed.wait(0.1)

    def _queue_up(self, resident: Resident, needed: int) -> None:
        since = time.monotonic()
        while not resident.abandoned.is_set():
            position = self._queue.index(resident) + 1
            if position == 1 and self._make_room(needed, slots=1):
                return
            if position == 1 and time.monotonic() - since > DRAIN_SECONDS:
                self._drain(needed)
            if resident.progress != (waiting := Progress("waiting", position=position)):
                resident.report(waiting)
            self._changed.wait(0.5)
        raise Cancelled

    def _fits(self, needed: int, slots: int, beside: list[Resident]) -> bool:
        used = self._lent + sum(resident.charge() for resident in beside)
        return len(beside) + slots <= self.caps.max_resident and used + needed <= self.caps.ram

    def _make_room(self, needed: int, slots: int, sparing: Resident | None = None) -> bool:
        """Evict idle models, least recently used first, but only if that will be enough."""
        admitted = [resident for resident in self._residents if resident.reserved]
        victims = [resident for resident in self._idle() if resident is not sparing]
        if not self._fits(needed, slots, [resident for resident in admitted if resident not in victims]):
            return False
        while victims and not self._fits(needed, slots, admitted):
            admitted.remove(victim := victims.pop(0))
            self.remove(victim)
            self.evictions += 1
        return True

    def _drain(self, needed: int) -> None:
        """Close the longest-serving models to new requests, as many as it takes to make this room."""
        staying = [r for r in self._residents if r.reserved and r.leases and not (r.draining or r.retired)]
        staying.sort(key=lambda resident: resident.admitted_at)
        while staying and not self._fits(needed, 1, staying):
            staying.pop(0).draining = True

    def _reopen(self) -> None:
        for resident in list(self._residents):
            replaced = any(r.key == resident.key and not (r.draining or r.retired) for r in self._residents)
            if resident.draining and replaced:
                self.retire(resident)
            resident.draining = False
        self._changed.notify_all()

    def _idle(self) -> list[Resident]:
        return sorted((r for r in self._residents if r.idle), key=lambda resident: resident.last_used)
