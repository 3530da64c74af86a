"""The contract of a runtime: token ids in, logits out, with a KV cache. It never sees text."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]


class Chunk(NamedTuple):
    """Ids to append to the sequence that a slot holds."""

    slot: int
    ids: Sequence[int]
    rows: int  # how many of the last positions need logits; may be 0


class Runtime(Protocol):
    name: str  # "torch" or "llama.cpp"
    precision: str  # as shown to people: "float32", "float16", "Q8_0"
    device: str  # "cpu" or "cuda"
    slots: int  # independent sequences
    context: int  # ids that each slot can hold

    def forward(self, chunks: Sequence[Chunk]) -> list[Logits]:
        """Run at most one chunk per slot. Each result is (rows, vocabulary rows), valid until the next call."""

    def rewind(self, slot: int, length: int) -> int:
        """Keep at most a slot's first `length` ids, and return how many were kept."""

    def set_threads(self, count: int) -> None:
        """Compute with this many threads from the next call on."""
