"""Choose the next id from logits.

Sampling is by Gumbel-max, with noise that depends only on (seed, position in the reply, token id). Two
models that share a seed therefore choose alike for as long as their logits agree.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engines.events import Sampling
from engines.runtimes.base import Logits

NOT_FINITE = "The model's output is not a number: its training diverged, or its precision overflowed."
COLDEST = 1e-6  # below this temperature, the likeliest token is taken
# Nats below an exaggerated model's best. Further down, the difference is between two kinds of noise.
CUT = 7.0
FLOOR = -1e4  # the least log-probability that is exaggerated from
GOLDEN, MIXERS = 0x9E3779B97F4A7C15, (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)  # SplitMix64's constants
_MASK = 2**64 - 1
_STRIPES = 64


def _mix(state: Any) -> Any:
    """Apply SplitMix64's output function to an int or an array of uint64."""
    state = ((state ^ (state >> 30)) * MIXERS[0]) & _MASK
    state = ((state ^ (state >> 27)) * MIXERS[1]) & _MASK
    return state ^ (state >> 31)


def noise_stream(seed: int, position: int) -> int:
    """Return the 64 bits from which every token's noise at this position of a reply comes."""
    return int(_mix((_mix((seed + GOLDEN) & _MASK) + position * GOLDEN) & _MASK))


def gumbel_noise(seed: int, position: int, ids: NDArray[np.intp]) -> NDArray[np.float64]:
    bits = _mix(ids.astype(np.uint64) * np.uint64(GOLDEN) + np.uint64(noise_stream(seed, position)))
    uniform = ((bits >> 12) + 0.5) / 2**52  # strictly between 0 and 1
    return -np.log(-np.log(uniform))


def top_ids(logits: Logits, count: int) -> NDArray[np.intp]:
    """Return the ids of the `count` largest logits, in no order; every id for a count of 0."""
    if not 0 < count < len(logits):
        return np.arange(len(logits))
    width = len(logits) // _STRIPES
    if count < width:
        # At least `count` logits reach the count-th largest column maximum, and few more do. Partitioning
        # only those is several times quicker than partitioning the vocabulary.
        peaks = logits[: width * _STRIPES].reshape(_STRIPES, width).max(axis=0)
        ids = (logits >= np.partition(peaks, -count)[-count]).nonzero()[0]
    else:
        ids = np.arange(len(logits))
    return ids[logits[ids].argpartition(-count)[-count:]]


def exaggerated(logits: Logits, before: Logits, strength: float, written: Sequence[int]) -> Logits:
    """Return scores that go `strength` times further from `before` than the logits do.

    A token that the reply has used gains nothing more, or the reply would soon be that token alone.
    """
    after = log_softmax(logits)
    gain = after - np.maximum(before, FLOOR)
    gain[list(written)] = np.minimum(gain[list(written)], 0)
    return np.where(after < after.max() - CUT, -np.inf, after + strength * gain).astype(np.float32)


def is_steered(sampling: Sampling) -> bool:
    counts = sampling.frequency_penalty or sampling.presence_penalty
    return bool(sampling.repetition_penalty != 1 or counts or sampling.logit_bias)


def steered(logits: Logits, sampling: Sampling, prompt: Sequence[int], reply: Sequence[int]) -> Logits:
    """Apply the penalties and the bias.

    The repetition penalty counts the prompt too, as in transformers. OpenAI's two count the reply alone.
    """
    if not is_steered(sampling):
        return logits
    logits = logits.copy()
    if sampling.repetition_penalty != 1:
        seen = np.array([*prompt, *reply], np.intp)
        values, penalty = logits[seen], sampling.repetition_penalty
        logits[seen] = np.where(values < 0, values * penalty, values / penalty)
    if sampling.frequency_penalty or sampling.presence_penalty:
        used, times = np.unique(np.array(reply, np.intp), return_counts=True)
        logits[used] -= times * sampling.frequency_penalty + sampling.presence_penalty
    for token_id, bias in sampling.logit_bias:
        logits[token_id] += bias
    return logits


def choose(logits: Logits, sampling: Sampling, position: int) -> int | None:
    """Pick the next id, or give None if the logits are not numbers. `logits` covers the real vocabulary."""
    best = int(logits.argmax())  # a NaN counts as the largest
    highest = logits.item(best)
    if not math.isfinite(highest):
        return None
    if sampling.temperature < COLDEST:
        return best

    ids = top_ids(logits, sampling.top_k)
    scores = (logits[ids].astype(np.float64) - highest) / sampling.temperature
    if sampling.top_p < 1:
        order = np.argsort(-scores)
        mass = np.cumsum(np.exp(scores[order]))
        kept = order[: np.searchsorted(mass, sampling.top_p * mass[-1]) + 1]
        ids, scores = ids[kept], scores[kept]
    return ids.item((scores + gumbel_noise(sampling.seed, position, ids)).argmax())


def log_softmax(logits: Logits) -> Logits:
    """Turn each row of logits into log-probabilities, in a new array."""
    shifted = logits - logits.max(axis=-1, keepdims=True)
    for row in np.atleast_2d(shifted):  # one row at a time, to keep the temporary small
        row[:] -= np.log(np.exp(row).sum(dtype=np.float64))
    return shifted
