"""Open what torch.save wrote, without torch and without running the pickle. No tensor's values are read."""

import io
import math
import struct
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from engines.errors import ModelError
from engines.io.files import MAX_BYTES, OverLimit, reading, refuse_pointer
from engines.io.safe_pickle import Inert, InertUnpickler
from engines.readers.tensors import MAX_TENSORS, NUMPY_TYPES, TYPES, File, Tensor, packed

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES = {storage: name for name, _, _, storage in TYPES}

Extents = dict[str, tuple[int, int]]  # each storage's offset and length in the file


@dataclass(frozen=True)
class _Storage:
    key: str
    dtype: str | None  # None: one that we cannot read


class _Unpickler(InertUnpickler):
    """An unpickler that gives lazy tensors, or with no `extents` only notes the type of each storage."""

    def __init__(self, stream: IO[bytes], file: File, extents: Extents | None) -> None:
        builders: dict[str, Callable[..., Any]] = {
            "torch._utils._rebuild_tensor": self._tensor,
            "torch._utils._rebuild_tensor_v2": self._tensor,
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
            "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
            "torch._tensor._rebuild_from_type_v2": lambda build, _type, args, _state: build(*args[:8]),
        }
        super().__init__(stream, builders)
        self._file = file
        self._extents = extents
        self._count = 0
        self.types: dict[str, str | None] = {}

    def persistent_load(self, saved: Any) -> Any:
        if saved[0] != "storage":  # the older format also saves the source of a module's class
            return saved[1]
        key = saved[2] if isinstance(saved[2], str) else str(int(saved[2]))
        self.types[key] = _STORAGE_TYPES.get(saved[1].origin.rpartition(".")[2])
        return _Storage(key, self.types[key])

    def _tensor(self, storage: _Storage, start: int, shape: Any, strides: Any, *_: Any) -> Tensor | Inert:
        if self._extents is None or storage.dtype is None:
            return Inert()
        self._count += 1
        if self._count > MAX_TENSORS:
            raise OverLimit(f"has over {MAX_TENSORS:,} tensors")
        if not all(type(n) is int for n in (start, *strides)):
            raise ValueError("a tensor has an impossible layout")
        offset, length = self._extents[storage.key]
        item = NUMPY_TYPES[storage.dtype].itemsize
        tensor = packed(self._file, offset + start * item, tuple(shape), storage.dtype)
        if not tensor.size:
            return tensor
        axes = list(zip(shape, strides, strict=True))
        last = start + sum((n - 1) * stride for n, stride in axes)
        if min((start, *strides)) < 0 or (last + 1) * item > length:
            raise ValueError("a tensor reaches outside its storage")
        if all(n == 1 or stride == math.prod(shape[i + 1 :]) for i, (n, stride) in enumerate(axes)):
            return tensor
        if tensor.nbytes > max(length, MAX_BYTES):
            raise OverLimit(f"repeats a few values to make a tensor of over {MAX_BYTES >> 20} MB")
        return replace(tensor, strides=tuple(strides))


def is_torch_file(start: bytes) -> bool:
    """Say whether a file's first 32 bytes are those of a zip, or of torch's format from before version 1.6."""
    return start.startswith(b"PK\x03\x04") or _LEGACY_MAGIC.to_bytes(10, "little") in start


def load_torch(path: Path) -> Any:
    """Return the saved object, with a `Tensor` for each tensor and an `Inert` for each object of a class."""
    with reading(path), path.open("rb") as stream:
        file = File.at(path)
        start = stream.read(32)
        refuse_pointer(path, start)
        if not is_torch_file(start):
            raise ValueError("it does not start as torch.save's files do")
        stream.seek(0)
        if not start.startswith(b"PK"):
            return _load_legacy(stream, file)
        with _Directory(io.FileIO(path)) as archive:
            return _load_zip(archive, file)


class _Directory(io.BufferedReader):
    """A zip file that refuses a long table of contents, which zipfile reads in one call and parses for seconds."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > 128 * MAX_TENSORS:
            raise OverLimit(f"lists over {MAX_TENSORS:,} tensors")
        return super().read(size)


def _entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    if entry.file_size > MAX_BYTES:
        raise OverLimit(f"holds over {MAX_BYTES >> 20} MB besides tensors")
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("it is compressed in a way that torch never uses")
    with archive.open(entry) as stream:
        return b"".join(iter(lambda: stream.read(2**20), b""))


def _load_zip(stream: IO[bytes], file: File) -> Any:
    try:
        archive = zipfile.ZipFile(stream)
    except zipfile.BadZipFile as error:  # a zip's directory is written last
        raise ModelError(
            f"{file.path} is truncated or corrupt: its table of contents is missing. "
            "Wait until it is fully written, or copy it again."
        ) from error
    entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    if "data.pkl" not in entries:
        raise ModelError(f"{file.path} is a zip archive, not a checkpoint. Unpack it and name the model.")
    if "constants.pkl" in entries:
        raise ModelError(f"{file.path} is TorchScript, not a state dict. Save the model's state_dict().")
    if "byteorder" in entries and _entry(archive, entries["byteorder"]) != b"little":
        raise ModelError(f"{file.path} is big-endian. Load and save it with torch on this machine.")
    extents = {}
    for name, entry in entries.items():
        if name.startswith("data/") and not entry.is_dir():
            if entry.compress_type != zipfile.ZIP_STORED:
                raise ModelError(f"{file.path} was compressed after saving. Load and save it with torch.")
            stream.seek(entry.header_offset + 26)  # the lengths of the name and padding before the data
            offset = entry.header_offset + 30 + sum(struct.unpack("<HH", stream.read(4)))
            file.require(offset + entry.file_size)
            extents[name.removeprefix("data/")] = (offset, entry.file_size)
    return _Unpickler(io.BytesIO(_entry(archive, entries["data.pkl"])), file, extents).load()


def _load_legacy(stream: IO[bytes], file: File) -> Any:
    """Load the older format: five pickles (magic, version, platform, object, keys), then the storages."""
    for _ in range(3):
        InertUnpickler(stream).load()
    start = stream.tell()
    survey = _Unpickler(stream, file, None)
    survey.load()
    keys = InertUnpickler(stream).load()
    extents, offset = {}, stream.tell()
    for key in keys:
        if not isinstance(key, str):
            raise ValueError("a storage has no name")
        count = int.from_bytes(file.read(offset, 8).tobytes(), "little")
        length = count * NUMPY_TYPES[survey.types[key] or "an unknown storage type"].itemsize
        extents[key] = (offset + 8, length)
        offset += 8 + length
    file.require(offset)
    stream.seek(start)
    return _Unpickler(stream, file, extents).load()
