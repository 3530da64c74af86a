"""The back end of this machine's pool. It holds no lease between two calls, so others get their turns."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from engines import memory_estimate, readers
from engines.errors import UserError
from engines.events import FINAL, Event, Generate, Progress, Request
from engines.identity import Identity
from engines.spec import context_for
from stepscope.catalog import Cancelled
from stepscope.catalog.registry.schema import Entry
from stepscope.pool.process.in_flight import InFlight, Sink, cancel_all, wait_for_all
from stepscope.pool.scheduling.resident import Lease
from stepscope.service.abilities import Abilities, abilities_of
from stepscope.service.batch.backends import Listener
from stepscope.service.batch.keys import KeyedBy, Keys, identify, keys_of
from stepscope.service.service import Service


class LocalPool:
    checkpoints_at_once = 1  # two would only share the same cores, and take twice the memory
    identifies = True

    def __init__(self, service: Service, visitor: str) -> None:
        self._service = service
        self._visitor = visitor

    def abilities(self, entry: Entry) -> Abilities | None:
        return None if entry.remote else abilities_of(entry)

    def open(self, entry: Entry, partners: Sequence[Entry], cancel: threading.Event) -> "LocalSession":
        return LocalSession(self._service, entry, self._visitor, cancel)


class LocalSession:
    def __init__(self, service: Service, entry: Entry, visitor: str, cancel: threading.Event) -> None:
        self._service = service
        self._entry = entry
        self._visitor = visitor
        self._cancel = cancel
        self._has_owners_context = entry.context is not None
        self._identities: dict[str, Identity] = {}

    def keys(self, entry: Entry, keyed_by: KeyedBy) -> Keys | None:
        with suppress(UserError, OSError):  # loading it will say what is wrong
            identity = identify(self._service, entry)
            if identity:
                keys = keys_of(self._service, entry, identity, keyed_by)
                self._identities[entry.id] = identity
                return keys
        return None

    def is_current(self) -> bool:
        return all(identity.is_current() for identity in self._identities.values())

    def run(self, requests: Sequence[Request | None], hear: Listener) -> None:
        service, entry = self._service, self._entry
        plain = [index for index, request in enumerate(requests) if not is_exaggerated(request)]
        # All are leased at once, so the model is not evicted in the middle of them.
        leases = service.pool.acquire([(service.catalog.key(entry), entry)] * len(plain), self._visitor)
        unused = dict(zip(plain, leases, strict=True))
        started: list[InFlight] = []

        def put(index: int, event: Event) -> None:
            is_working = isinstance(event, Progress) and any(not one.finished.is_set() for one in started)
            if not is_working:  # to wait behind requests of its own is not to wait for its turn
                hear(index, event)

        try:
            for index in plain:
                self._start(requests[index], index, unused, partial(put, index), started)
            for index, request in enumerate(requests):
                if isinstance(request, Generate) and request.exaggerate:
                    sink = partial(put, index)
                    started.append(
                        service.exaggerator.start(entry, request, sink, self._cancel, self._visitor)
                    )
            wait_for_all(started, self._cancel)
        finally:
            for lease in unused.values():
                service.pool.release(lease)
            cancel_all(started)
        if self._cancel.is_set():
            raise Cancelled

    def _start(
        self,
        request: Request | None,
        index: int,
        unused: dict[int, Lease],
        put: Sink,
        started: list[InFlight],
    ) -> None:
        """Wait for a batch slot, and send the request. From then on its last event releases its lease."""
        if self._cancel.is_set():
            raise Cancelled
        pool, lease = self._service.pool, unused[index]
        worker, ready = pool.wait(lease, put, self._cancel)
        if request is None:
            put(ready)
            return
        pool.wait_for_slot(lease, put, self._cancel)
        put(ready)
        metered = self._service.metered(lease, put)

        def sink(event: Event) -> None:
            metered(event)
            if isinstance(event, FINAL):
                pool.release(lease)

        del unused[index]
        started.append(worker.start(request, sink))

    def widen_context(self, needed: int) -> bool:
        spec = self._service.catalog.local_spec(self._entry)
        if self._has_owners_context or not spec:
            return False
        facts = readers.inspect(spec)
        present = context = context_for(spec, facts.context)
        # By doubling, so that a suite's ever longer items cost few loads.
        while context < min(needed, facts.context or 0):
            wider = replace(spec, context=2 * context, slots=1, found=self._service.settings.hardware)
            if not self._service.pool.could_hold(*memory_estimate.need(wider, facts)):
                break
            context = context_for(wider, facts.context)
        if context > present:
            self._entry = self._entry.model_copy(update={"context": context})
        return context > present

    def close(self) -> None:
        """Leave the model where it is: the pool evicts it when its room is needed."""


def is_exaggerated(request: Request | None) -> bool:
    """Say whether it leases its two models itself."""
    return isinstance(request, Generate) and bool(request.exaggerate)
