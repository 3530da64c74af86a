from collections import Counter

import numpy as np
import pytest

from stepscope.features.blind.ratings import AVERAGE, POINTS, bradley_terry


def test_odds_of_ten_to_one_are_four_hundred_points():
    ratings = bradley_terry({("a", "b"): 100_000, ("b", "a"): 10_000})
    assert (ratings["a"].value, ratings["b"].value) == pytest.approx((1200, 800), abs=0.1)


@pytest.mark.parametrize("votes", [60, 600])
def test_intervals_cover_known_strengths_at_the_stated_rate(votes):
    random, strengths = np.random.default_rng(0), np.array([-1.2, -0.3, 0, 0.5, 1.0])
    covered = []
    for _ in range(200):
        one = random.integers(5, size=votes)
        other = (one + random.integers(1, 5, size=votes)) % 5
        won = random.random(votes) < 1 / (1 + np.exp(strengths[other] - strengths[one]))
        wins = Counter(
            zip(np.where(won, one, other).tolist(), np.where(won, other, one).tolist(), strict=True)
        )
        covered += [
            r.low <= AVERAGE + POINTS * strengths[n] <= r.high for n, r in bradley_terry(wins).items()
        ]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.025)


def test_one_vote_settles_nothing_and_the_unbeaten_stay_finite():
    ratings = bradley_terry({("a", "b"): 1})
    assert ratings["a"].value > ratings["b"].value
    assert ratings["a"].low < ratings["b"].value
    chain = bradley_terry({("a", "b"): 1e6, ("b", "c"): 1e6, ("c", "d"): 1e6})
    assert 9000 > chain["a"].value > chain["b"].value > chain["c"].value > chain["d"].value


def test_those_that_never_met_are_rated_apart():
    ratings = bradley_terry({("a", "b"): 1, ("c", "d"): 0.5, ("d", "c"): 0.5, ("d", "e"): 2, ("a", "e"): 0})
    assert {name: rating.group for name, rating in ratings.items()} == {
        "c": 0,
        "d": 0,
        "e": 0,
        "a": 1,
        "b": 1,
    }
    assert bradley_terry({}) == {}
