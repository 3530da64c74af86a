"""Hold two models for one exaggerated reply, and pass each one's word to the other."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from engines.errors import PromptError
from engines.events import Chances, Event, Failed, Follow, Generate, Started
from stepscope.catalog import Cancelled, Catalog
from stepscope.catalog.registry.schema import Entry
from stepscope.pool.process.worker import AnyWorker, Sink
from stepscope.pool.scheduling.pool import Pool
from stepscope.pool.scheduling.resident import Lease

LABEL = "Exaggerated, and not the real model: what it has learnt since {} counts {:g} times over."


class Exaggerator:
    def __init__(self, pool: Pool, catalog: Catalog) -> None:
        self._pool, self._catalog = pool, catalog
        # It waits for one model while it holds the other. Two that did so at once could wait for each other.
        self._gathering = threading.Lock()

    def run(
        self,
        entry: Entry,
        request: Generate,
        put: Sink,
        cancel: threading.Event,
        visitor: str,
        metered: Callable[[Lease, Sink], Sink],
    ) -> None:
        since = self._catalog.get(request.since)
        refusal = f"What {entry.label} has learnt since {since.label} cannot be exaggerated: "
        if entry.remote or since.remote:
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
            _Pair(earlier, metered(leases[0], put), cancel, label, refusal).run(later, request)

    def _fit_together(
        self, wanted: list[tuple[str, Entry]], put: Sink, cancel: threading.Event, visitor: str
    ) -> bool:
        """Each is loaded alone, since only then is it known whether they share a worker."""
        needs, slots = {}, list[int]()
        for one in reversed(wanted):
            (lease,) = self._pool.acquire([one], visitor)
            try:
                self._pool.wait(lease, put, cancel)
                host = lease.resident.family[0]
                needs[host.key], slots = host.reserved, [*slots, host.slots]
            finally:
                self._pool.release(lease)
        caps = self._pool.caps
        has_slots = len(needs) > 1 or min(slots) > 1
        return has_slots and len(needs) <= caps.max_resident and sum(needs.values()) <= caps.ram


class _Pair:
    def __init__(
        self, earlier: AnyWorker, put: Sink, cancel: threading.Event, label: str, refusal: str
    ) -> None:
        self._earlier, self._put, self._cancel, self._label, self._refusal = (
            earlier,
            put,
            cancel,
            label,
            refusal,
        )
        self._over = threading.Event()
        self._following: threading.Thread | None = None
        self._feeds: list[Sink] = []  # the later model's, and then the earlier one's

    def is_set(self) -> bool:
        return self._over.is_set() or self._cancel.is_set()

    def run(self, later: AnyWorker, request: Generate) -> None:
        later.run(replace(request, routes=False), self._from_later, self, self._feeds.append)
        self._over.set()
        if self._following:
            self._following.join()

    def _from_later(self, event: Event) -> None:
        if isinstance(event, Follow) and self._following:
            self._feeds[1](event)
        elif isinstance(event, Follow):
            arguments = (event, self._from_earlier, self, self._feeds.append)
            self._following = threading.Thread(target=self._earlier.run, args=arguments, daemon=True)
            self._following.start()
        elif not self._over.is_set():
            self._put(
                replace(event, notes=(self._label, *event.notes)) if isinstance(event, Started) else event
            )

    def _from_earlier(self, event: Event) -> None:
        if isinstance(event, Chances):
            self._feeds[0](event)
        elif isinstance(event, Failed) and not self.is_set():
            self._over.set()
            # An overflow is not the later model's, so it must not be loaded again for that.
            self._put(
                Failed(self._refusal + event.message, "model" if event.cause == "overflow" else event.cause)
            )
