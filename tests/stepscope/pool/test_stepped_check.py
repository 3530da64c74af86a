"""A model on torch is checked in its own worker, between its other steps."""

import itertools
from dataclasses import replace

import pytest
import torch

from engines import loading
from engines.events import Failed, Generate, Sampling, Score, Token
from engines.reference.measuring import Reference
from engines.spec import ModelSpec
from stepscope.pool.loading.fidelity_check import TEXT
from stepscope.pool.process import stepped_check, worker
from stepscope.pool.process.messages import Measure
from stepscope.pool.process.stepped_check import SteppedCheck
from tests.support.helpers import ask, until


@pytest.fixture
def scored(project, tmp_path):
    """A base on torch with an adapter on it, and the task that checks that adapter."""
    base = ModelSpec(project / "base", precision="bfloat16", runtime="torch")
    spec = replace(base, path=project / "out/checkpoint-10", base=base.path, shares_base=True)
    batcher, _ = loading.load(base)
    adapter, _ = loading.attach(batcher, spec)
    *_, text = batcher.run(Score(TEXT, Generate(""), cut=True, keep=tmp_path / "kept"), adapter)
    return batcher, adapter, Measure(spec, text.token_ids, text.start, tmp_path / "kept")


@pytest.mark.long
def test_a_check_and_replies_that_take_turns_change_nothing_in_each_other(scored, monkeypatch):
    batcher, adapter, task = scored
    request = Generate("Once upon", Sampling(8, temperature=0))

    def reply():
        return [event.id for event in batcher.run(request, adapter) if isinstance(event, Token)]

    alone, measured_alone = reply(), Reference().measure(task.spec, task.ids, task.start, task.kept)
    monkeypatch.setattr(stepped_check, "STEP_SECONDS", 0)
    check = SteppedCheck(Reference(), task, Failed.of)
    for steps in itertools.count():
        outcome = check.step(torch.get_num_threads())
        if outcome:
            break
        assert torch.get_default_dtype() == torch.float32 and torch.is_grad_enabled()
        if steps % 10 == 0 and steps < 60:  # within its passes; the later steps only compare logits
            assert reply() == alone
    assert steps > 60 and outcome == measured_alone


def test_an_error_in_a_check_is_its_outcome(scored):
    _, _, task = scored
    task.kept.unlink()
    check = SteppedCheck(Reference(), task, Failed.of)
    outcome = until(lambda: check.step(torch.get_num_threads()))
    assert "no longer there to compare with" in outcome.message


@pytest.fixture
def server(service, project, tmp_path):
    app = service(HOME=tmp_path, CHECK=1, sources=(str(project / "out"),), options={"precision": "bfloat16"})
    app.checks.in_background = True
    return app


@pytest.fixture
def measured_apart(monkeypatch):
    """The checks that were given to a process of their own."""
    tasks, perform = [], worker.Worker.perform

    def noting(self, task, on_progress):
        if isinstance(task, Measure):
            tasks.append(task)
        return perform(self, task, on_progress)

    monkeypatch.setattr(worker.Worker, "perform", noting)
    return tasks


def final_ready(app):
    (answer,) = ask(app, "out-10").wait()
    assert answer.ready.check == "being checked"
    return app.checks.final_ready(answer.ready).result(120)


@pytest.mark.slow
@pytest.mark.torch_workers
def test_a_base_and_its_adapter_are_checked_without_a_second_process(server, measured_apart):
    assert final_ready(server).check == "checked"
    until(lambda: [one.ready.check for one in server.pool.residents()] == ["checked"] * 2)
    assert measured_apart == []


@pytest.mark.slow
@pytest.mark.torch_workers
def test_a_check_outlives_its_models_worker(server, measured_apart, monkeypatch):
    measure = worker.Worker.measure

    def ending_meanwhile(self, task, *, background):
        if task.spec.shares_base:
            self.set_threads = lambda _: self._process.kill()  # just as the check is given its thread
        return measure(self, task, background=background)

    monkeypatch.setattr(worker.Worker, "measure", ending_meanwhile)
    assert final_ready(server).check == "checked"
    assert any(task.spec.shares_base for task in measured_apart)
