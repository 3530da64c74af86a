"""Eviction policies and ways to prefetch, replayed on granite's recorded routes. Nothing here is timed.

python -m benchmarks.experts.policy
"""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from benchmarks.experts.traces import Reply, traces
from engines.experts.cache.eviction import Policy
from engines.experts.cache.ram_cache import AHEAD_SHARE

LAYERS, EXPERTS, ACTIVE = 24, 32, 8
Key = tuple[int, int]
Step = tuple[int, list[int], int]  # a layer, the experts that it used, and for how many tokens
Misses = list[list[int]]  # for each step


def steps_of(replies: Sequence[Reply]) -> list[Step]:
    return [
        (layer, used, tokens) for reply in replies for tokens, run in reply for layer, used in enumerate(run)
    ]


def lru(steps: Sequence[Step], room: int, *, per_layer: bool = False) -> Misses:
    caches: list[OrderedDict[Key, None]] = [OrderedDict() for _ in range(LAYERS if per_layer else 1)]
    misses = []
    for layer, used, _ in steps:
        cache = caches[layer % len(caches)]
        misses.append([expert for expert in used if (layer, expert) not in cache])
        for expert in used:
            cache[layer, expert] = None
            cache.move_to_end((layer, expert))
        while len(cache) > room // len(caches):
            cache.popitem(last=False)
    return misses


def _replay(
    steps: Sequence[Step], room: int, victims: Callable[[int, np.ndarray, int, list[int]], Iterator[Key]]
) -> Misses:
    held, misses = np.zeros((LAYERS, EXPERTS), bool), []
    for index, (layer, used, _) in enumerate(steps):
        misses.append([expert for expert in used if not held[layer, expert]])
        order = victims(index, held, layer, used)
        for _ in range(int(held.sum()) + len(misses[-1]) - room):
            held[next(order)] = False
        held[layer, used] = True
    return misses


def _highest(scores: np.ndarray, held: np.ndarray, layer: int, used: list[int]) -> Iterator[Key]:
    scores = np.where(held, scores, -np.inf)
    scores[layer, used] = -np.inf
    yield from (divmod(int(at), EXPERTS) for at in np.argsort(-scores, axis=None))


def lfu(steps: Sequence[Step], room: int) -> Misses:
    counts = np.zeros((LAYERS, EXPERTS))

    def victims(_: int, held: np.ndarray, layer: int, used: list[int]) -> Iterator[Key]:
        counts[layer, used] += 1
        return _highest(-counts, held, layer, used)

    return _replay(steps, room, victims)


def ours(steps: Sequence[Step], room: int) -> Misses:
    policy = Policy(LAYERS, EXPERTS, ACTIVE)

    def victims(index: int, held: np.ndarray, layer: int, used: list[int]) -> Iterator[Key]:
        if steps[index][2] == 1:  # a trace does not say what a prompt's last token picked
            policy.note(layer, used)
        return policy.victims(held, layer, used)

    return _replay(steps, room, victims)


def optimum(steps: Sequence[Step], room: int) -> Misses:
    """Belady's rule, which knows the future."""
    upcoming, next_uses = np.full((LAYERS, EXPERTS), len(steps)), []
    for index in reversed(range(len(steps))):
        layer, used, _ = steps[index]
        next_uses.append(upcoming[layer, used])
        upcoming[layer, used] = index
    next_uses.reverse()

    def victims(index: int, held: np.ndarray, layer: int, used: list[int]) -> Iterator[Key]:
        upcoming[layer, used] = next_uses[index]
        return _highest(upcoming, held, layer, used)

    return _replay(steps, room, victims)


POLICIES: dict[str, Callable[[Sequence[Step], int], Misses]] = {
    "global LRU": lru,
    "LRU per layer": lambda steps, room: lru(steps, room, per_layer=True),
    "least frequent": lfu,
    "Stepscope": ours,
    "optimum": optimum,
}


def hit_rate(steps: Sequence[Step], misses: Misses) -> float:
    return 1 - sum(map(len, misses)) / sum(len(used) for _, used, _ in steps)


def prefetching(learnt: Sequence[Step], steps: Sequence[Step], room: int) -> None:
    """How often a guess at an uncached expert of the next layer is right. A wrong one wastes the line."""
    together, seen = np.zeros((LAYERS, EXPERTS, EXPERTS)), np.ones((LAYERS, EXPERTS, 1))
    for (layer, used, tokens), (following, then, _) in pairwise(learnt):
        if tokens == 1 and following:
            together[layer][np.ix_(used, then)] += 1
            seen[layer, used] += 1
    chances, policy, tally = together / seen, Policy(LAYERS, EXPERTS, ACTIVE), Counter[str]()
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

    _replay(steps, room, victims)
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
