"""Looking at the local disk: listings, and stamps that change when a file does. No file's content is read."""

import os
import re
from contextlib import suppress
from pathlib import Path

from engines.identity import Stamp, stamp_of
from engines.readers.source import CONFIGS, SIDE_FILES
from stepscope.catalog import checkpoint_files, swift_args
from stepscope.catalog.errors import Missing, SourceError

MAX_DEPTH = 6
MAX_FILES = 50_000
_SKIPPED = {"node_modules", "__pycache__", "site-packages", "venv", "blobs", "__MACOSX"}


def walk(root: Path, depth: int = MAX_DEPTH) -> dict[str, int]:
    """Return the size of each file under a folder, by relative name. Hidden files and environments are left out."""
    return {name: seen.st_size for name, seen in stats(root, depth).items()}


def stats(root: Path, depth: int, newest: int | None = None) -> dict[str, os.stat_result]:
    """Stat each file under a folder, by relative name.

    With `newest`, only so many of each folder's folders are entered, and the others are listed as they are.
    """
    found: dict[str, os.stat_result] = {}
    visited = set()
    folders = [(str(root), "", 0)]
    for folder, prefix, level in folders:
        with suppress(OSError):  # a trainer deletes old checkpoints while we look
            real = os.path.realpath(folder)
            if real in visited:
                continue
            visited.add(real)
            below = []
            # Links come last, so that `latest -> checkpoint-500` does not take that folder's place.
            for item in sorted(os.scandir(folder), key=lambda item: (item.is_symlink(), item.name)):
                if item.name.startswith((".", "tmp-checkpoint-")) or item.name in _SKIPPED:
                    continue
                if re.search(r"[\0-\x1f\ud800-\udfff]", item.name):  # no source can spell it
                    continue
                with suppress(OSError):
                    if item.is_file():
                        found[prefix + item.name] = item.stat()
                    elif item.is_dir() and level < depth:
                        below.append((item, item.stat()))
            older = sorted(below, key=lambda pair: pair[1].st_mtime_ns)[:-newest] if newest else []
            found |= {prefix + item.name: seen for item, seen in older}
            entered = (item for item, _ in below if prefix + item.name not in found)
            folders += [(item.path, f"{prefix}{item.name}/", level + 1) for item in entered]
        if depth and len(found) + len(folders) > MAX_FILES:
            raise SourceError(f"{root} holds over {MAX_FILES:,} files. Name the training run's own folder.")
    return found


def require(path: Path) -> None:
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        raise Missing(
            f"{path} does not exist. Check the path; a Hub repository is hf://owner/repo."
        ) from None
    except OSError as error:
        raise SourceError(
            f"Cannot open {path}: {error.strerror}. Check the path and its permissions."
        ) from None


def checkpoint_path(path: Path, fields: checkpoint_files.Fields = checkpoint_files.USUAL) -> Path:
    """Return the one checkpoint that a local path stands for."""
    require(path)
    if not path.is_dir():
        if checkpoint_files.is_folder_part(path.name) or path.name in CONFIGS:
            return path.parent / checkpoint_files.checkpoint_path(
                walk(path.parent, 0), path.name, str(path), fields
            )
        return shards(path)[0]
    if checkpoint_files.is_model_folder(walk(path, 0), "", fields):
        return path
    return path / checkpoint_files.checkpoint_path(walk(path), "", str(path))


def frozen_reference(path: Path) -> Path | None:
    """Return the folder in which a checkpoint of preference training keeps the model that its run began with."""
    name = checkpoint_files.frozen_reference(walk(path, 1), "")
    return path / name if name else None


def shards(path: Path) -> list[Path]:
    return [path.with_name(name) for name in checkpoint_files.shards(path.name)]


def weights_of(path: Path) -> list[Path]:
    """Return a checkpoint's weights files."""
    if not path.is_dir():
        return shards(path)
    return [path / name for name in checkpoint_files.weights_by_name(walk(path, 0), "") if name]


def model_stamp(path: Path) -> Stamp:
    """Return a stamp that tells when headers must be read again.

    It reads none, so it serves for a damaged file too.
    """
    if os.path.isdir(path):  # noqa: PTH112
        settings = (*SIDE_FILES, swift_args.FILE)
        names = [name for name in walk(path, 0) if name in settings or checkpoint_files.is_folder_part(name)]
        return stamp_of(*(path / name for name in names))
    meta = checkpoint_files.meta_of(path.name) or "config.json"
    return stamp_of(*(path.with_name(name) for name in (*checkpoint_files.shards(path.name), meta) if name))
