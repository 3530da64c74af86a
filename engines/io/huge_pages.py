"""Linux's huge pages, for the two things that a worker reads from end to end.

The weights decode a few percent faster in them, if the file system caches the file in pieces that large. And
llama.cpp clears its whole KV cache as it makes it, which in 4 kB pages is a third of a small model's load.

Anywhere else they would only round a worker's memory up, so they are on only while a model is opened. glibc
asks for them only in a process that starts with TUNABLES.
"""

import ctypes
import mmap
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

TUNABLES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
SIZE = 2 << 20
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


def write(file: BinaryIO, pieces: Iterable[Any]) -> None:
    """Write pieces so that each write but the last ends where a huge page does. The cache keeps their shape."""
    held = bytearray()
    for piece in pieces:
        held += piece
        whole = len(held) - (file.tell() + len(held)) % SIZE
        if whole > 0:
            file.write(memoryview(held)[:whole])
            del held[:whole]
    file.write(held)


def read_ahead(path: Path) -> None:
    """Bring whatever is not cached yet in as huge pages. Where that cannot be done, llama.cpp reads it as usual."""
    with (
        allowed(),
        suppress(OSError, ValueError, AttributeError),
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped,
    ):
        mapped.madvise(mmap.MADV_HUGEPAGE)
        mapped[::SIZE]  # touches each page
