"""The process that runs the checks' reference. It may stay for a run's next adapter, since it is slow to start."""

import threading
from dataclasses import dataclass

from engines.memory_estimate import Need
from stepscope.pool.process.worker import Worker
from stepscope.pool.scheduling.pool import Loan, Pool
from stepscope.pool.scheduling.resident import Resident
from stepscope.pool.scheduling.supervisor import Supervisor

# How long it stays in a server. In a command it stays to the end. Either way it goes once its RAM is wanted.
STAY_SECONDS = 60.0


@dataclass
class _Running:
    worker: Worker
    loan: Loan
    timer: threading.Timer | None = None


class ReferenceProcess:
    """The reference's process, for one check at a time: `take` it, and then `put_back`."""

    def __init__(self, pool: Pool, supervisor: Supervisor) -> None:
        self._pool = pool
        self._supervisor = supervisor
        self._running: _Running | None = None

    def take(self, needed: Need, sparing: Resident | None, *, background: bool) -> Worker | None:
        """Return a worker with this much memory, for which any idle model but `sparing` may be evicted.

        In the background it waits for room. Otherwise it returns None where there is none.
        """
        last = self._running
        if last:
            if last.timer:
                last.timer.cancel()
            is_still_lent = self._pool.set_idle(last.loan, None)
            if is_still_lent and not last.worker.failure and self._grow(last, needed, sparing):
                last.worker.background = background
                return last.worker
            self._end(last)
        loan = self._pool.lend(needed.ram, sparing, wait=background, gpu=needed.gpu)
        if not loan:
            return None
        self._running = _Running(self._supervisor.start_worker(needed.ram, background=background), loan)
        return self._running.worker

    def _grow(self, running: _Running, needed: Need, sparing: Resident | None) -> bool:
        """Enlarge its loan, if this check needs more than the last. Return False if there is no room now."""
        if needed.ram <= running.loan.size and needed.gpu <= running.loan.gpu:
            return True
        self._pool.repay(running.loan)
        larger = self._pool.lend(needed.ram, sparing, wait=False, gpu=needed.gpu)
        running.loan = larger or running.loan
        return bool(larger)

    def put_back(self, *, stays: bool, background: bool) -> None:
        running = self._running
        assert running is not None
        if not stays or running.worker.failure:
            self._end(running)
            return
        self._pool.set_idle(running.loan, running.worker.stop)
        if background:
            running.timer = threading.Timer(STAY_SECONDS, self._pool.recall, [running.loan])
            running.timer.daemon = True
            running.timer.start()

    def _end(self, running: _Running) -> None:
        self._running = None
        running.worker.stop()
        self._pool.repay(running.loan)
