"""Real worker processes, under the service."""

import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from engines.errors import Busy
from scripts.launching import ROOT
from stepscope.pool.process.messages import Finished, WarmUp
from stepscope.pool.process.thread_budget import ThreadBudget
from stepscope.pool.process.worker import Worker
from tests.support.helpers import DEMO, ask, ask_endlessly, until

pytestmark = [pytest.mark.slow, pytest.mark.spawned_workers]


def pid_of(service, model):
    return next(resident.worker.pid for resident in service.pool.residents() if resident.entry.id == model)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_three_models_take_turns_in_one_place_resident_first(service):
    one = service(max_resident=1)
    (alone,) = ask(one, "demo-3000").wait()
    first = pid_of(one, "demo-3000")
    answers = ask(one, "demo-0", "demo-300", "demo-3000").wait()
    assert [len(answer.token_ids) for answer in answers] == [12, 12, 12]
    assert answers[2].token_ids == alone.token_ids != answers[0].token_ids
    assert (len(one.pool.residents()), one.pool.evictions) == (1, 2)
    assert not psutil.pid_exists(first)


def test_a_killed_worker_fails_its_own_pane_and_is_loaded_again(service):
    app = service()
    round_ = ask_endlessly(app, "demo-100", "demo-3000")
    killed, other = round_.answers
    until(lambda: killed.token_ids and other.token_ids)
    survivor = pid_of(app, "demo-3000")
    os.kill(pid_of(app, "demo-100"), signal.SIGKILL)
    assert "it was killed" in until(lambda: killed.error)

    count = len(other.token_ids)
    until(lambda: len(other.token_ids) > count)
    round_.stream.cancel()
    assert round_.wait()[1].error is None
    assert ask(app, "demo-100").wait()[0].done.finish_reason == "length"
    assert pid_of(app, "demo-3000") == survivor


def test_stop_frees_the_model(service):
    app = service()
    round_ = ask_endlessly(app, "demo-3000")
    until(lambda: round_.answers[0].token_ids)
    round_.stream.cancel()
    assert round_.wait()[0].done.finish_reason == "cancelled"
    assert [resident.state for resident in app.pool.residents()] == ["ready"]
    worker = psutil.Process(pid_of(app, "demo-3000"))
    until(lambda: worker.cpu_percent(0.2) == 0)


def test_loads_of_one_model_share_a_worker_and_more_visitors_than_seats_all_finish(service):
    app = service()
    answers = [round_.wait()[0] for round_ in [ask(app, "demo-3000", temperature=0) for _ in range(9)]]
    assert len(app.pool.residents()) == 1
    assert [len(answer.token_ids) for answer in answers] == [12] * 9


def test_a_llama_cpp_worker_never_imports_torch(service):
    app = service()
    assert ask(app, "demo-3000").wait()[0].ready.runtime == "llama.cpp"
    libraries = " ".join(region.path for region in psutil.Process(pid_of(app, "demo-3000")).memory_maps())
    assert "libllama" in libraries and "libtorch" not in libraries


def test_the_ram_cap_evicts_and_refuses(service):
    app = service(ram=200_000_000)
    assert all(answer.done for answer in ask(app, "demo-0", "demo-3000").wait())
    assert len(app.pool.residents()) == 1
    assert "too large" in ask(service(ram=50_000_000), "demo-0").wait()[0].error


def test_a_hung_worker_is_ended_and_reported(service, caplog):
    app = service(HANG_TIMEOUT=2)
    ask(app, "demo-3000").wait()
    os.kill(pid := pid_of(app, "demo-3000"), signal.SIGSTOP)
    error = ask(app, "demo-3000").wait()[0].error
    assert "did not answer" in error
    assert "raise STEPSCOPE_HANG_TIMEOUT, which is 2" in error
    assert "demo-3000 was ended" in caplog.text and is_gone(pid)


def test_a_worker_that_outgrows_the_cap_is_ended_and_reported(service, tmp_path):
    (tmp_path / "model.py").write_text(
        "import time\n\ndef load(path):\n    held = b'x' * 900_000_000\n    time.sleep(600)\n"
    )
    options = {"loader": f"{tmp_path / 'model.py'}:load", "tokenizer": str(DEMO / "pretrain")}
    app = service(
        sources=(str(DEMO / "pretrain/checkpoint-0/model.safetensors"),), options=options, ram=700_000_000
    )
    (answer,) = ask(app, app.catalog.registry.runs[0].checkpoints[0].id).wait()
    assert "it grew to" in answer.error and "raise `ram`" in answer.error


def test_a_visitor_and_the_queue_have_limits(service):
    app = service(MAX_PER_VISITOR=2, MAX_QUEUE=3)
    running = ask_endlessly(app, "demo-0", "demo-0", visitor="a")
    with pytest.raises(Busy, match=r"One visitor.*STEPSCOPE_MAX_PER_VISITOR"):
        ask(app, "demo-0", visitor="a")
    with pytest.raises(Busy, match=r"queue is full.*STEPSCOPE_MAX_QUEUE"):
        ask(app, "demo-0", "demo-0", visitor="b")
    running.stream.cancel()
    running.wait()
    assert all(answer.done for answer in ask(app, "demo-0", "demo-0", visitor="a").wait())


def test_workers_die_with_the_app_even_when_suspended():
    script = (
        "import time; from stepscope.service import Service, Settings; from tests.support.helpers import ask\n"
        "app = Service(Settings()); ask(app, 'demo-0', 'demo-30').wait()\n"
        "print(*(resident.worker.pid for resident in app.pool.residents()), flush=True); time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, stdout=subprocess.PIPE) as app:
        pids = [int(pid) for pid in app.stdout.readline().split()]
        os.kill(pids[0], signal.SIGSTOP)
        app.kill()
    assert len(pids) == 2
    until(lambda: all(map(is_gone, pids)))


def test_a_spare_that_is_put_to_work_no_longer_gives_way(service):
    app = service()
    app.supervisor.keeps_spare = True
    spare = until(lambda: app.supervisor._spare)
    assert spare.background
    assert app.supervisor.start_worker(0, warm=True) is spare
    assert spare.background is False


def test_a_task_that_ends_before_its_sender_runs_again_leaves_no_claim_on_a_core(monkeypatch):
    budget = ThreadBudget(2)
    worker = Worker(budget)
    outbox = worker._outbox

    def put_and_lose_the_core(task):
        outbox.put(task)
        until(lambda: not worker._own.empty())

    try:
        with monkeypatch.context() as patch:
            patch.setattr(worker, "_outbox", SimpleNamespace(put=put_and_lose_the_core, get=outbox.get))
            assert worker.perform(WarmUp(None), lambda _: None) == Finished()
        assert budget.held(worker) == 0  # with a claim left over, the next task would never be resumed
        assert worker.perform(WarmUp(None), lambda _: None) == Finished()
    finally:
        worker.stop()
