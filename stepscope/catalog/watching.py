"""Jobs that repeat in the background, each in its own thread so that a slow one delays no other."""

import logging
import threading
import time
from collections.abc import Callable

logger = logging.getLogger(__name__)

LONGEST_REST = 1.5  # seconds that a costly job may add to its interval


class Watcher:
    def __init__(self, intervals: dict[Callable[[], None], float]) -> None:
        self.closed = threading.Event()
        self.failures: dict[str, str] = {}  # of each job's last turn
        self._threads = [
            threading.Thread(target=self._repeat, args=job, name="stepscope-watch", daemon=True)
            for job in intervals.items()
        ]

    def start(self) -> None:
        for thread in self._threads:
            if thread.ident is None:
                thread.start()

    def close(self) -> None:
        self.closed.set()
        for thread in self._threads:
            if thread.is_alive():
                thread.join(0.5)  # one that is in a long read ends after it

    def _repeat(self, job: Callable[[], None], interval: float) -> None:
        while not self.closed.is_set():
            started = time.thread_time()
            try:
                job()
                self.failures.pop(job.__name__, None)
            except Exception as error:
                if job.__name__ not in self.failures:
                    logger.exception("Watching the checkpoints failed")
                self.failures[job.__name__] = f"Watching the checkpoints failed: {error!r}"
            # A large folder is looked at less often, to leave the processor to the models.
            self.closed.wait(max(interval, min(10 * (time.thread_time() - started), LONGEST_REST)))
