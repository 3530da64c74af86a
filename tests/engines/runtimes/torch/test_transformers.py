"""transformers folders and LoRA adapters, against the libraries' own way of running them."""

import json
import shutil

import pytest
import safetensors.torch
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from engines.errors import ModelError, Overflow
from engines.readers import fingerprint, inspect, read
from engines.runtimes.base import Chunk
from engines.spec import ModelSpec
from tests.engines.readers import builders
from tests.engines.runtimes.torch.running import (
    IDS,
    all_logits,
    assert_cache_changes_nothing,
    assert_close,
    greedy,
    logits_of,
    opened,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

USUAL = ("gpt_neox", "granite", "llama", "nanochat", "olmo", "olmo2", "phi", "phi3", "qwen3", "smollm3")
UNUSUAL = {
    "ministral": {"head_dim": 8},
    "mistral": {"sliding_window": 8},
    "gemma2": {"sliding_window": 8, "head_dim": 8},
    "granitemoe": {"num_local_experts": 4, "num_experts_per_tok": 2},
    "mixtral": {"num_local_experts": 4, "num_experts_per_tok": 2},
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 8, "sliding_window": 8},
    "mamba": {"state_size": 4},
    "mamba2": {"num_heads": 8, "head_dim": 8, "n_groups": 1, "state_size": 4},  # its config holds an infinity
    "qwen2": {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1},
    "olmo3": {"sliding_window": 8},
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32},
}


def edit_weights(path, change):
    state = safetensors.torch.load(path.read_bytes())
    change(state)
    safetensors.torch.save_file(state, path)


@pytest.mark.long
@pytest.mark.parametrize("kind", sorted({*USUAL, *UNUSUAL}))
def test_each_architecture(tmp_path, kind):
    model = builders.tiny_model(kind, **UNUSUAL.get(kind, {}))
    builders.transformers_folder(tmp_path, model)
    runtime, wanted = opened(tmp_path), logits_of(model, IDS[:24])
    assert_close(all_logits(runtime, IDS[:24]), wanted)
    assert assert_cache_changes_nothing(runtime, 24) == (0 if "mamba" in kind else 19)
    narrow = all_logits(opened(tmp_path, precision="float16"), IDS[:24])
    assert 0 < abs(narrow - wanted).mean() < 5e-3


@pytest.mark.parametrize(
    ("kind", "settings", "passes"),
    [
        ("llama", {}, [2]),
        ("granitemoe", UNUSUAL["granitemoe"], [2]),
        ("mamba", UNUSUAL["mamba"], [1, 1]),
    ],
)
def test_a_step_runs_only_the_new_ids_and_visitors_share_a_pass(tmp_path, kind, settings, passes):
    builders.transformers_folder(tmp_path, builders.tiny_model(kind, **settings))
    runtime, embedded, projected = opened(tmp_path, precision="float16"), [], []
    module = runtime.model.module
    module.lm_head.register_forward_hook(lambda _, inputs, __: projected.append(inputs[0].shape[1]))
    runtime.forward([Chunk(0, IDS[:20], 1), Chunk(3, IDS[5:12], 1)])
    assert projected == [1, 1]
    module.get_input_embeddings().register_forward_hook(lambda _, ids, __: embedded.append(ids[0].numel()))
    runtime.forward([Chunk(0, [7], 1), Chunk(3, [8], 1)])
    assert embedded == passes


def test_the_cache_is_written_in_place(tmp_path):
    runtime = opened(builders.transformers_folder(tmp_path))
    places = set()
    for token in IDS[:9]:
        runtime.forward([Chunk(0, [token], 1)])
        places.add(runtime.model.cache.cache.layers[0].stores[0].data_ptr())
    assert len(places) == 1


@pytest.mark.parametrize("name", ["model.embed_tokens.weight", "model.layers.0.mlp.up_proj.weight"])
def test_float16_says_when_it_overflows(tmp_path, name):
    edit_weights(
        builders.transformers_folder(tmp_path) / "model.safetensors", lambda s: s[name][9].fill_(1e6)
    )
    with pytest.raises(Overflow):
        opened(tmp_path, precision="float16")


@pytest.mark.parametrize("repository", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_greedy_text_equals_generate(hub_model, repository):
    folder = hub_model(repository)
    theirs, text = AutoTokenizer.from_pretrained(folder), "Why is the sea salty?"
    if theirs.chat_template:
        turns = [{"role": "user", "content": text}]
        text = theirs.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
    ids = read(ModelSpec(folder)).tokenizer.encode(text, special=True)
    assert ids == theirs.encode(text)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    wanted = model.generate(torch.tensor([ids]), max_new_tokens=16, do_sample=False)[0, len(ids) :].tolist()
    assert greedy(opened(folder), ids, len(wanted)) == wanted


@pytest.mark.long
@pytest.mark.parametrize("layout", ["sharded", "bfloat16", "bin", "legacy bin", "compiled", "old buffers"])
def test_ways_of_saving(tmp_path, layout):
    model = builders.tiny_model("gpt2").to(torch.bfloat16 if layout == "bfloat16" else torch.float32)
    builders.transformers_folder(tmp_path, model, max_shard_size="40KB" if layout == "sharded" else "1GB")
    if layout not in ("sharded", "bfloat16"):
        (tmp_path / "model.safetensors").unlink()
        state = {("_orig_mod." if layout == "compiled" else "") + k: v for k, v in model.state_dict().items()}
        if layout == "old buffers":
            state["transformer.h.0.attn.bias"] = torch.ones(1, 1, 96, 96, dtype=torch.bool)
            state["transformer.h.0.attn.masked_bias"] = torch.tensor(-1e4)
        torch.save(
            state, tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=layout != "legacy bin"
        )
    assert_close(all_logits(opened(tmp_path), IDS[:9]), logits_of(model.float(), IDS[:9]))


def test_overwriting_the_file_leaves_a_loaded_model_alone(tmp_path):
    runtime = opened(builders.transformers_folder(tmp_path))
    before = all_logits(runtime, IDS[:9])
    (tmp_path / "model.safetensors").write_bytes(b"")
    assert_close(all_logits(runtime, IDS[:9]), before, 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("model.norm.weight"), "missing: model.norm.weight"),
        (lambda state: state.pop("lm_head.weight"), "missing: lm_head.weight"),
        (lambda state: state.update({"model.extra": torch.ones(2)}), "left over: model.extra"),
        (lambda state: state.update({"model.norm.weight": torch.ones(5)}), r"model.norm.weight is \(5,\)"),
    ],
)
def test_no_weight_is_random_or_dropped(tmp_path, change, message):
    edit_weights(builders.transformers_folder(tmp_path) / "model.safetensors", change)
    with pytest.raises(ModelError, match=message):
        opened(tmp_path)


@pytest.mark.parametrize("kind", ["homemade", "t5", "llama"])
def test_code_in_the_folder_never_runs(tmp_path, kind):
    config = builders.transformers_folder(tmp_path) / "config.json"
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    own = {"model_type": kind, "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    config.write_text(json.dumps(json.loads(config.read_text()) | own))
    with pytest.raises(ModelError, match=r"needs the code that comes with it.*trust_remote_code"):
        opened(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.long
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("llama", {}),
        ("gpt2", {}),  # whose matrices are stored transposed
        ("llama", {"target_modules": "all-linear", "use_dora": True, "use_rslora": True}),
        ("llama", {"modules_to_save": ["lm_head"], "rank_pattern": {"v_proj": 2}}),
        ("gpt2", {"target_modules": ["c_attn", "lm_head"]}),  # the head is tied to the embedding
        ("llama", {"added_rows": 7}),
    ],
)
def test_lora(tmp_path, kind, settings):
    base = builders.transformers_folder(tmp_path / "base", builders.tiny_model(kind))
    wanted = logits_of(builders.lora_adapter(tmp_path / "lora", base, **settings), IDS[:12])
    assert_close(all_logits(opened(tmp_path / "lora", base=base), IDS[:12]), wanted)
    assert_close(
        all_logits(opened(tmp_path / "lora", base=base, precision="float16"), IDS[:12]), wanted, 5e-2
    )


@pytest.fixture
def adapter(tmp_path):
    builders.lora_adapter(tmp_path / "lora", builders.transformers_folder(tmp_path / "base"))
    return tmp_path / "lora"


def test_an_adapter_asks_for_its_base(adapter, tmp_path):
    facts = inspect(ModelSpec(adapter))
    assert (facts.format, facts.needs_base) == ("peft", str(tmp_path / "base"))
    with pytest.raises(ModelError, match="Set `base`"):
        read(ModelSpec(adapter))
    facts = inspect(ModelSpec(adapter / "adapter_model.safetensors", base=tmp_path / "base"))
    assert (facts.needs_base, facts.layers) == (None, 2)
    other = builders.transformers_folder(tmp_path / "other", builders.tiny_model(seed=1))
    assert fingerprint(ModelSpec(adapter, base=other)) != fingerprint(
        ModelSpec(adapter, base=tmp_path / "base")
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_hidden_layers": 3}, "missing: .*layers.2.self_attn.q_proj.lora_A"),
        ({"num_hidden_layers": 1}, "left over: .*layers.1.self_attn.q_proj.lora_A"),
        ({"hidden_size": 16}, "does not fit its base.*q_proj.lora_A"),
    ],
)
def test_an_adapter_on_the_wrong_base(adapter, tmp_path, settings, message):
    shutil.rmtree(tmp_path / "base")
    base = builders.transformers_folder(tmp_path / "base", builders.tiny_model(**settings))
    with pytest.raises(ModelError, match=message):
        opened(adapter, base=base)


def test_without_fbgemm_a_reply_is_still_multiplied_in_float32(hub_model, monkeypatch):
    monkeypatch.setattr(torch.backends.quantized, "engine", "qnnpack")
    runtime, ids = opened(hub_model("EleutherAI/pythia-70m"), precision="float16"), IDS[:24]
    together = all_logits(runtime, ids)
    runtime.rewind(0, 0)
    for place, token in enumerate(ids):
        assert_close(runtime.forward([Chunk(0, [token], 1)])[0], together[place : place + 1], 0.1)
