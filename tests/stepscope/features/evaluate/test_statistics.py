import numpy as np
import pytest

from stepscope.features.evaluate import bootstrap
from stepscope.suites.grading import wording

TRIALS = 400


def coverage(trial, truth):
    random = np.random.default_rng(1)
    intervals = [trial(random) for _ in range(TRIALS)]
    return np.mean([found.low <= truth <= found.high for found in intervals])


@pytest.mark.parametrize(
    ("confidence", "freedom", "t"),
    [(0.95, 2, 4.303), (0.95, 9, 2.262), (0.99, 30, 2.750), (0.95, 99_999, 1.960)],
)
def test_student_quantiles_match_the_tables(confidence, freedom, t):
    assert bootstrap._student(confidence, freedom) == pytest.approx(t, abs=2e-3)


@pytest.mark.long
@pytest.mark.parametrize(("items", "confidence"), [(5, 0.95), (16, 0.95), (72, 0.95), (30, 0.8)])
def test_a_known_change_in_bits_per_byte_is_covered_at_the_stated_rate(items, confidence):
    def trial(random):
        size = random.integers(4, 60, items)
        before = size * random.lognormal(1, 0.4, items)  # items differ far more than checkpoints do
        after = before + size * random.normal(-0.1, 0.2, items)
        return bootstrap.ratio_change(np.c_[before, size], np.c_[after, size], confidence)

    assert coverage(trial, -0.1) == pytest.approx(confidence, abs=0.04)


@pytest.mark.long
@pytest.mark.parametrize(("items", "won", "lost"), [(16, 0.3, 0.1), (44, 0.15, 0.05), (300, 0.1, 0.1)])
def test_a_known_change_in_accuracy_is_covered_at_the_stated_rate(items, won, lost):
    def trial(random):
        luck = random.random(items)
        return bootstrap.share_change(
            (luck < lost) | (luck > 0.7), (luck >= lost) & (luck < lost + won) | (luck > 0.7)
        )

    assert 0.93 <= coverage(trial, won - lost) <= 0.985


@pytest.mark.long
def test_single_scores_are_covered_at_the_stated_rate():
    def bits(random):
        size = random.integers(4, 60, 40)
        return bootstrap.ratio(np.c_[size * random.normal(2.5, 0.8, 40), size])

    assert coverage(bits, 2.5) == pytest.approx(0.95, abs=0.035)
    assert coverage(lambda random: bootstrap.share(random.random(40) < 0.7), 0.7) == pytest.approx(
        0.95, abs=0.035
    )


def test_pairing_finds_a_change_that_the_scores_alone_hide():
    before = np.c_[np.random.default_rng(0).uniform(1, 9, 30), np.ones(30)]
    after = before + np.array([0.1, 0])
    assert bootstrap.ratio(before).high > bootstrap.ratio(after).value
    assert bootstrap.ratio_change(before, after).low > 0.09


def test_a_few_lost_answers_are_not_a_clear_change():
    before = np.ones(100)
    assert bootstrap.share_change(before, np.arange(100) >= 4).high >= 0
    assert bootstrap.share_change(before, np.arange(100) >= 12).high < 0
    assert bootstrap.share(np.ones(10)).low == pytest.approx(0.722, abs=1e-3)


def test_two_items_give_no_interval():
    rows = np.array([[1.0, 1], [2, 1]])
    assert bootstrap.ratio_change(rows, rows * [9, 1]) == bootstrap.Interval(12, None, None, 2)


@pytest.mark.parametrize(
    ("reply", "expected", "as_completer", "as_chat"),
    [
        (" paris.", "Paris", True, True),
        (" Paris, which lies", "Paris", True, False),
        ("\nNew  York\n", "new york.", True, True),
        (" Nobody", "No", False, False),
        (" 4.5", "4", False, False),
        (" 4,000", "4", False, False),
        (" 4. Next", "4", True, False),
        (" I'll go", "I", False, False),
        ("It is Paris", "Paris", False, False),
        ("東京です", "東京", True, False),
        ("", "Paris", False, False),
        ("", "?", False, False),
        ("? Yes", "?", True, False),
    ],
)
def test_exact_match(reply, expected, as_completer, as_chat):
    assert wording.matches(reply, expected, runs_on=True) == as_completer
    assert wording.matches(reply, expected, runs_on=False) == as_chat


def test_repetition_is_the_share_that_is_copied():
    assert wording.repetition("") == 0
    assert wording.repetition("The cat sat on the mat, and the dog on the rug.") == 0
    assert wording.repetition("I am the king. " * 4) == 0.75
    assert wording.repetition("e" * 100) == 0.99
