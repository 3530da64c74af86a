"""How far a validation loss moves by luck."""

import math

import numpy as np

from stepscope.curves.series import Floats

LEAST_NOISE = 0.01  # of the loss
FEW = 8  # points. Fewer cannot show their own noise, so the least that is assumed rises in proportion.


def noise_of(losses: Floats) -> float:
    """Estimate a point's standard deviation, from how far the points lie off a curve that falls and then rises."""
    from scipy.optimize import isotonic_regression  # it takes half a second to import

    lowest = int(losses.argmin())
    falling = isotonic_regression(losses[: lowest + 1], increasing=False).x
    rising = isotonic_regression(losses[lowest:]).x
    fitted = np.concatenate([falling[:-1], rising])
    freedom = len(losses) - len(np.unique(fitted))
    assumed = LEAST_NOISE * max(1, FEW / len(losses)) * abs(float(losses[lowest]))
    if not freedom:
        return assumed
    measured = math.sqrt(np.square(losses - fitted).sum() / freedom)
    return max(assumed, measured * (1 + 2 / math.sqrt(freedom + 4)))  # few points may make it look too small
