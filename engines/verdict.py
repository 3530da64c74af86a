"""What "faithful" means: the limits that a rounded model's measurements must keep. Nothing here runs a model."""

from dataclasses import dataclass
from typing import NamedTuple

from engines.spec import ModelSpec

MAX_KL = 1e-3
EFFECT_WITHIN = {"float16": 0.01, "q8": 0.2}  # of the change that an adapter should make, beyond the noise


@dataclass(frozen=True)
class Verdict:
    kl: float | None = None  # the mean over the check's text, in nats
    failure: str | None = None  # why this backend must not be used


OVERFLOWED = Verdict(failure="its numbers overflowed float16")


class Effect(NamedTuple):
    """How much of the change that an adapter makes in float32 it also makes as we run it. 1 is all, 0 none."""

    share: float
    margin: float  # that rounding noise leaves open


@dataclass(frozen=True)
class Measured:
    """A rounded model against float32."""

    kl: tuple[float, ...]  # at each position, in nats
    effect: Effect | None  # of an adapter that has any


def judged(spec: ModelSpec, kl: float, effect: Effect | None = None) -> Verdict:
    """Turn a check's measurements into its verdict."""
    if effect:
        tolerance = effect.margin + EFFECT_WITHIN[spec.precision or "float16"]
        if not abs(effect.share - 1) <= tolerance:  # written so, a NaN fails
            return Verdict(kl, f"its adapter made {effect.share:.0%} of the change that it makes in float32")
    if kl <= MAX_KL or spec.precision == "q8":  # whoever asks for q8 accepts its error, and is shown it
        return Verdict(kl)
    return Verdict(
        kl, f"its answers strayed from float32's (mean KL {kl:.1e}, and the limit is {MAX_KL:.0e})"
    )
