"""Modern families and their adapters, read from their files and built, against transformers and PEFT."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from engines import convert, readers
from engines.convert.adapter import adapter_layout
from engines.errors import ModelError
from engines.readers.language_model import with_defaults
from engines.runtimes.torch.adapting import build_base, with_adapter
from engines.runtimes.torch.building import build
from engines.spec import ModelSpec
from tests.support import families, tiny

# The kind of pattern that Unsloth writes for a model that also sees. It takes in the vision tower.
EVERY_PART = r".*(language|vis).*\.(q_proj|v_proj|down_proj|qkv|in_proj_qkv)(\.linear)?"


def built(path, base=None, **options):
    found = readers.headers(ModelSpec(path, base=base))
    if not base:
        return build(found.architecture, found.tensors, torch.float32, path, **options)
    model = build_base(found.architecture, path, **options)
    return with_adapter(model, found.architecture.config, found.tensors, found.facts.vocab_size, path)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["gemma3", "gemma4", "mistral3", "qwen3_5", "qwen3_5_moe"])
def test_a_model_that_also_sees_runs_as_its_text_model_with_its_adapter(kind, tmp_path):
    whole = families.model(kind)
    base = tiny.save(whole, tmp_path / "base")
    text, plain = built(base), families.logits(whole)
    assert type(text).__name__.endswith("ForCausalLM")
    assert readers.inspect(ModelSpec(base)).parameters == sum(p.numel() for p in text.parameters()) + sum(
        buffer.numel() for name, buffer in text.named_buffers() if name in text.state_dict()
    )
    torch.testing.assert_close(families.logits(text), plain)

    targets = [
        name
        for name, module in whole.named_modules()
        if type(module) is torch.nn.Linear and name != "lm_head" and "shared_expert" not in name
    ]
    patterns = {
        "rank_pattern": {"language_model.layers.1.self_attn.q_proj": 2},
        "alpha_pattern": {"o_proj": 3},
    }
    adapted = tiny.train(tiny.lora(whole, base, target_modules=targets, **patterns))
    adapted.save_pretrained(tmp_path / "out")
    wanted = families.logits(adapted)
    assert (wanted - plain).abs().max() > 0.1
    torch.testing.assert_close(families.logits(built(tmp_path / "out", base)), wanted)


def test_a_seeing_models_adapter_of_experts_and_a_saved_head(tmp_path):
    whole = families.model("qwen3_5_moe")
    base = tiny.save(whole, tmp_path / "base")
    saved = load_file(base / "model.safetensors")  # and as one that was saved without its vision tower
    save_file({name: saved[name] for name in saved if "visual" not in name}, base / "model.safetensors")
    more = {"target_parameters": ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]}
    adapted = tiny.train(tiny.lora(whole, base, modules_to_save=["lm_head"], **more))
    adapted.save_pretrained(tmp_path / "out")
    torch.testing.assert_close(families.logits(built(tmp_path / "out", base)), families.logits(adapted))


def test_gemma_3_as_google_released_it_shares_its_base_on_llama_cpp(tmp_path):
    whole = families.model("gemma3")
    base = tiny.save(whole, tmp_path / "base")
    config = json.loads((base / "config.json").read_text())
    del config["text_config"]["max_position_embeddings"]
    (base / "config.json").write_text(json.dumps(config))
    adapted = tiny.train(tiny.lora(whole, base, target_modules=EVERY_PART))
    adapted.save_pretrained(tmp_path / "out")
    # The names that transformers gave its modules until 4.52.
    file = tmp_path / "out/adapter_model.safetensors"
    old = {k.replace("model.language_model.", "language_model.model."): v for k, v in load_file(file).items()}
    save_file(old, file)

    found = readers.headers(ModelSpec(tmp_path / "out", base=base))
    assert found.facts.context == 131_072
    assert convert.layout_of(found.architecture, found.tensors).architecture == "gemma3"
    assert "blk.1.ffn_down.weight.lora_a" in adapter_layout(found).tensors
    torch.testing.assert_close(families.logits(built(tmp_path / "out", base)), families.logits(adapted))


def test_our_defaults_for_gemma_3_are_transformers_own():
    ours, theirs = with_defaults({"model_type": "gemma3_text"}), transformers.Gemma3TextConfig()
    assert ours == {name: getattr(theirs, name) for name in ours}


def test_lora_on_keys_that_gemma_never_computes_is_left_out(tmp_path):
    whole = families.model("gemma4")
    base = tiny.save(whole, tmp_path / "base")
    adapted = tiny.train(tiny.lora(whole, base, target_modules=r".*language_model.*\.[qk]_proj"))
    adapted.save_pretrained(tmp_path / "out")
    file = tmp_path / "out/adapter_model.safetensors"
    saved = load_file(file)
    unused = {
        k.replace("layers.1.", "layers.3."): v.clone() for k, v in saved.items() if "1.self_attn.k" in k
    }
    assert len(unused) == 2
    save_file(saved | unused, file)
    torch.testing.assert_close(families.logits(built(tmp_path / "out", base)), families.logits(adapted))


def test_an_adapter_of_the_vision_tower_alone_is_refused(tmp_path):
    whole = families.model("gemma3")
    base = tiny.save(whole, tmp_path / "base")
    tiny.lora(whole, base, target_modules=r".*vision_tower.*q_proj").save_pretrained(tmp_path / "out")
    with pytest.raises(ModelError, match="only the parts of its base that see or hear"):
        readers.headers(ModelSpec(tmp_path / "out", base=base))


@pytest.mark.parametrize(("kind", "dtype"), [("qwen3_5", torch.bfloat16), ("gpt_oss", torch.float16)])
def test_each_weight_is_built_in_the_precision_that_transformers_gives_it(kind, dtype, tmp_path):
    base = tiny.save(tiny.train(families.model(kind)), tmp_path / "base")
    found = readers.headers(ModelSpec(base))
    ours = build(found.architecture, found.tensors, dtype, base).state_dict()
    theirs = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=dtype).state_dict()
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize("four_bit", [False, True])
def test_a_model_is_built_on_its_device(tmp_path, four_bit):
    plain = tiny.save(families.model("qwen3"), tmp_path / "plain")
    model = built(
        tiny.save(families.in_four_bits(plain), tmp_path / "base"), device="meta", four_bit=four_bit
    )
    scales = [weight.quant_state.absmax for weight in model.parameters() if weight.dtype == torch.uint8]
    assert bool(scales) == four_bit
    assert {tensor.device.type for tensor in (*model.parameters(), *model.buffers(), *scales)} == {"meta"}


@pytest.mark.long
@pytest.mark.parametrize("kind", ["qwen3", "gemma3", "qwen3_moe"])
def test_a_four_bit_base_gives_the_same_logits_packed_and_unpacked(kind, tmp_path):
    plain = tiny.save(families.model(kind), tmp_path / "plain")
    theirs = families.in_four_bits(plain, torch.float32, whole=kind == "gemma3")
    base = tiny.save(theirs, tmp_path / "base")
    adapted = tiny.train(tiny.lora(theirs, base))
    adapted.save_pretrained(tmp_path / "out")
    packed, unpacked = (built(tmp_path / "out", base, four_bit=four_bit) for four_bit in (True, False))
    in_four_bits = sum(2 * p.numel() for p in packed.parameters() if p.dtype == torch.uint8)
    assert in_four_bits == readers.inspect(ModelSpec(base)).four_bit_parameters > 0
    wanted = families.logits(families.unrounded(adapted))
    torch.testing.assert_close(families.logits(unpacked), wanted, rtol=0, atol=1e-4)
    torch.testing.assert_close(families.logits(families.unrounded(packed)), wanted, rtol=0, atol=1e-4)
