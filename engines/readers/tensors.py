"""Tensors that stay in their file until they are asked for, and the list of them in a safetensors file.

The safetensors library's own reader maps the file, and without torch lacks bfloat16.
"""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engines.errors import ModelError
from engines.io.files import MAX_JSON_BYTES, OverLimit, parse_json, reading, refuse_pointer

TYPES = [  # our name, numpy's, safetensors', and the class of torch's storage
    ("float64", "<f8", "F64", "DoubleStorage"),
    ("float32", "<f4", "F32", "FloatStorage"),
    ("float16", "<f2", "F16", "HalfStorage"),
    ("bfloat16", "<u2", "BF16", "BFloat16Storage"),  # numpy has none, so its bits are read as integers
    ("e4m3", "u1", "F8_E4M3", None),  # 8-bit floats, whose bits packed.py turns into numbers
    ("int64", "<i8", "I64", "LongStorage"),
    ("int32", "<i4", "I32", "IntStorage"),
    ("int16", "<i2", "I16", "ShortStorage"),
    ("int8", "i1", "I8", "CharStorage"),
    ("uint8", "u1", "U8", "ByteStorage"),
    ("bool", "?", "BOOL", "BoolStorage"),
]
NUMPY_TYPES = {name: np.dtype(code) for name, code, _, _ in TYPES}
_SAFETENSORS_TYPES = {theirs: name for name, _, theirs, _ in TYPES}
BLOCK_BYTES = 8 * 2**20
MAX_AXES = 8
MAX_TENSORS = 65_536  # in one file, optimizer state included; the largest real ones have about 5,000


@dataclass(frozen=True)
class File:
    """A file as it was when its header was read. Offsets mean nothing once it has been overwritten."""

    path: Path
    size: int
    modified_ns: int

    @classmethod
    def at(cls, path: Path) -> "File":
        status = path.stat()
        return cls(path, status.st_size, status.st_mtime_ns)

    def read(self, offset: int, count: int) -> NDArray[np.uint8]:
        self.require(offset + count)
        data = np.empty(count, np.uint8)
        with reading(self.path), self.path.open("rb") as stream:
            stream.seek(offset)
            got = stream.readinto(data.data)
            now = os.fstat(stream.fileno())
        if (got, now.st_size, now.st_mtime_ns) != (count, self.size, self.modified_ns):
            raise ModelError(f"{self.path} changed while it was being read. Load it again once it is saved.")
        return data

    def require(self, size: int) -> None:
        if self.size < size:
            raise ModelError(
                f"{self.path} is truncated: it has {self.size:,} of {size:,} bytes. "
                "Wait until it is fully written, or copy it again."
            )


@dataclass(frozen=True)
class Tensor:
    """A tensor's place in a file. Equal tensors are the same bytes of the same file, as tied weights are."""

    file: File
    offset: int
    shape: tuple[int, ...]
    dtype: str  # a key of NUMPY_TYPES, or a GGUF quantisation such as "Q8_0"
    nbytes: int
    strides: tuple[int, ...] | None = None  # in elements, where the rows are not laid end to end

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_read_whole(self) -> bool:
        """Whether reading any range reads all of it, as with a strided tensor."""
        return self.strides is not None

    @property
    def parts(self) -> tuple["Tensor", ...]:
        """What the files hold of it: itself, unless it is worked out from packed pieces."""
        return (self,)

    def sample(self) -> bytes:
        """Return a little of what the files hold of it, to tell it from another cheaply."""
        return self.rows(0, 1).stored().tobytes()

    def rows(self, start: int, stop: int) -> "Tensor":
        """Return a range of the first axis, still unread."""
        start, stop, _ = slice(start, stop).indices(self.shape[0])
        count = max(stop - start, 0)
        row_bytes = self.nbytes // max(self.shape[0], 1)
        step = self.strides[0] * (self.nbytes // self.size) if self.strides else row_bytes
        shape = (count, *self.shape[1:])
        return replace(self, offset=self.offset + start * step, shape=shape, nbytes=count * row_bytes)

    def blocks(self) -> Iterator["Tensor"]:
        """Yield consecutive ranges of rows, each a few megabytes."""
        if self.nbytes <= BLOCK_BYTES or self.is_read_whole:
            yield self
            return
        step = max(1, self.shape[0] * BLOCK_BYTES // self.nbytes)
        for start in range(0, self.shape[0], step):
            yield self.rows(start, start + step)

    def stored(self) -> NDArray[Any]:
        """Return the values in the file's own type: bfloat16 as uint16, and a quantisation as flat bytes."""
        if self.dtype not in NUMPY_TYPES:
            return self.file.read(self.offset, self.nbytes)
        kind = NUMPY_TYPES[self.dtype]
        if self.strides is None or not self.size:
            return self.file.read(self.offset, self.nbytes).view(kind).reshape(self.shape)
        span = 1 + sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        data = self.file.read(self.offset, span * kind.itemsize)
        strides = [stride * kind.itemsize for stride in self.strides]
        return np.ndarray(self.shape, kind, data.data, strides=strides).copy()

    def read(self) -> NDArray[np.float32]:
        values = self.stored()
        if self.dtype == "bfloat16":  # the upper half of a float32
            wide = values.astype(np.uint32)
            wide <<= np.uint32(16)  # NumPy 1 would widen a lone number by a plain 16
            return wide.view(np.float32)
        if self.dtype not in NUMPY_TYPES:
            import gguf

            values = gguf.dequantize(values, gguf.GGMLQuantizationType[self.dtype]).reshape(self.shape)
        return values.astype(np.float32, copy=False)


def packed(file: File, offset: int, shape: tuple[int, ...], dtype: str) -> Tensor:
    """Return a tensor whose values lie end to end."""
    if len(shape) > MAX_AXES:
        raise OverLimit(f"has a tensor with over {MAX_AXES} axes")
    if not all(type(n) is int and 0 <= n < 2**63 for n in (offset, *shape)):
        raise ValueError("a tensor has an impossible shape or offset")
    return Tensor(file, offset, shape, dtype, math.prod(shape) * NUMPY_TYPES[dtype].itemsize)


def load_safetensors(path: Path) -> dict[str, Tensor]:
    with reading(path):
        seen = path.stat()
    return dict(_listed_in(path, (seen.st_size, seen.st_mtime_ns, seen.st_ctime_ns, seen.st_ino)))


@lru_cache(maxsize=16)  # one load asks a dozen times, and each of a run's adapters asks about the same base
def _listed_in(path: Path, _version: object) -> dict[str, Tensor]:
    with reading(path):
        file = File.at(path)
        refuse_pointer(path, file.read(0, min(file.size, 32)).tobytes())
        length = int.from_bytes(file.read(0, 8).tobytes(), "little")
        if file.read(8, 1).tobytes() != b"{":
            raise ValueError("it does not start with a safetensors header")
        if length > MAX_JSON_BYTES:
            raise OverLimit(f"claims a header of over {MAX_JSON_BYTES >> 20} MB")
        entries = parse_json(file.read(8, length).tobytes())
        entries.pop("__metadata__", None)
        if len(entries) > MAX_TENSORS:
            raise OverLimit(f"has over {MAX_TENSORS:,} tensors")
        tensors = {}
        for name, entry in entries.items():
            dtype = _SAFETENSORS_TYPES.get(entry["dtype"])
            if not dtype:
                raise ModelError(
                    f"{path} stores {name!r} as {entry['dtype']!r}, which is not supported. "
                    "Use the unquantised checkpoint, or a GGUF."
                )
            start, end = entry["data_offsets"]
            tensors[name] = packed(file, 8 + length + start, tuple(entry["shape"]), dtype)
            if start < 0 or tensors[name].nbytes != end - start:
                raise ValueError(f"the bytes of {name} do not match its shape")
        end = 8 + length
        for offset, count in sorted((tensor.offset, tensor.nbytes) for tensor in tensors.values()):
            if offset != end:
                raise ValueError("its tensors overlap, or have gaps between them")
            end += count
        file.require(end)
        if file.size > end:
            raise ValueError(f"{file.size - end:,} bytes are left over after its tensors")
        return tensors
