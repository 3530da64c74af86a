"""The RAM cache: it puts the experts that a router picked where llama.cpp will look for them."""

import ctypes
import mmap
import os
import sys
import weakref
from collections.abc import Sequence
from ctypes import c_int, c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np

from engines.errors import ModelError
from engines.experts.cache.disk_cache import Key
from engines.experts.cache.eviction import EvictionPolicy
from engines.experts.cache.store import Blocks, ExpertStore
from engines.experts.fetch.fetch_spec import FetchSpec
from engines.experts.fetch.layout import ExpertLayout
from engines.io.ranges import Heartbeat

MAX_BLOCKS = 30_000  # each takes up to two of the 65,530 mappings that Linux allows a process
_FIXED, _NOWHERE = 0x10, c_void_p(-1).value
_MOVE_AND_KEEP = 7  # MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype, _libc.mmap.argtypes = c_void_p, (c_void_p, c_size_t, c_int, c_int, c_int, c_int64)
if sys.platform == "linux":
    _libc.mremap.restype, _libc.mremap.argtypes = c_void_p, (c_void_p, c_size_t, c_size_t, c_int, c_void_p)

# A prompt that used this share of one layer's experts will use nearly all of the next layer's.
# Fetching those ahead cut granite's cold prompt from 6.4 s to 4.6 s at 400 MB/s. A reply's guesses are mostly wrong.
AHEAD_SHARE = 0.9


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
    """Address space for every expert. Uncached ones are unreadable, so a bug crashes and never misleads."""

    def __init__(self, layout: ExpertLayout) -> None:
        self._sizes = [layer.block_bytes for layer in layout.layers]
        self._starts = [_map(None, size * layout.experts, usable=False) for size in self._sizes]
        for start, size in zip(self._starts, self._sizes, strict=True):
            unmap = weakref.finalize(self, _libc.munmap, c_void_p(start), c_size_t(size * layout.experts))
            unmap.atexit = False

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


class RamCache:
    def __init__(self, fetch: FetchSpec, room: int, heartbeat: Heartbeat) -> None:
        self.layout = layout = fetch.layout
        self.arena = Arena(layout)
        self._sizes = [layer.block_bytes for layer in layout.layers]
        mappable = MAX_BLOCKS * min(self._sizes)
        self.room = min(room, max(mappable, *self._sizes))
        self._policy = EvictionPolicy(len(layout.layers), layout.experts, layout.active)
        self._store = ExpertStore(fetch, self._policy)
        self._heartbeat = heartbeat
        self._held = np.zeros((len(layout.layers), layout.experts), bool)
        self._sets: list[set[int]] = [set() for _ in layout.layers]  # the same, quicker to ask
        self._ahead: tuple[int, Blocks] | None = None  # being fetched while llama.cpp computes
        self._used = 0
        self.hits = self.uses = self.tokens = 0

    def fitting(self, layer: int) -> int:
        return self.room // self._sizes[layer]

    def note(self, layer: int, experts: Sequence[int], rows: list[list[int]]) -> None:
        """Note that a router picked these distinct experts, for these tokens."""
        self.uses += len(experts)
        self.hits += len(self._sets[layer].intersection(experts))
        self._policy.note(layer, rows[-1])  # a prompt's last token says the most about the reply

    def holds(self, layer: int, expert: int) -> bool:
        return expert in self._sets[layer]

    def bring(self, layer: int, experts: Sequence[int], spared: Sequence[int]) -> None:
        """Return with all of `experts` in RAM; they must fit. The disk cache keeps those of `spared`."""
        if self._ahead:
            ahead, self._ahead = self._ahead, None
            self._finish(*ahead, spared)
        if self._sets[layer].issuperset(experts):
            return
        blocks = self._blocks(layer, [e for e in experts if e not in self._sets[layer]], layer, experts)
        try:
            remote = self._store.read(layer, blocks, self._heartbeat)
        except BaseException:
            self._release(layer, blocks)
            raise
        self._admit(layer, [expert for expert in blocks if expert not in remote])
        if remote:
            self._store.start_fetch(layer, remote)
            self._finish(layer, remote, spared)

    def look_ahead(self, layer: int, experts: Sequence[int]) -> None:
        """Start on the next layer's downloads, if this layer's `experts` say that they will be wanted."""
        following, total = layer + 1, self.layout.experts
        if (
            len(experts) >= AHEAD_SHARE * total
            and following < len(self._sizes) - 1  # the last layer routes only the rows that give logits
            and total * (self._sizes[layer] + self._sizes[following]) <= self.room
        ):
            remote = np.flatnonzero(~(self._held[following] | self._store.on_disk[following])).tolist()
            if remote:
                self._ahead = following, self._blocks(following, remote, layer, experts)
                self._store.start_fetch(*self._ahead)

    def _finish(self, layer: int, blocks: Blocks, spared: Sequence[int]) -> None:
        try:
            self._store.finish_fetch(layer, blocks, spared, self._heartbeat)
        except BaseException:
            self._release(layer, blocks)
            raise
        self._admit(layer, list(blocks))

    def _blocks(self, layer: int, experts: Sequence[int], now: int, in_use: Sequence[int]) -> Blocks:
        """Find memory for these experts, taken from any but those `in_use` by the layer that runs `now`."""
        victims, size = self._policy.victims(self._held, now, in_use), self._sizes[layer]
        for expert in experts:
            self._used += size
            filled = False
            while self._used > self.room:
                victim = next(victims)
                self._held[victim] = False
                self._sets[victim[0]].remove(victim[1])
                self._used -= self._sizes[victim[0]]
                filled = self._used <= self.room
                if filled:
                    self.arena.hand_over(victim, (layer, expert))
                else:
                    self.arena.empty(victim)
            if not filled:
                self.arena.fill((layer, expert))
        return {expert: self.arena.view((layer, expert)) for expert in experts}

    def _admit(self, layer: int, experts: Sequence[int]) -> None:
        self._held[layer, experts] = True
        self._sets[layer].update(experts)

    def _release(self, layer: int, blocks: Blocks) -> None:
        for expert in blocks:
            self.arena.empty((layer, expert))
            self._used -= self._sizes[layer]

    def report(self) -> dict[str, Any]:
        store, tokens = self._store, max(self.tokens, 1)
        places = np.where(self._held, b"r", np.where(store.on_disk, b"d", b"."))
        return {
            "where": [row.tobytes().decode() for row in places],  # r: in RAM, d: on disk, .: remote
            "in_ram": int(self._held.sum()),
            "on_disk": int((places == b"d").sum()),
            "remote": int((places == b".").sum()),
            "ram_bytes": self._used,
            "ram_cap_bytes": self.room,
            "disk_bytes": store.disk_bytes,
            "disk_cap_bytes": store.room,
            "disk_full": bool(store.disk_cache and store.disk_cache.is_full),
            "tokens": self.tokens,
            "uses": self.uses,
            "hits": self.hits,
            "hit_rate": self.hits / self.uses if self.uses else None,
            "disk_reads": store.disk_reads,
            "fetches": store.fetches,
            "requests": store.requests,
            "bytes_fetched": store.bytes_fetched,
            "bytes_per_token": store.bytes_fetched / tokens,
            "disk_bytes_per_token": store.bytes_read / tokens,
        }
