"""One remote file to one local file: resumed, verified, with its progress, and there whole or not at all.

huggingface_hub's own downloader cannot be cancelled, and starts a file anew after a restart.
"""

import errno
import hashlib
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import filelock

from engines.events import Progress
from engines.io.http import POLL, RetryPolicy, Transient, retrying
from stepscope.catalog.download.net import HttpRequest, opened
from stepscope.catalog.errors import Cancelled, DiskFull, SourceError
from stepscope.units import show_bytes

_BLOCK = 1 << 22
_RANGES_ONLY = 50 * 10**9  # bytes; the Hub refuses a plain GET of a larger file


@dataclass(frozen=True)
class Transfer:
    request: HttpRequest
    size: int | None  # None: the server does not say
    blob: Path  # where the bytes end up
    path: Path  # the name that engines open: the blob, or a link to it
    lock: Path
    digest: str | None = None  # SHA-256 of an LFS file, or git's SHA-1 of a small one
    version: str | None = None  # without a digest: the ETag or date that partial bytes must share
    limit: int | None = None  # bytes, for when the size is not known

    @property
    def partial(self) -> Path:
        return self.blob.with_name(self.blob.name + ".incomplete")

    @property
    def version_note(self) -> Path:
        """The file that holds the `version` whose bytes are on disk."""
        return self.lock.with_suffix(".version")

    def is_noted(self) -> bool:
        """Say whether the bytes on disk are known to be of this version."""
        note = self.version_note
        return bool(self.version) and note.exists() and note.read_text("utf-8") == self.version

    def is_done(self) -> bool:
        return has_size(self.path, self.size)

    def arrived(self) -> int:
        """Return the size of the partial file."""
        return self.partial.stat().st_size

    def on_disk(self) -> int:
        """Count the bytes that need not be downloaded, whoever is fetching them."""
        for path in (self.path, self.partial, self.blob):
            with suppress(OSError):
                return min(path.stat().st_size, self.size or 1 << 62)
        return 0


def has_size(path: Path, size: int | None) -> bool:
    try:
        return size in (path.stat().st_size, None)
    except OSError:
        return False


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Turn the disk's refusals into plain messages."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise DiskFull(
                f"The disk that holds {folder} is full. Free some space, or set MODELS_DIR."
            ) from None
        raise SourceError(
            f"Cannot write to {folder}: {error.strerror}. "
            "Set MODELS_DIR and STEPSCOPE_HOME to writable folders."
        ) from None


def download(transfer: Transfer, retry: RetryPolicy, record: Callable[[Path], None]) -> None:
    """Fetch one file, unless it is here. `record` is told of each file that this call itself writes."""
    with writing(transfer.blob.parent), _locked(transfer.lock, retry):
        if transfer.is_done():
            return
        if not has_size(transfer.blob, transfer.size):
            transfer.blob.parent.mkdir(parents=True, exist_ok=True)
            _start_partial(transfer)
            record(transfer.partial)
            _fill(transfer, retry)
            with transfer.partial.open("rb") as file:
                os.fsync(file.fileno())  # or a power cut could leave the right name on the wrong bytes
            transfer.partial.replace(transfer.blob)
            record(transfer.blob)
        if transfer.path != transfer.blob:
            _link(transfer, record)


def _locked(path: Path, retry: RetryPolicy) -> filelock.AcquireReturnProxy:
    while True:
        retry.heartbeat("")
        with suppress(filelock.Timeout):
            return filelock.FileLock(path).acquire(timeout=POLL)


def _start_partial(transfer: Transfer) -> None:
    """Make the partial file, with no bytes of an older version in it. A Hub file's name is its digest already."""
    if transfer.version or not transfer.digest:
        if not transfer.is_noted():
            transfer.partial.unlink(missing_ok=True)
        transfer.version_note.write_text(transfer.version or "", "utf-8")
    transfer.partial.touch()


def _fill(transfer: Transfer, retry: RetryPolicy) -> None:
    for _ in range(2):  # the damage may be in the part that was resumed from
        retrying(lambda: _append(transfer, retry), retry, transfer.request.failed, transfer.arrived)
        if _is_sound(transfer, retry):
            return
        transfer.partial.write_bytes(b"")
    transfer.partial.unlink()
    raise SourceError(
        f"{transfer.request.shown} arrived damaged twice: its checksum is wrong. Try again later."
    )


def _append(transfer: Transfer, retry: RetryPolicy) -> None:
    have, size, shown = transfer.arrived(), transfer.size, transfer.request.shown
    if have == size:
        return
    if size is None or have > size:
        have = 0
    headers = {"Range": f"bytes={have}-"} if have or (size or 0) > _RANGES_ONLY else {}
    with opened(transfer.request, retry, headers) as (response, chunks), transfer.partial.open("r+b") as file:
        if transfer.version and version_of(response.headers.get) != transfer.version:
            raise SourceError(f"{shown} changed on its server during the download. Try again.")
        if response.status_code != 206:
            have = 0  # this server ignores ranges
        elif not response.headers.get("content-range", "").startswith(f"bytes {have}-"):
            file.truncate(0)
            raise Transient("the server sent the wrong part of it")
        file.truncate(have)
        file.seek(have)
        most = transfer.limit if size is None else size
        for chunk in chunks:
            have += len(chunk)
            if most is not None and have > most:
                file.truncate(0)
                raise SourceError(
                    f"{shown} is larger than the {show_bytes(most)} expected. Check its address."
                )
            file.write(chunk)
            file.flush()  # progress is read from the file's size
    if size is not None and have < size:
        raise Transient("the connection dropped")


def version_of(header: Callable[[str], str | None]) -> str | None:
    return header("etag") or header("last-modified")


def _is_sound(transfer: Transfer, retry: RetryPolicy) -> bool:
    if not transfer.digest:
        return True
    is_lfs = len(transfer.digest) == 64
    digest = hashlib.sha256() if is_lfs else hashlib.sha1(f"blob {transfer.size}\0".encode())
    with transfer.partial.open("rb") as file:
        for block in iter(lambda: file.read(_BLOCK), b""):
            retry.heartbeat("checking the download")
            digest.update(block)
    return digest.hexdigest() == transfer.digest


def _link(transfer: Transfer, record: Callable[[Path], None]) -> None:
    transfer.path.parent.mkdir(parents=True, exist_ok=True)
    transfer.path.unlink(missing_ok=True)
    if "SPACE_ID" not in os.environ:  # a Space's bucket takes a link, and has lost it after a restart
        with suppress(OSError):
            with suppress(FileExistsError):  # huggingface_hub linked it in the same moment
                transfer.path.symlink_to(os.path.relpath(transfer.blob, transfer.path.parent))
            return
    # Without links the file itself lies in the snapshot, as it does for huggingface_hub.
    transfer.blob.replace(transfer.path)
    record(transfer.path)


class TransferMeter:
    """A fetch's progress, reported ten times a second. It is also where a fetch notices that it is cancelled."""

    def __init__(self, on_progress: Callable[[Progress], None], cancel: threading.Event) -> None:
        self.on_progress = on_progress
        self.cancel = cancel
        self.transfers: dict[Path, Transfer] = {}
        self.recent: deque[tuple[float, int]] = deque(maxlen=30)  # the speed is that of the last 3 seconds

    def add(self, transfers: Iterable[Transfer]) -> None:
        self.transfers |= {transfer.blob: transfer for transfer in transfers}
        self.recent.clear()  # bytes that were already there are no speed

    def check(self, note: str = "") -> None:
        if self.cancel.is_set():
            raise Cancelled

    def is_due(self) -> bool:
        return not self.recent or time.monotonic() - self.recent[-1][0] >= 0.1

    def heartbeat(self, note: str) -> None:
        self.check()
        if (self.transfers or note) and self.is_due():
            self.report(note)

    def report(self, note: str = "") -> None:
        sizes = [transfer.size for transfer in self.transfers.values()]
        total = 0 if None in sizes else sum(filter(None, sizes))
        self.show(sum(transfer.on_disk() for transfer in self.transfers.values()), total, note)

    def show(self, done: int, total: int, note: str) -> None:
        now = time.monotonic()
        then, before = self.recent[0] if self.recent else (now, done)
        self.recent.append((now, done))
        speed = max(done - before, 0) / (now - then) if now > then else 0.0
        self.on_progress(Progress("downloading", done, total, speed, note))
