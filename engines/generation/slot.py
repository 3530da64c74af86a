"""One sequence of a runtime's KV cache, and the ids that it holds."""

from collections.abc import Sequence

from engines.runtime import Chunk, Runtime

# Cached ids are reused in whole blocks. A short prompt is then always computed in the same way, whatever
# the slot held before, and so repeats exactly.
BLOCK = 32


class Slot:
    def __init__(self, runtime: Runtime, index: int) -> None:
        self._runtime = runtime
        self._index = index
        self.ids: list[int] = []

    def reusable(self, ids: Sequence[int]) -> int:
        """How many of `ids` need not be computed again. The last is left, since its logits are not kept."""
        common = 0
        for held, wanted in zip(self.ids, ids[:-1], strict=False):
            if held != wanted:
                break
            common += 1
        return common - common % BLOCK

    def rewind(self, length: int) -> None:
        del self.ids[self._runtime.rewind(self._index, length) :]

    def append(self, ids: list[int], rows: int) -> Chunk:
        self.ids += ids
        return Chunk(self._index, ids, rows)
