import numpy as np
import pytest

from engines.experts.cache.eviction import EvictionPolicy
from tests.support import eviction_replay as policy


def test_victims_are_held_unspared_and_least_wanted_first():
    chooser, held = EvictionPolicy(2, 4, 1), np.array([[1, 1, 1, 0], [1, 0, 0, 1]], bool)
    for _ in range(20):
        chooser.note(0, [0])
        chooser.note(1, [3])
    # Of two that are equally unwanted, the one whose layer has just run waits longer.
    assert list(chooser.victims(held, 0, [2])) == [(0, 1), (1, 0), (0, 0), (1, 3)]


@pytest.mark.long
def test_on_a_loop_over_layers_it_lies_between_lru_and_the_optimum():
    random = np.random.default_rng(0)
    tastes = random.dirichlet(np.ones(policy.EXPERTS), policy.LAYERS)
    steps = [
        (layer, random.choice(policy.EXPERTS, policy.ACTIVE, replace=False, p=taste).tolist())
        for _ in range(60)
        for layer, taste in enumerate(tastes)
    ]
    for room in (119, 384):
        lru, ours, best = (
            policy.hit_rate(steps, way(steps, room)) for way in (policy.lru, policy.ours, policy.optimum)
        )
        assert lru + 0.02 < ours < best
