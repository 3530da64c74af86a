"""How two or three readings used one model's experts, side by side."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray

from engines.events import Experts, Scored
from stepscope.components import routing
from stepscope.components.live import LETTERS
from stepscope.components.markup import macros
from stepscope.components.wording import percent
from stepscope.service.telemetry import balance

FAVOURITES = 4


@dataclass
class ExpertUse:
    name: str
    scored: Scored
    layers: Sequence[int]
    width: int

    def tally(self, routes: Sequence[Experts]) -> routing.Counts:
        return routing.tally(routes, len(self.layers), self.width)

    @cached_property
    def counts(self) -> routing.Counts:
        return self.tally(self.scored.experts)

    @cached_property
    def shares(self) -> NDArray[np.float64]:
        """The share of its tokens that went to each expert."""
        return self.counts / len(self.scored.experts)

    def halves(self) -> float:
        """Measure the overlap of the reading's two halves.

        Any two samples differ by chance, and the shorter they are, the more.
        """
        routes, middle = self.scored.experts, (len(self.scored.experts) + 1) // 2
        return float(overlaps(self.tally(routes[:middle]), self.tally(routes[middle:])).mean())


def overlaps(first: routing.Counts, second: routing.Counts) -> NDArray[np.float64]:
    """Return, for each layer, the share of its work that both give to the same experts."""
    shares = [counts / np.maximum(counts.sum(axis=1, keepdims=True), 1) for counts in (first, second)]
    return np.minimum(*shares).sum(axis=1)


def agreements(first: Sequence[Experts], second: Sequence[Experts]) -> list[float]:
    """Return, for each token of one text, the share of its picks on which two checkpoints agree."""
    matches = np.array(first)[..., None] == np.array(second)[..., None, :]  # (tokens, layers, active, active)
    return matches.any(axis=-1).mean(axis=(1, 2)).tolist()


def _own_map(reading: ExpertUse, others: Sequence[ExpertUse]) -> dict[str, Any]:
    rival = np.max([other.shares for other in others], axis=0)
    lead = (reading.shares - rival).ravel()
    best = [at for at in np.argsort(-lead, kind="stable")[:FAVOURITES].tolist() if lead[at] > 0]
    tokens = len(reading.scored.experts)
    keys = 2 * reading.counts  # a square's key is twice its count, plus one if it is a favourite
    keys.flat[best] += 1

    def look(key: int) -> routing.Look:
        return {
            "words": f"{percent(key // 2 / tokens)} of its tokens",
            "strength": round(key // 2 / tokens, 2),
            "marked": key % 2,
        }

    favourites = [
        (reading.layers[at // reading.width], at % reading.width, reading.shares.flat[at], rival.flat[at])
        for at in best
    ]
    grid = routing.grid(f"How often {reading.name} picked each expert", reading.layers, keys, look)
    figures = {
        "tokens": tokens,
        "balance": balance(reading.counts),
        "unused": int((reading.counts == 0).sum()),
    }
    return {"name": reading.name, "grid": grid, "favourites": favourites, **figures}


def _leaning(readings: Sequence[ExpertUse], heights: Sequence[float]) -> Markup:
    """Draw which reading uses each expert most.

    A full square belongs to the first reading, a low one to the second, a middling one to the third.
    """
    percents = [np.rint(100 * reading.shares).astype(int) for reading in readings]

    def look(key: int) -> routing.Look:
        shares = [key // 101**place % 101 for place in range(len(readings))]
        most, second = sorted(shares, reverse=True)[:2]
        index = shares.index(most)
        words = ", ".join(f"{reading.name} {share}%" for reading, share in zip(readings, shares, strict=True))
        strength = min(1, (most - second) / 40)
        return {
            "words": words,
            "colour": f"--pane-{LETTERS[index]}",
            "strength": strength,
            "height": heights[index],
        }

    # A square's key holds each reading's percentage as one digit in base 101.
    keys = np.sum([some * 101**place for place, some in enumerate(percents)], axis=0)
    return routing.grid("Which reading uses each expert most", readings[0].layers, keys, look)


def draw(readings: Sequence[ExpertUse]) -> Markup:
    first, last = readings[0].scored, readings[-1].scored
    pairs = [(a.name, b.name, overlaps(a.counts, b.counts)) for a, b in combinations(readings, 2)]
    is_one_text = len(readings) == 2 and first.token_ids == last.token_ids and len(first.experts[0][0]) > 0
    shared = agreements(first.experts, last.experts) if is_one_text else []
    halves = [(r.name, r.halves()) for r in readings if not is_one_text and len(r.scored.experts) > 1]
    heights = (1, 0.45) if len(readings) == 2 else (1, 0.35, 0.68)
    maps = [_own_map(reading, [other for other in readings if other is not reading]) for reading in readings]
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    tokens = list(zip(map(decoder.decode, first.pieces[first.start - 1 :]), shared, strict=False))
    return macros("experts/page.html").compared(
        readings[0].layers, pairs, halves, _leaning(readings, heights), heights, tokens, maps
    )
