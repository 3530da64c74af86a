"""Maps of a mixture of experts: a row for each layer and a column for each expert. grid.js paints them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray

from engines.events import Experts
from stepscope.components.markup import macros
from stepscope.components.turn import Turn
from stepscope.service.telemetry import balance

Counts = NDArray[np.int64]  # (expert layers, experts)
Look = dict[str, Any]  # `words`; and perhaps `colour`, `strength` and `height` (from 0 to 1), and `marked`

_PLACES: dict[str, Look] = {
    "r": {"words": "in memory", "colour": "--good", "strength": 1},
    "d": {"words": "on disk", "colour": "--run-2", "strength": 1, "height": 0.45},
    ".": {"words": "remote"},
}


def tally(routes: Sequence[Experts], layers: int, width: int) -> Counts:
    counts = np.zeros((layers, width + 1), np.int64)  # some routers may also pick "do nothing"
    if routes:
        np.add.at(counts, (np.arange(layers)[:, None], np.minimum(np.array(routes), width)), 1)
    return counts[:, :width]


def grid(label: str, layers: Sequence[int], keys: NDArray[Any], look: Callable[[Any], Look]) -> Markup:
    """Draw one map. Cells with equal keys look alike, so that a map of 23,000 stays small."""
    distinct, cells = np.unique(keys, return_inverse=True)
    shape = {"layers": list(layers), "width": keys.shape[1]}
    drawn = shape | {"cells": cells.ravel().tolist(), "looks": [look(key) for key in distinct.tolist()]}
    return macros("experts.html").grid(label, drawn)


def live(
    statistics: dict[str, Any],
    turn: Turn | None,
    letter: str,
    index: int | None = None,
    everyone: bool = False,
) -> Markup:
    """Draw one model's card: the experts that its reply has used, and those of token `index`, or else the newest."""
    layers, width = statistics["expert_layers"], statistics["experts"]
    tokens = list(turn.tokens) if turn else []
    routes = [token.experts for token in tokens if token.experts]
    is_shared = everyone and statistics["tokens"]
    counts = np.array(statistics["counts"]) if is_shared else tally(routes, len(layers), width)
    total, most = statistics["tokens"] if is_shared else len(routes), max(1, int(counts.max()))
    at = -1 if index is None else min(index, len(tokens) - 1)
    token = tokens[at] if tokens else None
    marked = tally([token.experts] if token and token.experts else [], len(layers), width) > 0

    def look(key: int) -> Look:
        count, is_marked = divmod(key, 2)
        words = f"{count} of {total:,} tokens"
        if is_marked:
            words += ", and this one"
        return {
            "words": words,
            "strength": round(0.12 + 0.88 * count / most, 2) if count else 0,
            "marked": is_marked,
        }

    keys = np.where(marked, 2 * counts + 1, 2 * counts)  # as `look` takes them apart
    picks = grid(f"How often each expert was picked in pane {letter}", layers, keys, look)
    cache, places = statistics["cache"], None
    if cache:
        where = np.array([list(row) for row in cache["where"]])
        places = grid(f"Where each expert of pane {letter} is kept", layers, where, _PLACES.__getitem__)
    figures = {"balance": balance(counts), "unused": int((counts == 0).sum()), "all": counts.size}
    return macros("experts.html").live(letter, statistics, token, index, figures, picks, places)
