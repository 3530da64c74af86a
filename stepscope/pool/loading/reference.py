"""The process that runs float32 for the checks. It may stay for the next adapter on the same base."""

import threading
from dataclasses import dataclass
from pathlib import Path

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
    base: Path
    timer: threading.Timer | None = None


class Reference:
    """The float32 process, for one check at a time: `take` it, and then `put_back`."""

    def __init__(self, pool: Pool, supervisor: Supervisor) -> None:
        self._pool = pool
        self._supervisor = supervisor
        self._running: _Running | None = None

    def take(self, base: Path, needed: int, sparing: Resident, *, background: bool) -> Worker | None:
        """Return a float32 worker for this base.

        In the background it waits for room. Otherwise it returns None where there is none.
        """
        last = self._running
        if last:
            if last.timer:
                last.timer.cancel()
            is_still_lent = self._pool.set_idle(last.loan, None)
            if is_still_lent and last.base == base and not last.worker.failure:
                last.worker.background = background
                return last.worker
            self._end(last)
        loan = self._pool.lend(needed, sparing, wait=background)
        if not loan:
            return None
        self._running = _Running(self._supervisor.start_worker(needed, background=background), loan, base)
        return self._running.worker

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
