"""The statistics of a review, on plain numbers.

Two checkpoints answer the same prompts, and each pair of replies is a mark: 1 where only the later has the thing
looked for, -1 where only the earlier has it, and else 0. If nothing changed, each sign is as likely as the other.
"""

import functools
import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

FALSE_ALARM = 0.05  # the most that the chance may be that one review reports anything by luck


def mark(before: object, after: object) -> int:
    """Compare two truth values."""
    return int(bool(after)) - int(bool(before))


def sign_test(marks: Sequence[int]) -> float:
    """Give the chance of at least so many rises among the pairs that changed, if a fall were as likely."""
    return _binomial_tail(marks.count(1), marks.count(-1))


@functools.lru_cache(maxsize=4096)
def _binomial_tail(rises: int, falls: int) -> float:
    changed = rises + falls
    ways, total = 1, 1  # to have exactly so many falls, and at most so many, starting from none
    for count in range(1, falls + 1):
        ways = ways * (changed - count + 1) // count
        total += ways
    return float(total / 2**changed)


def fewest_pairs(chance: float) -> int:
    """Count the pairs that must change, all in one direction, for a sign test to reach this p."""
    return math.ceil(-math.log2(chance))


def deviations_for(chance: float) -> float:
    """Give the number of standard deviations that normal noise exceeds with this chance."""
    return -NormalDist().inv_cdf(chance)


def best_rows(scores: NDArray[np.float64], chance: float) -> list[int]:
    """Find the checkpoints that cannot be told from the best, the highest total first.

    `scores` has a row for each checkpoint and a column for each item, and higher is better. The lowest is dropped
    for as long as those left differ by more than luck (a model confidence set). Testing each against the highest
    would not do: among equals, the highest is the luckiest.
    """
    rows = sorted(range(len(scores)), key=lambda row: (-scores[row].sum(), -row))
    while len(rows) > 1 and _chance_if_equal(scores[rows]) <= chance:
        rows.pop()
    return rows


def _chance_if_equal(scores: NDArray[np.float64]) -> float:
    """Bound the chance that any total lies so far from the mean, if each item's scores were dealt at random."""
    spread = math.sqrt(scores.var(axis=0).sum())
    if not spread:
        return 1.0
    totals = scores.sum(axis=1)
    # Totals move in steps, which the normal curve does not, so half a step is taken off.
    farthest = np.abs(totals - totals.mean()).max() - 0.5
    tails = 2 if len(scores) == 2 else 2 * len(scores)  # of two totals, each mirrors the other
    return tails * NormalDist().cdf(-farthest / spread)
