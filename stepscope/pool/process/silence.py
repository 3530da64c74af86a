"""Measure how long a worker has been silent, in a way that a busy machine does not lengthen.

A worker hangs by computing without end, or by sleeping without end. Time that it spends waiting for a core or a
disk that other programs have is neither, so the clock alone would end workers that are only slow.
"""

from dataclasses import dataclass

import psutil

LONGEST_LOOK = 1.0  # seconds. After a longer gap the app itself was held up, as on a laptop that slept.
# What a second counts for if the worker was ready to run, or reading, and gained no CPU time at all. It is not 0,
# since a dead network disk looks like this for ever, and so does any process on macOS.
KEPT_WAITING = 0.1
_WAITING = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)


@dataclass(frozen=True)
class Look:
    """The state of a process at one moment."""

    at: float  # by the monotonic clock
    cpu_seconds: float = 0.0  # of all its threads
    is_waiting: bool = False  # for a core or a disk

    @classmethod
    def of(cls, process: psutil.Process, now: float) -> "Look":
        with process.oneshot():
            times = process.cpu_times()
            return cls(now, times.user + times.system, process.status() in _WAITING)


def seconds_between(earlier: Look, later: Look, threads: int) -> float:
    """Give what the time between two looks counts for, if the worker was allowed so many threads."""
    if not threads:
        return 0.0
    elapsed = min(later.at - earlier.at, LONGEST_LOOK)
    computed = later.cpu_seconds - earlier.cpu_seconds
    if computed > 0:
        return min(elapsed, computed / threads)
    if later.is_waiting:
        return KEPT_WAITING * elapsed
    return elapsed
