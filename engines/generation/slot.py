"""One sequence of a runtime's KV cache, and the ids that it holds."""

from collections.abc import Mapping, Sequence
from typing import Any

from engines.events import Experts
from engines.generation.readout import Readout
from engines.runtimes.base import Chunk, Runtime

# Cached ids are reused in whole blocks. A short prompt is then always computed in the same way, whatever
# the slot held before, and so repeats exactly.
BLOCK = 32
PREFILL_CHUNK = 128  # a long prompt is read in steps, so that Stop and other visitors wait only for one


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


class Slot:
    def __init__(self, runtime: Runtime, index: int, readout: Readout) -> None:
        self._runtime = runtime
        self.readout = readout  # of its chunks' logits
        self.index = index
        self.ids: list[int] = []
        self.block = BLOCK
        self.lora: object = None  # the adapter that computed them

    def reusable(self, ids: Sequence[int]) -> int:
        """Count the `ids` that need not be computed again. The last is left, since its logits are not kept."""
        common = shared_length(self.ids, ids[:-1])
        return common - common % self.block

    def open(self, text: Sequence[int], keep: int) -> None:
        """Begin on a text, keeping at most the first `keep` ids that the slot holds."""
        del self.ids[self._runtime.rewind(self.index, keep) :]
        self._runtime.announce(self.index, text[: self._runtime.context])

    def copy(self, other: "Slot") -> None:
        """Take over what another slot holds, if the runtime can do that."""
        copy = getattr(self._runtime, "copy_slot", None)
        if copy:
            self.ids = list(other.ids) if copy(other.index, self.index) else []

    def swap(self, other: "Slot") -> None:
        """Change places, if the runtime can do that. Each keeps what it holds."""
        swap = getattr(self._runtime, "swap_slots", None)
        if swap:
            swap(self.index, other.index)
            self.index, other.index = other.index, self.index

    def append(self, ids: list[int], rows: int) -> Chunk:
        self.ids += ids
        return Chunk(self.index, ids, rows)

    def next_chunk(self, text: list[int]) -> Chunk:
        """Append the next ids of a text that the slot has begun. Only its last position needs logits."""
        start = len(self.ids)
        end = start + PREFILL_CHUNK
        return self.append(text[start:end], rows=1 if end >= len(text) else 0)

    def experts(self) -> list[Experts]:
        """List the experts chosen for each row of the last chunk. A dense model has none."""
        routes = self._runtime.instruments.routes(self.index)
        return [] if routes is None else [tuple(map(tuple, row)) for row in routes.tolist()]

    def probes(self) -> Mapping[str, Any] | None:
        return self._runtime.instruments.probes(self.index)
