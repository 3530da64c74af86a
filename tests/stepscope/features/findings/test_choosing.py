"""Which checkpoint to keep."""

import numpy as np
import pytest

from stepscope.features.findings.significance import best_rows
from tests.stepscope.features.findings.scripted import by_chance, log_of, review, suite_of

FALLING = np.linspace(3, 1, 40)


@pytest.mark.long
def test_with_a_suite_every_checkpoint_is_a_candidate():
    def solves(step, number):
        return number < 11 if step == 1400 else (number + step // 100) % 20 < 3

    log = log_of(FALLING, np.abs(np.arange(1, 21) - 13) / 10 + 1, last_step=2000)  # lowest at step 1,300
    best = review(steps=range(0, 2001, 100), suite=suite_of(20), solves=solves, log=log).best
    assert (best.model, best.tied, best.is_clear) == ("m1400", [], True)
    assert "11 of 20 right" in best.why
    assert "The signals disagree: step 1,300" in best.why


@pytest.mark.long
def test_among_equals_the_validation_loss_decides():
    def solves(step, number):
        return step > 0 and by_chance(0.6, step, number)

    log = log_of(FALLING, [1.9, 1.0, 1.3, 1.6, 1.2, 1.3, 1.4, 1.5], last_step=80)
    best = review(steps=range(0, 81, 10), suite=suite_of(40), solves=solves, log=log).best
    assert best.model == "m20"
    assert "lowest validation loss, 1.000, of the 8 that do best on mine.csv" in best.why
    assert "though that lead could be luck" in best.why


@pytest.mark.long
def test_a_lead_that_could_be_luck_says_so():
    best = review(
        suite=suite_of(40), solves=lambda step, number: step > 0 and by_chance(0.6, step, number)
    ).best
    assert (best.is_clear, len(best.tied)) == (False, 3)
    assert "could be luck" in best.why


def test_equals_are_seldom_told_apart():
    chance, parted = np.random.default_rng(0), []
    for items in (20, 50, 200):
        for rate in (0.15, 0.5, 0.85):
            for _ in range(100):
                scores = (chance.random((9, items)) < rate).astype(float)
                scores[0] = 0  # the base, which is truly worse
                parted.append(not set(range(1, 9)) <= set(best_rows(scores, 0.05)))
    assert np.mean(parted) <= 0.05


@pytest.mark.long
def test_without_a_suite_it_goes_by_validation_and_tells_the_cost():
    log = log_of(FALLING, [2, 1.5, 1, 1.005])
    best = review(knows=lambda step, number: number < (40 if step < 30 else 26), log=log).best
    assert (best.model, best.tied, best.is_clear) == ("m30", ["m40"], False)
    assert "lowest validation loss" in best.why
    assert "lost 14 of the 40" in best.why
    assert review().best.model is None


def test_a_lone_checkpoint_is_not_said_to_have_no_validation_loss():
    found = review(steps=(40,), log=log_of(FALLING, [2, 1.5, 1.7, 1.9]))
    assert [finding.kind for finding in found.findings] == ["overfit"]
    assert found.best.model == "m40"
    assert "lower at step 20, 1.500, but no checkpoint of that is on disk" in found.best.why


def test_nothing_is_kept_from_after_training_went_wrong():
    log = log_of([*FALLING[:25], *[0] * 15], [2, 1.5, 1.4, 1.3])
    assert review(log=log).best.model == "m20"
