"""Each family that is converted, small and random, on llama.cpp against transformers in float32."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from engines import loading, readers
from engines.events import Score
from engines.precision_plan import PrecisionPlan
from engines.spec import ModelSpec
from tests.support.helpers import DEMO, REFERENCES

SHAPE = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "max_position_embeddings": 128}
GROUPED = SHAPE | {"num_key_value_heads": 2}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
GRANITE = {
    "attention_multiplier": 0.1,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.5,
    "logits_scaling": 2.0,
}
GEMMA = GROUPED | {
    "head_dim": 32,
    "sliding_window": 16,
    "layer_types": ["sliding_attention", "full_attention"],
}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0, 1.5, 2, 2, 3, 4], "long_factor": [9.0] * 6}
PHI = GROUPED | {"pad_token_id": 0}
IDS = tuple(np.random.default_rng(0).integers(4, 512, 90).tolist())


def saved(folder, kind, settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=512, num_hidden_layers=2, bos_token_id=0, eos_token_id=0, **settings
    )
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for parameter in model.parameters():  # larger than at the start of training, so that every one matters
        parameter.data += torch.randn_like(parameter) * 0.1
    model.save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(DEMO / "pretrain" / name, folder)
    return model


def climbed(spec, cache):
    loading.prepare(spec, cache, None, lambda _: None)
    return PrecisionPlan(spec, cache).choose()


@pytest.mark.long
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("gpt2", {"n_embd": 64, "n_head": 4, "n_positions": 128}),
        (
            "gpt2",
            {"n_embd": 48, "n_head": 2, "n_inner": 50, "n_positions": 100, "tie_word_embeddings": False},
        ),
        ("gpt_neox", SHAPE),
        (
            "gpt_neox",
            SHAPE | {"use_parallel_residual": False, "tie_word_embeddings": True, "rotary_pct": 0.5},
        ),
        ("llama", GROUPED | {"tie_word_embeddings": True}),
        ("llama", GROUPED | {"attention_bias": True, "mlp_bias": True, "head_dim": 32}),
        (
            "llama",
            GROUPED
            | {"rope_parameters": LLAMA3 | {"original_max_position_embeddings": 32, "rope_theta": 500.0}},
        ),
        ("llama", SHAPE | {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 1e4}}),
        ("mistral", GROUPED),
        ("qwen2", GROUPED),
        ("qwen3", GROUPED | {"head_dim": 32}),
        ("gemma3_text", GEMMA | {"query_pre_attn_scalar": 32}),
        (
            "gemma3_text",
            GEMMA | {"final_logit_softcapping": 3.0, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        ),
        ("phi3", PHI | {"max_position_embeddings": 4096, "sliding_window": 2047}),
        (
            "phi3",
            PHI
            | {"max_position_embeddings": 65536, "original_max_position_embeddings": 2048}
            | {"partial_rotary_factor": 0.75, "rope_scaling": LONGROPE},
        ),
        ("granite", GROUPED | GRANITE),
        ("granitemoe", GROUPED | GRANITE | {"num_local_experts": 4, "num_experts_per_tok": 2}),
    ],
)
def test_llama_cpp_computes_what_transformers_does(tmp_path, kind, settings):
    model = saved(tmp_path / "model", kind, settings)
    way, notes = climbed(ModelSpec(tmp_path / "model"), tmp_path)
    engine, ready = loading.load(way)
    assert (ready.runtime, ready.precision, notes) == ("llama.cpp", "float16", ())

    (scored,) = engine.run(Score("", ids=IDS))
    with torch.no_grad():
        expected = model(torch.tensor([IDS])).logits[0, :-1].log_softmax(-1)[range(len(IDS) - 1), IDS[1:]]
    assert expected.std() > 0.3
    assert np.abs(scored.logprobs - expected.numpy()).mean() < 3e-3


@pytest.mark.parametrize(
    ("kind", "settings", "reason"),
    [
        ("gpt2", {"n_embd": 64, "n_head": 4, "activation_function": "relu"}, "activation_function"),
        ("gpt2", {"n_embd": 64, "n_head": 4, "scale_attn_by_inverse_layer_idx": True}, "inverse_layer_idx"),
        (
            "llama",
            SHAPE | {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}},
            "rope_type",
        ),
        ("mistral", GROUPED | {"sliding_window": 16}, "sliding window"),
        (
            "phi3",
            PHI
            | {
                "original_max_position_embeddings": 32,
                "partial_rotary_factor": 0.75,
                "rope_scaling": LONGROPE,
            },
            "change of rotation",
        ),
    ],
)
def test_what_llama_cpp_would_get_wrong_runs_on_torch_and_says_why(tmp_path, kind, settings, reason):
    saved(tmp_path / "model", kind, settings)
    way, (note,) = climbed(ModelSpec(tmp_path / "model"), tmp_path)
    assert way.runtime == "torch" and reason in note
    assert not list(tmp_path.glob("*.gguf"))


@pytest.fixture
def toy(tmp_path):
    shutil.copytree(DEMO / "pretrain" / "checkpoint-3000", tmp_path / "toy")
    return ModelSpec(tmp_path / "toy", tokenizer=DEMO / "pretrain")


def edit(spec, change):
    tensors = load_file(spec.path / "model.safetensors")
    save_file(
        change({name: tensor.float() for name, tensor in tensors.items()}), spec.path / "model.safetensors"
    )


def test_a_tensor_left_over_is_never_dropped(toy, tmp_path):
    edit(toy, lambda tensors: tensors | {"transformer.extra.weight": torch.ones(3)})
    way, (note,) = climbed(toy, tmp_path)
    assert way.runtime == "torch" and "extra.weight" in note


def test_a_weight_that_float16_cannot_hold_is_named(toy, tmp_path):
    name = "transformer.h.1.mlp.c_fc.weight"
    edit(toy, lambda tensors: tensors | {name: tensors[name] * 1e7})
    way, (note,) = climbed(toy, tmp_path)
    assert way.runtime == "torch" and "blk.1.ffn_up.weight has values that float16 cannot hold" in note
    assert not [*tmp_path.glob("*.gguf"), *tmp_path.glob("*.partial")]


def test_a_conversion_belongs_to_its_weights_and_settings(toy, tmp_path):
    first = climbed(toy, tmp_path)[0].converted
    copy = ModelSpec(shutil.copytree(toy.path, tmp_path / "copy"), tokenizer=toy.tokenizer)
    assert climbed(copy, tmp_path)[0].converted == first

    config = json.loads((copy.path / "config.json").read_text())
    (copy.path / "config.json").write_text(json.dumps(config | {"n_head": 6}))
    edit(toy, lambda tensors: {name: tensor * 0.5 for name, tensor in tensors.items()})
    assert len({first, climbed(copy, tmp_path)[0].converted, climbed(toy, tmp_path)[0].converted}) == 3


def test_a_killed_conversion_is_cleared_away(toy, tmp_path):
    (tmp_path / "old.partial").write_bytes(b"GGUF")
    assert climbed(toy, tmp_path)[0].converted.is_file()
    assert not (tmp_path / "old.partial").exists()


@pytest.mark.parametrize("name", ["nanogpt-bpe", "nanogpt-char", "build-nanogpt", "llmc", "small-finest-web"])
def test_every_layout_of_the_gpt2_family_converts(hub_model, tmp_path, name):
    expected = json.loads((REFERENCES / name / "expected.json").read_text())
    path = REFERENCES / name / expected["checkpoint"]
    needs = readers.inspect(ModelSpec(path)).needs_tokenizer
    spec = ModelSpec(path, tokenizer=needs and hub_model(needs), **expected.get("options", {}))
    engine, ready = loading.load(climbed(spec, tmp_path)[0])
    (scored,) = engine.run(Score(expected["text"]))
    assert ready.runtime == "llama.cpp"
    assert np.abs(np.subtract(scored.logprobs, expected["logprobs"])).mean() < 5e-3
