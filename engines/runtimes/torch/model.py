"""What the torch runtime asks of a model, whoever wrote its forward pass."""

import sys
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

    @property
    def keeps_four_bits(self) -> bool:
        """Whether a base that bitsandbytes packed stays so. Only on CUDA is that fast."""
        return self.device == "cuda" and self.dtype != torch.float32


class Model(Protocol):
    def run(self, chunks: Sequence[Chunk], held: Sequence[Sequence[int]]) -> list[torch.Tensor]:
        """Return each chunk's logits. `held` has the ids that each slot had before."""

    def rewind(self, slot: int, length: int) -> int:
        """Forget all but the first `length` ids, or more if it must; return how many are left."""
        return length  # in our own cache, later entries are overwritten before they are next read

    def capacity(self, longest: int) -> int:
        """Count the sequences of up to this length that there is memory for."""
        return sys.maxsize  # each slot has a cache of its own

    def shrink(self) -> bool:
        """Free memory after it has run out, and take less from now on. Say whether less is possible."""
        return False

    def release(self, slot: int) -> None:
        """Note that a slot's request has ended, so that what it holds may be dropped."""
        return
