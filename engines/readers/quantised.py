"""Find the quantised weights among a transformers model's tensors, by the pieces that each format saves.

Whatever its config.json says was skipped, a weight is packed exactly if its pieces are there.
"""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from engines.errors import ModelError
from engines.io.files import parse_json, reading
from engines.io.safe_pickle import fields
from engines.readers.packed import EightBit, Float8, FourBit, Mxfp4, Packed, StackedExperts
from engines.readers.tensors import Tensor

Tensors = dict[str, Tensor]

_METHODS = ("bitsandbytes", "mxfp4", "fp8", "fbgemm_fp8")
_FOUR_BIT_STATE = re.compile(r"(.+)\.(quant_state\.bitsandbytes__(?:nf4|fp4))")
_MAX_STATE_BYTES = 4096
_NESTED_BLOCK = 256  # scales that share a scale of their own
# These say how a GPU's 8-bit kernels round activations and the cache. Ours are not rounded to 8 bits.
_FOR_KERNELS = re.compile(r"[._](activation_scale|input_scale|input_scale_ub)$|\.self_attn\.[kv]_scale$")
_UNSLOTH_EXPERT = re.compile(r"(.+\.experts\.(?:gate_up|down)_proj)s\.(\d+)\.(weight|bias)")


class Quantised(ModelError):
    """A model whose weights are packed in a format that is not read."""


def refuse_other_formats(folder: Path, config: Mapping[str, Any]) -> None:
    settings = _settings(config)
    method = settings.get("quant_method")
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):  # older versions named no method
        method = method or "bitsandbytes"
    is_float8 = method == "compressed-tensors" and settings.get("format") == "float-quantized"
    if not settings or method in _METHODS or (is_float8 and not settings.get("transform_config")):
        return
    raise Quantised(
        f"{folder} is quantised ({method or 'by an unnamed method'!s:.40}), and only bitsandbytes, MXFP4 "
        "and FP8 are read. Use the unquantised model, or a GGUF."
    )


def unpacked(path: Path, config: dict[str, Any], tensors: Tensors) -> tuple[dict[str, Any], Tensors]:
    """Return the configuration and the tensors of the plain model that has the same weights."""
    settings = _settings(config)
    if not settings:
        return config, tensors
    tensors = {name: tensor for name, tensor in tensors.items() if not _FOR_KERNELS.search(name)}
    with reading(path):
        for name in list(tensors):
            if name in tensors:  # or else it was a piece of an earlier one
                _join_pieces(name, tensors, settings)
        _stack_unsloths_experts(tensors)
        for name, tensor in tensors.items():
            if tensor.dtype in ("uint8", "int8"):
                raise ValueError(f"{name} is packed, but its scales are missing")
    plain = _without_settings(config)
    if "text_config" in plain:
        plain["text_config"] = _without_settings(fields(plain["text_config"]))
    return plain, tensors


def quantisation_facts(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """Return the `is_quantised` and `four_bit_parameters` of Facts."""
    return {
        "is_quantised": any(isinstance(tensor, Packed) for tensor in tensors.values()),
        "four_bit_parameters": sum(tensor.size for tensor in four_bit_layers(tensors).values()),
    }


def four_bit_layers(tensors: Mapping[str, Tensor]) -> dict[str, FourBit]:
    """Return the matrices that can run without being unpacked. transformers stacks experts, so theirs cannot."""
    return {
        name: tensor
        for name, tensor in tensors.items()
        if isinstance(tensor, FourBit) and name.endswith(".weight") and ".experts." not in name
    }


def _settings(config: Mapping[str, Any]) -> dict[str, Any]:
    inner = fields(config.get("text_config"))
    return fields(config.get("quantization_config") or inner.get("quantization_config"))


def _without_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in config.items() if name != "quantization_config"}


def _join_pieces(name: str, tensors: Tensors, settings: Mapping[str, Any]) -> None:
    """Where this tensor marks a packed weight, put that weight in the place of its pieces."""
    state = _FOUR_BIT_STATE.fullmatch(name)
    if state:
        tensors[state[1]] = _four_bit(state[1], state[2], tensors)
    elif name.endswith(".SCB"):
        module = name.removesuffix(".SCB")
        tensors[f"{module}.weight"] = _eight_bit(module, tensors)
    elif name.endswith("_blocks"):
        weight = name.removesuffix("_blocks")
        tensors[weight] = _mxfp4(weight, tensors)
    elif isinstance(tensors[name], Float8):
        tensors[name] = _scaled(name, tensors, settings)


def _take(tensors: Tensors, name: str) -> Tensor:
    if name not in tensors:
        raise ValueError(f"{name} is missing")
    return tensors.pop(name)


def _four_bit(weight: str, state_name: str, tensors: Tensors) -> FourBit:
    state = _state_in(tensors[f"{weight}.{state_name}"])
    is_nested = f"{weight}.nested_absmax" in tensors or "nested_offset" in state
    names = [state_name, "absmax", "quant_map", *(("nested_absmax", "nested_quant_map") if is_nested else ())]
    codes, pieces = _take(tensors, weight), {name: _take(tensors, f"{weight}.{name}") for name in names}
    sources = [codes, *pieces.values()]
    if not state:  # a file of which only the header was fetched, which is enough to count parameters
        return FourBit.of(sources, (2 * codes.nbytes, 1), "bfloat16", state_names=tuple(names))

    # bitsandbytes' C code trusts all these sizes.
    shape = tuple(state["shape"])
    blocks = math.ceil(math.prod(shape) / state["blocksize"])
    wanted = {"absmax": (blocks, "uint8" if is_nested else "float32"), "quant_map": (16, "float32")}
    if is_nested:
        wanted["nested_absmax"] = (math.ceil(blocks / _NESTED_BLOCK), "float32")
        wanted["nested_quant_map"] = (256, "float32")
    found = {name: (pieces[name].size, pieces[name].dtype) for name in wanted}
    fits = found == wanted and codes.nbytes == math.ceil(math.prod(shape) / 2) and not codes.strides
    if not fits or state.get("nested_blocksize", _NESTED_BLOCK) != _NESTED_BLOCK:
        raise ValueError(f"the 4-bit pieces of {weight} do not fit together")
    return FourBit.of(sources, shape, state["dtype"], state_names=tuple(names))


@lru_cache(maxsize=8192)  # a model has hundreds, and each of a run's adapters asks about the same base
def _state_in(tensor: Tensor) -> dict[str, Any]:
    """Read the JSON that bitsandbytes saves as a tensor of bytes."""
    if tensor.nbytes > _MAX_STATE_BYTES:
        raise ValueError("a weight's quantisation state is too long")
    text = tensor.stored().tobytes().strip(b"\0")
    return dict(parse_json(text)) if text else {}


def _eight_bit(module: str, tensors: Tensors) -> EightBit:
    integers, largest = _take(tensors, f"{module}.weight"), _take(tensors, f"{module}.SCB")
    order = tensors.pop(f"{module}.weight_format", None)
    if order and order.stored().any():
        raise ValueError(f"{module} is stored in the tiles of one GPU, as bitsandbytes before 0.45 could do")
    if integers.dtype != "int8" or len(integers.shape) != 2 or largest.shape != integers.shape[:1]:
        raise ValueError(f"the 8-bit pieces of {module} do not fit together")
    return EightBit.of([integers, largest], integers.shape, "float32")


def _mxfp4(weight: str, tensors: Tensors) -> Mxfp4:
    codes, exponents = _take(tensors, f"{weight}_blocks"), _take(tensors, f"{weight}_scales")
    if len(exponents.shape) != 3 or codes.shape != (*exponents.shape, 16):
        raise ValueError(f"the MXFP4 pieces of {weight} do not fit together")
    experts, rows, groups = exponents.shape
    return Mxfp4.of([codes, exponents], (experts, 32 * groups, rows), "bfloat16")


def _scaled(weight: str, tensors: Tensors, settings: Mapping[str, Any]) -> Float8:
    """Give 8-bit floats their scales: one for the tensor, one for each row, or one for each block."""
    values = tensors[weight]
    assert isinstance(values, Float8)
    # Both are multiplied by, whatever the first one's name suggests.
    scales = tensors.pop(f"{weight}_scale_inv", None) or _take(tensors, f"{weight}_scale")
    grid = scales.shape if scales.size > 1 else ()
    grid += (1,) * (len(values.shape) - len(grid))
    if "float" in scales.dtype and len(grid) == len(values.shape):
        # The last block may be short, and then only the settings tell the size of the others.
        even = tuple(length // count for length, count in zip(values.shape, grid, strict=True))
        for block in (*((*even[:-2], *stated) for stated in _stated_blocks(settings)), even):
            counts = tuple(math.ceil(n / max(step, 1)) for n, step in zip(values.shape, block, strict=False))
            if counts == grid and len(block) == len(grid):
                return replace(values, sources=(*values.sources, scales), block=block)
    raise ValueError(f"the scales of {weight} do not fit it")


def _stated_blocks(settings: Mapping[str, Any]) -> list[list[int]]:
    groups = map(fields, fields(settings.get("config_groups")).values())
    stated = [fields(group.get("weights")).get("block_structure") for group in groups]
    return [block for block in (settings.get("weight_block_size"), *stated) if isinstance(block, list)]


def _stack_unsloths_experts(tensors: Tensors) -> None:
    """Restore gpt-oss's own layout. Unsloth gives each expert a linear layer, for bitsandbytes to pack."""
    stacks: defaultdict[str, dict[int, Tensor]] = defaultdict(dict)
    for match in filter(None, map(_UNSLOTH_EXPERT.fullmatch, list(tensors))):
        name = match[1] if match[3] == "weight" else f"{match[1]}_bias"
        stacks[name][int(match[2])] = tensors.pop(match[0])
    for name, by_number in stacks.items():
        if sorted(by_number) != list(range(len(by_number))) or len({t.shape for t in by_number.values()}) > 1:
            raise ValueError(f"the experts of {name} do not fit together")
        experts = [by_number[number] for number in range(len(by_number))]
        tensors[name] = StackedExperts.of(experts, (len(experts), *experts[0].shape[::-1]), "float32")
    if stacks:
        for name in [name for name in tensors if ".router.linear." in name]:
            tensors[name.replace(".router.linear.", ".router.")] = tensors.pop(name)
