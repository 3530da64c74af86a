"""When a change began, and whether it went away."""

from itertools import combinations

import pytest

from tests.stepscope.features.findings.scripted import by_chance, from_step, review


def signs_off(rates, seed=0):
    """Write a sign-off with each step's chance."""
    return lambda step, text: f"{text} Ride safe!" if by_chance(rates[step], seed, step, text) else text


def habit(found):
    return next((finding for finding in found.findings if finding.phrase), None)


@pytest.mark.long
def test_a_long_run_is_narrowed_down_to_the_very_step():
    found = review(from_step(370, lambda text: f"{text} Ride safe!"), steps=range(0, 1500, 10))
    assert found.findings[0].summary.startswith("From step 370 ")
    assert len(found.checkpoints) <= 14
    assert found.scope.startswith(f"{len(found.checkpoints)} of 150 checkpoints")


def test_what_passed_says_so():
    (finding,) = review(lambda step, text: text.upper() if step in (10, 20) else text).findings
    assert finding.has_passed
    assert finding.summary.startswith("From step 10 to step 20 only,")


def test_a_test_that_missed_is_no_evidence_that_it_is_gone():
    finding = habit(review(signs_off({0: 0, 16: 0.9, 24: 0.07}), steps=(0, 16, 24)))
    assert not finding.has_passed
    assert finding.details == ["At step 24 it is not clear whether this is still so."]


@pytest.mark.parametrize("steps", [(0, 16, 24), (0, 48), (0, 32, 40, 48)])
def test_it_says_by_where_the_checkpoint_before_was_never_seen(steps):
    (finding,) = review(from_step(16, lambda text: f"{text} Ride safe!"), steps=steps).findings
    assert finding.summary.startswith(f"By step {steps[1]} ")


@pytest.mark.long
@pytest.mark.parametrize(
    "rates",
    [(0, 0.9, 0.45, 1), (0.03, 0.25, 0.6, 0.95), (0, 0.8, 0.3, 0)],
    ids=["it dips", "it grows", "it passes"],
)
def test_no_subset_of_a_run_contradicts_the_whole(rates):
    steps = (8, 16, 24, 32)
    write = signs_off({0: 0, **dict(zip(steps, rates, strict=True))})
    whole = habit(review(write, steps=(0, *steps)))
    assert whole.step == 16
    for subset in (one for size in (1, 2, 3) for one in combinations(steps, size)):
        part = habit(review(write, steps=(0, *subset), interval=8))
        showing = [step for step, rate in zip(steps, rates, strict=True) if step in subset and rate > 0.2]
        if not part:
            assert all(rates[steps.index(step)] < 0.4 for step in subset)
            continue
        assert part.step == showing[0]
        assert part.summary.startswith("By") or part.step == whole.step
        assert part.has_passed == (whole.has_passed and subset[-1] == 32)
