"""Events on their way from the pool's threads to a face, which may be plain or async. One lane per model."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import suppress

from engines.events import Event, Token

Batch = list[tuple[int, Event]]  # each event after its lane


class Stream:
    """Leaving either loop early cancels the work, so a face that goes away frees its models."""

    def __init__(self, lanes: int) -> None:
        self.cancelled = [threading.Event() for _ in range(lanes)]
        self._lock = threading.Lock()
        self._open = lanes
        self._pending: Batch = []
        self._speaking: set[int] = set()
        self._wake: Callable[[], object] | None = None
        self._urgent = False

    def put(self, lane: int, event: Event) -> None:
        with self._lock:
            self._pending.append((lane, event))
            if not isinstance(event, Token):
                self._hurry()
            elif lane not in self._speaking:  # a first token is never kept waiting
                self._speaking.add(lane)
                self._hurry()

    def cancel(self) -> None:
        for cancelled in self.cancelled:
            cancelled.set()

    def close_lane(self) -> None:
        with self._lock:
            self._open -= 1
            self._hurry()

    def batches(self, interval: float = 0.05) -> Iterator[Batch]:
        """Tokens gather for `interval`; anything else comes at once. A quiet interval gives an empty batch."""
        woken = threading.Event()
        try:
            more = True
            while more:
                if self._can_sleep(woken.set):
                    woken.wait(interval)
                    woken.clear()
                batch, more = self._take()
                yield batch
        finally:
            self.cancel()

    async def async_batches(self, interval: float = 0.05) -> AsyncGenerator[Batch]:
        loop, woken = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # the server has shut down
                loop.call_soon_threadsafe(woken.set)

        try:
            more = True
            while more:
                if self._can_sleep(wake):
                    timer = loop.call_later(interval, woken.set)
                    await woken.wait()
                    timer.cancel()
                    woken.clear()
                batch, more = self._take()
                yield batch
        finally:
            self.cancel()

    def _hurry(self) -> None:
        if self._wake and not self._urgent:
            self._wake()
        self._urgent = True

    def _can_sleep(self, wake: Callable[[], object]) -> bool:
        with self._lock:
            self._wake = wake
            return not self._urgent

    def _take(self) -> tuple[Batch, bool]:
        with self._lock:
            batch, self._pending, self._urgent, self._wake = self._pending, [], False, None
            return batch, self._open > 0
