"""Which models are resident. A lease keeps a model; without one, it stays until its place is needed."""

import logging
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace

from engines import footprint, readers
from engines.errors import ModelError, UserError
from engines.events import Event, Failed, Gauges, Progress, Ready
from engines.spec import Device, Facts, ModelSpec
from stepscope.catalog import Cancelled, Catalog, on_demand
from stepscope.catalog.schema import Entry
from stepscope.pool.budget import ThreadBudget
from stepscope.pool.messages import Load
from stepscope.pool.resident import Resident
from stepscope.pool.worker import Sink, Worker
from stepscope.units import show_bytes

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Caps:
    max_resident: int
    ram: int  # bytes, for all workers together
    threads: int
    idle_timeout: float = 0  # seconds; 0 never unloads


class Pool:
    def __init__(self, catalog: Catalog, caps: Caps, device: Device = "auto") -> None:
        self.caps = caps
        self.evictions = 0
        self._catalog = catalog
        self._device = device
        self._budget = ThreadBudget(caps.threads)
        self._changed = threading.Condition()
        self._residents: dict[str, Resident] = {}
        self._queue: list[Resident] = []  # waiting for a place, first come first served

    def residents(self) -> list[Resident]:
        with self._changed:
            return list(self._residents.values())

    def acquire(self, entries: Iterable[Entry]) -> list[Resident]:
        """Lease these models without waiting, and start to load those that are not resident.

        All are leased in one go, so none is evicted to make room for another before it has had its turn.
        Release each as soon as it is done with, whatever the others are doing: then nothing can deadlock.
        """
        keyed = [(self._catalog.key(entry), entry) for entry in entries]
        with self._changed:
            leased = [self._residents.get(key) or self._start(key, entry) for key, entry in keyed]
            for resident in leased:
                resident.leases += 1
            return leased

    def wait(self, resident: Resident, on_progress: Sink, cancel: threading.Event) -> tuple[Worker, Ready]:
        """Follow a leased model's load to its end."""
        with self._changed:
            resident.watchers.append(on_progress)
            try:
                if not resident.ready:
                    on_progress(resident.progress)
                while not resident.failure:
                    if cancel.is_set():
                        raise Cancelled
                    if resident.worker and resident.ready:
                        return resident.worker, resident.ready
                    self._changed.wait(0.1)
                raise ModelError(resident.failure.message)
            finally:
                resident.watchers.remove(on_progress)

    def release(self, resident: Resident) -> None:
        with self._changed:
            resident.leases -= 1
            resident.last_used = time.monotonic()
            if not resident.leases and not resident.ready:  # nobody wants this load any more
                self._remove(resident)
            self._changed.notify_all()

    def unload(self, entry: Entry) -> bool:
        """Whether there was anything to unload."""
        key = self._catalog.key(entry)
        with self._changed:
            found = [r for r in self._residents.values() if r.key == key or r.entry.id == entry.id]
            if any(resident.leases for resident in found):
                raise UserError(
                    f"{entry.label} is in use, so it cannot be unloaded now. Try again when it is idle."
                )
            for resident in found:
                self._remove(resident)
            return bool(found)

    def unload_idle(self) -> None:
        """Unload what nobody has used for the idle timeout."""
        with self._changed:
            for resident in self._idle():
                if 0 < self.caps.idle_timeout <= time.monotonic() - resident.last_used:
                    self._remove(resident)

    def close(self) -> None:
        with self._changed:
            for resident in self.residents():
                self._remove(resident)

    def _start(self, key: str, entry: Entry) -> Resident:
        for outdated in [r for r in self._idle() if r.entry.id == entry.id]:  # its file was overwritten
            self._remove(outdated)
        resident = self._residents[key] = Resident(key, entry)
        threading.Thread(target=self._load, args=(resident,), name="load", daemon=True).start()
        return resident

    def _load(self, resident: Resident) -> None:
        entry = resident.entry
        try:
            with self._catalog.hold(entry):
                spec, resident.facts = self._fetch(resident)
                spec, needed = self._fit(entry, replace(spec, device=self._device), resident.facts)
                resident.slots = spec.slots
                with self._changed:
                    self._reserve(resident, needed)
                    resident.report(Progress("loading"))
                    resident.worker = Worker(
                        self._budget, Load(spec), lambda event: self._hear(resident, event)
                    )
                resident.abandoned.wait()  # its files are held for as long as it is resident
        except Cancelled:
            pass
        except UserError as error:
            self._hear(resident, Failed(str(error)))
        except Exception as error:
            log.exception("Loading %s failed", entry.id)
            self._hear(resident, Failed(f"{entry.label} could not be loaded: {error}"))

    def _fetch(self, resident: Resident) -> tuple[ModelSpec, Facts]:
        entry = resident.entry
        if entry.expert_cache:
            return on_demand.prepare(self._catalog, entry, resident.report, resident.abandoned)
        if not self._catalog.is_local(entry):
            resident.report(Progress("downloading"))
            self._refuse_if_over_cap(entry, self._catalog.weight_bytes(entry) or 0)
        spec = self._catalog.fetch(entry, resident.report, resident.abandoned)
        return spec, readers.inspect(spec)

    def _fit(self, entry: Entry, spec: ModelSpec, facts: Facts) -> tuple[ModelSpec, int]:
        """The spec and its estimate, with fewer visitors at once if that is what it takes to fit."""
        while (needed := footprint.estimate(spec, facts)) > self.caps.ram and spec.slots > 1:
            spec = replace(spec, slots=spec.slots // 2)
        self._refuse_if_over_cap(entry, needed)
        return spec, needed

    def _refuse_if_over_cap(self, entry: Entry, needed: int) -> None:
        if needed > self.caps.ram:
            raise ModelError(
                f"{entry.label} is too large: it needs about {show_bytes(needed)} of memory, and models may use "
                f"{show_bytes(self.caps.ram)} here. The owner can raise `ram`, or offer a smaller copy."
            )

    def _reserve(self, resident: Resident, needed: int) -> None:
        self._queue.append(resident)
        try:
            while not resident.abandoned.is_set():
                if self._queue[0] is resident and self._make_room(needed):
                    resident.reserved = needed
                    return
                if resident.progress.stage != "waiting":
                    resident.report(Progress("waiting"))
                self._changed.wait()
            raise Cancelled
        finally:
            self._queue.remove(resident)
            self._changed.notify_all()

    def _make_room(self, needed: int) -> bool:
        """Evict idle models, least recently used first, but only if that will be enough."""

        def fits(beside: list[Resident]) -> bool:
            used = sum(resident.charge() for resident in beside)
            return len(beside) < self.caps.max_resident and used + needed <= self.caps.ram

        placed = [resident for resident in self._residents.values() if resident.reserved]
        if not fits([resident for resident in placed if not resident.idle]):
            return False
        for victim in self._idle():
            if fits(placed):
                break
            placed.remove(victim)
            self._remove(victim)
            self.evictions += 1
        return True

    def _idle(self) -> list[Resident]:
        return sorted(
            (r for r in self._residents.values() if r.idle), key=lambda resident: resident.last_used
        )

    def _hear(self, resident: Resident, event: Event) -> None:
        if isinstance(event, Progress):
            resident.report(event)
            return
        if isinstance(event, Gauges):
            resident.gauges = event.values
            return
        with self._changed:
            if isinstance(event, Ready):
                resident.ready = event
            elif isinstance(event, Failed):
                resident.failure = resident.failure or event
                self._remove(resident)
            self._changed.notify_all()

    def _remove(self, resident: Resident) -> None:
        if self._residents.get(resident.key) is resident:
            del self._residents[resident.key]
        resident.failure = resident.failure or Failed("The model was unloaded.")
        resident.abandoned.set()
        if resident.worker:
            resident.worker.stop()
        self._changed.notify_all()
