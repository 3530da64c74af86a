"""Keep a step that must run alone apart from those of the checkpoints that share its passes."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Turns:
    """Lets any number of calls run together, or one alone."""

    def __init__(self) -> None:
        self._entering = threading.Lock()  # a call that must be alone holds it to its end
        self._changed = threading.Condition()
        self._running = 0

    @contextmanager
    def together(self) -> Iterator[None]:
        with self._entering, self._changed:
            self._running += 1
        try:
            yield
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    @contextmanager
    def alone(self) -> Iterator[None]:
        with self._entering:
            with self._changed:
                self._changed.wait_for(lambda: not self._running)
            yield
