"""Use fewer threads than were granted while other programs, such as a trainer, have the cores.

Threads that wait for each other at every operation crawl if one of them is kept off its core. Linux counts how
long each was kept waiting; elsewhere nothing is counted, and the grant stands.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

LOOK_SECONDS = 0.25
RETRY_SECONDS = (1.0, 8.0)  # before all the threads are tried again: at first, and at most
CROWDED = 0.35  # cores' worth of waiting


def seconds_kept_waiting() -> float:
    total = 0
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(OSError, IndexError):
            total += int((thread / "schedstat").read_bytes().split()[1])
    return total / 1e9


class Pace:
    def __init__(
        self, waited: Callable[[], float] = seconds_kept_waiting, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._waited, self._clock = waited, clock
        self._looked_at, self._before = clock(), waited()
        self._crowded = False
        self._limit, self._until, self._retry = 0, 0.0, RETRY_SECONDS[0]

    def threads(self, granted: int) -> int:
        """Ask before each step."""
        now = self._clock()
        using = min(granted, self._limit) if now < self._until else granted
        if now - self._looked_at < LOOK_SECONDS:
            return using
        waited = self._waited()
        crowding = (waited - self._before) / (now - self._looked_at)
        had_all = self._looked_at >= self._until
        self._looked_at, self._before = now, waited
        was_crowded, self._crowded = self._crowded, using > 1 and crowding > CROWDED
        if self._crowded and (was_crowded or self._retry > RETRY_SECONDS[0]):  # once may be a hiccup
            using = self._limit = max(1, using - max(1, round(crowding)))
            self._until, self._retry = now + self._retry, min(2 * self._retry, RETRY_SECONDS[1])
        elif had_all and not self._crowded:
            self._retry = RETRY_SECONDS[0]
        return using
