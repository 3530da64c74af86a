"""Quantised bases open as the weights that their own libraries make of them."""

import json
import subprocess
import sys

import bitsandbytes
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from engines import convert, readers
from engines.errors import ModelError
from engines.readers.tensors import load_safetensors
from engines.runtimes.torch.building import build
from engines.spec import ModelSpec
from tests.support import families, tiny

UP = "model.layers.0.mlp.up_proj.weight"


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return tiny.save(families.model("llama"), tmp_path_factory.mktemp("plain"))


@pytest.fixture(scope="module")
def dynamic(plain, tmp_path_factory):
    """A base like Unsloth's `-unsloth-bnb-4bit`, in which some layers are left in 16 bits."""
    model = families.in_four_bits(plain, llm_int8_skip_modules=["lm_head", "model.layers.1.mlp"])
    return model, tiny.save(model, tmp_path_factory.mktemp("tiny-unsloth-bnb-4bit"))


def resaved(source, folder, tensors, **quantization_config):
    folder.mkdir(exist_ok=True)
    config = json.loads((source / "config.json").read_text()) | {"quantization_config": quantization_config}
    (folder / "config.json").write_text(json.dumps(config))
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, folder / "model.safetensors")
    return folder


def four_bit_pieces(name, weight, **settings):
    codes, state = bitsandbytes.functional.quantize_4bit(weight, **settings)
    pieces = {f"{name}.{key}": value.clone() for key, value in state.as_dict(packed=True).items()}
    return pieces | {name: codes}, bitsandbytes.functional.dequantize_4bit(codes, state)


def assert_reads_as(tensor, wanted):
    """Check the whole tensor, and ranges of its rows, as conversion and the check read them."""
    wanted = wanted.detach().float().numpy()
    np.testing.assert_array_equal(tensor.read(), wanted)
    np.testing.assert_array_equal(tensor.rows(1, 4).read(), wanted[1:4])
    np.testing.assert_array_equal(tensor.rows(1, len(wanted)).rows(1, 999).read(), wanted[2:])


def logits_of(folder):
    found = readers.headers(ModelSpec(folder))
    return families.logits(build(found.architecture, found.tensors, torch.float32, folder))


def test_a_dynamic_four_bit_base_is_the_plain_model_with_bitsandbytes_values(plain, dynamic):
    model, folder = dynamic
    found, before = readers.headers(ModelSpec(folder)), readers.headers(ModelSpec(plain))
    assert found.tensors.keys() == before.tensors.keys()
    for name, weight in model.named_parameters():
        state = getattr(weight, "quant_state", None)
        wanted = bitsandbytes.functional.dequantize_4bit(weight.data, state) if state else weight
        assert_reads_as(found.tensors[name], wanted)
    assert found.facts.parameters == before.facts.parameters
    assert found.facts.four_bit_parameters == 2 * 4 * 64 * 64 + 3 * 64 * 128
    assert found.facts.weight_bytes == sum(t.nbytes for t in load_file(folder / "model.safetensors").values())
    assert convert.layout_of(found.architecture, found.tensors).architecture == "llama"


@pytest.mark.parametrize(
    ("shape", "dtype", "settings"),
    [
        ((300, 96), torch.bfloat16, {"quant_type": "nf4", "compress_statistics": True}),
        ((7, 50), torch.float32, {"quant_type": "fp4"}),  # its last block is short
        ((8, 96), torch.float16, {"quant_type": "nf4", "blocksize": 128}),
        ((8, 64), torch.bfloat16, {"quant_type": "nf4", "quant_storage": torch.bfloat16}),  # as for FSDP
    ],
)
def test_every_setting_of_four_bits_is_read_in_any_range_of_rows(plain, tmp_path, shape, dtype, settings):
    torch.manual_seed(0)
    weight = torch.randn(shape, dtype=dtype)
    pieces, _ = four_bit_pieces(UP, weight, **settings)
    # Its kernel for AVX-512 wants rows of whole blocks, so the judge is given one long row.
    _, wanted = four_bit_pieces(
        UP, torch.nn.functional.pad(weight.view(1, -1), (0, -weight.numel() % 128)), **settings
    )
    folder = resaved(plain, tmp_path, pieces, load_in_4bit=True)
    tensor = readers.headers(ModelSpec(folder)).tensors[UP]
    assert_reads_as(tensor, wanted.reshape(-1)[: weight.numel()].view(shape))
    assert np.corrcoef(tensor.read().ravel(), weight.float().view(-1))[0, 1] > 0.98


def test_eight_bits(plain, tmp_path):
    config = transformers.BitsAndBytesConfig(load_in_8bit=True)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        plain, quantization_config=config, device_map="cpu"
    )
    found = readers.headers(ModelSpec(tiny.save(model, tmp_path)))
    assert found.tensors.keys() == readers.headers(ModelSpec(plain)).tensors.keys()
    assert_reads_as(found.tensors[UP], model.dequantize(torch.float32).get_parameter(UP))


def test_mxfp4_is_what_transformers_makes_of_it(tmp_path):
    source = tiny.save(families.model("gpt_oss").bfloat16(), tmp_path / "plain")
    tensors = load_file(source / "model.safetensors")
    for name in [name for name in tensors if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        experts, columns, rows = tensors.pop(name).shape
        tensors[f"{name}_blocks"] = torch.randint(256, (experts, rows, columns // 32, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(120, 124, (experts, rows, columns // 32), dtype=torch.uint8)
    folder = resaved(source, tmp_path / "packed", tensors, quant_method="mxfp4")
    theirs = transformers.AutoModelForCausalLM.from_pretrained(
        folder, quantization_config=transformers.Mxfp4Config(dequantize=True)
    )
    found, name = readers.headers(ModelSpec(folder)), "model.layers.1.mlp.experts.gate_up_proj"
    assert_reads_as(found.tensors[name], theirs.get_parameter(name))
    assert found.facts.parameters == theirs.num_parameters()
    torch.testing.assert_close(logits_of(folder), families.logits(theirs.float()))


def test_gpt_oss_in_unsloths_four_bit_layout(tmp_path):
    model = tiny.train(families.model("gpt_oss"))
    source, tensors = tiny.save(model, tmp_path / "plain"), {}
    for name, weight in model.state_dict().items():
        stack = name.removesuffix("_bias")
        if ".experts." not in name:
            tensors[name.replace(".router.", ".router.linear.")] = weight
        elif name != stack:
            tensors |= {f"{stack}s.{n}.bias": bias.clone() for n, bias in enumerate(weight)}
        else:
            for n, expert in enumerate(weight):
                pieces, rounded = four_bit_pieces(
                    f"{stack}s.{n}.weight", expert.T.contiguous(), quant_type="nf4"
                )
                tensors |= pieces
                expert.copy_(rounded.T)
    folder = resaved(source, tmp_path / "packed", tensors, quant_method="bitsandbytes")
    torch.testing.assert_close(logits_of(folder), families.logits(model))


def test_fp8_in_blocks_is_what_transformers_makes_of_it(plain, tmp_path):
    tensors = load_file(plain / "model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        rows, columns = tensors[name].shape
        tensors[name] = (100 * tensors[name]).to(torch.float8_e4m3fn)
        tensors[f"{name}_scale_inv"] = 0.005 + 0.01 * torch.rand(rows // 32, columns // 32)
    settings = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [32, 32]}
    folder = resaved(plain, tmp_path, tensors, **settings)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(
        folder,
        quantization_config=transformers.FineGrainedFP8Config(weight_block_size=(32, 32), dequantize=True),
    )
    torch.testing.assert_close(logits_of(folder), families.logits(theirs))


@pytest.mark.parametrize(
    ("ending", "grid", "block", "settings"),
    [
        ("_scale_inv", (), (6, 8), {"quant_method": "fp8"}),  # Ministral 3
        ("_scale_inv", (2, 2), (4, 4), {"quant_method": "fp8", "weight_block_size": [4, 4]}),  # a short block
        ("_scale", (6, 1), (1, 8), {"quant_method": "compressed-tensors", "format": "float-quantized"}),
    ],
)
def test_fp8_with_each_layout_of_scales(plain, tmp_path, ending, grid, block, settings):
    values, scales = torch.randn(6, 8).to(torch.float8_e4m3fn), torch.rand(grid).bfloat16()
    unused = {UP.replace("weight", "activation_scale"): torch.ones(())}
    folder = resaved(plain, tmp_path, {UP: values, UP + ending: scales} | unused, **settings)
    tensors = readers.headers(ModelSpec(folder)).tensors
    assert list(tensors) == [UP]
    assert_reads_as(
        tensors[UP], values.float() * torch.kron(torch.atleast_2d(scales).float(), torch.ones(block))[:6]
    )


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda tensors: tensors.pop(f"{UP}.nested_absmax"), "nested_absmax is missing"),
        (lambda tensors: tensors.pop(f"{UP}.quant_state.bitsandbytes__nf4"), "its scales are missing"),
        (lambda tensors: tensors.update({UP: tensors[UP][:-1]}), "do not fit together"),
        (
            lambda tensors: tensors.update({f"{UP}.absmax": tensors[f"{UP}.absmax"][:-1]}),
            "do not fit together",
        ),
        (
            lambda tensors: tensors.update({UP + "2": torch.ones(2).to(torch.float8_e4m3fn)}),
            "scale is missing",
        ),
    ],
)
def test_pieces_that_do_not_fit_are_named(dynamic, tmp_path, damage, words):
    tensors = load_file(dynamic[1] / "model.safetensors")
    damage(tensors)
    with pytest.raises(ModelError, match=words):
        readers.headers(ModelSpec(resaved(dynamic[1], tmp_path, tensors, quant_method="bitsandbytes")))


def test_another_format_is_refused_by_its_name(plain, tmp_path):
    with pytest.raises(ModelError, match=r"quantised \(gptq\), and only bitsandbytes, MXFP4 and FP8"):
        readers.headers(ModelSpec(resaved(plain, tmp_path, {UP: torch.ones(2)}, quant_method="gptq")))


def test_the_scales_are_part_of_the_weights_identity(dynamic, tmp_path):
    tensors = load_file(dynamic[1] / "model.safetensors")
    copy = resaved(dynamic[1], tmp_path / "copy", tensors, quant_method="bitsandbytes")
    tensors[f"{UP}.nested_absmax"] *= 2
    other = resaved(dynamic[1], tmp_path / "other", tensors, quant_method="bitsandbytes")
    own, of_copy, of_other = (readers.fingerprint(ModelSpec(path)) for path in (dynamic[1], copy, other))
    assert own == of_copy
    assert own != of_other


def test_a_header_alone_tells_the_parameters(dynamic, tmp_path):
    """A model on the Hub is previewed from a file that has its header, and zeros after that."""
    whole = dynamic[1] / "model.safetensors"
    start = min(tensor.offset for tensor in load_safetensors(whole).values())
    (tmp_path / whole.name).write_bytes(whole.read_bytes()[:start].ljust(whole.stat().st_size, b"\0"))
    (tmp_path / "config.json").write_bytes((dynamic[1] / "config.json").read_bytes())
    assert readers.inspect(ModelSpec(tmp_path)) == readers.inspect(ModelSpec(dynamic[1]))


@pytest.mark.long
def test_the_web_process_identifies_a_packed_model_without_torch(dynamic):
    script = (
        "import sys; from pathlib import Path; from engines import readers, spec;"
        "model = spec.ModelSpec(Path(sys.argv[1])); readers.fingerprint(model);"
        "[tensor.sample() for tensor in readers.headers(model).tensors.values()];"
        "print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, dynamic[1]], text=True) == "False\n"
