"""A signal to stop that follows a condition."""

import threading
from collections.abc import Callable


class SetWhen(threading.Event):
    """An event that is also set while a condition holds. Ask `is_set`: `wait` knows nothing of the condition."""

    def __init__(self, condition: Callable[[], bool]) -> None:
        super().__init__()
        self._condition = condition

    def is_set(self) -> bool:
        return super().is_set() or self._condition()
