"""A run on a family that llama.cpp does not run: one torch worker, for a batch and for panes alike."""

import json
import threading

import pytest

from engines.devices import Hardware
from engines.precision_plan import PrecisionPlan
from engines.spec import ModelSpec
from engines.verdict import OVERFLOWED
from stepscope.service.batch import Batch, ReplyRequest
from stepscope.service.batch.backends import engine
from stepscope.service.batch.store import MemoryStore
from tests.engines.readers import builders
from tests.engines.runtimes.torch.test_engine import save_adapter, text_model
from tests.support import tiny
from tests.support.helpers import ask

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("lfm2"), text_model("lfm2")
    builders.transformers_folder(folder / "base", model)
    builders.transformers_folder(folder / "llama", builders.tiny_model().bfloat16())
    builders.transformers_folder(folder / "float32", text_model("lfm2").float())
    adapters = {f"run/checkpoint-{step}": {} for step in (1, 2, 3)} | {
        "head": {"modules_to_save": ["lm_head"]}
    }
    for seed, (name, more) in enumerate(adapters.items()):
        save_adapter(model, folder / name, seed, target_modules="all-linear", **more)
        builders.byte_tokenizer(folder / name, None)
        tiny.edit(folder / name / "adapter_config.json", base_model_name_or_path=str(folder / "base"))
    return folder


CPU, OLD_CPU = Hardware(bfloat16=True), Hardware()
T4, H100 = Hardware("cuda", memory=16 << 30), Hardware("cuda", bfloat16=True, memory=80 << 30, llama="gpu")


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "found", "options", "wanted"),
    [
        ("run/checkpoint-1", CPU, {}, ("torch", "bfloat16", True)),
        ("run/checkpoint-1", OLD_CPU, {}, ("torch", "float16", True)),
        ("run/checkpoint-1", T4, {}, ("torch", "float16", True)),
        ("run/checkpoint-1", CPU, {"precision": "float16"}, ("torch", "float16", True)),
        ("head", CPU, {}, ("torch", "bfloat16", False)),
        ("float32", H100, {}, ("torch", "float16", False)),  # bfloat16 would round its weights
        ("llama", CPU, {}, ("llama.cpp", "float16", False)),
        ("llama", OLD_CPU, {"is_for_batches": True}, ("llama.cpp", "float16", False)),
        ("llama", Hardware(llama="absent"), {}, ("torch", "float16", False)),
        ("llama", T4, {}, ("torch", "float16", False)),
        ("llama", H100, {}, ("llama.cpp", "float16", False)),
        ("llama", H100, {"is_for_batches": True}, ("torch", "bfloat16", False)),
    ],
)
def test_the_plan_suits_the_hardware(folder, tmp_path, name, found, options, wanted):
    base = folder / "base" if (folder / name / "adapter_config.json").exists() else None
    backend, notes = PrecisionPlan(
        ModelSpec(folder / name, base=base, found=found, **options), tmp_path
    ).choose()
    assert (backend.runtime, backend.precision, backend.shares_base) == wanted
    assert notes == (("It runs on a copy of its base: it changes lm_head.weight.",) if name == "head" else ())


def test_adapters_follow_their_base_into_a_truer_precision(folder, tmp_path):
    base = PrecisionPlan(ModelSpec(folder / "base", found=CPU), tmp_path)
    base.identity.weights()
    for precision in ("float16", "float32"):
        base.record(base.choose()[0], OVERFLOWED)
        spec = ModelSpec(folder / "run/checkpoint-1", base=folder / "base", found=CPU)
        backend, notes = PrecisionPlan(spec, tmp_path).choose()
        assert (backend.precision, backend.shares_base) == (precision, True)
        assert notes[-1].startswith(f"It runs in {precision}, not ")


@pytest.mark.slow
@pytest.mark.torch_workers
def test_a_checked_run_is_one_worker_that_has_all_its_checkpoints_at_once(
    service, folder, tmp_path, monkeypatch
):
    app = service(sources=(str(folder / "run"),), max_resident=1, HOME=tmp_path, CHECK=1)
    entries = [entry for entry in app.entries if entry.id.startswith("run")]
    entries[1] = app.entry("run-3@0.5")
    meeting, run = threading.Barrier(len(entries)), engine.EngineSession._run_at_once

    def run_once_all_are_here(*arguments):
        meeting.wait(120)
        run(*arguments)

    monkeypatch.setattr(engine.EngineSession, "_run_at_once", run_once_all_are_here)
    requests = [ReplyRequest(f"Question {n}", seed=n, max_tokens=6) for n in range(6)]
    outcomes = Batch(app, MemoryStore()).run([(entry, requests) for entry in entries])
    assert [outcome.failure for outcome in outcomes] == [None] * 4
    assert len({tuple(outcome[one].text for one in requests) for outcome in outcomes}) == 4
    (verdict,) = app.catalog.native_folder.glob("*-at-*-stacked-*.json")  # the strength's own
    assert json.loads(verdict.read_text())["failure"] is None

    plain, loud = (
        ask(app, "run-3", prompt="Hi", max_tokens=8, temperature=0, exaggerate=strength).wait()[0]
        for strength in (0, 4)
    )
    assert (plain.ready.runtime, plain.ready.check) == ("torch", "checked")
    assert loud.error is None
    assert loud.token_ids != plain.token_ids
    assert (len({resident.worker.pid for resident in app.pool.residents()}), app.pool.evictions) == (1, 0)
