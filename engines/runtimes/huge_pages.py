"""llama.cpp clears its whole KV cache as it makes it, which in 4 kB pages is a third of a small model's load.

Linux's huge pages make that several times quicker. Anywhere else in a worker they would only round its memory
up, so they are on for that one call. glibc asks for them only in a process that starts with TUNABLES.
"""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

TUNABLES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
_PR_SET_THP_DISABLE = 41


def allow(allowed: bool) -> None:
    if sys.platform == "linux" and TUNABLES.items() <= os.environ.items():
        ctypes.CDLL(None).prctl(_PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (not allowed, 0, 0, 0)))


@contextmanager
def allowed() -> Iterator[None]:
    allow(True)
    try:
        yield
    finally:
        allow(False)
