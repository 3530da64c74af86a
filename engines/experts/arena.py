"""Address space for every expert, with memory behind only the cached ones.

The rest is unreadable, so a bug that computed on a missing expert would crash rather than give a wrong answer.
"""

import ctypes
import mmap
import os
import sys
import weakref
from ctypes import c_int, c_int64, c_size_t, c_void_p

from engines.errors import ModelError
from engines.experts.layout import Layout

MAX_BLOCKS = 30_000  # each takes up to two of the 65,530 mappings that Linux allows a process
_FIXED, _NOWHERE = 0x10, c_void_p(-1).value
_MOVE_AND_KEEP = 7  # MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype, _libc.mmap.argtypes = c_void_p, (c_void_p, c_size_t, c_int, c_int, c_int, c_int64)
if sys.platform == "linux":
    _libc.mremap.restype, _libc.mremap.argtypes = c_void_p, (c_void_p, c_size_t, c_size_t, c_int, c_void_p)

Key = tuple[int, int]  # an index into the layout's layers, and an expert


def _map(address: int | None, size: int, *, usable: bool) -> int:
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | (_FIXED if address else 0)
    flags |= getattr(mmap, "MAP_POPULATE", 0) if usable else 0
    found = _libc.mmap(address, size, mmap.PROT_READ | mmap.PROT_WRITE if usable else 0, flags, -1, 0)
    if found == _NOWHERE:
        raise ModelError(
            f"There is no memory for the experts: {os.strerror(ctypes.get_errno())}. Lower `expert_cache`."
        )
    return int(found)


class Arena:
    def __init__(self, layout: Layout) -> None:
        self._sizes = [layer.block_bytes for layer in layout.layers]
        self._starts = [_map(None, size * layout.experts, usable=False) for size in self._sizes]
        for start, size in zip(self._starts, self._sizes, strict=True):
            weakref.finalize(
                self, _libc.munmap, c_void_p(start), c_size_t(size * layout.experts)
            ).atexit = False

    def address(self, key: Key) -> int:
        return self._starts[key[0]] + key[1] * self._sizes[key[0]]

    def view(self, key: Key) -> memoryview:
        return memoryview((ctypes.c_char * self._sizes[key[0]]).from_address(self.address(key))).cast("B")

    def fill(self, key: Key) -> None:
        _map(self.address(key), self._sizes[key[0]], usable=True)

    def empty(self, key: Key) -> None:
        _map(self.address(key), self._sizes[key[0]], usable=False)

    def hand_over(self, old: Key, new: Key) -> None:
        """Move the pages where the system can. Freeing them and zeroing others costs more than the read."""
        size = self._sizes[new[0]]
        moved = (
            sys.platform == "linux"
            and self._sizes[old[0]] == size
            and _libc.mremap(self.address(old), size, size, _MOVE_AND_KEEP, self.address(new)) != _NOWHERE
        )
        self.empty(old)
        if not moved:
            self.fill(new)
