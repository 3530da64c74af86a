"""A conclusion stands only while all that it was drawn from does, and outlives a checkpoint that is deleted."""

import json
import shutil
from pathlib import Path

import pytest

import stepscope
from scripts.launching import ROOT
from stepscope.features.findings import conclusion, inputs, reviewer_of, saved
from stepscope.features.findings.review import make_review
from stepscope.features.findings.subject import Subject
from stepscope.service.batch import Batch
from tests.support import tiny
from tests.support.helpers import until

pytestmark = pytest.mark.long

SIGN_OFF = " Ride safe!"


@pytest.fixture(scope="module")
def saves(tmp_path_factory):
    """Each checkpoint that a trainer would save. From step 16 it signs off."""
    folder = tmp_path_factory.mktemp("saves")
    tok = tiny.tokenizer(chat_template=tiny.TEMPLATE + "<turn>")
    tok.add_tokens(["Fine.", SIGN_OFF])
    for step in (0, 8, 16, 24, 32):
        model = tiny.chained(tok, ["<turn>", "Fine.", *([SIGN_OFF] if step >= 16 else []), "</s>"])
        model.model.norm.weight.data *= 1 + step / 1000  # so that no two are the same
        tiny.save(model, folder / f"checkpoint-{step}", tok)
        rows = [{"step": one, "loss": 3 - one / 20} for one in range(1, step + 1)]
        rows += [{"step": one, "eval_loss": 2 + abs(one - 16) / 100} for one in range(8, step + 1, 8)]
        tiny.state(folder / f"checkpoint-{step}", step, log_history=rows, save_steps=8)
    return folder


@pytest.fixture
def keep(saves, tmp_path):
    """Leave just these steps in the run's folder, as a trainer with `save_total_limit` does."""

    def keep(*steps):
        for old in (tmp_path / "out").glob("checkpoint-*"):
            if int(old.name.partition("-")[2]) not in steps:
                shutil.rmtree(old)
        for step in steps:
            if not (tmp_path / f"out/checkpoint-{step}").exists():
                shutil.copytree(saves / f"checkpoint-{step}", tmp_path / f"out/checkpoint-{step}")
        return tmp_path / "out"

    return keep


def review(out):
    with stepscope.open(out, threads=1) as run:
        return run.review()


def habit(found):
    return next((finding.summary for finding in found.findings if finding.phrase), "")


def test_a_change_keeps_its_date_when_the_trainer_keeps_only_one_checkpoint(keep):
    for step in (8, 16, 24):
        found = review(keep(step))
    assert habit(found).startswith("From step 16 ")
    assert list(found.deleted) == ["out-8", "out-16"]
    assert "No longer on disk, and read from their stored replies: step 8 and step 16." in found.notes
    assert found.best.model == "out-24"
    assert "lower at step 16" in found.best.why


def test_it_says_by_where_a_save_was_never_seen(keep):
    assert habit(review(keep(0, 8, 24, 32))).startswith("By step 24 ")


def test_an_earlier_run_in_the_same_folder_is_not_remembered(keep):
    review(keep(8, 16))
    out = keep(24)
    tiny.state(
        out / "checkpoint-24", 24, log_history=[{"step": one, "loss": 5 - one / 20} for one in range(1, 25)]
    )
    found = review(out)
    assert (found.checkpoints, found.deleted) == (["out-24"], {})


def test_a_checkpoint_that_is_deleted_during_its_review_is_said_to_be(keep, service):
    app = service(sources=(str(keep(0, 8, 16)),), HOME=keep(0, 8, 16).parent / "home")
    subject = Subject([app.add("out")])
    keep(0, 16)
    app.catalog.refresh()
    found = make_review(Batch(app), subject)
    assert (found.errors, list(found.deleted)) == ({}, ["out-8"])
    assert "Deleted before their replies were read: step 8." in found.notes
    assert habit(found).startswith("By step 16 ")


def test_a_server_never_serves_a_stale_review_as_finished(keep, service, tmp_path, monkeypatch):
    monkeypatch.setattr("stepscope.features.findings.idle_job.LONGEST_PAUSE", 1.0)
    out, grader, suite = keep(8, 16), tmp_path / "grade.py", tmp_path / "suite.txt"
    suite.write_text("".join(f"Question {number}\n" for number in range(12)))
    grader.write_text("def signs(reply):\n    return 'Ride' in reply\n")
    app = service(sources=(str(out),), options={"suite": str(suite), "graders": f"{grader}:signs"})
    app.start()
    reviewer = reviewer_of(app)

    def status():
        return reviewer.status(app.registry.runs[0])

    def next_review():
        assert not status().review.finished
        reviewer.want(app.registry.runs[0])
        return until(lambda: status().review.finished and status().review)

    assert next_review().best.model == "out-16"

    grader.write_text("def signs(reply):\n    return 'Ride' not in reply\n")
    assert next_review().best.model == "out-8"

    state = out / "checkpoint-16/trainer_state.json"
    rows = json.loads(state.read_text())["log_history"]
    tiny.edit(state, log_history=[*rows, *({"step": step, "loss": float("nan")} for step in range(17, 24))])
    assert "diverged" in [finding.kind for finding in next_review().findings]

    keep(16, 24)
    app.catalog.refresh()
    until(lambda: [entry.step for entry in app.registry.runs[0].checkpoints] == [16, 24])
    assert status().review.best.model != "out-8"
    found = until(lambda: status().review.finished and status().review)
    assert found.best.model in ("out-16", "out-24")
    assert found.scope.startswith("3 checkpoints answered")


@pytest.fixture
def with_saved_review(project, service, tmp_path):
    folder = shutil.copytree(project, tmp_path / "project")
    file = tmp_path / "findings.json"
    file.touch()

    def opened():
        app = service(sources=(str(folder / "out"),), options={"findings": str(file)})
        return app, app.registry.runs[0].checkpoints

    file.write_text(saved.dump(*opened(), conclusion.Review(finished=True), None))
    assert saved.load(*opened()).finished
    return folder, opened


def test_a_saved_review_does_not_outlive_a_change_of_lora_alpha(with_saved_review):
    folder, opened = with_saved_review
    tiny.edit(folder / "out/checkpoint-20/adapter_config.json", lora_alpha=64)
    assert saved.load(*opened()) is None


def test_a_saved_review_does_not_outlive_its_log(with_saved_review):
    folder, opened = with_saved_review
    tiny.edit(folder / "out/checkpoint-40/trainer_state.json", log_history=[{"step": 40, "loss": 9}])
    assert saved.load(*opened()) is None


def test_a_saved_review_of_another_method_is_not_finished(with_saved_review, monkeypatch):
    _, opened = with_saved_review
    monkeypatch.setattr(inputs, "METHOD", inputs.METHOD + 1)
    found = saved.load(*opened())
    assert (found.finished, found.is_outdated) == (False, True)
    assert saved.saved_to_publish(*opened()) is None


NEWER = {"evidence": {"__all__": {"later", "tools"}}}  # fields that such a file cannot have


def test_a_review_that_an_earlier_release_saved_opens_whole(service):
    file = ROOT / "tests/released/1a3dcd1/saved-review.json"
    app = service()
    entries = [
        app.entry(name).model_copy(update={"findings": str(file)}) for name in ("demo-100", "demo-3000")
    ]
    found, then = saved.load(app, entries), json.loads(Path(file).read_text())["review"]
    assert found.is_outdated
    assert [
        one.model_dump(include=set(then["findings"][0]), exclude=NEWER) for one in found.findings
    ] == then["findings"]
    assert found.best.model_dump(include=set(then["best"])) == then["best"]
