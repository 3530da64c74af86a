"""Rewrite a GGUF as two parts that llama.cpp can load: the core, whole, and a header for the experts."""

import mmap
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import IO

from engines.experts.fetch.layout import ExpertLayout, Placed, aligned
from engines.experts.fetch.remote_files import RemoteFiles
from engines.io.ranges import CONNECTIONS, ParallelReads, RangeReader

PIECE = 2 << 20  # bytes in one request
_UINT16, _INT32 = 2, 5
_ALIGNMENT = 32  # unless a file's metadata says otherwise


@dataclass(frozen=True)
class ShardRange:
    shard: int
    offset: int
    length: int
    to: int  # its place in the core


@dataclass(frozen=True)
class Skeleton:
    header: bytes  # of the core
    pieces: tuple[ShardRange, ...]
    size: int
    experts_header: bytes
    experts_size: int  # that the second part claims


def _text(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _header(
    settings: bytes, count: int, part: int, tensors: Sequence[Placed], total: int, alignment: int
) -> tuple[bytes, list[int]]:
    """Return the header, and where each tensor starts in the file, followed by the file's end."""
    from gguf.constants import GGMLQuantizationType  # slow to import

    data = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), count + 3) + settings
    data += _text("split.no") + struct.pack("<IH", _UINT16, part)
    data += _text("split.count") + struct.pack("<IH", _UINT16, 2)
    data += _text("split.tensors.count") + struct.pack("<Ii", _INT32, total)
    starts, entries = [0], []
    for tensor in (placed.tensor for placed in tensors):
        kind, axes = GGMLQuantizationType[tensor.type], tensor.shape[::-1]
        entries += [_text(tensor.name), struct.pack(f"<I{len(axes)}QIQ", len(axes), *axes, kind, starts[-1])]
        starts.append(starts[-1] + aligned(tensor.nbytes, alignment))
    data += b"".join(entries)
    data = data.ljust(aligned(len(data), alignment), b"\0")
    return data, [len(data) + start for start in starts]


def _settings(files: RemoteFiles) -> bytes:
    """Return the first shard's metadata as it is stored, vocabulary and all, less what says how it was split."""
    header, stored = files.headers[0], files.first_header
    if header.tensors:
        first = header.tensors[0]
        end = stored.rindex(_text(first.name) + struct.pack("<IQ", len(first.shape), first.shape[-1]))
    else:
        end = header.file_size
    settings = stored[24:end]
    for key in ("split.no", "split.count", "split.tensors.count"):
        if key in header.metadata:  # renamed, so that nothing moves
            before, _, after = settings.rpartition(_text(key))
            settings = before + _text(key.replace("split", "older")) + after
    return settings


def _pieces(tensors: Sequence[Placed], starts: Sequence[int]) -> Iterator[ShardRange]:
    runs: list[ShardRange] = []
    for placed, to in zip(tensors, starts, strict=False):
        tensor, last = placed.tensor, runs[-1] if runs else None
        if last and last.shard == placed.shard and tensor.offset - last.offset == to - last.to:
            runs[-1] = ShardRange(last.shard, last.offset, to - last.to + tensor.nbytes, last.to)
        else:
            runs.append(ShardRange(placed.shard, tensor.offset, tensor.nbytes, to))
    for run in runs:
        for at in range(0, run.length, PIECE):
            yield ShardRange(run.shard, run.offset + at, min(PIECE, run.length - at), run.to + at)


def skeleton_of(files: RemoteFiles, layout: ExpertLayout) -> Skeleton:
    metadata, total = files.headers[0].metadata, len(layout.core) + len(layout.routed)
    (count,) = struct.unpack_from("<Q", files.first_header, 16)
    alignment = metadata.get("general.alignment", _ALIGNMENT)
    header, starts = _header(_settings(files), count, 0, layout.core, total, alignment)
    experts, ends = _header(b"", 0, 1, layout.routed, total, _ALIGNMENT)
    return Skeleton(header, tuple(_pieces(layout.core, starts)), starts[-1], experts, ends[-1])


def write_core(
    skeleton: Skeleton, readers: Sequence[RangeReader], file: IO[bytes], on_bytes: Callable[[int], None]
) -> None:
    """Append what `file` still lacks. It is written in order, so its length says how far a stopped run got."""
    have = file.seek(0, 2)
    file.write(skeleton.header[have:])
    left = [piece for piece in skeleton.pieces if piece.to + piece.length > have]
    room = memoryview(mmap.mmap(-1, 2 * CONNECTIONS * PIECE))  # unlike a bytearray, surely given back

    def heartbeat() -> None:
        on_bytes(file.tell())

    with closing(ParallelReads()) as parallel:
        for first in range(0, len(left), 2 * CONNECTIONS):
            batch = left[first : first + 2 * CONNECTIONS]
            views = [room[index * PIECE :][: piece.length] for index, piece in enumerate(batch)]
            reads = (partial(readers[p.shard].read, p.offset, [v]) for p, v in zip(batch, views, strict=True))
            parallel.run(reads, heartbeat)
            for piece, view in zip(batch, views, strict=True):
                file.write(bytes(max(piece.to - file.tell(), 0)))
                file.write(view[file.tell() - piece.to :])
    file.write(bytes(skeleton.size - file.tell()))
    file.flush()
    heartbeat()
