"""Smoothing and thinning of a curve for the plot: arrays in, arrays out."""

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from stepscope.curves.series import Floats


def smooth(y: ArrayLike, weight: float) -> Floats:
    """Smooth by TensorBoard's debiased exponential moving average. Gaps stay gaps and do not age the average."""
    if not 0 <= weight < 1:
        raise ValueError(f"The smoothing weight must be at least 0 and below 1, not {weight}.")
    values = np.asarray(y, dtype=np.float64)
    finite = np.isfinite(values)
    sums = values[finite] * (1 - weight)
    # After each pass a sum covers twice as many earlier points, so a million points take 20 passes.
    reach, decay = 1, weight
    while reach < len(sums) and decay > 0:
        sums[reach:] += decay * sums[:-reach]
        reach, decay = reach * 2, decay * decay
    smoothed = np.full(len(values), np.nan)
    smoothed[finite] = sums / (1 - weight ** np.arange(1, len(sums) + 1))
    return smoothed


def downsample(x: Floats, y: Floats, limit: int, *, log_x: bool = False) -> tuple[Floats, Floats]:
    """Keep at most `limit` points: both ends, and the lowest, the highest and a gap of each stretch of x."""
    if limit < 2:
        raise ValueError(f"The first and last point are always kept, so the limit cannot be {limit}.")
    if len(x) <= limit:
        return x, y
    gaps = ~np.isfinite(y)
    highs, lows = np.where(gaps, -np.inf, y), np.where(gaps, np.inf, y)
    stretches = max(1, (limit - 2) // (3 if gaps.any() else 2))
    bounds = _bounds(x, stretches, log_x)
    chosen = [0, len(x) - 1]
    for start, end in pairwise(bounds):
        chosen += [start + int(highs[start:end].argmax()), start + int(lows[start:end].argmin())]
        if gaps[start:end].any():
            chosen.append(start + int(gaps[start:end].argmax()))
    kept = np.unique(chosen[:limit])
    return x[kept], y[kept]


def _bounds(x: Floats, stretches: int, log_x: bool) -> list[int]:
    """Give indices that cut x into stretches of equal width on the screen, without the empty ones."""
    if log_x and x[-1] > 0:
        edges = np.geomspace(x[np.searchsorted(x, 0, side="right")], x[-1], stretches + 1)
    else:
        edges = np.linspace(x[0], x[-1], stretches + 1)
    return sorted({0, *np.searchsorted(x, edges[1:-1]).tolist(), len(x)})
