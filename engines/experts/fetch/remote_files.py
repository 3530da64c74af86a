"""Learn what a GGUF holds, and how fast it can be read, from its headers and without downloading it."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from engines.errors import ModelError
from engines.io.ranges import (
    CONNECTIONS,
    Cancellation,
    Heartbeat,
    LocalFile,
    Origin,
    ParallelReads,
    RangeReader,
)
from engines.readers.gguf import GgufHeader, parse_header

MAX_SHARDS = 1000
SAMPLE_SHARE, MAX_SAMPLE = 0.005, 32_000_000  # of the file, and bytes: what measuring a line may take


@dataclass(frozen=True)
class RemoteFiles:
    readers: tuple[RangeReader, ...]  # pinned to the version that the headers are of
    headers: tuple[GgufHeader, ...]
    first_header: bytes  # as stored

    @property
    def origins(self) -> tuple[Origin, ...]:
        return tuple(reader.origin for reader in self.readers)

    @property
    def size(self) -> int:
        return sum(origin.size for origin in self.origins)

    @property
    def revision(self) -> str | None:
        """A hash that changes whenever the weights may have. It is None if the server gives no way to tell."""
        if any(origin.version is None for origin in self.origins):
            return None
        states = repr([(origin.size, origin.version) for origin in self.origins])
        return hashlib.sha256(states.encode() + self.first_header).hexdigest()[:24]


class _HeaderStream:
    """A file from its first byte on, in growing steps, since most shards' headers are small."""

    def __init__(self, reader: RangeReader, cancellation: Cancellation) -> None:
        self._reader = reader
        self._cancellation = cancellation
        self.seen = bytearray()

    def read(self, count: int, /) -> bytes:
        at = len(self.seen)
        data = bytearray(min(count, max(at, 1 << 16), self._reader.origin.size - at))
        if data:
            self._reader.read(at, [memoryview(data)], self._cancellation)
        self.seen += data
        return bytes(data)


def read_remote_headers(origins: Sequence[Origin], heartbeat: Heartbeat) -> RemoteFiles:
    name = origins[0].name
    if len(origins) > MAX_SHARDS:
        raise ModelError(f"{name} names {len(origins):,} parts, and at most {MAX_SHARDS:,} can be read.")
    readers = tuple(map(reader_for, origins))
    found: dict[int, tuple[GgufHeader, bytes]] = {}

    def look(shard: int, cancellation: Cancellation) -> None:
        origin, start = readers[shard].pin(cancellation), _HeaderStream(readers[shard], cancellation)
        header = parse_header(start, origin.name)
        if header.file_size > origin.size:
            raise ModelError(
                f"{origin.name} is truncated: it has {origin.size:,} of its {header.file_size:,} bytes. "
                "Wait until it is fully written, or copy it again."
            )
        found[shard] = header, bytes(start.seen[: header.data_offset])

    with closing(ParallelReads()) as reads:
        reads.run((partial(look, shard) for shard in range(len(readers))), heartbeat)
    headers = tuple(found[shard][0] for shard in range(len(readers)))
    metadata, names = headers[0].metadata, [tensor.name for header in headers for tensor in header.tensors]
    if (
        (metadata.get("split.count") or 1) != len(headers)
        or metadata.get("split.tensors.count", len(names)) != len(set(names))
        or any(header.metadata.get("split.no", 0) != shard for shard, header in enumerate(headers))
    ):
        raise ModelError(
            f"{name} belongs to a GGUF whose parts do not all match. "
            "Keep them together, under their names ending in -00001-of-0000N.gguf."
        )
    if metadata.get("general.type", "model") != "model" or not names:
        raise ModelError(f"{name} is a GGUF, but holds no language model. Name the model's own file.")
    return RemoteFiles(readers, headers, found[0][1])


@dataclass(frozen=True)
class Bandwidth:
    bytes_per_second: float
    latency: float  # seconds until the first byte of a request


def measure(reader: RangeReader) -> Bandwidth:
    """Time a small sample, read as experts are: by several ranges at once. A slow line gets a smaller one."""
    size = reader.origin.size
    sample = min(int(size * SAMPLE_SHARE), MAX_SAMPLE)
    least_sample = min(size // 8, 1 << 18)
    most = max(sample, least_sample) // CONNECTIONS or 1  # bytes in one range

    def timed(length: int, count: int) -> float:
        places = ((size - length) * (index + 1) // (count + 1) for index in range(count))
        reads = [partial(reader.read, at, [memoryview(bytearray(b"-") * length)]) for at in places]
        began = time.perf_counter()
        parallel.run(reads, lambda: None)
        return time.perf_counter() - began

    with closing(ParallelReads()) as parallel:
        length = min(most, 1 << 15)
        seconds = timed(length, CONNECTIONS)  # which also opens the connections
        latency = min(timed(1, 1) for _ in range(2))
        if most > length and seconds < 2:
            length = min(most, int(length * 2 / seconds))
            seconds = timed(length, CONNECTIONS)
    return Bandwidth(length * CONNECTIONS / max(seconds - latency, seconds / 2), latency)


def reader_for(origin: Origin) -> RangeReader:
    if isinstance(origin.place, Path):
        return LocalFile(origin)
    from engines.io.http_ranges import Server  # a worker with a local file is spared httpx's memory

    return Server(origin)
