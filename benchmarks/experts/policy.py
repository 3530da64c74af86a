"""Eviction policies and ways to prefetch, replayed on granite's recorded routes. Nothing here is timed.

python -m benchmarks.experts.policy
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from benchmarks.experts.traces import Reply, traces
from engines.experts.cache.eviction import EvictionPolicy
from engines.experts.cache.ram_cache import AHEAD_SHARE
from tests.support.eviction_replay import (
    ACTIVE,
    EXPERTS,
    LAYERS,
    Key,
    Misses,
    Step,
    hit_rate,
    lfu,
    lru,
    optimum,
    ours,
    replay,
)


def steps_of(replies: Sequence[Reply]) -> list[Step]:
    return [
        (layer, used, tokens) for reply in replies for tokens, run in reply for layer, used in enumerate(run)
    ]


POLICIES: dict[str, Callable[[Sequence[Step], int], Misses]] = {
    "global LRU": lru,
    "LRU per layer": lambda steps, room: lru(steps, room, per_layer=True),
    "least frequent": lfu,
    "Stepscope": ours,
    "optimum": optimum,
}


def prefetching(learnt: Sequence[Step], steps: Sequence[Step], room: int) -> None:
    """How often a guess at an uncached expert of the next layer is right. A wrong one wastes the line."""
    together, seen = np.zeros((LAYERS, EXPERTS, EXPERTS)), np.ones((LAYERS, EXPERTS, 1))
    for (layer, used, tokens), (following, then, _) in pairwise(learnt):
        if tokens == 1 and following:
            together[layer][np.ix_(used, then)] += 1
            seen[layer, used] += 1
    chances, policy, tally = together / seen, EvictionPolicy(LAYERS, EXPERTS, ACTIVE), Counter[str]()
    previous: dict[int, list[int]] = {}

    def guess(name: str, experts: Sequence[int], then: list[int]) -> None:
        tally.update({name: len(experts), f"{name} right": len(set(experts) & set(then))})

    def victims(index: int, held: np.ndarray, layer: int, used: list[int]) -> Iterator[Key]:
        tokens = steps[index][2]
        if layer + 2 < LAYERS:
            then, absent = steps[index + 1][1], np.flatnonzero(~held[layer + 1]).tolist()
            if tokens > 1 and len(used) >= AHEAD_SHARE * EXPERTS:
                guess("a prompt: all of the next layer", absent, then)
            elif tokens == 1 and absent:
                likeliest = max(absent, key=chances[layer, used].sum(axis=0).__getitem__)
                guess("a reply: the likeliest, given this layer's picks", [likeliest], then)
                guess(
                    "a reply: the last token's picks",
                    [e for e in previous.get(layer + 1, []) if e in absent],
                    then,
                )
        if tokens == 1:
            policy.note(layer, used)
            previous[layer] = used
        return policy.victims(held, layer, used)

    replay(steps, room, victims)
    for name in [name for name in tally if not name.endswith("right") and tally[name]]:
        print(
            f"  {name:<52}{tally[f'{name} right'] / tally[name]:5.0%} of {tally[name]:,} guesses were right"
        )


def main() -> None:
    replies = traces()
    learnt, steps = steps_of(replies[: len(replies) // 2]), steps_of(replies[len(replies) // 2 :])
    rooms = (64, 101, 256, 384, 576)
    print(f"{'experts cached, of 768':<24}" + "".join(f"{room:>7}" for room in rooms))
    for name, policy in POLICIES.items():
        print(f"{name:<24}" + "".join(f"{hit_rate(steps, policy(steps, room)):>7.1%}" for room in rooms))
    print("Prefetching, with 384 cached:")
    prefetching(learnt, steps, 384)


if __name__ == "__main__":
    main()
