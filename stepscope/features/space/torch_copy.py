"""Copy a torch file without its optimizer state, and without the run's private settings.

The optimizer state is two thirds of such a file. Its pickle is never run, and no tensor is held in memory.
"""

import copyreg
import io
import pickle
import re
import shutil
import struct
import zipfile
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from engines.errors import UserError
from engines.io.files import reading
from engines.io.safe_pickle import Inert, InertUnpickler, fields
from engines.readers.tensors import Tensor
from engines.readers.torch_file import is_torch_file, load_torch
from stepscope.features.space import redaction

_TRAINING = re.compile(r"optim|^opt(_|$)|schedul|scaler|rng|random_state|adam|muon", re.IGNORECASE)
_ALIGNMENT = 64  # torch's own, so that the tensors can be mapped
_STALE = (".format_version", ".storage_alignment")  # they promise offsets that can be worked out


def _parts(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else list(fields(value).values())


def _holds_tensors(value: Any, depth: int = 6) -> bool:
    return isinstance(value, Tensor) or (
        depth > 0 and any(_holds_tensors(p, depth - 1) for p in _parts(value))
    )


def _training_keys(saved: Any) -> list[str]:
    """The entries of a checkpoint that only a resumed training needs."""
    found = []
    for key, value in fields(saved).items():
        # A tensor is a weight, whatever its name: a bare state dict may have a layer called "scaler".
        if isinstance(key, str) and not isinstance(value, Tensor):
            is_optimizer = any("param_groups" in fields(part) for part in (value, *_parts(value)))
            if is_optimizer or (_TRAINING.search(key) and _holds_tensors(value)):
                found.append(key)
    return found


class _Redactor:
    """Takes the text out of a checkpoint's settings.

    Our readers need none but the data set's name. Nobody can say what an owner's loader needs, so `with_text`
    takes out only keys and paths.
    """

    def __init__(self, with_text: bool) -> None:
        self._with_text = with_text
        self._seen: dict[int, Any] = {}
        self.changed = False

    def clean(self, value: Any, is_needed: bool = False) -> Any:
        """Return the value without its text. Containers are changed in place, so that what was shared stays shared."""
        if isinstance(value, Inert) and value.origin.startswith("pathlib"):
            self.changed = True
            value.args = (self.clean(str(PureWindowsPath(*map(str, value.args)).as_posix()), is_needed),)
        elif isinstance(value, str):
            kept = redaction.redacted(value) if self._with_text or is_needed else ""
            self.changed |= kept != value
            return kept
        elif isinstance(value, tuple):
            return tuple(self.clean(item, is_needed) for item in value)
        elif isinstance(value, dict | list | Inert) and id(value) not in self._seen:
            self._seen[id(value)] = value
            self._clean_inside(value)
        return value

    def _clean_inside(self, value: dict[Any, Any] | list[Any] | Inert) -> None:
        if isinstance(value, list):
            value[:] = map(self.clean, value)
        elif isinstance(value, dict):
            for name, item in value.items():
                is_secret = isinstance(item, str) and item and redaction.is_secret(name)
                self.changed |= bool(is_secret)
                value[name] = "" if is_secret else self.clean(item, is_needed=name == "dataset")
        elif not value.origin.startswith(("numpy", "torch._", "torch.device")):  # their text names types
            value.args, value.state = self.clean(value.args, is_needed=True), self.clean(value.state)
            self.clean([value.entries, value.items])


@dataclass(frozen=True)
class _Storage:
    saved: tuple[Any, ...]  # ("storage", type, key, device, size)


class _Reader(InertUnpickler):
    """Leaves everything a stand-in, tensors too."""

    def __init__(self, data: bytes) -> None:
        name = "collections.OrderedDict"
        super().__init__(io.BytesIO(data), {name: type("Inert", (Inert,), {"origin": name})})

    def persistent_load(self, saved: Any) -> _Storage:
        return _Storage(saved)


class _Writer(pickle._Pickler):
    """Writes each stand-in as what it stood for."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=2)
        self._file = file
        self.storages: set[str] = set()

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, _Storage):
            self.storages.add(str(value.saved[2]))
            return value.saved
        return None

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, Inert):
            return NotImplemented
        kind, new = type(value), copyreg.__newobj__  # type: ignore[attr-defined]
        making = (kind, value.args) if value.was_called else (new, (kind, *value.args))
        return *making, value.state, iter(value.items), iter(value.entries.items())

    def save_global(self, value: Any, name: str | None = None) -> None:
        if not (isinstance(value, type) and issubclass(value, Inert)):
            return super().save_global(value, name)  # type: ignore[misc]
        module, _, name = value.origin.rpartition(".")
        if not module:
            raise ValueError("it holds an object that cannot be written again")
        self._file.write(pickle.GLOBAL + f"{module}\n{name}\n".encode())
        return None


def _pickle_without(data: bytes, keys: list[str], for_own_loader: bool) -> tuple[bytes, set[str]]:
    """The pickle without these entries or any private text, and the storages that it still refers to."""
    saved = _Reader(data).load()
    holders = (saved.entries, saved.state) if isinstance(saved, Inert) else (saved,)
    for holder in holders:
        for key in keys:
            fields(holder).pop(key, None)
    pickled = io.BytesIO()
    writer = _Writer(pickled)
    writer.dump(_Redactor(for_own_loader).clean(saved))
    return pickled.getvalue(), writer.storages


def _aligned(filename: str, offset: int) -> zipfile.ZipInfo:
    """A zip entry to be written at this offset, padded so that its data can be mapped."""
    entry = zipfile.ZipInfo(filename)
    # The data follows 30 bytes of header, the name, our padding's 4 bytes and zip64's 20.
    padding = -(offset + 30 + len(filename.encode()) + 4 + 20) % _ALIGNMENT
    entry.extra = b"FB" + struct.pack("<H", padding) + bytes(padding)
    return entry


def copy_torch(source: Path, target: Path, for_own_loader: bool) -> bool:
    """Write the smaller copy. It returns False for a file that is no torch file, or has nothing to leave out."""
    with source.open("rb") as start:
        if not is_torch_file(start.read(32)) or source.suffix == ".zip":
            return False
    saved, redactor = load_torch(source), _Redactor(for_own_loader)
    keys = _training_keys(saved)
    with reading(source):
        redactor.clean(saved)
    if not (keys or redactor.changed):
        return False
    if not zipfile.is_zipfile(source):
        raise UserError(
            f"{source} is in torch's format from before 1.6, so its optimizer state and settings cannot be "
            "left out. Load it and save it again with torch."
        )
    with zipfile.ZipFile(source) as old, target.open("wb") as file, zipfile.ZipFile(file, "w") as new:
        entries = {entry.filename.partition("/")[2]: entry for entry in old.infolist()}
        with reading(source):
            pickled, storages = _pickle_without(old.read(entries["data.pkl"]), keys, for_own_loader)
        for name, entry in entries.items():
            is_unused = name.startswith("data/") and name.removeprefix("data/") not in storages
            if is_unused or name in _STALE:
                continue
            copy = _aligned(entry.filename, file.tell())
            with new.open(copy, "w", force_zip64=True) as written, old.open(entry) as stored:
                if name == "data.pkl":
                    written.write(pickled)
                else:
                    shutil.copyfileobj(stored, written, 1 << 20)
    return True
