"""Intervals for a measure over a suite's items, and for its change between two checkpoints.

An item gives a part and a whole (bits and bytes, or a hit and 1), and the measure is the ratio of their sums.
The intervals answer "what if the suite had drawn other items of the same sort?". They are seeded, so they repeat.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from statistics import NormalDist

import numpy as np

MIN_ITEMS = 3
RESAMPLES = 2000
_BLOCK = 1_000_000  # items drawn at a time, so that memory does not grow with the suite


@dataclass(frozen=True)
class Interval:
    value: float
    low: float | None  # None with too few items to say
    high: float | None
    items: int

    def around(self, value: float) -> "Interval":
        """Take another value, and stretch the interval as far as it takes to hold that."""
        if self.low is None or self.high is None:
            return replace(self, value=value)
        return Interval(value, min(self.low, value), max(self.high, value), self.items)

    def within(self, least: float, most: float) -> "Interval":
        """Cut the interval to the values that the measure can have."""
        if self.low is None or self.high is None:
            return self
        return replace(self, low=float(max(least, self.low)), high=float(min(most, self.high)))


@cache
def _student(confidence: float, freedom: int) -> float:
    """Give the t value that holds this share of the distribution. With t = √n tan θ, θ's density is cos^(n-1) θ."""
    angles = np.linspace(0, math.pi / 2, 200_001)
    density = np.cos(angles) ** (freedom - 1)
    mass = np.concatenate([[0], np.cumsum(density[1:] + density[:-1])])
    return math.sqrt(freedom) * math.tan(np.interp(confidence * mass[-1], mass, angles))


def _normal(confidence: float) -> float:
    return NormalDist().inv_cdf((1 + confidence) / 2)


def _tails(samples: np.ndarray, confidence: float) -> list[float]:
    return list(np.quantile(samples, [(1 - confidence) / 2, (1 + confidence) / 2]).tolist())


def _bootstrap(rows: np.ndarray, measure: Callable[[np.ndarray], np.ndarray], confidence: float) -> Interval:
    """Resample the rows for an interval. `measure` takes sums of rows, in the last axis."""
    count, value = len(rows), float(measure(rows.sum(axis=0)))
    if count < MIN_ITEMS:
        return Interval(value, None, None, count)
    random, columns = np.random.default_rng(0), np.ascontiguousarray(rows.T)
    samples = []
    at_once = max(1, _BLOCK // count)
    for done in range(0, RESAMPLES, at_once):
        drawn = random.integers(count, size=(min(at_once, RESAMPLES - done), count))
        samples.append(measure(np.stack([column[drawn].sum(axis=1) for column in columns], axis=-1)))
    # Plain percentiles are too narrow for few items, by the factor that parts a t interval from a normal one.
    widen = _student(confidence, count - 1) / _normal(confidence) * math.sqrt(count / (count - 1))
    low, high = (value + (tail - value) * widen for tail in _tails(np.concatenate(samples), confidence))
    return Interval(value, min(low, value), max(high, value), count)


def ratio(rows: np.ndarray, confidence: float = 0.95) -> Interval:
    """Give a ratio of sums with its interval. `rows` is (items, 2): each item's part and whole."""
    return _bootstrap(rows, lambda sums: sums[..., 0] / sums[..., 1], confidence)


def ratio_change(before: np.ndarray, after: np.ndarray, confidence: float = 0.95) -> Interval:
    """Give the change in a ratio with its interval.

    Both checkpoints are resampled on the same items, so what makes an item hard cancels out.
    """
    return _bootstrap(
        np.hstack([before, after]),
        lambda sums: sums[..., 2] / sums[..., 3] - sums[..., 0] / sums[..., 1],
        confidence,
    )


def share(hits: np.ndarray, confidence: float = 0.95) -> Interval:
    """Give a share with Wilson's interval. A bootstrap would call ten hits out of ten certain."""
    count, value, z = len(hits), float(hits.mean()), _normal(confidence)
    if count < MIN_ITEMS:
        return Interval(value, None, None, count)
    middle = (value + z**2 / (2 * count)) / (1 + z**2 / count)
    reach = z * math.sqrt(value * (1 - value) / count + z**2 / (4 * count**2)) / (1 + z**2 / count)
    return Interval(value, min(value, max(0.0, middle - reach)), max(value, min(1.0, middle + reach)), count)


def share_change(before: np.ndarray, after: np.ndarray, confidence: float = 0.95) -> Interval:
    """Give the change in a share with its interval.

    It is the paired bootstrap of hits and misses. An item was won, lost or unchanged, so counts can be drawn.

    Half an item is added to the won and to the lost: otherwise an outcome that was not seen would be
    impossible, and four lost items in a hundred, which luck gives one time in sixteen, would be called clear.
    """
    count, won, lost = len(before), int((after > before).sum()), int((after < before).sum())
    value = (won - lost) / count
    if count < MIN_ITEMS:
        return Interval(value, None, None, count)
    chances = np.array([won + 0.5, lost + 0.5, count - won - lost + 1]) / (count + 2)
    drawn = np.random.default_rng(0).multinomial(count, chances, size=2 * RESAMPLES)
    low, high = _tails((drawn[:, 0] - drawn[:, 1]) / count, confidence)
    return Interval(value, min(low, value), max(high, value), count)
