"""One signal to stop, made of several."""

import threading
from collections.abc import Sequence


class AnyOf(threading.Event):
    """An event that is also set while any of some others is. Ask `is_set`: `wait` knows nothing of them."""

    def __init__(self, others: Sequence[threading.Event]) -> None:
        super().__init__()
        self._others = others

    def is_set(self) -> bool:
        return super().is_set() or any(other.is_set() for other in self._others)
