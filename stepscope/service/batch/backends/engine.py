"""The back end of the batched engine: a run's checkpoints at once, in the torch worker of the base that they share.

It is this machine's pool, asked in another way. The worker sizes its own batch, so the owner's requests all go to
it together, under one lease.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from engines import readers
from engines.errors import UserError
from engines.events import Request
from engines.precision_plan import PrecisionPlan, can_narrow
from engines.spec import GGUFS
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
    if not (spec and can_narrow(spec) and (spec.base or spec.before_training)):
        return None
    with suppress(UserError, OSError):  # loading it will say what is wrong
        if readers.inspect(spec).format not in GGUFS:
            backend, _ = PrecisionPlan(service.settings.placed(spec), service.catalog.native_folder).choose()
            if backend.shares_base and backend.runtime == "torch":
                return spec.weights_path.resolve()
    return None


class _Turns:
    """Lets any number of calls run together, or one alone."""

    def __init__(self) -> None:
        self._entering = threading.Lock()  # a call that must be alone holds it to its end
        self._changed = threading.Condition()
        self._running = 0

    @contextmanager
    def together(self) -> Iterator[None]:
        with self._entering, self._changed:
            self._running += 1
        try:
            yield
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    @contextmanager
    def alone(self) -> Iterator[None]:
        with self._entering:
            with self._changed:
                self._changed.wait_for(lambda: not self._running)
            yield


class BatchedEngine(LocalPool):
    """The checkpoints of one base."""

    def __init__(self, service: Service, visitor: str) -> None:
        super().__init__(service, visitor)
        self.checkpoints_at_once = VISITORS_CHECKPOINTS if visitor else CHECKPOINTS
        self._turns = _Turns()

    def open(self, entry: Entry, partners: Sequence[Entry], cancel: threading.Event) -> "EngineSession":
        return EngineSession(self._service, entry, self._visitor, cancel, self._turns)


class EngineSession(LocalSession):
    def __init__(
        self, service: Service, entry: Entry, visitor: str, cancel: threading.Event, turns: _Turns
    ) -> None:
        super().__init__(service, entry, visitor, cancel)
        self._turns = turns

    def run(self, requests: Sequence[Request | None], hear: Listener, alone: bool = False) -> None:
        plain = [request for request in requests if request and not is_exaggerated(request)]
        with self._turns.alone() if alone else self._turns.together():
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
