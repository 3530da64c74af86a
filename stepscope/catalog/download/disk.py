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

from engines.errors import UserError
from engines.experts.cache import disk_cache
from engines.io.files import spare_bytes, write_whole
from engines.precision_plan import is_of_a_strength, orphans, surplus_of_strengths
from stepscope.catalog.download.transfer import Transfer, writing
from stepscope.catalog.errors import DiskFull
from stepscope.units import show_bytes

CACHE_BYTES = 10_000_000_000  # for conversions and experts where no cap is set; less on a small disk
CACHE_SHARE = 0.25  # of the room that they could take


@dataclass(frozen=True)
class _Owned:
    path: Path
    size: int
    used: float

    @property
    def rank(self) -> tuple[bool, float]:
        """The lowest goes first: a strength's conversion, and then whatever was used longest ago."""
        return not is_of_a_strength(self.path), self.used


class Disk:
    def __init__(self, home: Path, cap: int | None) -> None:
        # For weights that have no place in the Hub cache.
        self.own_folder = Path(os.environ.get("MODELS_DIR") or home / "models").expanduser().absolute()
        self.conversions = self.own_folder / "native"
        self.cap = cap
        self._holders: Counter[str] = Counter()
        self._held: dict[str, set[Path]] = {}
        self._ledger = home / "fetched" / "v1"  # a note per file, touched at each use; it needs no lock
        self._claims: list[list[Transfer]] = []
        self._lock = threading.Lock()

    def _note(self, path: Path) -> Path:
        return self._ledger / hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:32]

    def record(self, path: Path) -> None:
        write_whole(self._note(path), json.dumps([os.path.realpath(path), _made(path)]))

    def touch(self, paths: Iterable[Path]) -> None:
        now = time.time_ns()  # finer than the file system's own clock
        for path in paths:
            with suppress(OSError):  # no note: the file is not ours
                if path.parent == self.conversions:
                    os.utime(path, ns=(now, path.stat().st_mtime_ns))
                else:
                    os.utime(path if path.is_dir() else self._note(path), ns=(now, now))

    @contextmanager
    def holding(self, holder: str) -> Iterator[Callable[[Iterable[Path]], None]]:
        """Yield a function whose files are not evicted until the holder's last hold ends."""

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
                    del self._holders[holder]
                    self.touch(self._held.pop(holder, ()))

    @contextmanager
    def claim(self, transfers: list[Transfer], what: str) -> Iterator[None]:
        """Make room for these downloads, which others count as taken until they end."""
        with self._lock:
            self._claims.append(transfers)
        try:
            missing = [transfer for transfer in transfers if not transfer.is_done()]
            if missing:
                self.make_room(0, what, missing[0].blob)
            yield
        finally:
            with self._lock:
                self._claims.remove(transfers)

    def make_room(self, size: int, what: str, where: Path, leaving: int = 0) -> None:
        """Make room for `size` bytes and every claim, `leaving` more free.

        Nothing is evicted unless that is enough.
        """
        if not self.cap:
            self.tidy(size)
        with self._lock:
            claimed = {transfer.blob: transfer for claim in self._claims for transfer in claim}
            size += sum(transfer.size - transfer.on_disk() for transfer in claimed.values() if transfer.size)
            free = spare_bytes(where) - leaving
            owned = self._cached() + (self._downloaded() if self.cap else [])
            busy = [path for t in claimed.values() for path in (t.path, t.blob, t.partial)]
            kept = {os.path.realpath(path) for paths in (busy, *self._held.values()) for path in paths}
            idle = sorted((file for file in owned if str(file.path) not in kept), key=lambda file: file.rank)
            spare = sum(file.size for file in idle)
            over_cap = sum(file.size for file in owned) + size - self.cap if self.cap else 0
            if self.cap and over_cap > spare:
                in_use = show_bytes(sum(file.size for file in owned) - spare)
                raise DiskFull(
                    f"{what} needs {show_bytes(size)} of disk, but the cap is {show_bytes(self.cap)} and "
                    f"{in_use} of it is in use. Unload a model, or raise `disk` in the registry."
                )
            if size - free > spare:
                raise DiskFull(
                    f"{what} needs {show_bytes(size)} of disk, but the disk of {where.parent} "
                    f"has {show_bytes(max(0, free))} free, beyond what is always left to other programs. "
                    "Free some space, or set MODELS_DIR to a larger disk."
                )
            short = max(over_cap, size - free)
            for file in idle:
                if short <= 0:
                    break
                self._evict(file.path)
                short -= file.size

    def tidy(self, coming: int = 0) -> None:
        """Drop conversions of weights that are gone, and what was used longest ago if there is too much."""
        with self._lock, suppress(OSError, UserError):
            held = {os.path.realpath(path) for paths in self._held.values() for path in paths}
            for path in [*orphans(self.conversions), *surplus_of_strengths(self.conversions)]:
                if os.path.realpath(path) not in held:
                    path.unlink(missing_ok=True)
            cached = sorted(self._cached(), key=lambda file: file.rank)
            size = sum(file.size for file in cached)
            cap = self.cap or min(CACHE_BYTES, CACHE_SHARE * (spare_bytes(self.own_folder) + size))
            for file in cached if coming else cached[:-1]:  # the latest is worth its room, however large
                if size + coming > cap and str(file.path) not in held:
                    self._evict(file.path)
                    size -= file.size

    def _cached(self) -> list[_Owned]:
        """List the conversions, and the folders of experts."""
        cached = []
        for path in self.conversions.glob("*.gguf"):
            with suppress(OSError):
                seen = path.stat()
                cached.append(_Owned(path.resolve(), seen.st_size, max(seen.st_atime, seen.st_mtime)))
        for folder in self.own_folder.glob("experts/*/*/"):
            with suppress(OSError):
                if not (folder / disk_cache.OWN_CAP).exists():
                    cached.append(
                        _Owned(folder.resolve(), disk_cache.bytes_in(folder), folder.stat().st_mtime)
                    )
        return cached

    def _downloaded(self) -> list[_Owned]:
        owned = []
        for note in self._ledger.glob("[!.]*"):
            with suppress(OSError, ValueError, TypeError):
                name, made = json.loads(note.read_bytes())
                path = Path(name)
                if path.exists() and _made(path) == made:
                    owned.append(_Owned(path, path.stat().st_size, note.stat().st_mtime))
                else:
                    note.unlink()
        return owned

    def _evict(self, path: Path) -> None:
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
            return
        with writing(path.parent):
            # A dangling link would make huggingface_hub call the cache corrupt.
            if path.parent.name == "blobs":
                for link in list((path.parent.parent / "snapshots").rglob("*")):
                    if link.is_symlink() and link.readlink().name == path.name:
                        link.unlink(missing_ok=True)
            path.unlink(missing_ok=True)
            self._note(path).unlink(missing_ok=True)


def _made(path: Path) -> int | None:
    """Return the time that tells our file from one that another program put in its place.

    A partial file keeps changing, and so has none.
    """
    return None if path.suffix == ".incomplete" else path.stat().st_mtime_ns
