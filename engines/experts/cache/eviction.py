"""Which cached expert to give up: the one whose next use is expected last.

Least-recently-used suits a loop over layers badly: it drops the experts of the layer that comes next. On
granite's routes, with a third of the experts cached, it hit 46% of the time, this rule 58%, and the optimum
74%.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

# How often an expert is picked, averaged over about two tokens and over about thirty.
_PACES = np.array([[0.5], [0.03]], np.float32)
_WEIGHTS = np.array([0.3, 0.7], np.float32)


class EvictionPolicy:
    def __init__(self, layers: int, experts: int, active: int) -> None:
        self._rates = np.full((layers, 2, experts), active / experts, np.float32)
        self._order = np.arange(layers)
        self._picks: list[tuple[int, Sequence[int]]] = []

    def note(self, layer: int, experts: Sequence[int]) -> None:
        """Note the experts picked for one token. The sums wait until they are needed, which may be never."""
        self._picks.append((layer, experts))
        if len(self._picks) > 256 * len(self._order):
            del self._picks[: 128 * len(self._order)]  # too old to weigh anything

    def victims(
        self, held: NDArray[np.bool_], layer: int, spared: Sequence[int]
    ) -> Iterator[tuple[int, int]]:
        """Yield the held experts as (layer, expert), the least wanted first, but none of `spared` in `layer`."""
        for noted, experts in self._picks:
            rates = self._rates[noted]
            rates *= 1 - _PACES
            rates[:, experts] += _PACES
        self._picks.clear()
        layers = len(self._order)
        until_its_layer = (self._order - layer - 1) % layers / layers
        tokens_to_wait = 1 / (_WEIGHTS @ self._rates + 1e-4) + until_its_layer[:, None]
        tokens_to_wait *= held
        tokens_to_wait[layer, spared] = 0
        waits = tokens_to_wait.ravel()
        while True:
            worst = int(waits.argmax())
            if not waits[worst]:
                return
            waits[worst] = 0
            yield divmod(worst, held.shape[1])
