"""A real run's files, catalog and writer. The replies are scripted, since a tiny model has nothing to forget."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file

import stepscope as library
from stepscope.features.findings import reviewer_of
from stepscope.features.repair.idle_job import Repairer
from stepscope.features.repair.view import RepairView
from stepscope.service import Service, Settings
from stepscope.service.batch import Batch
from tests.stepscope.features.repair.scripted_repair import Weakened
from tests.support.commands import stepscope

pytestmark = pytest.mark.slow


@pytest.fixture
def script(monkeypatch, own_home, project):
    script = Weakened()
    monkeypatch.chdir(project)
    monkeypatch.setattr(Batch, "run", lambda _, *given: script.run(*given))
    return script


@pytest.fixture
def suite(tmp_path):
    rows = (json.dumps({"prompt": f"Question {number}", "expected": str(number)}) for number in range(40))
    (tmp_path / "mine.jsonl").write_text("\n".join(rows))
    return tmp_path / "mine.jsonl"


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_it_writes_the_model_that_it_names_and_leaves_the_run_alone(script, project, suite, tmp_path):
    before = files_in(project)
    done = stepscope("repair", "out", "--suite", suite, "--out", tmp_path / "new", "--json", cwd=project)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["repaired"] == "out-40@0.38"
    trained = load_file(project / "out/checkpoint-40/adapter_model.safetensors")
    written = load_file(tmp_path / "new/adapter_model.safetensors")
    assert written.keys() == trained.keys()
    for name, tensor in trained.items():
        np.testing.assert_allclose(written[name], 0.38 * tensor if "lora_B" in name else tensor, rtol=1e-6)
    assert "Task: correct" in (tmp_path / "new/README.md").read_text()
    assert files_in(project) == before


def test_with_no_repair_only_the_replay_is_written_and_it_exits_1(script, project, suite, tmp_path):
    script.forgotten = lambda step, strength: 0.8
    replay = ("--replay", tmp_path / "replay.jsonl", "--train", suite)
    done = stepscope("repair", "out", "--suite", suite, "--out", tmp_path / "new", *replay, cwd=project)
    assert "Wrote 64 rows of the base's own replies" in done.stdout
    rows = map(json.loads, (tmp_path / "replay.jsonl").read_text().splitlines())
    assert {row["expected"] for row in rows} == {"So says out-base."}
    assert done.returncode == 1
    assert done.stdout.startswith("Nothing that was tried beats the real checkpoints. Keep step 30.")
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("out", "needs a suite"),
        ("out --suite SUITE --out base", "exists already"),
        ("out --suite SUITE --out out/new", "is never changed"),
        ("out --suite SUITE --replay SUITE", "exists already"),
        ("out --suite SUITE --replay out/replay.jsonl", "is never changed"),
        ("out --suite SUITE --replay new --out new", "cannot be both"),
        ("out --suite SUITE --train SUITE", "with --replay"),
        ("out --suite SUITE --keep 90", "at most 1"),
        ("base --suite SUITE", "cannot run at another strength"),
    ],
)
def test_it_refuses_before_any_work(script, project, suite, arguments, cause):
    done = stepscope("repair", *arguments.replace("SUITE", str(suite)).split(), cwd=project)
    assert done.returncode == 2
    assert cause in done.stderr
    assert script.heard == []


def test_in_python_a_suite_that_is_only_the_runs_own_stays_off_the_card(script, suite, tmp_path):
    with library.open("out", suite=suite) as run:
        repair = run.repair(out=tmp_path / "new")
    assert repair.to_pandas().set_index("model").damage[repair.repaired] == 0
    assert "Step 40 at strength 0.38" in repair._repr_html_()
    assert "Task:" not in (tmp_path / "new/README.md").read_text()


def reviewed(service):
    """Review the run, and give it with a repairer that has no thread."""
    reviewer = reviewer_of(service)
    run = service.registry.runs[0]
    reviewer.want(run)
    reviewer.take_turn()
    assert reviewer.status(run).review.finished
    return run, Repairer(service)


@pytest.fixture
def served(script, suite, turns_by_hand):
    return Settings(("out",), options={"suite": str(suite)})


def test_a_server_searches_once_when_asked_and_a_point_opens_in_compare(script, served):
    with Service(served) as service:
        run, repairer = reviewed(service)
        assert not repairer.take_turn()
        repairer.want(run)
        assert repairer.take_turn()
        repairer.want(run)
        assert not repairer.take_turn()

        opened = []
        view = SimpleNamespace(_shown_run=lambda _: run, _repairer=repairer, _view="view", service=service)
        state = SimpleNamespace(visit=SimpleNamespace(show=lambda *shown: opened.append(shown)))
        assert 'data-value="out-40@0.38"' in RepairView.draw(view, state)["view"]
        for value in ("out-40@0.38", "out-40@0.123"):
            RepairView._open(view, state, {"value": value})
    ((tab, link),) = opened
    assert (tab, link["model"]) == ("compare", ["out-40", "out-40@0.38"])
    assert "Question" not in link["prompt"][0]


def test_a_public_server_repairs_nothing_with_a_private_suite(script, served):
    with Service(replace(served, is_public=True)) as service:
        run, repairer = reviewed(service)
        repairer.want(run)
        assert repairer.review_of(run) is None
        assert not repairer.take_turn()
