"""How much work may be in progress, in all and for one visitor. Past that, a request is refused at once."""

import threading
from collections import Counter

from engines.errors import Busy


class Quota:
    def __init__(self, total: int, each: int) -> None:
        self._total = total
        self._each = each
        self._lock = threading.Lock()
        self._taken: Counter[str] = Counter()

    def take(self, visitor: str, count: int) -> None:
        """The owner, who has no name, is not limited."""
        if not visitor:
            return
        with self._lock:
            if self._taken[visitor] + count > self._each:
                raise Busy(
                    f"One visitor may have {self._each} requests in progress. Wait for some of yours to end.",
                    2,
                )
            if self._taken.total() + count > self._total:
                raise Busy("The queue is full. Try again in a few seconds.")
            self._taken[visitor] += count

    def give_back(self, visitor: str, count: int = 1) -> None:
        with self._lock:
            self._taken -= Counter({visitor: count})
