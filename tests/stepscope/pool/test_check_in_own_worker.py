"""A model on torch is checked in its own worker, for as long as that lasts."""

import pytest

from stepscope.pool.process import worker
from stepscope.pool.process.messages import Measure
from tests.support.helpers import ask, until

pytestmark = [pytest.mark.slow, pytest.mark.torch_workers]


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
    with app.checks.own_worker_lock:  # the checks begin once the reply is over
        (answer,) = ask(app, "out-10").wait()
    assert answer.ready.check == "being checked"
    return app.checks.final_ready(answer.ready).result(120)


def test_a_base_and_its_adapter_are_checked_without_a_second_process(server, measured_apart):
    assert final_ready(server).check == "checked"
    until(lambda: [one.ready.check for one in server.pool.residents()] == ["checked"] * 2)
    assert measured_apart == []


def test_a_check_outlives_its_models_worker(server, measured_apart, monkeypatch):
    measure = worker.Worker.measure

    def ending_meanwhile(self, task, *, background):
        if task.spec.shares_base:
            self.set_threads = lambda _: self._process.kill()  # just as the check is given its thread
        return measure(self, task, background=background)

    monkeypatch.setattr(worker.Worker, "measure", ending_meanwhile)
    assert final_ready(server).check == "checked"
    assert any(task.spec.shares_base for task in measured_apart)
