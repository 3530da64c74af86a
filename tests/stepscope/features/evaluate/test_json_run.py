"""A real JSON run's recorded replies, against the figures that `json` and scikit-learn gave them."""

import json
from pathlib import Path

import pytest

from stepscope.features.evaluate import comparisons, export, summary
from stepscope.features.evaluate.gate import Gate
from stepscope.features.evaluate.scores import SuiteScores
from stepscope.suites import read_suite
from tests.stepscope.features.evaluate.made_up import evaluated

FOLDER = Path(__file__).with_name("json_run")
RECORDED = list(json.loads((FOLDER / "recorded.json").read_text()).values())  # of steps 8, 24, 32 and 48


@pytest.fixture(scope="module")
def scores():
    evaluation = evaluated(read_suite(FOLDER / "heldout.jsonl").items, *(one["replies"] for one in RECORDED))
    report = summary.summarise(evaluation)
    return SuiteScores(evaluation, report, Gate(evaluation, report, []))


def test_every_figure_is_the_independent_scripts(scores):
    rows = list(export.score_rows(scores.report))
    for place, recorded in enumerate(RECORDED):
        # scikit-learn was told to call the precision of a label that is never given 0.
        ours = {row["metric"]: row["value"] or 0 for row in rows if row["model"] == f"m{place}"}
        for name, theirs in recorded["figures"].items():
            kind, _, field = name.partition(":")
            if kind == "matrix":
                assert scores.confusion(field, f"m{place}").values[:, :-1].tolist() == theirs
            else:
                assert ours[name] == pytest.approx(theirs), name


def test_the_field_that_was_trained_wrongly_is_the_one_that_falls(scores):
    falls = {(drop["model"], drop["metric"]) for drop in comparisons.drops(scores.evaluation)}
    assert {(model, name) for model, name in falls if name.startswith("field")} == {("m2", "field:urgent")}
    assert "m2 is clearly worse than m1 in the field urgent" in scores.regressions
