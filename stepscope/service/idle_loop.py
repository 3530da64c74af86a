"""The one loop for work that nobody waits for, and the rules by which that work gives way to visitors."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Protocol, TypeVar, cast

from engines.errors import UserError
from stepscope.catalog import Cancelled
from stepscope.catalog.registry.schema import Entry
from stepscope.pool.scheduling.pool import Pool
from stepscope.service.privacy import without_paths

log = logging.getLogger(__name__)

LOOK_SECONDS = 1.0  # between two looks for work, while there is none
QUIET_SECONDS = 2.0  # since a visitor's last request
UNUSED_SECONDS = 120.0  # after which a visitor's model may be evicted for idle work


class IdleJob(Protocol):
    def take_turn(self) -> bool:
        """Do one piece of what is due, and say whether there was any. It may raise `Cancelled`, to give way."""


Job = TypeVar("Job", bound=IdleJob)
Owner = TypeVar("Owner")


def reported(error: Exception, what_failed: str) -> str:
    """Log why some idle work failed, and give the words in which a visitor may be told of it."""
    is_known = isinstance(error, UserError)
    log.warning("%s: %s", what_failed, error, exc_info=not is_known)
    return without_paths(str(error)) if is_known else "Something went wrong on the server."


class Visitors(threading.Event):
    """An event that is set while a visitor wants any model, and for a moment after."""

    def __init__(self, pool: Pool) -> None:
        super().__init__()
        self._pool = pool
        self._quiet_at = 0.0

    def is_set(self) -> bool:
        if any(lease.visitor for resident in self._pool.residents() for lease in list(resident.leases)):
            self._quiet_at = time.monotonic() + QUIET_SECONDS
        return self._pool.closed or time.monotonic() < self._quiet_at


def has_room(pool: Pool, entry: Entry) -> bool:
    """Say whether a checkpoint can be loaded without evicting what a visitor has lately used."""
    residents = pool.residents()
    for resident in residents:
        shares_its_base = resident.base is not None and resident.entry.run == entry.run
        if resident.entry.id == entry.id or shares_its_base:
            return True
    whole_models = [resident for resident in residents if not resident.base]
    if len(whole_models) < pool.caps.max_resident:
        return True
    oldest = min(whole_models, key=lambda resident: resident.last_used)
    return not oldest.last_visitor or time.monotonic() - oldest.last_used > UNUSED_SECONDS


class IdleLoop:
    """Gives its jobs turns, one after another, in one thread that lasts until the service closes."""

    def __init__(self, pool: Pool, closed: threading.Event) -> None:
        self.visitors = Visitors(pool)
        self._closed = closed
        self._jobs: dict[object, IdleJob] = {}
        self._adding = threading.RLock()
        self._woken = threading.Event()

    def job(self, make: Callable[[Owner], Job], service: Owner) -> Job:
        """Give the service's one job of this kind. The first call makes it, and it has turns from then on."""
        with self._adding:
            if make not in self._jobs:
                self._jobs[make] = make(service)
                if len(self._jobs) == 1:
                    threading.Thread(target=self._loop, name="idle", daemon=True).start()
                self.wake()
            return cast(Job, self._jobs[make])

    def wake(self) -> None:
        """Look for work now, since something has become due."""
        self._woken.set()

    def _loop(self) -> None:
        while not self._closed.is_set():
            self._woken.clear()
            with self._adding:
                jobs = list(self._jobs.values())
            worked = [self._turn_of(job) for job in jobs]
            if not any(worked):
                self._woken.wait(LOOK_SECONDS)

    def _turn_of(self, job: IdleJob) -> bool:
        try:
            return job.take_turn()
        except Cancelled:
            return False
        except Exception:  # the other jobs must still get their turns
            if not self._closed.is_set():
                log.exception("Background work failed in %s", type(job).__name__)
            return False
