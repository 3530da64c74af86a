"""The back end of the batched engine: a run's checkpoints at once, in the torch worker of the base that they share.

It is this machine's pool, asked in another way. The worker sizes its own batch, so the owner's requests all go to
it together, under one lease.
"""

import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from engines.errors import UserError
from engines.events import Request
from engines.precision_plan import planned_backend
from stepscope.catalog import Cancelled
from stepscope.catalog.registry.schema import Entry
from stepscope.pool.process.in_flight import cancel_all, wait_for_all
from stepscope.service.abilities import abilities_of
from stepscope.service.batch.backends import Listener
from stepscope.service.batch.backends.local import LocalPool, LocalSession, is_exaggerated
from stepscope.service.service import Service

CHECKPOINTS = 8  # in one pass. Each adds its rank to every row's arithmetic.
VISITORS_CHECKPOINTS = 3  # which leaves one of a server's four batch slots to others


def stacked_base(service: Service, entry: Entry) -> Path | None:
    """Return the base in whose torch worker a checkpoint will run, or None if it will not, or is not here yet."""
    spec = service.catalog.local_spec(entry) if abilities_of(entry).reads_weights else None
    if not (spec and (spec.base or spec.before_training)):
        return None
    with suppress(UserError, OSError):  # loading it will say what is wrong
        backend = planned_backend(service.settings.placed(spec), service.catalog.native_folder)
        if backend and backend.shares_base and backend.runtime == "torch":
            return spec.weights_path.resolve()
    return None


class BatchedEngine(LocalPool):
    """The checkpoints of one base."""

    def __init__(self, service: Service, visitor: str) -> None:
        super().__init__(service, visitor)
        self.checkpoints_at_once = VISITORS_CHECKPOINTS if visitor else CHECKPOINTS

    def open(self, entry: Entry, partners: Sequence[Entry], cancel: threading.Event) -> "EngineSession":
        return EngineSession(self._service, entry, self._visitor, cancel)


class EngineSession(LocalSession):
    def run(self, requests: Sequence[Request | None], hear: Listener) -> None:
        plain = [request for request in requests if request and not is_exaggerated(request)]
        # A visitor's requests each wait their turn among other visitors'.
        if self._visitor or len(plain) < len(requests):
            super().run(requests, hear)
        else:
            self._run_at_once(plain, hear)

    def _run_at_once(self, requests: Sequence[Request], hear: Listener) -> None:
        service, pool = self._service, self._service.pool
        (lease,) = pool.acquire([(service.catalog.key(self._entry), self._entry)])
        started = []
        try:
            worker, ready = pool.wait(lease, partial(hear, 0), self._cancel)
            pool.wait_for_slot(lease, partial(hear, 0), self._cancel)
            for index, request in enumerate(requests):
                hear(index, ready)
                started.append(worker.start(request, service.metered(lease, partial(hear, index))))
            wait_for_all(started, self._cancel)
        finally:
            cancel_all(started)
            pool.release(lease)
        if self._cancel.is_set():
            raise Cancelled
