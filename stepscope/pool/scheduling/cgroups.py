"""The cores and memory that this process may really use. In a container, psutil reports the host's."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from stepscope.units import parse_bytes


def _cgroup_folders(root: Path, controller: str) -> Iterator[Path]:
    """Yield our own cgroup and its ancestors, in version 2 or 1: a limit on any of them binds."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            own = Path(path.lstrip("/"))
            yield from (mount / folder for folder in (own, *own.parents))


def cores(root: Path = Path("/")) -> int:
    limits: list[float] = [
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    ]
    with suppress(KeyError, ValueError):
        limits.append(float(os.environ["CPU_CORES"]))  # set on a Space
    for folder in _cgroup_folders(root, "cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no limit reads "max" or -1
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                limits.append(int(quota) / int(period))
    return max(1, math.floor(min(limit for limit in limits if limit > 0)))


def memory(root: Path = Path("/")) -> int:
    limits = [psutil.virtual_memory().total]
    with suppress(KeyError, ValueError):
        limits.append(parse_bytes(os.environ["MEMORY"]))  # set on a Space
    for folder in _cgroup_folders(root, "memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limits.append(int((folder / name).read_text()))
    return min(limit for limit in limits if limit > 0)
