"""What each release stored of its evaluations opens whole, and is left as it was."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from scripts.launching import ROOT
from stepscope.features.evaluate import Evaluation, evaluate, stored_evaluations
from stepscope.features.evaluate.suite_store import SuiteStore
from stepscope.service import Service, Settings
from stepscope.service.batch import AnswerStore, Batch
from stepscope.suites import read_suite

RELEASED = ROOT / "tests" / "released"


@pytest.fixture
def home_of(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPSCOPE_HOME", str(tmp_path / "home"))
    return lambda release: shutil.copytree(RELEASED / release / "home", tmp_path / "home")


@pytest.mark.parametrize(("release", "max_tokens"), [("147aa1b", 32), ("1a3dcd1", None)])
def test_every_result_and_suite_is_carried_over(home_of, release, max_tokens):
    old = home_of(release) / "evaluations.sqlite"
    before = old.read_bytes()
    with closing(sqlite3.connect(old)) as connection:
        rows = connection.execute("SELECT * FROM results").fetchall()
    AnswerStore().write("another", {})
    assert len(rows) == 10
    assert all(AnswerStore().read(key, [item])[item].answer == result for key, item, result in rows)
    (stored,) = SuiteStore().newest_first()
    assert stored.suite.items == read_suite(RELEASED / release / "suite.csv").items
    assert stored.max_tokens == max_tokens
    assert old.read_bytes() == before


def test_the_last_releases_results_are_reused_by_a_report_and_by_the_command(home_of):
    home_of("1a3dcd1")
    released = json.loads((RELEASED / "1a3dcd1" / "evaluation.json").read_text())
    models = ["demo-100", "demo-3000"]
    with Service(Settings(threads=1)) as service:
        published = [read_suite(RELEASED / "1a3dcd1" / "suite.csv")]
        (found,) = stored_evaluations(service, service.add(*models), published)
        scores = evaluate(service, models, read_suite(RELEASED / "1a3dcd1" / "suite.csv"))
        assert not service.pool.residents()
    for report in (found, scores.report):
        for ours, theirs in zip(report["checkpoints"], released["checkpoints"], strict=True):
            assert ours["reused"] == 5
            assert ours["scores"]["bits_per_byte"]["value"] == theirs["scores"]["bits_per_byte"]["value"]


def test_stored_results_are_graded_by_their_key_alone(home_of):
    home_of("1a3dcd1")
    with Service(Settings(threads=1)) as service:
        batch, entry = Batch(service), service.entry("demo-3000")
        gone = entry.model_copy(update={"id": "gone", "source": "/no/such/checkpoint"})
        evaluation = Evaluation(read_suite(RELEASED / "1a3dcd1" / "suite.csv"), [gone])
        evaluation.recall(batch, {"gone": batch.present_key(entry)})
        evaluation.run(batch)
    (checkpoint,) = evaluation.complete
    assert {result.verdict for result in checkpoint.results.values()} <= {"right", "wrong", "undecided"}
