"""The check against float32, and the ways down from a failed one."""

import gc
import shutil
import threading
import weakref
from collections import namedtuple

import pytest
from safetensors.numpy import load_file, save_file

from engines import memory_estimate
from engines.events import Progress
from stepscope.features.evaluate.evaluation import Evaluation
from stepscope.features.evaluate.item_request import ItemOptions
from stepscope.pool.loading import load_check
from stepscope.service.batch import Batch, ReplyRequest
from stepscope.suites.items import Item, Suite
from tests.support.helpers import DEMO, ask, until

pytestmark = [pytest.mark.slow, pytest.mark.torch_workers]


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


def altered(folder, change):
    shutil.copytree(DEMO / "pretrain/checkpoint-3000", folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(DEMO / "pretrain" / name, folder)
    tensors = {
        name: values.astype("float32") for name, values in load_file(folder / "model.safetensors").items()
    }
    change(tensors)
    save_file(tensors, folder / "model.safetensors")
    return str(folder)


def test_a_server_answers_first_and_checks_once(service, home):
    app = service(HOME=home, CHECK=1)
    app.checks.in_background = True
    round_ = ask(app, "demo-3000")
    (answer,) = round_.wait()
    assert (answer.ready.check, len(answer.token_ids)) == ("being checked", 12)
    assert any(
        isinstance(event, Progress) and event.stage == "converting" and event.total for event in round_.events
    )

    (resident,) = app.pool.residents()
    until(lambda: resident.ready.check == "checked")
    assert 0 < resident.ready.kl < 1e-4

    round_ = ask(service(HOME=home, CHECK=1), "demo-3000")
    assert round_.wait()[0].ready.kl == resident.ready.kl
    assert not any(isinstance(event, Progress) and event.stage == "converting" for event in round_.events)
    assert not list(home.rglob("*.kept"))


def test_q8_shows_the_error_that_it_added(service, home):
    (answer,) = ask(service(HOME=home, CHECK=1, options={"precision": "q8"}), "demo-3000").wait()
    assert answer.ready.precision == "Q8_0" and answer.ready.kl > 2e-5
    assert f"{answer.ready.kl:.1e}" in answer.notes[0]


@pytest.fixture
def heavy(monkeypatch):
    """A cap of 100 GB, under which a model is estimated at 60 GB, and so is its check."""
    monkeypatch.setattr(memory_estimate, "LLAMA_OVERHEAD", 60 * 10**9)
    monkeypatch.setattr(memory_estimate, "TORCH_OVERHEAD", 60 * 10**9)
    return {"CHECK": 1, "ram": 100 * 10**9}


def test_a_model_with_no_room_beside_it_makes_way_for_its_check(service, home, heavy):
    app = service(HOME=home, **heavy)
    app.checks.in_background = True
    assert ask(app, "demo-3000").wait()[0].ready.check == "checked"


def test_an_adapter_with_no_room_for_its_check_is_refused_with_the_ways_out(service, home, heavy, project):
    (answer,) = ask(service(HOME=home, sources=(str(project / "out"),), **heavy), "out-10").wait()
    assert "needs about 120 GB of memory while it is checked" in answer.error
    assert "raise `ram`, set STEPSCOPE_CHECK=0 to run it unchecked" in answer.error


def shift_keys(tensors):
    """Attention ignores a shift of every key, but a float16 cache loses their digits."""
    for n in range(4):
        tensors[f"transformer.h.{n}.attn.c_attn.bias"][96:192] += 2000


def evaluated(app):
    suite = Suite("s", tuple(Item(f"{name}:\nI thank you, my good", ("lord",)) for name in ("A", "B")))
    evaluation = Evaluation(suite, app.catalog.registry.runs[0].checkpoints, ItemOptions(4))
    evaluation.run(Batch(app))
    (checkpoint,) = evaluation.checkpoints
    return {result.runtime for result in checkpoint.results.values()}, checkpoint.reused


def test_scores_from_before_a_failed_check_are_never_kept_or_reused(service, home, tmp_path):
    sources = (altered(tmp_path / "model", shift_keys),)
    assert evaluated(service(HOME=home, CHECK=0, sources=sources)) == ({"llama.cpp"}, 0)
    app = service(HOME=home, CHECK=1, sources=sources)
    app.checks.in_background = True
    assert evaluated(app) == ({"torch"}, 0)
    assert evaluated(again := service(HOME=home, CHECK=1, sources=sources)) == ({"torch"}, 2)
    assert not again.pool.residents()


def test_loads_that_wait_for_one_check_hold_no_thread_or_memory_and_all_get_its_verdict(service, home):
    def loads():
        return {thread for thread in threading.enumerate() if thread.name == "load"}

    def still_held():
        gc.collect()
        return len(loaded)

    app, others, answers = service(HOME=home, CHECK=1), loads(), []
    loaded = weakref.WeakSet()
    app.checks.in_background = True
    with app.checks.reference_lock:
        for _ in range(4):
            answers += ask(app, "demo-3000", max_tokens=2).wait()
            until(lambda: not any(resident.leases for resident in app.pool.residents()))
            loaded.update(app.pool.residents())
            assert app.unload("demo-3000", "")
        until(lambda: len(loads() - others) == 1, 10)
        until(lambda: still_held() == 1, 10)  # the first, whose thread makes the check
    assert [app.checks.final_ready(answer.ready).result(120).check for answer in answers] == ["checked"] * 4


def test_saving_over_a_checkpoint_during_its_check_condemns_nothing(service, home, tmp_path):
    app = service(HOME=home, CHECK=1, sources=(altered(tmp_path / "model", lambda _: None),))
    app.checks.in_background = True
    with app.checks.reference_lock:  # float32 is loaded only after this
        (answer,) = ask(app, app.catalog.registry.runs[0].checkpoints[0].id).wait()
        shutil.copy(DEMO / "pretrain/checkpoint-30/model.safetensors", tmp_path / "model")
    assert app.checks.final_ready(answer.ready).result().check == "not checked"
    assert not list(home.rglob("*float16-*.json"))


@pytest.mark.parametrize(("change", "kept"), [(lambda _: None, 1), (shift_keys, 0)], ids=["sound", "astray"])
def test_what_is_answered_ahead_of_a_check_is_kept_only_if_it_passes(
    service, home, tmp_path, monkeypatch, change, kept
):
    monkeypatch.setattr(load_check, "TINY", 0)  # so that the reference is warmed up during the conversion
    app = service(HOME=home, CHECK=1, sources=(altered(tmp_path / "model", change),))
    app.checks.in_background = True
    entry, request = app.entries[0], ReplyRequest("Once", max_tokens=4)
    with app.checks.reference_lock:
        Batch(app).answer_ahead(entry, [request], lambda _: None)
        (resident,) = app.pool.residents()
        assert resident.ready.check == "being checked"
        verdict = app.checks.final_ready(resident.ready)
    is_stored = threading.Event()
    verdict.add_done_callback(lambda _: is_stored.set())  # it is called after the batch's own
    until(is_stored.is_set)
    (outcome,) = Batch(app).run([(entry, [request])])
    assert outcome.reused == kept


def test_answers_are_kept_though_the_check_ends_in_the_middle_of_them(service, home, tmp_path):
    app = service(HOME=home, CHECK=1, sources=(altered(tmp_path / "model", lambda _: None),))
    app.checks.in_background = True

    class TwoSteps(ReplyRequest):
        def steps(self, target):
            yield from super().steps(target)
            (resident,) = app.pool.residents()
            assert resident.ready.check == "being checked"
            app.checks.reference_lock.release()
            assert app.checks.final_ready(resident.ready).result(120)
            return (yield from super().steps(target))

    app.checks.reference_lock.acquire()
    Batch(app).answer_ahead(app.entries[0], [TwoSteps("Once", max_tokens=4)], lambda _: None)
    (outcome,) = Batch(app).run([(app.entries[0], [ReplyRequest("Once", max_tokens=4)])])
    assert outcome.reused == 1


def test_a_conversion_that_strays_is_replaced_by_torch(service, home, tmp_path):
    app = service(HOME=home, CHECK=1, sources=(altered(tmp_path / "model", shift_keys),))
    app.checks.in_background = True
    model = app.catalog.registry.runs[0].checkpoints[0].id
    assert ask(app, model).wait()[0].ready.runtime == "llama.cpp"
    ready = until(
        lambda: next((r.ready for r in app.pool.residents() if r.ready and r.ready.runtime == "torch"), None)
    )
    assert "strayed from float32" in ready.notes[0]
    assert not list(home.rglob("*.gguf"))


def test_overflow_is_found_before_the_first_reply(service, home, tmp_path):
    def enlarge_values(tensors):  # the same function, with activations past float16's range
        tensors["transformer.h.0.attn.c_attn.weight"][:, 192:] *= 1e5
        tensors["transformer.h.0.attn.c_attn.bias"][192:] *= 1e5
        tensors["transformer.h.0.attn.c_proj.weight"] /= 1e5

    app = service(HOME=home, CHECK=1, sources=(altered(tmp_path / "model", enlarge_values),))
    app.checks.in_background = True
    (answer,) = ask(app, app.catalog.registry.runs[0].checkpoints[0].id).wait()
    assert (answer.ready.runtime, len(answer.token_ids)) == ("torch", 12)
    assert "overflowed" in answer.notes[0]


def test_a_damaged_conversion_is_made_again(service, home):
    (before,) = ask(service(HOME=home), "demo-3000").wait()
    (converted,) = home.rglob("*.gguf")
    data = converted.read_bytes()
    converted.unlink()
    converted.write_bytes(data[: len(data) // 2])
    (after,) = ask(service(HOME=home), "demo-3000").wait()
    assert (after.ready.runtime, after.token_ids) == ("llama.cpp", before.token_ids)
    assert converted.read_bytes() == data


def test_with_no_room_for_a_conversion_torch_runs_it(service, home, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "total free")(10**12, 10**9))
    (answer,) = ask(service(HOME=home), "demo-3000").wait()
    assert answer.ready.runtime == "torch" and "no room on the disk" in answer.notes[0]


def test_real_pythia_passes_on_llama_cpp(service, home, hub_model):
    app = service(HOME=home, CHECK=1, sources=(str(hub_model("EleutherAI/pythia-70m")),))
    (answer,) = ask(app, app.catalog.registry.runs[0].checkpoints[0].id).wait()
    assert (answer.ready.runtime, answer.ready.check) == ("llama.cpp", "checked")
    assert answer.ready.kl < 1e-4
    shutil.rmtree(home)
