import csv
import json
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

from stepscope.features.evaluate import stored_evaluations
from stepscope.service import Service, Settings
from stepscope.service.batch import store
from stepscope.suites import read_suite
from tests.stepscope.features.evaluate.running import evaluate, finish, finish_process, stored, write_suite
from tests.support.helpers import DEMO

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """A folder of two checkpoints, measured without a break: its home, its arguments and its report."""
    folder = tmp_path_factory.mktemp("swept")
    kept = ("checkpoint-30", "checkpoint-3000", "tokenizer.json", "tokenizer_config.json")
    shutil.copytree(
        DEMO / "pretrain",
        folder / "run",
        ignore=lambda at, names: set(names) - set(kept) if at.endswith("pretrain") else (),
    )
    suite = write_suite(folder, every=2)
    outputs = ("--csv", folder / "items.csv", "--scores-csv", folder / "scores.csv")
    return (
        folder,
        suite,
        evaluate(folder / "home", folder / "run", "--suite", suite, "--fail-on-regression", *outputs),
    )


def test_a_folder_is_measured_in_training_order_and_learning_shows(swept):
    _, _, report = swept
    assert [(one["step"], one["measured"]) for one in report["checkpoints"]] == [(30, 36), (3000, 36)]
    (comparison,) = report["comparisons"]
    assert comparison["changes"]["bits_per_byte"]["verdict"] == "better"
    assert comparison["categories"]["Knowledge"]["choice_accuracy"]["verdict"] == "no clear difference"
    assert comparison["categories"]["Writing"].keys() == {"bits_per_byte", "repetition"}
    rows = [row for row in report["results"] if row["step"] == 3000]
    expected = sum(row["bits"] for row in rows) / sum(row["bytes"] for row in rows)
    assert report["checkpoints"][1]["scores"]["bits_per_byte"]["value"] == pytest.approx(expected)


def test_the_csv_files_hold_the_same_figures(swept):
    folder, _, report = swept
    with (folder / "items.csv").open(encoding="utf-8-sig", newline="") as file:
        items = [(row["prompt"], float(row["bits"])) for row in csv.DictReader(file)]
    assert items == [(row["prompt"], row["bits"]) for row in report["results"]]
    with (folder / "scores.csv").open(encoding="utf-8-sig", newline="") as file:
        row = next(row for row in csv.DictReader(file) if row["baseline"] and row["metric"][0] == "b")
    assert (row["metric"], row["verdict"]) == ("bits_per_byte", "better")
    assert float(row["change"]) == report["comparisons"][0]["changes"]["bits_per_byte"]["change"]


def test_a_regression_exits_1_and_names_the_prompts_and_the_same_weights_are_not_run_again(swept):
    folder, suite, _ = swept
    arguments = ("demo-30", "--baseline", "demo-3000", "--suite", suite, "--fail-on-regression")
    status, output, said = finish_process(folder / "home", *arguments, as_json=False)
    assert status == 1
    assert "demo-30 is clearly worse than demo-3000 in bits per byte" in said
    assert said.count("36 from an earlier run") == 2
    assert "'I thank you, my good'" in output


def test_the_summary_prints_in_an_ascii_locale(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    (tmp_path / "s.csv").write_text("prompt,category\nAy,Café\n", encoding="utf-8")
    status, output, _ = finish_process(tmp_path, "demo-30", "--suite", tmp_path / "s.csv", as_json=False)
    assert status == 0 and "Caf\\xe9" in output and "####" in output


def test_a_checkpoint_against_itself_shows_no_difference(swept):
    folder, suite, _ = swept
    report = evaluate(folder / "home", "demo-30", "demo-30", "--suite", suite, "--fail-on-regression")
    (comparison,) = report["comparisons"]
    assert comparison["identical"] and not comparison["worse"]
    assert {(one["change"], one["verdict"]) for one in comparison["changes"].values()} == {
        (0, "no clear difference")
    }


def test_a_report_finds_what_was_stored(swept, monkeypatch):
    folder, suite, report = swept
    monkeypatch.setenv("STEPSCOPE_HOME", str(folder / "home"))
    with Service(Settings()) as service:
        (found,) = stored_evaluations(
            service,
            [*service.catalog.add_all(str(folder / "run")), service.entry("demo-0")],
            [read_suite(suite)],
        )
    assert [one["scores"] for one in found["checkpoints"]] == [one["scores"] for one in report["checkpoints"]]


def test_a_killed_run_and_a_full_disk_lose_nothing_and_end_in_the_same_results(swept, tmp_path):
    folder, suite, report = swept
    arguments = (folder / "run", "--suite", suite, "--batch", 2)
    assert finish_process(tmp_path, *arguments, mishap="kill")[0] == -signal.SIGKILL
    after_kill = stored(tmp_path)
    assert 3 <= len(after_kill) < 72

    status, _, said = finish_process(tmp_path, *arguments, mishap="fill")
    assert status == 2 and "Nothing could be saved in answers.sqlite" in said
    kept = stored(tmp_path)
    assert after_kill < kept and len(kept) < 72

    resumed = evaluate(tmp_path, *arguments)
    assert sum(one["reused"] for one in resumed["checkpoints"]) == len(kept)
    for row, unbroken in zip(resumed["results"], report["results"], strict=True):
        assert row == pytest.approx(unbroken, abs=0.02)


def test_a_store_of_a_later_format_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / store.FILE)) as connection:
        connection.execute("PRAGMA user_version = 99")
    before = (tmp_path / store.FILE).read_bytes()
    status, _, said = finish(tmp_path, "demo-0")
    assert status == 2 and "has format 99" in said
    assert (tmp_path / store.FILE).read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--suite", "nowhere.csv"), "Cannot read nowhere.csv"),
        (("--fail-on-regression",), "needs two checkpoints"),
        (("demo-30", "--gate", "bits_per_bite"), "Did you mean 'bits_per_byte'"),
        (("--csv", "no/such/folder.csv"), "Cannot write"),
    ],
)
def test_a_mistake_exits_2_with_one_line(tmp_path, arguments, cause):
    status, output, said = finish(tmp_path, "demo-0", *arguments)
    assert (status, output, said.count("\n")) == (2, "", 1)
    assert cause in said


def test_a_gate_that_could_not_fail_does_not_pass(swept, tmp_path):
    folder, _, _ = swept
    shutil.copytree(folder / "home", tmp_path / "home")
    arguments = ("demo-3000", "demo-30", "--suite", write_suite(tmp_path, every=36), "--fail-on-regression")
    status, output, said = finish(tmp_path / "home", *arguments)
    assert status == 2 and "cannot judge demo-30" in said
    assert json.loads(output)["comparisons"][0]["changes"]["bits_per_byte"]["low"] is None


def test_thresholds_set_the_exit_status_and_the_summary_says_so(swept, tmp_path):
    folder, suite, _ = swept

    def held_to(threshold, *more):
        return finish(
            folder / "home", folder / "run", "--suite", suite, "--require", threshold, *more, as_json=False
        )

    status, output, _ = held_to("bits_per_byte in Writing < 3", "--markdown", "-")
    assert status == 0
    assert output.startswith("## Scores on suite.jsonl\n\n**✅ The gate passed.**")
    status, _, said = held_to("correct >= 99%", "--markdown", tmp_path / "summary.md")
    assert status == 1
    assert "run-3000 does not meet correct >= 99%" in said
    assert "The gate failed" in (tmp_path / "summary.md").read_text()
    status, _, said = held_to("correct in Writing >= 1%")
    assert status == 2
    assert "correct in Writing was measured on none of the items" in said


def test_a_summary_does_not_quote_a_suite_that_is_private(swept, tmp_path):
    folder, suite, _ = swept
    arguments = ("demo-30", "--option", f"suite={suite}", "--markdown", tmp_path / "summary.md")
    status, _, said = finish(folder / "home", *arguments)
    assert status == 2
    assert "name it with --suite" in said
    assert not (tmp_path / "summary.md").exists()
