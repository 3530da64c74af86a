"""The pool's record of one model, from the first request for it until its process is gone."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from engines.events import Failed, Progress, Ready
from engines.identity import Identity
from engines.spec import Facts
from stepscope.catalog.schema import Entry
from stepscope.pool.worker import Sink, Worker


@dataclass(eq=False)
class Lease:
    """One request's hold on a model. It runs once it has one of the model's seats."""

    resident: "Resident"
    visitor: str
    group: object  # the same for leases that were taken together
    blind: bool = False  # nothing that visitors can see may tell that it holds this model
    seated: bool = False


@dataclass(eq=False)
class Resident:
    key: str  # entries with the same key share this copy
    entry: Entry  # the one that it was first asked for as
    leases: list[Lease] = field(default_factory=list)
    reserved: int = 0  # bytes; 0 until it has a place under the caps
    identity: Identity | None = None  # of the files that it is loaded from
    facts: Facts | None = None
    slots: int = 0  # visitors that it serves at once
    worker: Worker | None = None
    progress: Progress = field(default_factory=lambda: Progress("loading"))
    ready: Ready | None = None
    failure: Failed | None = None
    probes: Mapping[str, Any] = field(default_factory=dict)  # as of the latest token
    draining: bool = False  # it takes no new requests, because another model has waited long for a place
    retired: bool = False  # it takes none ever again
    on_overflow: Callable[[], str | None] = lambda: None  # steps the precision down, and says so
    watchers: list[Sink] = field(default_factory=list)
    abandoned: threading.Event = field(default_factory=threading.Event)
    last_used: float = field(default_factory=time.monotonic)
    last_seen: float | None = None  # the same, but for blind rounds; None if only they have used it
    last_visitor: str = ""
    placed_at: float = 0.0

    @property
    def idle(self) -> bool:
        return self.ready is not None and not self.leases

    @property
    def is_hidden(self) -> bool:
        return self.last_seen is None

    @property
    def open_leases(self) -> list[Lease]:
        return [lease for lease in self.leases if not lease.blind]

    @property
    def state(self) -> str:
        if not self.ready:
            return self.progress.stage
        return "busy" if self.open_leases else "ready"

    @property
    def waiting(self) -> int:
        """Requests that it cannot serve yet."""
        return max(0, len(self.leases) - self.slots) if self.ready else len(self.leases)

    @property
    def gauges(self) -> Mapping[str, Any]:
        return self.worker.gauges if self.worker else {}

    def line(self) -> list[Lease]:
        """The leases without a seat, next first: every visitor's first request comes before anyone's second."""
        ahead: Counter[object] = Counter()
        ranked: list[tuple[int, int, int, Lease]] = []
        for lease in sorted(self.leases, key=lambda lease: not lease.seated):
            if not lease.seated:
                ranked.append((ahead[lease.visitor], ahead[lease.group], len(ranked), lease))
            ahead.update((lease.visitor, lease.group))
        return [lease for *_, lease in sorted(ranked)]

    def free_seats(self, lease: Lease) -> int:
        """A visitor's call that has a seat leaves the last one for somebody else."""
        seated = [other for other in self.leases if other.seated]
        spared = bool(lease.visitor) and any(other.group is lease.group for other in seated)
        return max(0, self.slots - len(seated) - spared)

    def is_outdated(self) -> bool:
        return self.identity is not None and not self.identity.is_current()

    def rss(self) -> int:
        return self.worker.rss() if self.worker else 0

    def charge(self) -> int:
        """What counts against the RAM cap: the estimate, or the truth if that is more."""
        return max(self.reserved, self.rss())

    def report(self, progress: Progress) -> None:
        self.progress = progress
        for watcher in list(self.watchers):
            watcher(progress)
