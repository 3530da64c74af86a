"""What the torch runtime asks of a model, whoever wrote its forward pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch

from engines.runtimes.base import Chunk


@dataclass(frozen=True)
class Setup:
    dtype: torch.dtype
    device: str
    slots: int
    context: int


class Model(Protocol):
    def run(self, chunks: Sequence[Chunk], held: Sequence[Sequence[int]]) -> list[torch.Tensor]:
        """Return each chunk's logits. `held` has the ids that each slot had before."""

    def rewind(self, slot: int, length: int) -> int:
        """Forget all but the first `length` ids, or more if it must; return how many are left."""
        return length  # in our own cache, later entries are overwritten before they are next read
