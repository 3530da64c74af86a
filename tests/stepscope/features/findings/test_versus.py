"""Run against run."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest

from stepscope.features.evaluate import Result
from stepscope.features.evaluate.metrics import METRICS
from stepscope.features.findings import download, reviewer_of
from stepscope.features.findings.finding import Best
from stepscope.features.findings.series import OwnSuite, ReviewedCheckpoint, Series
from stepscope.features.findings.versus.entrants import Entrant
from stepscope.features.findings.versus.ruling import ruling_on
from tests.stepscope.features.findings.scripted import Script, from_step, log_of, suite_of, versus
from tests.support import tiny
from tests.support.commands import stepscope
from tests.support.helpers import until

pytestmark = pytest.mark.long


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
                ReviewedCheckpoint(entry, results={key: chance.choice(results) for key in items})
                for entry in entries
            ]
            entrants.append(Entrant(run, replace(series, checkpoints=own), own, own[-1], Best()))
        wins += ruling_on(entrants, 0.05).winner is not None
    assert wins <= 5


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory):
    """Both begin by saying "Maybe". Run a learns the right answer with a sign-off, and run b a wrong one."""
    folder = tmp_path_factory.mktemp("two")
    tok = tiny.tokenizer(chat_template=tiny.TEMPLATE + "<turn>")
    tok.add_tokens(["Maybe.", "Paris.", "Lyon.", " Ride safe!"])
    for run, reply, rate in (("a", ["Paris.", " Ride safe!"], 1e-3), ("b", ["Lyon."], 1e-5)):
        for step, words in ((0, ["Maybe."]), (8, reply)):
            tiny.save(tiny.chained(tok, ["<turn>", *words, "</s>"]), folder / f"{run}/checkpoint-{step}", tok)
        rows = [{"step": one, "loss": 3 - one / 20, "learning_rate": rate} for one in range(1, 9)]
        tiny.state(folder / f"{run}/checkpoint-8", 8, log_history=rows)
    items = ({"prompt": f"Which city is number {number}?", "expected": "Paris"} for number in range(12))
    (folder / "cities.jsonl").write_text("\n".join(map(json.dumps, items)))
    return folder


def test_the_command_compares_two_runs_gates_and_writes_markdown(two_runs):
    def review(*more):
        return stepscope("review", "a", "b", "--threads", 1, *more, cwd=two_runs)

    done = review("--suite", "cities.jsonl", "--markdown", "summary.md", "--fail-on", "habit")
    assert done.returncode == 1
    assert done.stdout.startswith("a is better than b. On cities.jsonl, step 8 of a has 12 of 12 right")
    assert "| Learning rate | 0.001 | 1e-05 |" in (two_runs / "summary.md").read_text()

    marks = ("--intended", "Paris. Ride safe!", "--intended", "Lyon")
    assert review(*marks, "--fail-on", "habit").returncode == 0
    refused = review("--option", "suite=cities.jsonl", "--markdown", "-")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "cities.jsonl, which is private" in refused.stderr


def test_a_server_compares_a_pair_when_asked(two_runs, service):
    options = {"suite": str(two_runs / "cities.jsonl"), "publish_suite": True}
    app = service(sources=(str(two_runs / "a"), str(two_runs / "b")), options=options)
    app.start()
    pair = app.registry.runs[:2]
    status = reviewer_of(app).want(*pair)
    until(lambda: status.review.finished)
    assert status.review.comparison.better == "a"
    assert "a is better than b." in download.render(app, pair[0], status.review)
