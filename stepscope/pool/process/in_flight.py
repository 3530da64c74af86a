"""A request that a worker has been sent. It takes no thread, so one caller can wait for many."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from engines.events import FINAL, Done, Event

Sink = Callable[[Event], None]

CANCEL_SECONDS = 0.4  # a request that was stopped ends this soon, even in the middle of a long step


class Signal(Protocol):
    def is_set(self) -> bool: ...


class InFlight:
    def __init__(self, sink: Sink, cancel: Callable[[], None]) -> None:
        self.cancel = cancel  # asks the worker to end it
        self.finished = threading.Event()
        self._sink = sink
        self._delivering = threading.Lock()

    def deliver(self, event: Event) -> None:
        """Pass an event to the sink, unless it has had its final one."""
        with self._delivering:
            if not self.finished.is_set():
                self._sink(event)
            if isinstance(event, FINAL):
                self.finished.set()


def wait_for_all(requests: Sequence[InFlight], cancel: Signal) -> None:
    """Return once each has had its final event. If `cancel` is set first, end them."""
    for request in requests:
        while not request.finished.wait(0.2):
            if cancel.is_set():
                cancel_all(requests)


def cancel_all(requests: Sequence[InFlight]) -> None:
    unfinished = [request for request in requests if not request.finished.is_set()]
    for request in unfinished:
        request.cancel()
    deadline = time.monotonic() + CANCEL_SECONDS
    for request in unfinished:
        if not request.finished.wait(max(0, deadline - time.monotonic())):
            request.deliver(Done("cancelled"))
