"""Each kind of adapter on llama.cpp, against PEFT in float32, and the check that says so."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from engines import loading
from engines.convert import adapter as adapter_module
from engines.events import Score
from engines.precision_plan import PrecisionPlan
from engines.reference.measuring import Reference
from engines.reference.passes import Passes
from engines.spec import ModelSpec
from engines.verdict import judged
from tests.engines.convert.test_families import GEMMA, GROUPED, SHAPE, climbed, saved
from tests.engines.runtimes.torch.test_lora_options import OPTIONS
from tests.support import tiny

pytestmark = pytest.mark.filterwarnings("ignore")
IDS = (3, 60, *np.random.default_rng(0).integers(0, 250, 100).tolist())
SHARED = ("patterns", "all linear", "one layer", "orthogonal", "gaussian")
ON_TORCH = {
    "replicated layers": "layer_replication",
    "activated": "alora_invocation_tokens",
    "parameters": "target_parameters",
    "bias": "bias",  # this base has none to add it to
    "pissa": "pissa",
    "olora": "olora",
}


def loaded(spec, cache):
    """The backend, its notes, and a function that scores on it."""
    backend, notes = PrecisionPlan(spec, cache).choose()
    if backend.shares_base:
        base, _ = loading.load(climbed(ModelSpec(spec.weights_path), cache)[0])
        adapter, _ = loading.attach(base, backend)
    else:
        backend, notes = climbed(spec, cache)
        base, adapter = loading.load(backend)[0] if backend.converted else None, None
    return backend, notes, lambda **more: next(base.run(Score("", ids=IDS, **more), adapter))


def logprobs(model):
    with torch.no_grad():
        logits = model(input_ids=torch.tensor([IDS])).logits[0, :-1]
    return logits.log_softmax(-1)[range(len(IDS) - 1), IDS[1:]].numpy()


def by_peft(base, *adapters):
    model = AutoModelForCausalLM.from_pretrained(base)
    for lower in adapters[:-1]:
        model = PeftModel.from_pretrained(model, lower).merge_and_unload()
        vars(model).pop("peft_config", None)
    return logprobs(PeftModel.from_pretrained(model, adapters[-1]) if adapters else model)


def verdict(backend, score, kept, reference=None):
    scored = score(keep=kept)
    measured = (reference or Reference()).measure(backend, scored.token_ids, scored.start, kept)
    return judged(backend, measured), measured


@pytest.mark.long
@pytest.mark.parametrize("tied", [False, True], ids=["untied", "tied"])
@pytest.mark.parametrize("name", [*OPTIONS, "head"])
def test_each_option_takes_the_fastest_way_that_is_true(tmp_path, name, tied):
    base, options = tiny.save(tiny.llama(tied=tied), tmp_path / "base"), OPTIONS.get(name)
    model = tiny.lora(tiny.llama(tied=tied), base, **options or {"target_modules": ["lm_head"]})
    tiny.train(model).save_pretrained(
        tmp_path / "adapter", save_embedding_layers=name not in (*SHARED, "head")
    )
    backend, notes, score = loaded(ModelSpec(tmp_path / "adapter", base=base), tmp_path)
    if name in ON_TORCH:
        assert backend.runtime == "torch" and ON_TORCH[name] in notes[0]
        return
    shares = name in SHARED or (name == "head" and not tied)
    assert (backend.runtime, backend.shares_base) == ("llama.cpp", shares), notes
    assert shares or "merged into a copy of its base: llama.cpp cannot apply" in notes[0]
    wanted = by_peft(base, tmp_path / "adapter")
    assert np.abs(wanted - by_peft(base)).mean() > 0.002 or "tokens" in name
    assert np.abs(score().logprobs - wanted).max() < 0.03
    assert verdict(backend, score, tmp_path / "kept")[0].failure is None


@pytest.mark.long
@pytest.mark.parametrize("dora", [False, True], ids=["lora", "dora"])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("gpt2", {"n_embd": 64, "n_head": 4, "n_positions": 128}),
        ("gpt_neox", SHAPE),
        ("llama", GROUPED | {"attention_bias": True, "head_dim": 32}),
        ("qwen3", GROUPED | {"head_dim": 32}),
        ("gemma3_text", GEMMA),
        ("phi3", GROUPED | {"pad_token_id": 0}),
    ],
)
def test_every_linear_layer_of_each_family(tmp_path, kind, settings, dora):
    model = saved(base := tmp_path / "base", kind, settings)
    tiny.train(tiny.lora(model, base, target_modules="all-linear", use_dora=dora)).save_pretrained(
        tmp_path / "a"
    )
    backend, _, score = loaded(ModelSpec(tmp_path / "a", base=base), tmp_path)
    assert (backend.runtime, backend.shares_base) == ("llama.cpp", not dora)
    wanted = by_peft(base, tmp_path / "a")
    assert np.abs(score().logprobs - wanted).mean() < 4e-3 < 0.1 < np.abs(by_peft(base) - wanted).mean()


@pytest.mark.long
@pytest.mark.parametrize("dora", [False, True], ids=["lora", "dora"])
def test_a_stack_of_adapters(tmp_path, dora):
    base = tiny.save(tiny.llama(), tmp_path / "base")
    for seed, name in enumerate(("sft", "dpo")):
        model = tiny.lora(tiny.llama(), base, use_dora=dora and not seed, r=2 + seed)
        tiny.train(model, seed).save_pretrained(tmp_path / name)
    backend, _, score = loaded(ModelSpec(tmp_path / "dpo", base=tmp_path / "sft", deeper=(base,)), tmp_path)
    assert (backend.runtime, backend.shares_base) == ("llama.cpp", not dora)
    assert np.abs(score().logprobs - by_peft(base, tmp_path / "sft", tmp_path / "dpo")).max() < 0.03
    assert verdict(backend, score, tmp_path / "kept")[0].failure is None


def test_a_missing_layer_is_left_for_peft_to_name(tmp_path):
    base = tiny.save(tiny.llama(), tmp_path / "base")
    tiny.lora(tiny.llama(), base).save_pretrained(tmp_path / "a")
    tiny.edit(tmp_path / "a/adapter_config.json", target_modules=["q_proj", "k_proj", "v_proj"])
    backend, (note,), _ = loaded(ModelSpec(tmp_path / "a", base=base), tmp_path)
    assert backend.runtime == "torch" and "k_proj" in note


MISTAKES = {
    "none": lambda placed: placed,
    "dropped": lambda placed: [(at, rows, replace(one, scale=0)) for at, rows, one in placed],
    "a fifth too weak": lambda placed: [
        (at, rows, replace(one, scale=0.8 * one.scale)) for at, rows, one in placed
    ],
    "rows in the wrong order": lambda placed: [
        (at, r._replace(reorder=np.asarray), one) for at, r, one in placed
    ],
}


@pytest.mark.long
@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_check_finds_a_mistake_far_below_the_limit_on_kl(tmp_path, monkeypatch, mistake):
    base, model = tiny.save(tiny.llama(), tmp_path / "base"), tiny.lora(tiny.llama(), tmp_path / "base")
    for name, weight in tiny.train(model).named_parameters():
        weight.data *= 0.01 if "lora_B" in name else 1
    model.save_pretrained(tmp_path / "a")
    right = adapter_module._b
    monkeypatch.setattr(adapter_module, "_b", lambda placed, height: right(MISTAKES[mistake](placed), height))
    backend, _, score = loaded(ModelSpec(tmp_path / "a", base=base), tmp_path)
    found, _ = verdict(backend, score, tmp_path / "kept")
    assert found.kl < 5e-4
    assert found.failure is None if mistake == "none" else "of the change" in found.failure


@pytest.mark.long
def test_a_base_is_run_once_for_all_its_adapters_and_none_leaves_a_trace(tmp_path, monkeypatch):
    base, reference, runs = tiny.save(tiny.llama(), tmp_path / "base"), Reference(), []
    run_base = Passes.without_adapter
    monkeypatch.setattr(Passes, "without_adapter", lambda *given: runs.append(1) or run_base(*given))
    for name in ("all linear", "tables saved", "dora", "patterns"):
        tiny.train(tiny.lora(tiny.llama(), base, **OPTIONS[name])).save_pretrained(tmp_path / name)
        backend, _, score = loaded(ModelSpec(tmp_path / name, base=base), tmp_path)
        found, measured = verdict(backend, score, tmp_path / f"{name}.kept", reference)
        assert found.failure is None and measured.effect.share == pytest.approx(1, abs=0.01)
    assert len(runs) == 1
