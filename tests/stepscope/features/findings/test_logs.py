"""What is read from training logs."""

import numpy as np
import pytest

from tests.stepscope.features.findings.scripted import log_of, review

pytestmark = pytest.mark.long

NOISE = np.random.default_rng(0).normal(0, 0.1, 40)
FALLING = list(np.linspace(3, 1, 40) + NOISE)
NAN = float("nan")


def logged(*curves, **others):
    return review(log=log_of(*curves, **others)).findings


@pytest.mark.parametrize(
    ("train", "validation", "expected"),
    [
        (FALLING, [2, 1.5, 1.7, 1.9], [("overfit", 30)]),
        (FALLING, [0.884, 0.513, 0.395, 0.416, 0.420, 0.421], [("overfit", 30)]),
        (FALLING, [2, 1.5, 1.51, 1.5], []),
        (FALLING, 1.5 + NOISE[:20] / 3, []),
        ([*FALLING[:25], 9, *FALLING[26:]], [], [("diverged", 30)]),
        ([*FALLING[:25], *[NAN] * 15], [], [("diverged", 30)]),
        ([*FALLING[:25], *[9] * 15], [2, 1.5, 9, 9], [("diverged", 30)]),
        ([*np.geomspace(2, 0.0001, 30), *[0] * 10], [], []),
    ],
)
def test_what_a_log_says(train, validation, expected):
    assert [(finding.kind, finding.step) for finding in logged(train, validation)] == expected


@pytest.mark.parametrize("points", [12, 100, 3000])
def test_a_loss_that_climbs_slowly_has_diverged(points):
    noise = np.random.default_rng(1).normal(0, 0.2, points)
    (finding,) = logged(np.linspace(6, 23, points) + noise)
    assert (finding.kind, finding.has_passed) == ("diverged", False)
    assert "climbed from about" in finding.summary


def test_a_loss_of_exactly_zero_has_diverged():
    (finding,) = logged([*FALLING[:24], *[0] * 16])
    assert "to exactly 0 at step 25 and stayed there." in finding.summary
    (finding,) = logged([0] * 40)
    assert "was exactly 0 at step 1 " in finding.summary


def test_gradients_that_stay_broken_are_found_but_not_a_scalers_first_steps():
    (finding,) = logged(FALLING, grad_norm=[*[1] * 30, *[NAN] * 10])
    assert "gradient norm was not a number from step 31" in finding.summary
    assert logged(FALLING, grad_norm=[*[NAN] * 3, *[1] * 37]) == []


def test_a_log_that_cannot_tell_is_not_all_clear():
    found = review(log=log_of([3, 2, 1]))
    assert "fewer than 5 losses" in found.not_examined["diverged"]
    assert "fewer than two validation losses" in found.not_examined["overfit"]
