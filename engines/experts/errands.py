"""Run reads side by side, while the caller stays free to report progress and to call them off."""

from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait

from engines.experts.ranges import CONNECTIONS, Gate

Errand = Callable[[Gate], object]
Pulse = Callable[[], None]  # called while waiting; it may raise to stop the wait
POLL = 0.04  # seconds


class Errands:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(CONNECTIONS, "experts")
        self._under_way: dict[Future[object], Gate] = {}

    def start(self, errands: Iterable[Errand]) -> None:
        for errand in errands:
            gate = Gate()
            self._under_way[self._threads.submit(errand, gate)] = gate

    def finish(self, pulse: Pulse) -> None:
        """Whether this returns or raises, no errand writes anything afterwards."""
        try:
            left = set(self._under_way)
            while left:
                done, left = wait(left, POLL, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                pulse()
        except BaseException:
            self.close()
            self._threads = ThreadPoolExecutor(CONNECTIONS, "experts")  # the old ones may be stalled
            raise
        finally:
            self._under_way = {}

    def run(self, errands: Iterable[Errand], pulse: Pulse) -> None:
        self.start(errands)
        self.finish(pulse)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for gate in self._under_way.values():
            gate.close()
