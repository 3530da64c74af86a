"""The disk cache: one revision's core, and a file for each expert. Which experts to keep is decided above.

Nothing here is trusted until its checksum agrees, so a kill or a power cut can only cost a download.
"""

import errno
import fcntl
import os
import re
import shutil
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from engines.experts.fetch.layout import ExpertLayout
from engines.experts.fetch.skeleton import Skeleton, write_core
from engines.io.files import spare_bytes
from engines.io.ranges import POLL, RangeReader

FORMAT = 1
SYNC_SECONDS = 2
OWN_CAP = "own-cap"  # marks a folder whose size the owner chose, which no shared cap then removes
Key = tuple[int, int]  # an index into the layout's layers, and an expert
_RECORD = re.compile(r"(\d+)-(\d+)\.expert")
OVERHEAD = 1 << 15  # bytes for the folders, the locks and the core's checksum


def folder_for(home: Path, revision: str) -> Path:
    """Return a revision's folder in `home`, which belongs to one source."""
    return home / f"{FORMAT}-{revision}"


def open_folder(folder: Path, has_own_cap: bool) -> None:
    """Make a revision's folder, and drop the others of its source."""
    folder.mkdir(parents=True, exist_ok=True)
    if has_own_cap:
        (folder / OWN_CAP).touch()
    else:
        (folder / OWN_CAP).unlink(missing_ok=True)
    for other in folder.parent.iterdir():
        if other != folder:
            shutil.rmtree(other, ignore_errors=True)


def bytes_in(folder: Path) -> int:
    total = 0
    for path in folder.glob("*"):
        with suppress(OSError):
            total += path.stat().st_size
    return total


def core_room(skeleton: Skeleton) -> int:
    return skeleton.size + OVERHEAD


def _locked(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _checksum(path: Path, heartbeat: Callable[[], None]) -> str:
    value = 0
    with path.open("rb") as file:
        for block in iter(lambda: file.read(1 << 22), b""):
            value = zlib.crc32(block, value)
            heartbeat()
        return f"{file.tell()} {value}"


def drop_core(folder: Path) -> None:
    for name in ("core.gguf", "core.partial"):
        with suppress(OSError):
            (folder / name).unlink()


def keep_core(
    folder: Path, skeleton: Skeleton, readers: Sequence[RangeReader], on_bytes: Callable[[int | None], None]
) -> Path:
    """Return the core's file, fetched unless it is here and sound.

    `on_bytes` gets None while nothing is fetched.
    """
    core, partial, noted = folder / "core.gguf", folder / "core.partial", folder / "core.sum"
    with (folder / "core.lock").open("ab") as lock:
        while not _locked(lock):
            on_bytes(None)
            time.sleep(POLL)
        with suppress(FileNotFoundError):
            if _checksum(core, lambda: on_bytes(None)).encode() == noted.read_bytes():
                return core
        core.unlink(missing_ok=True)
        with partial.open("ab") as file:
            # After a power cut, the end of what was written may not have reached the disk.
            file.truncate(min(file.tell(), _synced(noted)))
            write_core(skeleton, readers, file, _syncing(file, noted, on_bytes))
            os.fsync(file.fileno())
        noted.write_text(_checksum(partial, lambda: on_bytes(skeleton.size)))
        partial.rename(core)
    return core


def _synced(noted: Path) -> int:
    with suppress(OSError, ValueError):
        return max(0, int(noted.read_bytes()))
    return 0


def _syncing(file: IO[bytes], noted: Path, on_bytes: Callable[[int], None]) -> Callable[[int], None]:
    """Wrap `on_bytes` to note now and then how much of the file is surely on the disk, to resume from."""
    due = time.monotonic() + SYNC_SECONDS

    def report(done: int) -> None:
        nonlocal due
        if time.monotonic() > due:
            file.flush()
            os.fsync(file.fileno())
            noted.write_text(str(done))
            due = time.monotonic() + SYNC_SECONDS
        on_bytes(done)

    return report


class DiskCache:
    """One revision's experts on disk, a file for each.

    Any number of processes read a disk cache. One at a time writes, so that the cap holds for them all.
    """

    def __init__(self, folder: Path, layout: ExpertLayout) -> None:
        self._folder = folder
        self._layout = layout
        self._lock = (folder / "experts.lock").open("ab")
        self._sound: dict[Key, int] = {}  # the time stamps of files that were checked, or written, by us
        self.writes = False
        self.is_full = False  # the disk refused the latest write

    def claim(self) -> bool:
        """Try to become the writer. True only at the moment of becoming it."""
        if self.writes or not _locked(self._lock):
            return False
        self.writes = True
        for leftover in self._folder.glob("*.writing"):
            with suppress(OSError):
                leftover.unlink()
        return True

    def keys(self) -> list[Key]:
        matches = (_RECORD.fullmatch(path.name) for path in self._folder.glob("*.expert"))
        keys = ((int(match[1]), int(match[2])) for match in matches if match)
        return [key for key in keys if key[0] < len(self._layout.layers) and key[1] < self._layout.experts]

    def _path(self, key: Key) -> Path:
        return self._folder / f"{key[0]}-{key[1]}.expert"

    def _seal(self, key: Key, data: memoryview) -> bytes:
        return zlib.crc32(data, zlib.crc32(repr(key).encode())).to_bytes(4, "little")

    def read(self, key: Key, block: memoryview) -> bool:
        """Read an expert, or return False if its file is missing or damaged.

        The block then holds nothing of use.
        """
        data, seal = block[: self._layout.layers[key[0]].used_bytes], bytearray(5)
        with suppress(OSError), self._path(key).open("rb", buffering=0) as file:
            count, stamp = os.preadv(file.fileno(), [data, seal], 0), os.fstat(file.fileno()).st_mtime_ns
            if count == len(data) + 4 and (
                self._sound.get(key) == stamp or seal[:4] == self._seal(key, data)
            ):
                self._sound[key] = stamp
                return True
        return False

    def write(self, key: Key, block: memoryview) -> bool:
        """Write an expert, or return False if the disk will not take it, which costs only a later download."""
        data, path = block[: self._layout.layers[key[0]].used_bytes], self._path(key)
        writing = path.with_suffix(".writing")
        try:
            if spare_bytes(self._folder) < len(data):
                raise OSError(errno.ENOSPC, "the rest of the disk is left to others")
            with writing.open("wb") as file:
                file.write(data)
                file.write(self._seal(key, data))
            self._sound[key] = writing.stat().st_mtime_ns
            writing.rename(path)
        except OSError:
            with suppress(OSError):
                writing.unlink()
            self.is_full = True
            return False
        self.is_full = False
        return True

    def drop(self, key: Key) -> None:
        with suppress(OSError):
            self._path(key).unlink()
