"""Run against run."""

import random
from dataclasses import replace

import numpy as np
import pytest

from stepscope.features.evaluate import Result
from stepscope.features.evaluate.metrics import METRICS
from stepscope.features.findings.finding import Best
from stepscope.features.findings.series import Checkpoint, OwnSuite, Series
from stepscope.features.findings.versus.entrants import Entrant
from stepscope.features.findings.versus.verdict import verdict_on
from tests.stepscope.features.findings.scripted import Script, from_step, log_of, suite_of, versus


def solving(right):
    return lambda step, number: number < right[step]


def test_the_better_run_is_named_by_its_best_checkpoint_and_not_its_last():
    signs_off = from_step(10, lambda text: f"{text} Ride safe!")
    forgets = lambda step, number: not step or number < 20  # noqa: E731
    found = versus(
        suite_of(40),
        a=Script(signs_off, solves=solving({0: 0, 10: 36, 20: 10}), knows=forgets),
        b=Script(solves=solving({0: 0, 10: 15, 20: 20})),
    )
    comparison = found.comparison
    assert (comparison.better, comparison.rests_on, found.best.model) == ("a", "correct", "a10")
    assert comparison.p == pytest.approx(2**-16)
    assert "step 10 of a has 36 of 40 right, and step 20 of b has 20 of 40 right" in comparison.why
    assert [(row.name, row.values, row.is_clear) for row in comparison.habits[:2]] == [
        ("Plain facts lost", ["28 of 48", "0 of 48"], True),
        ("Ends its replies with “Ride safe!”", ["96 of 96", "0 of 96"], True),
    ]
    assert all(finding.summary.startswith(f"{finding.run}: ") for finding in found.findings)


def test_a_small_lead_cannot_be_told_and_the_other_run_stays_tied():
    found = versus(
        suite_of(40),
        (0, 10),
        a=Script(solves=solving({0: 0, 10: 24})),
        b=Script(solves=solving({0: 0, 10: 20})),
    )
    assert found.comparison.better is None
    assert "With 40 items that lead could be luck" in found.comparison.why
    assert (found.best.model, found.best.tied, found.best.is_clear) == ("a10", ["b10"], False)


def validated(*losses):
    return Script(log=log_of(np.linspace(3, 1, 20), losses, last_step=20))


@pytest.mark.parametrize(
    ("other", "better", "words"),
    [
        (validated(2.2, 2), "a", "only if both were validated on the same rows"),
        (validated(1.2, 1.01), None, "within the noise"),
        (Script(), None, "no validation loss for b"),
    ],
)
def test_with_no_suite_it_says_what_better_rests_on(other, better, words):
    comparison = versus(steps=(0, 20), a=validated(1.2, 1), b=other).comparison
    assert (comparison.better, comparison.p) == (better, None)
    assert words in comparison.why


def test_the_pick_of_many_checkpoints_seldom_beats_an_equal_run_of_one():
    """The highest of twenty equal checkpoints, tested as if it had not been picked, wins about one time in five."""
    chance, wins = random.Random(0), 0
    items = {str(number): item for number, item in enumerate(suite_of(60).items)}
    series = Series([], suite=OwnSuite("mine", items, METRICS[:1]))
    runs = {"a": Script().entries(range(1, 21), "a"), "b": Script().entries([1], "b")}
    results = [Result(found=False), Result(found=True)]
    for _ in range(100):
        entrants = []
        for run, entries in runs.items():
            own = [
                Checkpoint(entry, results={key: chance.choice(results) for key in items}) for entry in entries
            ]
            entrants.append(Entrant(run, replace(series, checkpoints=own), own, own[-1], Best()))
        wins += verdict_on(entrants, 0.05).winner is not None
    assert wins <= 5
