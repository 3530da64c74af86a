"""The contract of a runtime: token ids in, logits out, with a KV cache. It never sees text."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]


class Chunk(NamedTuple):
    """Ids to append to the sequence that a slot holds."""

    slot: int
    ids: Sequence[int]
    rows: int  # how many of the last positions need logits; may be 0


class Instruments:
    """What a runtime can report beside its logits. These defaults report nothing."""

    def watch_routes(self, on: bool) -> None:
        """Say whether anyone wants the routes of the next forward pass."""

    def routes(self, slot: int) -> NDArray[np.int32] | None:
        """Return the experts chosen for the rows of that slot's last chunk: (rows, expert layers, active)."""
        return None

    def probes(self, slot: int) -> Mapping[str, Any] | None:
        """Return the owner's named readings, as they were after that slot's last chunk."""
        return None

    def while_waiting(self, is_wanted: Callable[[], bool]) -> None:
        """Set what a pass calls often while it waits for weights. It gives up once that returns False."""

    def gauges(self) -> Mapping[str, Any] | None:
        """Return plain JSON values about the runtime as a whole."""
        return None


class Runtime(Protocol):
    instruments: Instruments
    name: str  # "torch" or "llama.cpp"
    precision: str  # as shown to people: "float32", "float16", "Q8_0"
    device: str  # "cpu", "cuda" or "metal"
    slots: int  # independent sequences
    context: int  # ids that each slot can hold
    notes: tuple[str, ...]  # what a visitor should know about how it runs

    def forward(self, chunks: Sequence[Chunk]) -> list[Logits]:
        """Run at most one chunk per slot. Each result is (rows, vocabulary rows), valid until the next call."""

    def rewind(self, slot: int, length: int) -> int:
        """Keep at most a slot's first `length` ids, and return how many were kept."""

    def announce(self, slot: int, text: Sequence[int]) -> None:
        """Tell the whole text that a slot is about to be given in chunks, for a model that must know it."""

    def set_threads(self, count: int) -> None:
        """Compute with this many threads from the next call on."""


class LoraRuntime(Runtime, Protocol):
    """A runtime that keeps several LoRA adapters beside its weights. A forward pass has one of them, or none."""

    def load_lora(self, path: Path) -> object: ...

    def use_lora(self, lora: Any) -> None:
        """Apply this adapter from the next pass on.

        The KV cache is left as it is, so a slot is good only for the adapter that filled it.
        """

    def free_lora(self, lora: Any) -> None: ...

    def wipe(self) -> None:
        """Empty every slot, and zero what they held."""


class MixingRuntime(Runtime, Protocol):
    """A runtime in which each slot has its own adapter, and whose slots share one budget of memory."""

    step_tokens: int  # ids after which a step should take no more chunks, so that it stays short

    def assign(self, slot: int, lora: Any) -> None:
        """Give an empty slot its adapter, or None for the base alone."""

    def capacity(self, longest: int) -> int:
        """Count the sequences of up to this length that there is room for. It falls if memory runs out."""

    def release(self, slot: int) -> None:
        """Note that a slot's request has ended. What it holds is kept only while there is room to spare."""

    def gpu_bytes(self) -> int: ...
