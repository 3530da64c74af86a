"""Hold what the server keeps for one browser tab: in memory only, under a key that only that tab knows."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from engines.errors import UserError
from stepscope.components.sync.screen import Screen
from stepscope.components.sync.sizes import size_of

AWAY_SECONDS = 60  # of silence, after which the visitor has gone; even a slow reload takes less
MAX_BYTES = 300_000_000

Link = dict[str, list[str]]


@dataclass(eq=False)
class Visit:
    """One browser tab. It outlasts a reload."""

    visitor: str
    make_room: Callable[["Visit", int], None]  # among the other visits, for so many more bytes
    screen: Screen  # of the page's latest load
    root: str = ""  # the page's address
    wanted: str = ""  # a panel that is to be brought on screen
    seen: float = field(default_factory=time.monotonic)
    states: dict[str, Any] = field(default_factory=dict)  # each panel's `State`
    links: dict[str, Link] = field(default_factory=dict)  # by panel: what it is to show next
    lock: threading.RLock = field(default_factory=threading.RLock)
    weight: int = 0  # bytes, when they were last counted

    @property
    def silence(self) -> float:
        return time.monotonic() - self.seen

    @property
    def is_away(self) -> bool:
        return self.silence > AWAY_SECONDS

    def show(self, panel: str, link: Link | None = None) -> None:
        """Bring a panel on screen. With a link, it begins anew from that."""
        if link is not None:
            self.links[panel] = link
        self.wanted = panel

    def weigh(self) -> None:
        """Count all that it holds: its states with their forms, its links, and its record of the screen."""
        states = sum(state.weight + size_of(vars(state)) for state in list(self.states.values()))
        self.weight = states + size_of(self.links) + self.screen.weight

    def reserve(self, size: int) -> None:
        """Make room for this many more bytes, or raise a `UserError`."""
        self.weigh()
        if self.weight + size > MAX_BYTES:
            raise UserError("This page holds as much as it can. Clear or remove something, and try again.")
        self.make_room(self, size)
        self.weight += size
