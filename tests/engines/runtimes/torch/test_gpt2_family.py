"""Every GPT-2 layout, against transformers' GPT-2 with the same weights."""

import pytest
import safetensors.torch
import torch
from transformers import AutoModelForCausalLM

from engines.errors import ModelError, PromptError
from engines.readers import read
from engines.runtimes.base import Chunk
from engines.runtimes.torch.decoders.layers import Linear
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


@pytest.fixture
def out(tmp_path):
    return builders.byte_tokenizer(tmp_path / "out")


def zero(model, ending):
    for name, value in model.named_parameters():
        if name.endswith(ending):
            value.zero_()
    return model


def assert_same(path, model, **options):
    assert_close(all_logits(opened(path, **options), IDS[:40]), logits_of(model, IDS[:40]), 3e-5)


@pytest.mark.long
@pytest.mark.parametrize("prefix", ["", "_orig_mod.", "module.", "module._orig_mod."])
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("tied", [True, False])
def test_nanogpt(out, prefix, bias, tied):
    model = builders.tiny_model("gpt2", activation_function="gelu", tie_word_embeddings=tied)
    model = model if bias else zero(model, ".bias")
    assert_same(builders.nanogpt(out / "ckpt.pt", model, bias=bias, prefix=prefix), model)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_sixteen_bit_weights(out, dtype):
    model = builders.tiny_model("gpt2", activation_function="gelu").to(dtype)
    assert_same(builders.nanogpt(out / "ckpt.pt", model), model.float())


def test_the_gelu_option_overrides_the_format(out):
    model = builders.tiny_model("gpt2")
    path = builders.nanogpt(out / "ckpt.pt", model)
    assert_same(path, model, gelu="tanh")
    with pytest.raises(AssertionError):
        assert_same(path, model)


def test_a_bare_state_dict_in_safetensors(out):
    model = builders.tiny_model("gpt2", activation_function="gelu")
    state = builders.karpathy_state(model)
    del state["transformer.wte.weight"]  # as save_model drops one of a tied pair
    safetensors.torch.save_file(state, out / "weights.safetensors")
    assert_same(out / "weights.safetensors", model, n_head=4)


def test_build_nanogpt(out):
    model = builders.tiny_model("gpt2", vocab_size=320)
    assert_same(builders.build_nanogpt(out / "model_05000.pt", model), model)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_llmc(out, dtype):
    model = builders.tiny_model("gpt2").to(dtype).float()
    assert_same(builders.llmc(out / "model_00000010.bin", model, dtype), model)


def test_small_finest_web(out):
    model, bias = zero(builders.tiny_model("gpt2"), "c_attn.bias"), torch.randn(257)
    path = builders.small_finest_web(out / "ckpt.pt", model, bias)
    model.lm_head.bias = torch.nn.Parameter(bias)
    assert_same(path, model, n_head=4)


def test_real_gpt2_in_nanogpts_layout_writes_what_transformers_writes(tmp_path, hub_model):
    folder = hub_model("openai-community/gpt2")
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    path = builders.nanogpt(tmp_path / "ckpt.pt", model)
    ids = read(ModelSpec(path, tokenizer=folder)).tokenizer.encode("The captain had made the same crossing")
    wanted = model.generate(torch.tensor([ids]), max_new_tokens=20, do_sample=False)[0, len(ids) :].tolist()
    assert greedy(opened(path, tokenizer=folder), ids, 20) == wanted
    path.unlink()  # half a gigabyte


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_the_cache_changes_nothing(tmp_path, precision):
    runtime = opened(builders.nanogpt(tmp_path / "out/ckpt.pt"), precision=precision)
    if precision == "float16" and torch.backends.quantized.engine not in ("x86", "fbgemm"):
        pytest.skip("without FBGEMM, short and long chunks round differently")
    assert assert_cache_changes_nothing(runtime) == 35


@pytest.mark.parametrize("rows", [1, 9])
def test_float16_without_fbgemm(rows):
    weight, bias, x = torch.randn(24, 16).half(), torch.randn(24), torch.randn(rows, 16)
    assert_close(Linear(weight, bias)(x).numpy(), (x @ weight.float().T + bias).numpy(), 2e-2)


def test_float16_refuses_weights_that_it_cannot_hold(tmp_path):
    path = builders.nanogpt(
        tmp_path / "out/ckpt.pt", edit=lambda s: s["transformer.h.0.mlp.c_fc.weight"][0].fill_(1e6)
    )
    assert opened(path).precision == "float32"
    with pytest.raises(ModelError, match="float16 cannot hold"):
        opened(path, precision="float16")


def test_a_diverged_run_says_so(tmp_path):
    path = builders.nanogpt(
        tmp_path / "out/ckpt.pt", edit=lambda s: s["transformer.ln_f.bias"].fill_(torch.nan)
    )
    with pytest.raises(ModelError, match="not a number"):
        all_logits(opened(path), IDS[:3])


def test_the_runtime_keeps_its_contract(tmp_path):
    path = builders.nanogpt(tmp_path / "out/ckpt.pt")
    assert opened(path, context=5000).context == 96
    torch.set_num_threads(2)
    runtime = opened(path, context=8, slots=2, device="cpu")
    assert (runtime.name, runtime.device, runtime.context, runtime.slots) == ("torch", "cpu", 8, 2)
    assert torch.get_num_threads() == 1
    runtime.forward([Chunk(1, IDS[:8], 0)])
    assert runtime.rewind(1, 99) == 8
    with pytest.raises(ValueError, match="more than 8"):
        runtime.forward([Chunk(1, [1], 1)])
    with pytest.raises(PromptError, match="outside"):
        runtime.forward([Chunk(0, [9999], 1)])
    with pytest.raises(ModelError, match="no q8"):
        opened(path, precision="q8")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_is_never_replaced_by_the_cpu(tmp_path):
    with pytest.raises(ModelError, match="no CUDA GPU"):
        opened(builders.nanogpt(tmp_path / "out/ckpt.pt"), device="cuda")
