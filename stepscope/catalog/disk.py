"""Room on the disk: which files are Stepscope's own, and which of them go when the cap is reached.

The Hub cache is shared with other programs, so a file is ours only if the ledger says that we wrote it.
"""

import hashlib
import json
import os
import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from stepscope.catalog.errors import DiskFull
from stepscope.catalog.files import write_whole
from stepscope.catalog.transfer import Transfer, partial_of, writing
from stepscope.units import show_bytes


@dataclass(frozen=True)
class _Owned:
    path: Path
    size: int
    used: float


class Disk:
    def __init__(self, home: Path, cap: int | None) -> None:
        self._home = home
        self._cap = cap
        self._holders: Counter[str] = Counter()
        self._held: dict[str, set[Path]] = {}
        self._ledger = home / "fetched" / "v1"  # a note per file, touched at each use; it needs no lock
        self._claims: list[list[Transfer]] = []
        self._lock = threading.Lock()

    @property
    def own_folder(self) -> Path:
        """For weights that have no place in the Hub cache."""
        return Path(os.environ.get("MODELS_DIR") or self._home / "models").expanduser().absolute()

    @property
    def native_folder(self) -> Path:
        folder = self.own_folder / "native"
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        return folder

    def _note(self, path: Path) -> Path:
        return self._ledger / hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:32]

    def record(self, path: Path) -> None:
        write_whole(self._note(path), json.dumps([os.path.realpath(path), _made(path)]))

    def touch(self, paths: Iterable[Path]) -> None:
        now = time.time_ns()  # finer than the file system's own clock
        for path in paths:
            with suppress(OSError):  # no note: the file is not ours
                os.utime(self._note(path), ns=(now, now))

    @contextmanager
    def holding(self, holder: str) -> Iterator[Callable[[Iterable[Path]], None]]:
        """Files given to the yielded function are not evicted until the holder's last hold ends."""

        def keep(paths: Iterable[Path]) -> None:
            with self._lock:
                self._held.setdefault(holder, set()).update(paths)

        with self._lock:
            self._holders[holder] += 1
        try:
            yield keep
        finally:
            with self._lock:
                self._holders[holder] -= 1
                if not self._holders[holder]:
                    self.touch(self._held.pop(holder, ()))

    @contextmanager
    def claim(self, transfers: list[Transfer], what: str) -> Iterator[None]:
        """Room for these downloads, which others count as taken until they end."""
        with self._lock:
            self._claims.append(transfers)
        try:
            if missing := [transfer for transfer in transfers if not transfer.is_done()]:
                self.make_room(0, what, missing[0].blob)
            yield
        finally:
            with self._lock:
                self._claims.remove(transfers)

    def make_room(self, size: int, what: str, where: Path) -> None:
        """Room for `size` bytes and every claim. Nothing is evicted unless that makes enough."""
        with self._lock:
            claimed = {transfer.blob: transfer for claim in self._claims for transfer in claim}
            size += sum(
                (transfer.size or 0) - transfer.on_disk() for transfer in claimed.values() if transfer.size
            )
            where = next(folder for folder in (where, *where.parents) if os.path.isdir(folder))  # noqa: PTH112
            free = shutil.disk_usage(where).free
            owned = self._owned() if self._cap else []
            busy = [path for t in claimed.values() for path in (t.path, t.blob, partial_of(t.blob))]
            kept = {os.path.realpath(path) for paths in (busy, *self._held.values()) for path in paths}
            idle = sorted((file for file in owned if str(file.path) not in kept), key=lambda file: file.used)
            spare = sum(file.size for file in idle)
            over_cap = sum(file.size for file in owned) + size - self._cap if self._cap else 0
            if self._cap and over_cap > spare:
                in_use = show_bytes(sum(file.size for file in owned) - spare)
                raise DiskFull(
                    f"{what} needs {show_bytes(size)} of disk, but the cap is {show_bytes(self._cap)} and "
                    f"{in_use} of it is in use. Unload a model, or raise `disk` in the registry."
                )
            if size - free > spare:
                raise DiskFull(
                    f"{what} needs {show_bytes(size)} of disk, but {where} has {show_bytes(free)} free. "
                    "Free some space, or set MODELS_DIR to a larger disk."
                )
            short = max(over_cap, size - free)
            for file in idle:
                if short <= 0:
                    break
                self._evict(file.path)
                short -= file.size

    def _owned(self) -> list[_Owned]:
        owned = []
        for note in self._ledger.glob("[!.]*"):
            with suppress(OSError, ValueError, TypeError):
                name, made = json.loads(note.read_bytes())
                path = Path(name)
                if path.exists() and _made(path) == made:
                    owned.append(_Owned(path, path.stat().st_size, note.stat().st_mtime))
                else:
                    note.unlink()
        for path in (self.own_folder / "native").glob("*.gguf"):
            with suppress(OSError):
                owned.append(_Owned(path.resolve(), path.stat().st_size, path.stat().st_mtime))
        return owned

    def _evict(self, path: Path) -> None:
        with writing(path.parent):
            # A dangling link would make huggingface_hub call the cache corrupt.
            if path.parent.name == "blobs":
                for link in list((path.parent.parent / "snapshots").rglob("*")):
                    if link.is_symlink() and link.readlink().name == path.name:
                        link.unlink(missing_ok=True)
            path.unlink(missing_ok=True)
            self._note(path).unlink(missing_ok=True)


def _made(path: Path) -> int | None:
    """Tells our file from one that another program put in its place. A partial file keeps changing."""
    return None if path.suffix == ".incomplete" else path.stat().st_mtime_ns
