import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engines.events import Sampling
from engines.generation.sampling import choose, steered, top_ids

LOGITS = np.array([2.0, 1.0, 0.5, 0.0, -1.0, -3.0], np.float32)
DRAWS = 6000


@pytest.mark.long
@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({"temperature": 1}, 6),
        ({"temperature": 0.5}, 6),
        ({"temperature": 2, "top_k": 3}, 3),
        ({"temperature": 1, "top_p": 0.7}, 2),
    ],
)
@pytest.mark.parametrize("varied", ["seed", "position"])
def test_frequencies_match_the_softmax(settings, kept, varied):
    def draw(n):
        return choose(
            LOGITS,
            Sampling(seed=n if varied == "seed" else 5, **settings),
            n if varied == "position" else 0,
        )

    counts = np.bincount([draw(n) for n in range(DRAWS)], minlength=6)
    expected = np.exp(LOGITS[:kept] / settings["temperature"])
    expected *= DRAWS / expected.sum()
    assert not counts[kept:].any()
    assert (
        (counts[:kept] - expected) ** 2 / expected
    ).sum() < 20.5  # chi-squared's 99.9% point, at most 5 degrees


def test_models_that_nearly_agree_nearly_always_choose_alike():
    random = np.random.default_rng(0)
    first = random.normal(size=5000).astype(np.float32)
    second = first + random.normal(scale=0.01, size=5000).astype(np.float32)

    def agreement(seed):
        return np.mean(
            [choose(first, Sampling(seed=1), n) == choose(second, Sampling(seed=seed), n) for n in range(300)]
        )

    assert agreement(1) > 0.9
    assert agreement(2) < 0.1


@given(st.integers(1, 20_000), st.integers(1, 300), st.integers(0, 99))
def test_the_shortlist_holds_the_largest_logits(size, count, seed):
    logits = np.random.default_rng(seed).normal(size=size).round(1).astype(np.float32)  # with ties
    assert sorted(logits[top_ids(logits, count)]) == sorted(logits)[-count:]


def test_the_repetition_penalty_lowers_seen_tokens_of_either_sign():
    assert steered(LOGITS, Sampling(repetition_penalty=2), [0, 0], [4]).tolist() == [1, 1, 0.5, 0, -2, -3]
    assert LOGITS[0] == 2


def test_openais_penalties_count_the_reply_alone():
    sampling = Sampling(frequency_penalty=0.5, presence_penalty=0.25, logit_bias=((5, 10.0),))
    assert (steered(LOGITS, sampling, [0], [1, 2, 1]) - LOGITS).tolist() == [0, -1.25, -0.75, 0, 0, 10]
    assert (steered(LOGITS, sampling, [0], []) - LOGITS).tolist() == [0, 0, 0, 0, 0, 10]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_logit_that_is_no_number_is_an_error(value):
    assert choose(np.array([0, value, 1], np.float32), Sampling(), 0) is None
