"""Find each browser tab's visit, and keep all visits together within the server's limits."""

import threading
import time

from engines.errors import Busy
from stepscope.components.sync.messages import SyncRequest
from stepscope.components.sync.screen import Screen
from stepscope.components.sync.visit import Visit
from stepscope.service.visitors import address_of

KEPT_SECONDS = 24 * 3600
MOST, MOST_AT_ADDRESS = 1000, 64  # visits
BYTES, BYTES_AT_ADDRESS = 1_000_000_000, 600_000_000


class Forgotten(Exception):
    """The server has no record of this load of the page, which must be loaded again."""


class Superseded(Exception):
    """A later load of the page has taken this visit."""


class Visits:
    """A visit that is on screen never gives way: when there is no room, the newcomer is refused."""

    def __init__(self) -> None:
        self._visits: dict[str, Visit] = {}  # by key
        self._lock = threading.RLock()

    def find(self, request: SyncRequest, visitor: str) -> tuple[Visit, Screen]:
        """Give the request's visit and screen, which the first request of a load makes."""
        with self._lock:
            visit = self._visits.get(request.key)
            if visit and visit.screen.load > request.load:
                raise Superseded
            if visit and visit.screen.load == request.load:
                visit.seen = time.monotonic()
                return visit, visit.screen
            if request.drawn:
                raise Forgotten
            screen = Screen(request.load)
            original = None
            if visit is None:
                original = self._visits.get(request.copy_of)
                visit = Visit(visitor, self.make_room, screen, weight=original.weight if original else 0)
                self.make_room(visit, 0)
                self._visits[request.key] = visit
            visit.screen, visit.root = screen, request.root
            visit.seen = time.monotonic()
            screen.lock.acquire()  # so that no other request is answered before the copy is whole
        try:
            # A job holds its state while it asks for room, so a state is never waited for under our own lock.
            if original:
                _copy(original, visit)
        finally:
            screen.lock.release()
        return visit, screen

    def make_room(self, visit: Visit, size: int) -> None:
        """Drop the visits that have been away longest until this one fits with `size` more bytes, or raise `Busy`."""
        with self._lock:
            self._visits = {key: one for key, one in self._visits.items() if one.silence <= KEPT_SECONDS}
            needed = visit.weight + size
            neighbours = [
                key
                for key in self._others(visit)
                if address_of(self._visits[key].visitor) == address_of(visit.visitor)
            ]
            self._shrink(neighbours, MOST_AT_ADDRESS - 1, BYTES_AT_ADDRESS - needed)
            self._shrink(self._others(visit), MOST - 1, BYTES - needed)

    def _others(self, visit: Visit) -> list[str]:
        """Give the keys of the other visits, from the longest silent."""
        keys = [key for key, other in self._visits.items() if other is not visit]
        return sorted(keys, key=lambda key: self._visits[key].seen)

    def _shrink(self, keys: list[str], most: int, room: int) -> None:
        while len(keys) > most or sum(self._visits[key].weight for key in keys) > room:
            if not keys or not self._visits[keys[0]].is_away:
                raise Busy(
                    "The server is holding a lot for other pages. Close some, or try again in a minute."
                )
            del self._visits[keys.pop(0)]


def _copy(original: Visit, visit: Visit) -> None:
    visit.links = dict(original.links)
    for panel, state in list(original.states.items()):
        with state.lock:
            visit.states[panel] = state.copy(visit)
