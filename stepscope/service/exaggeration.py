"""Hold two models for one exaggerated reply, and pass each one's word to the other."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from engines.errors import PromptError
from engines.events import FINAL, Chances, Event, Failed, Follow, Generate, Started
from stepscope.catalog import Cancelled, Catalog
from stepscope.catalog.registry.schema import Entry
from stepscope.pool.process.in_flight import InFlight, Sink
from stepscope.pool.process.worker import AnyWorker
from stepscope.pool.scheduling.pool import Pool
from stepscope.pool.scheduling.resident import Lease
from stepscope.service.abilities import abilities_of

LABEL = "Exaggerated, and not the real model: what it has learnt since {} counts {:g} times over."


class Exaggerator:
    def __init__(self, pool: Pool, catalog: Catalog, metered: Callable[[Lease, Sink], Sink]) -> None:
        self._pool = pool
        self._catalog = catalog
        self._metered = metered
        # It waits for one model while it holds the other. Two that did so at once could wait for each other.
        self._gathering = threading.Lock()

    def start(
        self, entry: Entry, request: Generate, put: Sink, cancel: threading.Event, visitor: str
    ) -> InFlight:
        """Wait for a batch slot on both models, and begin the reply. They are released when it ends."""
        since = self._catalog.get(request.since)
        refusal = f"What {entry.label} has learnt since {since.label} cannot be exaggerated: "
        if not (abilities_of(entry).exaggerates and abilities_of(since).exaggerates):
            raise PromptError(refusal + "another server sends only text. Choose two checkpoints here.")
        wanted = [(self._catalog.key(one), one) for one in (entry, since)]
        if not self._fit_together(wanted, put, cancel, visitor):
            raise PromptError(
                refusal + "the server has no room for both. The owner can raise `max_resident` or `ram`."
            )
        with ExitStack() as held:
            while not self._gathering.acquire(timeout=0.1):
                if cancel.is_set():
                    raise Cancelled
            try:
                leases = self._pool.acquire(wanted, visitor)
                for lease in leases:
                    held.callback(self._pool.release, lease)
                loaded = [self._pool.wait(lease, put, cancel) for lease in leases]
                self._pool.wait_for_slots(leases, put, cancel)
            finally:
                self._gathering.release()
            (later, ready), (earlier, _) = loaded
            put(ready)
            label = LABEL.format(since.label, 1 + request.exaggerate)
            pair = _Pair(earlier, self._metered(leases[0], put), label, refusal, held.pop_all().close)
            return pair.start(later, request)

    def _fit_together(
        self, wanted: list[tuple[str, Entry]], put: Sink, cancel: threading.Event, visitor: str
    ) -> bool:
        """Load each alone, since only then is it known whether they share a worker, and add up their needs."""
        needs, on_gpu, slots = {}, {}, []
        for one in reversed(wanted):
            (lease,) = self._pool.acquire([one], visitor)
            try:
                self._pool.wait(lease, put, cancel)
                host = lease.resident.family[0]
                needs[host.key] = host.reserved
                on_gpu[host.key] = host.reserved_gpu
                slots.append(host.slots)
            finally:
                self._pool.release(lease)
        caps = self._pool.caps
        has_slots = len(needs) > 1 or min(slots) > 1
        has_memory = self._pool.could_hold(sum(needs.values()), sum(on_gpu.values()))
        return has_slots and len(needs) <= caps.max_resident and has_memory


class _Pair:
    """The later model's reply, and the earlier model's request that follows it a token at a time."""

    def __init__(
        self, earlier: AnyWorker, put: Sink, label: str, refusal: str, release: Callable[[], None]
    ) -> None:
        self._earlier = earlier
        self._put = put
        self._label = label
        self._refusal = refusal
        self._release = release
        self._whole = InFlight(self._pass_on, self._cancel)
        self._replying: InFlight | None = None
        self._following: InFlight | None = None
        self._shares_worker = False  # then the two feed each other there, after the first word
        self._feeds: list[Sink] = []  # the later model's, and then the earlier one's

    def start(self, later: AnyWorker, request: Generate) -> InFlight:
        self._shares_worker = later.pid == self._earlier.pid
        self._replying = later.start(replace(request, routes=False), self._from_later, self._feeds.append)
        self._cancel_if_over()
        return self._whole

    def _cancel(self) -> None:
        for side in (self._replying, self._following):
            if side and not side.finished.is_set():
                side.cancel()

    def _cancel_if_over(self) -> None:
        """End a side that was still being started when the other one ended."""
        if self._whole.finished.is_set():
            self._cancel()

    def _pass_on(self, event: Event) -> None:
        self._put(event)
        if isinstance(event, FINAL):
            self._cancel()
            self._release()

    def _from_later(self, event: Event) -> None:
        if isinstance(event, Follow) and self._following:
            self._feeds[1](event)
        elif isinstance(event, Follow):
            request = event if self._shares_worker else replace(event, reply=None)
            self._following = self._earlier.start(request, self._from_earlier, self._feeds.append)
            self._cancel_if_over()
        elif isinstance(event, Started):
            self._whole.deliver(replace(event, notes=(self._label, *event.notes)))
        else:
            self._whole.deliver(event)

    def _from_earlier(self, event: Event) -> None:
        if isinstance(event, Chances):
            self._feeds[0](event)
        elif isinstance(event, Failed):
            # An overflow is not the later model's, so it must not be loaded again for that.
            cause = "model" if event.cause == "overflow" else event.cause
            self._whole.deliver(Failed(self._refusal + event.message, cause))
