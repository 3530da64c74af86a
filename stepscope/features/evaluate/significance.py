"""Tell which of many paired changes are more than luck, with one bound on the chance of any false alarm.

Ten fields in five comparisons are fifty tests, of which luck alone would pass a few. So a family of tests shares
its chance, by Holm's method. A test with so few changed items that it could not pass takes no share (Tarone's rule),
which matters here: most fields change in an item or two, or in none.
"""

import hashlib
import math
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class PairedTest:
    p: float  # two-sided
    least_p: float  # had every item that changed gone the same way
    digest: bytes = b""  # of the differences: two metrics that moved alike in every item are one test


def sign_p(one_way: int, other_way: int) -> float:
    """Give the chance of so uneven a split, in either direction, if each item were as likely to go either way."""
    from scipy.special import bdtr  # it is slow to import

    if one_way == other_way:
        return 1.0
    return min(1.0, 2 * float(bdtr(min(one_way, other_way), one_way + other_way, 0.5)))


def _student_p(differences: np.ndarray) -> float:
    from scipy.special import stdtr

    error = differences.std(ddof=1) / math.sqrt(len(differences))
    if not error:
        return 0.0
    return 2 * float(stdtr(len(differences) - 1, -abs(differences.mean()) / error))


def paired_test(differences: np.ndarray, *, is_continuous: bool) -> PairedTest:
    """Test whether items' differences have a mean of zero: by the sign test if all are of one size, or else by t.

    Scores that come in steps tie by luck, which a t test would take for certainty. So unless they are continuous,
    p is no less than the chance that all their signs agree.
    """
    moved = differences[differences != 0]
    if not len(moved) or len(differences) < 2:
        return PairedTest(1.0, 1.0)
    digest = hashlib.sha256(differences.tobytes()).digest()
    if is_continuous:
        return PairedTest(_student_p(differences), 0.0, digest)
    least_p = sign_p(len(moved), 0)
    if np.allclose(abs(moved), abs(moved[0]), atol=0):
        return PairedTest(sign_p(int((moved > 0).sum()), int((moved < 0).sum())), least_p, digest)
    return PairedTest(max(least_p, _student_p(differences)), least_p, digest)


def levels(tests: Iterable[PairedTest], chance: float) -> dict[PairedTest, float]:
    """Give each test the level that its p must not exceed. `chance` bounds that of any false alarm among them."""
    waiting = set(tests)
    found: dict[PairedTest, float] = {}
    while True:
        least = sorted(test.least_p for test in waiting)
        shares = 1
        while bisect_right(least, chance / shares) > shares:
            shares += 1
        level = chance / shares
        passed = {test for test in waiting if test.p <= level}
        if not passed:
            break
        found |= dict.fromkeys(passed, level)
        waiting -= passed  # and the rest share the chance among fewer
    # A test that took no share would have taken one, had more of its items changed.
    with_one_more = min(level, chance / (bisect_right(least, level) + 1))
    return found | {test: level if test.least_p <= level else with_one_more for test in waiting}
