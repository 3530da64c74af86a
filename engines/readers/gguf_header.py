"""Parse a GGUF's header from any binary stream, reading forwards only. What it means is up to the caller."""

import math
import struct
from dataclasses import dataclass
from typing import Any, Protocol

from engines.errors import ModelError
from engines.readers.tensors import MAX_TENSORS
from engines.tokenizers.files import MAX_BYTES

MAX_SETTINGS = 4096  # real models have under 100
MAX_ITEMS = 4_000_000  # in all its lists together; the largest real vocabularies need 1,400,000
MAX_KEPT = 100_000  # of those, in lists short enough to be kept
KEPT_ARRAY = 1024  # longer arrays, such as the vocabulary, are only measured
_STRING, _ARRAY = 8, 9
_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}


class Stream(Protocol):
    def read(self, count: int, /) -> bytes: ...


@dataclass(frozen=True)
class LongArray:
    length: int

    def __len__(self) -> int:
        return self.length


@dataclass(frozen=True)
class TensorInfo:
    name: str
    type: str  # "F16", "Q8_0"
    shape: tuple[int, ...]  # in numpy's order, the reverse of the file's
    offset: int  # from the start of the file
    nbytes: int


@dataclass(frozen=True)
class GgufHeader:
    metadata: dict[str, Any]
    tensors: tuple[TensorInfo, ...]
    data_offset: int
    file_size: int  # the least that a complete file has


class _Cursor:
    def __init__(self, stream: Stream, name: str) -> None:
        self._stream = stream
        self._name = name
        self._data = bytearray()
        self._items = self._kept = 0
        self.at = 0

    def corrupt(self, cause: str) -> ModelError:
        return ModelError(f"{self._name} is a corrupt GGUF: {cause}. Download or convert it again.")

    def fill(self, end: int) -> None:
        if end > MAX_BYTES:
            raise self.corrupt(f"its header claims over {MAX_BYTES >> 20} MB")
        while len(self._data) < end:
            more = self._stream.read(max(end - len(self._data), 2**20))
            if not more:
                raise ModelError(
                    f"{self._name} is truncated inside its header. "
                    "Wait until it is fully written, or copy it again."
                )
            self._data += more

    def take(self, count: int) -> bytearray:
        self.at += count
        self.fill(self.at)
        return self._data[self.at - count : self.at]

    def number(self, code: str) -> Any:
        return struct.unpack("<" + code, self.take(struct.calcsize(code)))[0]

    def count(self, code: str, limit: int, what: str) -> int:
        count = self.number(code)
        if count > limit:
            raise self.corrupt(f"it claims {count:,} {what}, and the limit is {limit:,}")
        return count

    def value(self, kind: int) -> Any:
        if kind in _SCALARS:
            return self.number(_SCALARS[kind])
        if kind == _STRING:
            return self.take(self.number("Q")).decode(errors="replace")
        if kind != _ARRAY:
            raise self.corrupt(f"a value has the unknown type {kind}")
        kind, length = self.number("I"), self.count("Q", MAX_ITEMS, "items in one list")
        self._items += length
        self._kept += length if length <= KEPT_ARRAY else 0
        if self._items > MAX_ITEMS or self._kept > MAX_KEPT:
            raise self.corrupt(f"it has over {MAX_ITEMS:,} list items, or over {MAX_KEPT:,} in short lists")
        if kind not in _SCALARS and kind != _STRING:
            raise self.corrupt(f"a list has items of type {kind}")
        if length <= KEPT_ARRAY:
            return [self.value(kind) for _ in range(length)]
        if kind == _STRING:
            self._skip_strings(length)
        else:
            self.at += length * struct.calcsize(_SCALARS[kind])
        self.fill(self.at)
        return LongArray(length)

    def _skip_strings(self, count: int) -> None:
        # Nearly all of the time goes here, hence the local names.
        at, data, unpack = self.at, self._data, struct.Struct("<Q").unpack_from
        for _ in range(count):
            try:
                at += 8 + unpack(data, at)[0]
            except (struct.error, OverflowError):
                self.fill(at + 8)
                at += 8 + unpack(data, at)[0]
        self.at = at


def parse_header(stream: Stream, name: str = "The file") -> GgufHeader:
    """`stream` stands at the file's start; it is read a megabyte at a time. `name` goes into errors."""
    from gguf.constants import GGML_QUANT_SIZES, GGMLQuantizationType  # slow to import

    cursor = _Cursor(stream, name)
    if cursor.take(4) != b"GGUF":
        raise ModelError(f"{name} is not a GGUF: it does not start as one. Download or convert it again.")
    if (version := cursor.number("I")) not in (2, 3):
        raise ModelError(f"{name} has GGUF version {version}; only 2 and 3 can be run. Convert it again.")
    tensor_count = cursor.count("Q", MAX_TENSORS, "tensors")
    metadata = {}
    for _ in range(cursor.count("Q", MAX_SETTINGS, "settings")):
        key = cursor.value(_STRING)
        metadata[key] = cursor.value(cursor.number("I"))

    entries = []
    for _ in range(tensor_count):
        tensor = cursor.value(_STRING)
        shape = tuple(reversed([cursor.number("Q") for _ in range(cursor.count("I", 4, "axes in a tensor"))]))
        kind, offset = cursor.number("I"), cursor.number("Q")
        if kind not in GGML_QUANT_SIZES:
            raise ModelError(
                f"{name} stores {tensor!r} in the unknown type {kind}. Use another quantisation."
            )
        values, block_bytes = GGML_QUANT_SIZES[kind]
        if shape and shape[-1] % values:
            raise cursor.corrupt(f"the rows of {tensor!r} are not whole blocks")
        nbytes = math.prod(shape) // values * block_bytes
        entries.append((tensor, GGMLQuantizationType(kind).name, shape, offset, nbytes))

    if len({entry[0] for entry in entries}) < len(entries):
        raise cursor.corrupt("two tensors have one name")
    alignment = metadata.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment <= 0:
        raise cursor.corrupt(f"its alignment is {alignment!r}")
    start = -(-cursor.at // alignment) * alignment
    tensors = tuple(TensorInfo(n, kind, shape, start + at, size) for n, kind, shape, at, size in entries)
    end = start
    for info in sorted(tensors, key=lambda info: (info.offset, info.nbytes)):
        if info.offset < end or (info.offset - start) % alignment:
            raise cursor.corrupt(f"{info.name!r} overlaps another tensor, or is not aligned")
        end = info.offset + info.nbytes
    return GgufHeader(metadata, tensors, start, end if tensors else cursor.at)
