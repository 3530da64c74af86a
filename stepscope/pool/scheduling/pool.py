"""Which models are resident, and whose turn it is. A LoadJob fills a resident slot.

A lease keeps a model; without one, it stays until its resident slot is needed. An adapter needs none: it lives
in its base's, keeps its base for as long as it is leased, and goes when its base does.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from engines.devices import Hardware
from engines.errors import Busy, ModelError, UserError
from engines.events import Failed, Progress, Ready
from stepscope.catalog import Cancelled
from stepscope.catalog.registry.schema import Entry
from stepscope.pool.process.in_flight import Sink
from stepscope.pool.process.worker import UNLOADED, AnyWorker
from stepscope.pool.scheduling.gpu import Gpu
from stepscope.pool.scheduling.resident import Lease, Resident

DRAIN_SECONDS = 3.0  # after this long in the queue, a model gets a busy one's slot when its replies end
IN_USE_SECONDS = 30.0  # a visitor cannot unload what another used this recently
MAX_ADAPTERS = 16  # in memory on one base


@dataclass(frozen=True)
class Caps:
    max_resident: int
    ram: int  # bytes, for all workers together
    threads: int
    idle_timeout: float = 0  # seconds; 0 never unloads
    gpu: int = 0  # bytes, for all workers together; 0 unless a GPU has memory of its own


@dataclass(eq=False)
class Loan:
    """Memory for a process that serves no visitor."""

    size: int
    gpu: int = 0
    end: Callable[[], None] | None = None  # set while that process is idle, and so may be ended for its RAM


class Pool:
    def __init__(
        self, caps: Caps, load: Callable[[Resident], None], hardware: Hardware | None = None
    ) -> None:
        """Make an empty pool.

        `load` runs in a new thread for each new resident, and ends in `publish` or `remove`.
        """
        self.caps = caps
        self.gpu = Gpu(hardware or Hardware())
        self.evictions = 0
        self._load = load
        self._changed = threading.Condition()
        self._residents: list[Resident] = []
        self._queue: list[Resident] = []  # for a resident slot; first come first served
        self._loans: list[Loan] = []
        self.closed = False

    @property
    def crowded(self) -> bool:
        return bool(self._queue)

    def residents(self) -> list[Resident]:
        with self._changed:
            return list(self._residents)

    def set_caps(self, caps: Caps) -> None:
        """Change the caps. Under a lower one, models go when the next is loaded."""
        with self._changed:
            self.caps = caps
            self._changed.notify_all()

    def visible(self) -> list[Resident]:
        """List the residents that visitors may know of."""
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
                resident = self._find(key) or self._start(key, entry)
                lease = Lease(resident, visitor, group, blind)
                resident.leases.append(lease)
                resident.touch(seen=not blind)
                leases.append(lease)
        return leases

    def join(self, adapter: Resident, key: str, entry: Entry) -> Resident:
        """Put an adapter under its base, and return that once it is loaded."""
        with self._changed:
            if adapter.failure:
                raise Cancelled
            self.leave(adapter)
            adapter.base = base = self._find(key) or self._start(key, entry)
            base.adapters.append(adapter)
            adapter.touch(seen=not adapter.is_hidden)
            if not base.ready:
                adapter.report(base.progress)
            while not base.ready or base.failure:
                self._pause(base, adapter.abandoned)
            return base

    def leave(self, adapter: Resident) -> None:
        """Take it from under its base, if it has one."""
        with self._changed:
            base = adapter.base
            if base:
                base.adapters.remove(adapter)
                adapter.base, adapter.reserved, adapter.reserved_gpu = None, 0, 0
                self._drop_if_unwanted(base)

    def wait(self, lease: Lease, on_progress: Sink, cancel: threading.Event) -> tuple[AnyWorker, Ready]:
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
            while True:
                position = resident.line().index(lease) + 1 - resident.free_slots(lease)
                if position <= 0:
                    break
                if position != told:
                    told = position
                    on_progress(Progress("waiting", position=position))
                self._pause(resident, cancel)
            lease.has_slot = True

    def wait_for_slots(self, leases: Collection[Lease], on_progress: Sink, cancel: threading.Event) -> None:
        """Wait for several leases' slots, in the order of the line, so that none waits behind another of its own."""
        with self._changed:
            while not all(lease.has_slot for lease in leases):
                left = [lease for lease in leases if not lease.has_slot]
                first = min(left, key=lambda one: one.resident.line().index(one))
                self.wait_for_slot(first, on_progress, cancel)

    def release(self, lease: Lease) -> None:
        resident = lease.resident
        with self._changed:
            resident.leases.remove(lease)
            resident.touch(seen=not lease.blind)
            for one in filter(None, (resident, resident.base)):
                if not lease.blind:
                    one.last_visitor = lease.visitor
                self._drop_if_unwanted(one)
            self._changed.notify_all()

    def unload(self, key: str, entry: Entry, visitor: str = "") -> bool:
        """Unload a model unless it is in use, and return whether there was anything to unload."""
        with self._changed:
            found = [r for r in self.visible() if r.key == key or r.entry.id == entry.id]
            for resident in found:
                recent = time.monotonic() - (resident.last_seen or 0) < IN_USE_SECONDS
                is_anothers = bool(visitor) and resident.last_visitor not in ("", visitor)
                if resident.open_leases or (recent and is_anothers):
                    raise UserError(
                        f"{entry.label} is in use, so it cannot be unloaded now. Try again when it is idle."
                    )
            for resident in found:
                for one in (resident, *resident.adapters):
                    one.last_seen = None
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

    def reserve(self, resident: Resident, needed: int, gpu: int = 0, *, grows: bool = False) -> None:
        """Wait for a resident slot with this much RAM and GPU memory. One that it holds is kept if it is enough.

        A model whose batch `grows` is granted more of the GPU where there is room, but never all that is left.
        """
        with self._changed:
            if resident.failure:
                raise Cancelled
            if needed > resident.reserved or gpu > resident.reserved_gpu:
                resident.reserved = resident.reserved_gpu = 0
                self._queue.append(resident)
                self._changed.notify_all()
                try:
                    self._queue_up(resident, needed, gpu)
                finally:
                    self._queue.remove(resident)
                    self._reopen()
            resident.reserved, resident.reserved_gpu, resident.admitted_at = needed, gpu, time.monotonic()
            if gpu and grows:
                resident.reserved_gpu += max(0, min(self.spare_gpu_bytes() // 2, self.caps.gpu // 8))
            self._changed.notify_all()

    def reserve_in_base(self, adapter: Resident, needed: int, gpu: int = 0) -> None:
        """Make room for an adapter: first among the others on its base, least recently used first."""
        with self._changed:
            while not adapter.failure and adapter.base:
                others = [one for one in adapter.base.adapters if one.reserved and one is not adapter]
                has_place = len(others) < MAX_ADAPTERS
                if has_place and self._is_spare(needed, gpu):
                    adapter.reserved, adapter.reserved_gpu = needed, gpu
                    adapter.admitted_at = time.monotonic()
                    return
                if has_place and self._recall_loans():
                    continue
                idle = sorted(self._idle(), key=lambda one: one not in others)
                victims = [one for one in idle if has_place or one in others]
                if victims:
                    self._evict(victims[0])
                elif not has_place or self._loans or any(one.ready and one.leases for one in self._residents):
                    adapter.report(Progress("waiting"))
                    self._changed.wait(0.5)
                else:
                    cap = "ram" if needed > self.spare_bytes() else "gpu_memory"
                    raise ModelError(
                        f"There is no room for {adapter.entry.label} beside its base. The owner can raise `{cap}`."
                    )
            raise Cancelled

    def attach(self, resident: Resident, worker: AnyWorker) -> None:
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
            for one in (*resident.adapters, resident):
                one.retired = True
                self._drop_if_unwanted(one)

    def remove(self, resident: Resident, reason: Failed = UNLOADED) -> None:
        with self._changed:
            if resident in self._residents:
                self._residents.remove(resident)
            resident.failure = resident.failure or reason
            resident.abandoned.set()
            if resident.worker:
                resident.worker.stop(reason)
                self.gpu.forget()
            for adapter in list(resident.adapters):
                if adapter.ready:  # one that is loading finds out for itself
                    self.remove(adapter, reason)
            self.leave(resident)
            self._changed.notify_all()

    def lend(self, needed: int, sparing: Resident | None, *, wait: bool, gpu: int = 0) -> Loan | None:
        """Lend RAM and GPU memory to a process that serves no visitor.

        With `wait`, that is once no model is waiting for any. Without, return None unless there is room now.
        """
        with self._changed:
            while not self.closed:
                gives_way = wait and self.crowded
                if not gives_way and self._make_room(needed, gpu, slots=0, sparing=sparing):
                    loan = Loan(needed, gpu)
                    self._loans.append(loan)
                    return loan
                if not wait:
                    return None
                self._changed.wait(1)
            raise Cancelled

    def set_idle(self, loan: Loan, end: Callable[[], None] | None) -> bool:
        """Say how its idle process is ended, or with None that it is at work again. False if it was recalled."""
        with self._changed:
            loan.end = end
            self._changed.notify_all()
            return loan in self._loans

    def recall(self, loan: Loan) -> bool:
        """End its process, if that is idle."""
        with self._changed:
            if loan.end:
                loan.end()
                self.repay(loan)
            return bool(loan.end)

    def repay(self, loan: Loan) -> None:
        with self._changed:
            if loan in self._loans:
                self._loans.remove(loan)
                self.gpu.forget()
            self._changed.notify_all()

    def spare_bytes(self) -> int:
        with self._changed:
            return self.caps.ram - self._lent() - sum(resident.charge() for resident in self._residents)

    def gpu_room(self) -> int:
        """Return the most GPU memory that one model could have now: the cap, or what other programs leave."""
        with self._changed:
            return self._gpu_limit(has_loaded=True)

    def could_hold(self, needed: int, gpu: int = 0) -> bool:
        """Say whether this much RAM and GPU memory could be had, once all other models had made way."""
        return needed <= self.caps.ram and gpu <= self.gpu_room()

    def spare_gpu_bytes(self) -> int:
        with self._changed:
            return self._gpu_limit() - self._gpu_charges(self._residents)

    def evict_one(self, *, from_gpu: bool = False) -> bool:
        """Free some RAM, or GPU memory, from what is idle, and return whether there was any."""
        with self._changed:
            if self._recall_loans():
                return True
            idle = [one for one in self._idle() if one.reserved_gpu or not from_gpu]
            if idle:
                self._evict(idle[0])
            return bool(idle)

    def _gpu_charges(self, residents: Iterable[Resident]) -> int:
        return sum(loan.gpu for loan in self._loans) + sum(resident.gpu_charge() for resident in residents)

    def _gpu_limit(self, *, has_loaded: bool = False) -> int:
        """Return what all workers may have on the GPU: the cap, or if less, what is free and what they hold.

        A worker that cannot be measured holds its grant once it has loaded, or with `has_loaded` already.
        """
        usage = self.gpu.usage()
        if not usage:
            return self.caps.gpu
        held = sum(loan.gpu for loan in self._loans)
        for resident in self._residents:
            measured = resident.gpu_bytes()
            if measured is not None:
                held += measured
            elif resident.ready or (has_loaded and resident.worker):
                held += resident.gpu_charge()
        return min(self.caps.gpu, usage.free + min(held, usage.used))

    def _is_spare(self, needed: int, gpu: int) -> bool:
        return needed <= self.spare_bytes() and (not gpu or gpu <= self.spare_gpu_bytes())

    def _lent(self) -> int:
        return sum(loan.size for loan in self._loans)

    def _recall_loans(self) -> bool:
        recalled = [loan for loan in list(self._loans) if self.recall(loan)]
        return bool(recalled)

    def _evict(self, resident: Resident) -> None:
        self.remove(resident)
        self.evictions += 1

    def _drop_if_unwanted(self, resident: Resident) -> None:
        """Remove a retired model that nobody uses, or a load that nobody waits for."""
        if not (resident.in_use or resident.failure) and (resident.retired or not resident.ready):
            self.remove(resident)

    def _find(self, key: str) -> Resident | None:
        self.retire_outdated(key)
        return next(
            (resident for resident in self._residents if resident.key == key and resident.is_open), None
        )

    def _start(self, key: str, entry: Entry) -> Resident:
        for idle in self._idle():
            if idle.entry.id == entry.id and not idle.adapters:  # its link leads elsewhere now
                self.remove(idle)
        resident = Resident(key, entry, self.gpu)
        self._residents.append(resident)
        threading.Thread(target=self._load, args=(resident,), name="load", daemon=True).start()
        return resident

    def _pause(self, resident: Resident, cancel: threading.Event) -> None:
        """Wait a moment for a change, or raise if there is nothing left to wait for."""
        if cancel.is_set():
            raise Cancelled
        if resident.failure:
            raise ModelError(resident.failure.message)
        self._changed.wait(0.1)

    def _queue_up(self, resident: Resident, needed: int, gpu: int) -> None:
        since = time.monotonic()
        while not resident.abandoned.is_set():
            position = self._queue.index(resident) + 1
            if position == 1 and self._make_room(needed, gpu, slots=1):
                return
            if position == 1 and time.monotonic() - since > DRAIN_SECONDS:
                if gpu > self.gpu_room():  # none of ours could make way, and a trainer may run for days
                    raise ModelError(
                        f"Another program has taken the GPU memory that {resident.entry.label} needs. "
                        "Try again. The owner can end that program, or use `--device cpu`."
                    )
                self._drain(needed, gpu)
            waiting = Progress("waiting", position=position)
            if resident.progress != waiting:
                resident.report(waiting)
            self._changed.wait(0.5)
        raise Cancelled

    def _fits(self, needed: int, gpu: int, slots: int, beside: list[Resident], gpu_limit: int) -> bool:
        if gpu and self._gpu_charges(beside) + gpu > gpu_limit:
            return False
        used = self._lent() + sum(resident.charge() for resident in beside)
        return len(beside) + slots <= self.caps.max_resident and used + needed <= self.caps.ram

    def _make_room(self, needed: int, gpu: int, slots: int, sparing: Resident | None = None) -> bool:
        """Evict idle models, least recently used first, but only if that will be enough."""
        limit = self._gpu_limit()  # evictions leave it as it is: what we held becomes free
        if not self._is_spare(needed, gpu):
            self._recall_loans()
        admitted, spared = self._admitted(), sparing.family if sparing else []
        victims = [resident for resident in self._idle() if resident in admitted and resident not in spared]
        staying = [resident for resident in admitted if resident not in victims]
        if not self._fits(needed, gpu, slots, staying, limit):
            return False
        while victims and not self._fits(needed, gpu, slots, admitted, limit):
            victim = victims.pop(0)
            lacks_only_gpu = self._fits(needed, 0, slots, admitted, limit)
            if lacks_only_gpu and not victim.gpu_charge():
                continue
            admitted.remove(victim)
            self._evict(victim)
        return True

    def _admitted(self) -> list[Resident]:
        """List the residents that hold a resident slot."""
        return [resident for resident in self._residents if resident.reserved and not resident.base]

    def _drain(self, needed: int, gpu: int) -> None:
        """Close the longest-serving models to new requests, as many as it takes to make this room."""
        staying = [resident for resident in self._admitted() if resident.in_use and resident.is_open]
        staying.sort(key=lambda resident: resident.admitted_at)
        while staying and not self._fits(needed, gpu, 1, staying, self._gpu_limit()):
            staying.pop(0).draining = True

    def _reopen(self) -> None:
        for resident in list(self._residents):
            replaced = any(r.key == resident.key and r.is_open for r in self._residents)
            if resident.draining and replaced:
                self.retire(resident)
            resident.draining = False
        self._changed.notify_all()

    def _idle(self) -> list[Resident]:
        return sorted((r for r in self._residents if r.idle), key=lambda resident: resident.last_used)
