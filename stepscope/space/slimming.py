"""Copy a torch file without its optimizer state, which is two thirds of it. No tensor is held in memory."""

import re
import shutil
import struct
import zipfile
from pathlib import Path
from typing import Any

from engines.errors import UserError
from engines.readers.tensors import Tensor
from engines.readers.torch_file import is_torch_file, load_torch
from engines.tokenizers.files import reading
from engines.tokenizers.inert import fields
from stepscope.space import pickles

_TRAINING = re.compile(r"optim|^opt(_|$)|schedul|scaler|rng|random_state|adam|muon", re.IGNORECASE)
_ALIGNMENT = 64  # torch's own, so that the tensors can be mapped
_STALE = (".format_version", ".storage_alignment")  # they promise offsets that can be worked out


def _parts(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else list(fields(value).values())


def _holds_tensors(value: Any, depth: int = 6) -> bool:
    return isinstance(value, Tensor) or (
        depth > 0 and any(_holds_tensors(p, depth - 1) for p in _parts(value))
    )


def training_keys(path: Path) -> list[str]:
    """The entries of a checkpoint that only a resumed training needs."""
    with path.open("rb") as file:
        if not is_torch_file(file.read(32)) or path.suffix == ".zip":
            return []
    found = []
    for key, value in fields(load_torch(path)).items():
        # A tensor is a weight, whatever its name: a bare state dict may have a layer called "scaler".
        if isinstance(key, str) and not isinstance(value, Tensor):
            is_optimizer = any("param_groups" in fields(part) for part in (value, *_parts(value)))
            if is_optimizer or (_TRAINING.search(key) and _holds_tensors(value)):
                found.append(key)
    return found


def copy_without(source: Path, target: Path, keys: list[str]) -> None:
    if not zipfile.is_zipfile(source):
        raise UserError(
            f"{source} is in torch's format from before 1.6, so its optimizer state cannot be left out. "
            "Load it and save it again with torch."
        )
    with zipfile.ZipFile(source) as old, target.open("wb") as file, zipfile.ZipFile(file, "w") as new:
        entries = {entry.filename.partition("/")[2]: entry for entry in old.infolist()}
        with reading(source):
            pickled, storages = pickles.without(old.read(entries["data.pkl"]), keys)
        for name, entry in entries.items():
            if name in _STALE or (name.startswith("data/") and name.removeprefix("data/") not in storages):
                continue
            copy = zipfile.ZipInfo(entry.filename)
            # The data follows 30 bytes of header, the name, our padding's 4 bytes and zip64's 20.
            padding = -(file.tell() + 30 + len(entry.filename.encode()) + 4 + 20) % _ALIGNMENT
            copy.extra = b"FB" + struct.pack("<H", padding) + bytes(padding)
            with new.open(copy, "w", force_zip64=True) as written, old.open(entry) as stored:
                if name == "data.pkl":
                    written.write(pickled)
                else:
                    shutil.copyfileobj(stored, written, 1 << 20)
