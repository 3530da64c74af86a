"""Have Linux switch less often between the tests' processes, of which there are more than cores."""

import ctypes
import os
import platform
import struct
import sys

SLICE_NANOSECONDS = 20_000_000
SCHED_SETATTR = {
    "x86_64": 314,
    "aarch64": 274,
}  # the system call's number, since only new C libraries wrap it


def lengthen_time_slices():
    """Give this process, and all that it starts, longer turns on a core.

    Linux's own are under 2 ms, and each begins with cold caches, which costs Python about a tenth of its speed.
    Before Linux 6.12 this changes nothing.
    """
    if sys.platform != "linux":
        return
    layout = struct.Struct("IIQiIQQQ")  # size, policy, flags, nice, priority, runtime, deadline, period
    attributes = layout.pack(layout.size, os.SCHED_OTHER, 0, os.nice(0), 0, SLICE_NANOSECONDS, 0, 0)
    ctypes.CDLL(None).syscall(SCHED_SETATTR[platform.machine()], 0, attributes, 0)
