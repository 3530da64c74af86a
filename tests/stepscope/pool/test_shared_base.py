"""One worker for a base and all of its adapters, in a real service."""

import shutil

import gguf
import numpy as np
import pytest
from peft import PeftModel
from safetensors.numpy import load_file, save_file

from engines.errors import UserError
from engines.events import Generate, Sampling
from stepscope.pool.scheduling import pool
from stepscope.service import status
from tests.support import tiny
from tests.support.helpers import Following, ask, ask_endlessly, until
from tests.support.lora_run import STEPS

pytestmark = pytest.mark.long

ADAPTERS = [f"out-{step}" for step in STEPS]
PROMPT = tuple(range(10, 90))  # long enough for its start to be reused


def expected(project, step):
    model = (
        PeftModel.from_pretrained(tiny.llama(), project / f"out/checkpoint-{step}") if step else tiny.llama()
    )
    return tiny.greedy(model, PROMPT, 6)


def greedy(app, *models, blind=False):
    request = Generate("", Sampling(6, temperature=0), prompt_ids=PROMPT)
    answers = Following(app.launch([(app.entry(model), request) for model in models], blind=blind)).wait()
    until(lambda: not any(resident.leases for resident in app.pool.residents()))
    return [answer.error or answer.token_ids for answer in answers]


def outline(app):
    return {base["id"]: [one["id"] for one in base["adapters"]] for base in status.telemetry(app)["resident"]}


@pytest.fixture
def app(service, project):
    return service(sources=(str(project / "out"),), max_resident=1)


@pytest.fixture
def copy(project, tmp_path):
    return shutil.copytree(project, tmp_path / "project")


def test_a_run_is_one_worker_and_no_prefix_crosses_adapters(app, project):
    wanted = {
        model: expected(project, step)
        for model, step in zip(["out-base", *ADAPTERS], [0, *STEPS], strict=True)
    }
    assert len(set(map(tuple, wanted.values()))) == 5
    assert greedy(app, *wanted) == list(wanted.values())
    for model in [*wanted, *reversed(wanted)]:  # each finds the same prompt in a slot that another filled
        assert greedy(app, model) == [wanted[model]]
    assert {base: sorted(under) for base, under in outline(app).items()} == {"base@base": sorted(wanted)}
    assert (len({r.worker.pid for r in app.pool.residents()}), app.pool.evictions) == (1, 0)
    assert {model["state"] for model in status.models(app) if model["run"] == "out"} == {"ready"}

    first, last = ask(app, "out-base", "out", prompt="Hi").wait()
    assert first.started.prompt == last.started.prompt == "[user]\nHi</s>\n[assistant]\n"

    assert ask(app, "demo-100").wait()[0].token_ids and outline(app) == {"demo-100": []}
    assert greedy(app, "out-20") == [wanted["out-20"]]
    assert app.unload("base@base") and not app.pool.residents()


def test_a_base_on_offer_is_that_same_worker(service, project):
    app = service(sources=(str(project / "base"), str(project / "out")))
    base = app.entries[0].id
    assert greedy(app, "out-10", base) == [expected(project, 10), expected(project, 0)]
    assert outline(app) == {base: ["out-10"]}


def test_four_panes_stream_at_once_and_fairly(service, project):
    app = service(sources=(str(project / "out"),), options={"kind": "completer"})
    greedy(app, *ADAPTERS)
    round_ = ask_endlessly(app, *ADAPTERS, visitor="a")
    until(lambda: min(len(answer.token_ids) for answer in round_.answers) > 1500)
    counts = [len(answer.token_ids) for answer in round_.answers]
    with pytest.raises(UserError, match="in use"):
        app.unload("base@base")
    round_.stream.cancel()
    assert max(counts) < 3 * min(counts) and not any(answer.error for answer in round_.wait())


def test_adapters_are_bounded_and_the_least_recently_used_goes(app, project, monkeypatch):
    monkeypatch.setattr(pool, "MAX_ADAPTERS", 2)
    for model in ("out-10", "out-20", "out-10", "out-30"):
        greedy(app, model)
    assert (outline(app), app.pool.evictions) == ({"base@base": ["out-10", "out-30"]}, 1)
    assert greedy(app, *ADAPTERS) == [expected(project, step) for step in STEPS]
    assert app.unload(outline(app)["base@base"][0]) and len(outline(app)["base@base"]) == 1


def test_a_killed_worker_takes_its_adapters_and_they_come_back(app, project):
    greedy(app, "out-10", "out-20")
    app.pool.residents()[0].family[0].worker._process.kill()
    until(lambda: not app.pool.residents())
    assert greedy(app, "out-20") == [expected(project, 20)]


def test_a_blind_round_shows_neither_its_adapters_nor_their_base(app):
    greedy(app, "out-10", blind=True)
    assert outline(app) == {}
    greedy(app, "out-20")
    assert outline(app) == {"base@base": ["out-20"]}


def test_an_overwritten_adapter_is_loaded_again_on_the_same_base(service, copy):
    app = service(sources=(str(copy / "out"),))
    greedy(app, "out-10")
    pid = app.pool.residents()[0].worker.pid
    shutil.copy(copy / "out/checkpoint-30/adapter_model.safetensors", copy / "out/checkpoint-10")
    assert greedy(app, "out-10") == [expected(copy, 30)]
    assert {resident.worker.pid for resident in app.pool.residents()} == {pid}


@pytest.mark.slow
@pytest.mark.torch_workers
def test_an_adapter_follows_its_base_onto_torch_and_says_why(service, project, tmp_path, monkeypatch):
    full = shutil.disk_usage(tmp_path)._replace(total=10**12, free=10**9)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    (answer,) = ask(service(sources=(str(project / "out"),), HOME=tmp_path / "home"), "out-10").wait()
    assert answer.ready.runtime == "torch"
    assert (
        "It runs on torch, not llama.cpp: there is no room on the disk for a converted copy." in answer.notes
    )


def test_an_adapter_that_overflows_spoils_no_other(service, copy):
    file = copy / "out/checkpoint-10/adapter_model.safetensors"
    save_file({name: values * 3e3 for name, values in load_file(file).items()}, file)
    app = service(sources=(str(copy / "out"),))
    greedy(app, "out-20")
    assert "overflowed" in greedy(app, "out-10")[0]
    assert greedy(app, *ADAPTERS[1:], "out-base") == [expected(copy, step) for step in (*STEPS[1:], 0)]


@pytest.mark.slow
@pytest.mark.parametrize("serving", [True, False], ids=["server", "command"])
@pytest.mark.torch_workers
def test_float32_is_loaded_once_for_the_whole_run(service, project, tmp_path, monkeypatch, serving):
    # Nobody asks for this run, so no check waits for it.
    other = shutil.copytree(project / "out", tmp_path / "other")
    for file in other.rglob("adapter_config.json"):
        tiny.edit(file, lora_alpha=3, base_model_name_or_path=str(project / "base"))
    app, started = service(sources=(str(project / "out"), str(other)), HOME=tmp_path / "home", CHECK=1), []
    app.checks.in_background, start = serving, app.supervisor.start_worker
    monkeypatch.setattr(
        app.supervisor, "start_worker", lambda *a, **k: started.append(start(*a, **k)) or started[-1]
    )
    for model in ["out-base", *ADAPTERS]:
        (answer,) = ask(app, model).wait()
        checked = app.checks.final_ready(answer.ready).result(120)
        assert (checked.check, checked.runtime) == ("checked", "llama.cpp") and 0 < checked.kl < 1e-4
    assert len(started) == 3  # to convert the base, to run it, and for float32
    assert [bool(worker.failure) for worker in started] == [True, False, True]
    assert len(list(tmp_path.rglob("*.gguf"))) == 1 and not list(tmp_path.rglob("*.kept"))


def test_a_gguf_adapter_goes_on_its_gguf_base(service, project, tmp_path, hub_model):
    from scripts import llama_tools

    base = llama_tools.converted("HuggingFaceTB/SmolLM2-135M-Instruct")
    for name, size in (("none", 0), ("some", 0.3)):
        writer, random = gguf.GGUFWriter(tmp_path / f"{name}.gguf", "llama"), np.random.default_rng(0)
        writer.add_type("adapter"), writer.add_string("adapter.type", "lora")
        writer.add_tensor("blk.0.attn_v.weight.lora_a", random.normal(0, 0.3, (4, 576)).astype("float32"))
        writer.add_tensor("blk.0.attn_v.weight.lora_b", random.normal(0, size, (192, 4)).astype("float32"))
        writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
        writer.close()
    (refusal,) = greedy(service(sources=(str(tmp_path),)), "some")
    assert "LoRA adapter in GGUF" in refusal and "Set `base`" in refusal
    app = service(sources=(str(tmp_path),), options={"base": str(base)})
    before, none, some = greedy(app, *(entry.id for entry in app.registry.runs[0].checkpoints))
    assert before == none != some and len(some) == 6
    assert list(outline(app).values()) in ([["none", "some"]], [["some", "none"]])


def test_replies_that_change_slots_keep_their_context(service, project):
    app = service(sources=(str(project / "out"),), slots=6)
    asked = [(PROMPT[: 70 - 9 * n], 2 if n % 2 else 14) for n in range(6)]
    jobs = [
        (app.entry("out-base"), Generate("", Sampling(n, temperature=0), prompt_ids=ids)) for ids, n in asked
    ]
    written = [answer.token_ids for answer in Following(app.launch(jobs)).wait()]
    assert written == [tiny.greedy(tiny.llama(), ids, count) for ids, count in asked]
