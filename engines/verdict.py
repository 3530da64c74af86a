"""What "faithful" means: the limits that a rounded model's measurements must keep. Nothing here runs a model.

Every measurement is a distance from the float32 reference.

- float16 must all but equal it.
- bfloat16 cannot: it keeps 8 bits, and two right programs differ from each other as much as either does from
  float32. So it must be about as near as transformers and PEFT themselves come in bfloat16, which is the peer.
- q8 is only measured, since whoever asks for it accepts its error.

In each, an adapter must make the whole of its change. `benchmarks.check` measures right and wrong runs against these.
"""

from dataclasses import dataclass
from statistics import fmean, median
from typing import NamedTuple

from engines.spec import ModelSpec

MAX_KL = 1e-3
# Of the change that an adapter should make, beyond the noise.
EFFECT_WITHIN = {"float16": 0.01, "bfloat16": 0.03, "q8": 0.2}
FAINT = 0.25  # a margin this wide could hide an adapter at half its strength

# For bfloat16, in multiples of the peer's. Noise varies least between right runs, and so has the tightest limit.
MAX_NOISE_RATIO = 1.5
MAX_STEPWISE_NOISE_RATIO = 3.0  # there are few such positions, and the peer has no cache to round
MAX_KL_RATIO = 3.0  # for a fault at a few positions, which a median misses
MAX_BFLOAT16_KL = 0.05  # whatever the peer's: a model that was not trained in bfloat16 may be ruined by it


@dataclass(frozen=True)
class CheckVerdict:
    kl: float | None = None  # the mean over the check's text, in nats
    failure: str | None = None  # why this backend must not be used
    is_faint: bool = False  # its adapter's change is lost in the rounding, so its share could not be told


OVERFLOWED = CheckVerdict(failure="its numbers overflowed float16")


class Effect(NamedTuple):
    """How much of the change that an adapter makes in float32 it also makes as we run it. 1 is all, 0 none."""

    share: float
    margin: float  # that rounding noise leaves open


@dataclass(frozen=True)
class Measured:
    """A rounded model against float32."""

    kl: tuple[float, ...]  # at each position, in nats
    noise: tuple[float, ...]  # at each position, the variance of the logits' errors
    effect: Effect | None  # of an adapter that has any
    peer: "Measured | None" = None  # transformers and PEFT themselves, where the precision is bfloat16


def judged(spec: ModelSpec, measured: Measured, stepwise: int = 0) -> CheckVerdict:
    """Turn a check's measurements into its verdict. The last `stepwise` positions were run one at a time."""
    precision, split = spec.precision or "float16", max(0, len(measured.kl) - stepwise)
    kl = max(fmean(part) for part in (measured.kl[:split], measured.kl[split:]) if part)
    failure = _wrong_share(measured, EFFECT_WITHIN[precision])
    if precision == "bfloat16":
        failure = failure or _worse_than_peer(measured, split)
    elif precision == "float16":
        failure = failure or _strayed(kl, MAX_KL)
    return CheckVerdict(kl, failure, is_faint=bool(measured.effect and measured.effect.margin > FAINT))


def _wrong_share(measured: Measured, within: float) -> str | None:
    if not measured.effect:
        return None
    share, margin = measured.effect
    # bfloat16 loses the smallest of an adapter's changes, in PEFT too.
    peer = measured.peer.effect if measured.peer else None
    right = (1.0, peer.share if peer else 1.0)
    if min(right) - margin - within <= share <= max(right) + margin + within:  # written so, a NaN fails
        return None
    return f"its adapter made {share:.0%} of the change that it makes in float32"


def _strayed(kl: float, limit: float) -> str | None:
    if kl <= limit:
        return None
    return f"its answers strayed from float32's (mean KL {kl:.1e}, and the limit is {limit:.0e})"


def _worse_than_peer(measured: Measured, split: int) -> str | None:
    peer = measured.peer
    assert peer is not None
    for part, limit in ((slice(split), MAX_NOISE_RATIO), (slice(split, None), MAX_STEPWISE_NOISE_RATIO)):
        ours, theirs = measured.noise[part], peer.noise[part]
        if ours and median(ours) > limit * median(theirs):
            return (
                "its answers strayed further from float32's than transformers' own do in bfloat16 "
                f"(the logits' errors have a variance of {median(ours):.1e}, against {median(theirs):.1e})"
            )
    return _strayed(fmean(measured.kl), min(MAX_BFLOAT16_KL, max(MAX_KL, MAX_KL_RATIO * fmean(peer.kl))))
