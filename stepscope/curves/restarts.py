"""What it means when a log's step goes back to its beginning. The values say it.

If they go back too, the run was begun anew and abandons what it had logged. If they go on from where they were,
only the counter started again, as it does in a second stage or after a resume that forgot its step.
"""

from typing import NamedTuple

import numpy as np

from stepscope.curves.series import Floats

NEAR = 5  # points that are taken together, against noise
BEGINNING = 0.05  # of the steps so far


class Back(NamedTuple):
    """A place where the step falls."""

    last: float  # the step before it
    first: float  # and after
    added: float  # to the steps from there on; 0 where the run is resumed or begun anew


def _level(values: Floats) -> float:
    finite = values[np.isfinite(values)]
    return float(np.median(finite)) if len(finite) else np.nan


def find(x: Floats, y: Floats) -> list[Back]:
    """Give every fall, or none if the counter never started again."""
    falls = np.flatnonzero(np.diff(x) < 0) + 1
    if not len(falls) or len(falls) > len(x) / 4 or (len(np.unique(x)) == len(x) and len(falls) > 3):
        return []  # rows that were sorted another way
    found, begun = [], 0
    for at, end in zip(falls.tolist(), [*falls[1:].tolist(), len(x)], strict=True):
        before, lowest = x[begun:at], x[begun:at].min()
        near = max(1, min(NEAR, len(before) // 4, end - at))
        is_beginning = len(before) > 2 and x[at] - lowest <= BEGINNING * (x[at - 1] - lowest)
        then, lately, now = (
            _level(y[begun : begun + near]),
            _level(y[at - near : at]),
            _level(y[at : at + near]),
        )
        goes_on = (
            is_beginning
            and abs(now - then) > 0.4 * abs(lately - then) > 0
            and (now - then) * (lately - then) > 0
        )
        added = 0.0
        if goes_on:
            added = x[at - 1] + 1 if x[at] == 0 else x[at - 1]
        found.append(Back(x[at - 1], x[at], added))
        begun = at if is_beginning else begun
    return found if any(back.added for back in found) else []


def end_to_end(x: Floats, backs: list[Back]) -> Floats:
    """Make a rising x for any series of that run. One that is logged more rarely may not show every fall."""
    falls = np.flatnonzero(np.diff(x) <= 0) + 1
    falls = falls if len(falls) <= len(backs) else np.flatnonzero(np.diff(x) < 0) + 1
    added, left = np.zeros(len(x)), list(backs)
    for number, at in enumerate(falls.tolist()):
        # It passed over those that go back to no earlier than its own last point.
        while len(left) > len(falls) - number and left[0].first > x[at - 1] and not left[0].added:
            left.pop(0)
        if left:
            added[at] = left.pop(0).added
    return x + np.cumsum(added)
