"""Whom work counts against. A visitor is an address, or one browser at an address: "ADDRESS BROWSER"."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from engines.errors import Busy


def address_of(visitor: str) -> str:
    return visitor.partition(" ")[0]


@dataclass
class Quota:
    """How much may be in progress. A browser names itself, so its address has a limit too."""

    each: int
    at_address: int
    total: int
    yours: str  # what to say at the first limit
    theirs: str  # and at the other two
    _held: list[str] = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def take(self, visitor: str, count: int = 1) -> None:
        """Take places, or raise `Busy`. The owner, who has no name, is held only to the total."""
        with self._lock:
            if visitor and self._held.count(visitor) + count > self.each:
                raise Busy(self.yours, retry_after=2)
            near = sum(address_of(other) == address_of(visitor) for other in self._held)
            if (visitor and near + count > self.at_address) or len(self._held) + count > self.total:
                raise Busy(self.theirs)
            self._held += [visitor] * count

    def give_back(self, visitor: str) -> None:
        with self._lock:
            self._held.remove(visitor)

    @contextmanager
    def holding(self, visitor: str) -> Iterator[None]:
        self.take(visitor)
        try:
            yield
        finally:
            self.give_back(visitor)
