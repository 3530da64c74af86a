"""Eviction policies, replayed on a router's picks."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from engines.experts.cache.eviction import EvictionPolicy

LAYERS, EXPERTS, ACTIVE = 24, 32, 8
Key = tuple[int, int]
Step = tuple[int, list[int]]  # a layer, and the experts that it used for one token
Misses = list[list[int]]  # for each step


def lru(steps: Sequence[Step], room: int) -> Misses:
    cache: OrderedDict[Key, None] = OrderedDict()
    misses = []
    for layer, used in steps:
        misses.append([expert for expert in used if (layer, expert) not in cache])
        for expert in used:
            cache[layer, expert] = None
            cache.move_to_end((layer, expert))
        while len(cache) > room:
            cache.popitem(last=False)
    return misses


def replay(
    steps: Sequence[Step], room: int, victims: Callable[[int, np.ndarray, int, list[int]], Iterator[Key]]
) -> Misses:
    held, misses = np.zeros((LAYERS, EXPERTS), bool), []
    for index, (layer, used) in enumerate(steps):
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


def ours(steps: Sequence[Step], room: int) -> Misses:
    policy = EvictionPolicy(LAYERS, EXPERTS, ACTIVE)

    def victims(index: int, held: np.ndarray, layer: int, used: list[int]) -> Iterator[Key]:
        policy.note(layer, used)
        return policy.victims(held, layer, used)

    return replay(steps, room, victims)


def optimum(steps: Sequence[Step], room: int) -> Misses:
    """Belady's rule, which knows the future."""
    upcoming, next_uses = np.full((LAYERS, EXPERTS), len(steps)), []
    for index in reversed(range(len(steps))):
        layer, used = steps[index]
        next_uses.append(upcoming[layer, used])
        upcoming[layer, used] = index
    next_uses.reverse()

    def victims(index: int, held: np.ndarray, layer: int, used: list[int]) -> Iterator[Key]:
        upcoming[layer, used] = next_uses[index]
        return _highest(upcoming, held, layer, used)

    return replay(steps, room, victims)


def hit_rate(steps: Sequence[Step], misses: Misses) -> float:
    return 1 - sum(map(len, misses)) / sum(len(used) for _, used in steps)
