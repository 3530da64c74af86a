"""Which checkpoints of a long run stand for all of it."""

import math
from collections.abc import Sequence
from itertools import groupby

from stepscope.catalog.registry.schema import Entry

LATER_STAGES = 0.5  # a fine-tune gets about half as many as the stage that opens the run
EARLY_BIAS = 0.7  # models change fastest at the start, so the scale is mostly logarithmic
SPREAD = 10  # checkpoints, unless they are named


def _positions(steps: Sequence[int | None]) -> list[float]:
    """Place steps from 0 to 1. Where they are unknown or out of order, they are evenly spaced."""
    known = [step for step in steps if step is not None]
    if len(known) < len(steps) or known != sorted(known) or known[0] == known[-1]:
        return [index / max(1, len(steps) - 1) for index in range(len(steps))]
    since = [step - known[0] for step in known]
    unit = min(step for step in since if step)
    return [
        EARLY_BIAS * math.log1p(step / unit) / math.log1p(since[-1] / unit)
        + (1 - EARLY_BIAS) * step / since[-1]
        for step in since
    ]


def spread(stages: Sequence[Sequence[int | None]], count: int) -> list[int]:
    """Choose up to `count` indices into the stages' steps laid end to end: the ends first, then the widest gaps."""
    places: list[float] = []
    lasts: list[int] = []
    firsts: list[int] = []
    for number, steps in enumerate(filter(None, stages)):
        firsts.append(len(places))
        places += [2 * number + (LATER_STAGES if number else 1) * place for place in _positions(steps)]
        lasts.append(len(places) - 1)
    chosen = list(dict.fromkeys([*lasts[-1:], *firsts[:1], *lasts, *firsts]))[:count]
    while len(chosen) < min(count, len(places)):
        rest = (index for index in range(len(places)) if index not in chosen)
        chosen.append(
            max(rest, key=lambda index: min(abs(places[index] - places[other]) for other in chosen))
        )
    return sorted(chosen)


def spread_of(entries: Sequence[Entry], count: int = SPREAD) -> list[Entry]:
    stages = [[entry.step for entry in group] for _, group in groupby(entries, lambda e: (e.run, e.stage))]
    return [entries[index] for index in spread(stages, count)]
