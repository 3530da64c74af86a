"""Bring experts' bytes into memory that the caller has ready: from the disk cache, or else from their file."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from engines.experts.cache.disk_cache import DiskCache, Key
from engines.experts.cache.eviction import EvictionPolicy
from engines.experts.fetch.fetch_spec import FetchSpec
from engines.experts.fetch.remote_files import reader_for
from engines.io.ranges import Cancellation, Heartbeat, ParallelReads, Read

Blocks = Mapping[int, memoryview]  # of one layer, by expert
MAX_REQUEST = 8 << 20  # bytes up to which neighbouring experts share a request
MAX_RUN = 256  # experts in one read; a system call takes at most 1,024 buffers
QUICK = 8 << 20  # bytes from disk that are not worth handing to other threads


def runs(experts: Sequence[int], longest: int) -> list[list[int]]:
    """Group neighbouring experts, since they lie side by side in each tensor."""
    found: list[list[int]] = []
    for expert in sorted(experts):
        if not found or expert != found[-1][-1] + 1 or len(found[-1]) >= longest:
            found.append([])
        found[-1].append(expert)
    return found


class ExpertStore:
    def __init__(self, fetch: FetchSpec, policy: EvictionPolicy) -> None:
        layout = fetch.layout
        self._layers = layout.layers
        self._readers = [reader_for(origin) for origin in fetch.origins]
        self._policy = policy
        self._reads = ParallelReads()
        self._rooms = [layer.disk_bytes for layer in layout.layers]
        self.room = fetch.disk_room
        # A local model's own file serves as the disk cache.
        self.on_disk = np.full((len(layout.layers), layout.experts), fetch.is_local)
        self.disk_reads = self.fetches = self.bytes_read = self.bytes_fetched = self.requests = 0
        self.disk_cache: DiskCache | None = None
        if fetch.folder:
            with suppress(OSError):
                self.disk_cache = DiskCache(fetch.folder, layout)
                self.disk_cache.claim()
                self._take_stock(self.disk_cache)

    @property
    def disk_bytes(self) -> int:
        return int(self.on_disk.sum(axis=1) @ self._rooms) if self.disk_cache else 0

    def read(self, layer: int, blocks: Blocks, heartbeat: Heartbeat) -> Blocks:
        """Fill what this machine can, and return the blocks that must still be fetched."""
        here = {expert: block for expert, block in blocks.items() if self.on_disk[layer, expert]}
        size, unsound = self._layers[layer].expert_bytes, set()

        def from_disk_cache(disk_cache: DiskCache, expert: int, cancellation: Cancellation) -> None:
            with cancellation:
                if not disk_cache.read((layer, expert), here[expert]):
                    unsound.add(expert)

        reads: list[Read] = (
            [partial(from_disk_cache, self.disk_cache, expert) for expert in here]
            if self.disk_cache
            else self._ranges(layer, here)
        )
        if len(here) * size <= QUICK:
            for read in reads:
                read(Cancellation())
            heartbeat()
        else:
            self._reads.run(reads, heartbeat)
        for expert in unsound:
            self._drop((layer, expert))
        self.disk_reads += len(here) - len(unsound)
        self.bytes_read += (len(here) - len(unsound)) * size
        return {expert: block for expert, block in blocks.items() if not self.on_disk[layer, expert]}

    def start_fetch(self, layer: int, blocks: Blocks) -> None:
        reads = self._ranges(layer, blocks)
        self.requests += len(reads)
        self._reads.start(reads)

    def finish_fetch(self, layer: int, blocks: Blocks, spared: Sequence[int], heartbeat: Heartbeat) -> None:
        self._reads.finish(heartbeat)
        self.fetches += len(blocks)
        self.bytes_fetched += len(blocks) * self._layers[layer].expert_bytes
        if not self.disk_cache:
            return
        if self.disk_cache.claim():  # another process had it until now
            self._take_stock(self.disk_cache)
        if self.disk_cache.writes:
            fitting = self._make_room(layer, len(blocks), spared)
            writes = [
                partial(self._write, self.disk_cache, (layer, e), blocks[e]) for e in list(blocks)[:fitting]
            ]
            self._reads.run(writes, heartbeat)

    def _ranges(self, layer: int, blocks: Blocks) -> list[Read]:
        reads: list[Read] = []
        for matrix in self._layers[layer].matrices:
            for run in runs(list(blocks), min(MAX_REQUEST // matrix.size, MAX_RUN)):
                into = [blocks[expert][matrix.within : matrix.within + matrix.size] for expert in run]
                offset = matrix.offset + run[0] * matrix.size
                reads.append(partial(self._readers[matrix.shard].read, offset, into))
        return reads

    def _write(self, disk_cache: DiskCache, key: Key, block: memoryview, cancellation: Cancellation) -> None:
        with cancellation:
            self.on_disk[key] = disk_cache.write(key, block)

    def _drop(self, key: Key) -> None:
        self.on_disk[key] = False
        if self.disk_cache and self.disk_cache.writes:
            self.disk_cache.drop(key)

    def _make_room(self, layer: int, count: int, spared: Sequence[int]) -> int:
        """Drop experts from the disk for `count` new ones, and return how many of those there is room for."""
        free = self.room - self.disk_bytes
        victims = self._policy.victims(self.on_disk, layer, spared)
        while free < count * self._rooms[layer]:
            victim = next(victims, None)
            if victim is None:
                break
            self._drop(victim)
            free += self._rooms[victim[0]]
        return min(count, max(free, 0) // self._rooms[layer])

    def _take_stock(self, disk_cache: DiskCache) -> None:
        self.on_disk[:] = False
        for key in disk_cache.keys():  # noqa: SIM118
            self.on_disk[key] = True
        if disk_cache.writes:
            self._make_room(0, 0, [])  # the cap may be lower than last time
