"""A download's progress, measured from the bytes on disk. Drawing it is the faces' job."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path

from engines.events import Progress
from stepscope.catalog.errors import Cancelled
from stepscope.catalog.transfer import Transfer


class Meter:
    """Reports the bytes on disk ten times a second, and is where a fetch notices that it is cancelled."""

    def __init__(self, on_progress: Callable[[Progress], None], cancel: threading.Event) -> None:
        self.on_progress = on_progress
        self.cancel = cancel
        self.transfers: dict[Path, Transfer] = {}
        self.recent: deque[tuple[float, int]] = deque(maxlen=30)  # the speed is that of the last 3 seconds

    def add(self, transfers: Iterable[Transfer]) -> None:
        self.transfers |= {transfer.blob: transfer for transfer in transfers}
        self.recent.clear()  # bytes that were already there are no speed

    def pulse(self, note: str) -> None:
        if self.cancel.is_set():
            raise Cancelled
        if (self.transfers or note) and (not self.recent or time.monotonic() - self.recent[-1][0] >= 0.1):
            self.report(note)

    def report(self, note: str = "") -> None:
        now, done = time.monotonic(), sum(transfer.on_disk() for transfer in self.transfers.values())
        sizes = [transfer.size for transfer in self.transfers.values()]
        then, before = self.recent[0] if self.recent else (now, done)
        self.recent.append((now, done))
        speed = max(done - before, 0) / (now - then) if now > then else 0.0
        total = 0 if None in sizes else sum(filter(None, sizes))
        self.on_progress(Progress("downloading", done, total, speed, note))
