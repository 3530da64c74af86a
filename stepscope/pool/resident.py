"""The pool's record of one model, from the first request for it until its process is gone."""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from engines.events import Failed, Progress, Ready
from engines.spec import Facts
from stepscope.catalog.schema import Entry
from stepscope.pool.worker import Sink, Worker


@dataclass(eq=False)
class Resident:
    key: str  # entries with the same key share this copy
    entry: Entry  # the one that it was first asked for as
    leases: int = 0
    reserved: int = 0  # bytes; 0 until it has a place under the caps
    facts: Facts | None = None
    slots: int = 0  # visitors that it serves at once
    worker: Worker | None = None
    progress: Progress = field(default_factory=lambda: Progress("loading"))
    ready: Ready | None = None
    failure: Failed | None = None
    gauges: Mapping[str, Any] = field(default_factory=dict)  # the runtime's latest
    probes: Mapping[str, Any] = field(default_factory=dict)  # as of the latest token
    watchers: list[Sink] = field(default_factory=list)
    abandoned: threading.Event = field(default_factory=threading.Event)
    last_used: float = field(default_factory=time.monotonic)

    @property
    def idle(self) -> bool:
        return self.ready is not None and not self.leases

    @property
    def state(self) -> str:
        if not self.ready:
            return self.progress.stage
        return "busy" if self.leases else "ready"

    @property
    def waiting(self) -> int:
        """Requests that it cannot serve yet."""
        return max(0, self.leases - self.slots) if self.ready else self.leases

    def rss(self) -> int:
        return self.worker.rss() if self.worker else 0

    def charge(self) -> int:
        """What counts against the RAM cap: the estimate, or the truth if that is more."""
        return max(self.reserved, self.rss())

    def report(self, progress: Progress) -> None:
        self.progress = progress
        for watcher in list(self.watchers):
            watcher(progress)
