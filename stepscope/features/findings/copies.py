"""What comparing a copy with its checkpoint takes and gives, whether the copy is a file or on a server."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepscope.catalog.registry.schema import Entry
from stepscope.features.findings.finding import Evidence
from stepscope.features.findings.reading import Reading
from stepscope.features.findings.series import Request, ReviewedCheckpoint

# How far the share of training in a copy may lie from 1 for it to hold all, or from 0 to hold none
NEAR = 0.25
LEAST_TRAINING = 1e-5  # KL from the base, under which our own rounding hides that share
ODD_TEXT = "Café  prices rose 12,345.6%\n\n\tin 東京: it's “ok”! "  # where tokenizers tend to part
CAUSES = {
    "template": "its chat template gives it another prompt",
    "tokenizer": "its tokenizer splits the same text differently",
    "rounding": "its numbers were rounded",
    "weights": "its weights differ by more than rounding explains",
}


class CannotTell(Exception):
    """There is no verdict on a copy, for this reason. With no reason, the answers are yet to come."""


@dataclass
class Likeness:
    """How far a copy is like its checkpoint, and where it is not."""

    reasons: dict[str, str]  # why it differs, by cause, the main one first; none if it is faithful
    figures: str
    counts: dict[str, float]
    evidence: list[Evidence]
    details: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class AdapterShare:
    """How much of the way a copy's log-probabilities have gone from one model's to another's.

    Rounding moves them in no particular direction, so this shows even where rounding moves them farther than
    training did.
    """

    value: float
    error: float  # the standard one

    @classmethod
    def of(cls, gone: NDArray[np.float64], whole_way: NDArray[np.float64]) -> "AdapterShare":
        """Estimate it from how far the copy has gone, and how far there was to go, in independent places."""
        value = float(gone.sum() / whole_way.sum())
        return cls(value, math.sqrt(np.square(gone - value * whole_way).sum()) / float(whole_way.sum()))

    @property
    def is_not_all(self) -> bool:
        return abs(self.value - 1) > max(NEAR, 4 * self.error)


def need(reading: Reading, checkpoint: ReviewedCheckpoint, requests: Sequence[Request]) -> list[Any]:
    """Give a checkpoint's answers, or ask for them and raise `CannotTell`."""
    answers = reading.need(checkpoint, requests)
    if answers is None:
        raise CannotTell(checkpoint.refusal(requests))
    return answers


def is_the_base(original: Entry) -> str:
    trained = "the adapter" if original.format == "peft" else "its training"
    return f"it is the base itself: none of {trained} is in it"


def holds_a_share(share: float) -> str:
    return f"it holds about {share:.0%} of what training changed, as with another lora_alpha"
