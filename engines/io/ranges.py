"""Read byte ranges of one version of a file, several at once, in a way that can be called off."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from engines.errors import ModelError

CONNECTIONS = 8


@dataclass(frozen=True)
class Origin:
    """One file of a GGUF. An address may hold a signature, so messages use only `name`."""

    name: str
    place: Path | str = field(repr=False)
    token: str | None = field(default=None, repr=False)
    size: int = 0  # these two are learnt by `pin`
    version: str | None = None  # None: the server gives no way to tell one version from the next


class Stopped(Exception):
    """Nobody wants these bytes any more."""


class Cancellation:
    """A way to call one read off. Once `close` returns, the read writes nothing more."""

    def __init__(self) -> None:
        self.closed = threading.Event()
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        self._lock.acquire()
        if self.closed.is_set():
            self._lock.release()
            raise Stopped

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def close(self) -> None:
        with self._lock:
            self.closed.set()


class RangeReader(Protocol):
    origin: Origin

    def pin(self, cancellation: Cancellation) -> Origin:
        """Learn the file's size and version. Later reads are of that version, or fail."""

    def read(self, offset: int, into: Sequence[memoryview], cancellation: Cancellation) -> None:
        """Fill these buffers, one after another, with the bytes from `offset` on."""


def changed(origin: Origin) -> ModelError:
    return ModelError(
        f"{origin.name} changed while it was in use, and two versions cannot be mixed. "
        "Try again, and the new one will be loaded."
    )


class LocalFile:
    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        try:
            self._file = Path(origin.place).open("rb", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise self._unreadable(error) from None

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()

    def _unreadable(self, error: OSError) -> ModelError:
        return ModelError(
            f"{self.origin.name} cannot be read: {error.strerror}. Check that it is still there."
        )

    def _state(self) -> tuple[int, str]:
        status = os.fstat(self._file.fileno())
        return status.st_size, f"{status.st_ino} {status.st_mtime_ns}"

    def pin(self, cancellation: Cancellation) -> Origin:
        size, version = self._state()
        self.origin = replace(self.origin, size=size, version=version)
        return self.origin

    def read(self, offset: int, into: Sequence[memoryview], cancellation: Cancellation) -> None:
        try:
            with cancellation:
                count = os.preadv(self._file.fileno(), into, offset)
        except OSError as error:
            raise self._unreadable(error) from None
        if count != sum(map(len, into)) or self._state() != (self.origin.size, self.origin.version):
            raise changed(self.origin)


Read = Callable[[Cancellation], object]
Heartbeat = Callable[[], None]  # called while waiting; it may raise to stop the wait
POLL = 0.04  # seconds


class ParallelReads:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(CONNECTIONS, "experts")
        self._under_way: dict[Future[object], Cancellation] = {}

    def start(self, reads: Iterable[Read]) -> None:
        for read in reads:
            cancellation = Cancellation()
            self._under_way[self._threads.submit(read, cancellation)] = cancellation

    def finish(self, heartbeat: Heartbeat) -> None:
        """Wait for the reads. Whether this returns or raises, none writes anything afterwards."""
        try:
            left = set(self._under_way)
            while left:
                done, left = wait(left, POLL, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                heartbeat()
        except BaseException:
            self.close()
            self._threads = ThreadPoolExecutor(CONNECTIONS, "experts")  # the old ones may be stalled
            raise
        finally:
            self._under_way = {}

    def run(self, reads: Iterable[Read], heartbeat: Heartbeat) -> None:
        self.start(reads)
        self.finish(heartbeat)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for cancellation in self._under_way.values():
            cancellation.close()
