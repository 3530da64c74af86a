"""Build a transformers model from a checkpoint's tensors."""

import json
import re
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from engines.errors import ModelError, UserError
from engines.readers.checkpoint import Transformers
from engines.readers.own_code import needs_trust
from engines.readers.packed import FourBit
from engines.readers.quantised import four_bit_layers
from engines.readers.source import refuse_mismatch
from engines.readers.tensors import Tensor
from engines.runtimes.torch.decoders.layers import Read, load
from engines.runtimes.torch.own_code import build_own

# transformers keeps a few weights in float32 whatever the precision, such as routers and rates of decay.
# They are all small, so small tensors are given to it unrounded.
_SMALL = 1 << 21  # values


class _OnDemand:
    """A tensor that is read when transformers slices it, like a safetensors entry, so that no file is mapped."""

    def __init__(self, read: Callable[[], torch.Tensor]) -> None:
        self._read = read

    def __getitem__(self, index: Any) -> torch.Tensor:
        return self._read()[index]


def build(
    architecture: Transformers,
    tensors: Mapping[str, Tensor],
    dtype: torch.dtype,
    name: object,
    device: str = "cpu",
    *,
    four_bit: bool = False,
    read: Read = load,
) -> Any:
    """Build the model with exactly these tensors, where transformers would fill a gap with random numbers.

    Each weight goes from its file straight to `dtype`. With `four_bit`, those that bitsandbytes
    packed stay so. With no tensors, which a reader gives only under `init: random`, every weight is drawn,
    alike each time.
    """
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if not tensors:
        torch.manual_seed(0)
    if architecture.code:
        return build_own(architecture.config, architecture.code, tensors, name).to(device)
    known = _config_class(architecture.config, name)
    packed = four_bit_layers(tensors) if four_bit else {}
    # transformers would reserve a GPU's memory for every weight in 16 bits, so the rest of a packed model is
    # put together on the CPU.
    first_on = "cpu" if packed else device

    def bring(key: str) -> torch.Tensor:
        tensor = tensors[key]
        if key in packed:  # a stand-in of the right shape, which takes no memory
            return torch.zeros((), dtype=dtype).expand(tensor.shape)
        is_quantised = tensor.parts != (tensor,)
        is_rounded = f"torch.{tensor.dtype}" != str(dtype) and not is_quantised
        return read(tensor, torch.float32 if is_rounded and tensor.size <= _SMALL else dtype, first_on)

    try:
        config = _auto_config(architecture.config)
        model_class = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
        if model_class.config_class is not type(config):  # the text half of a model that also sees
            config = config.get_text_config()
        if not tensors:
            return model_class(config).to(device).eval().requires_grad_(False)
        model, report = model_class.from_pretrained(
            None,
            config=config,
            state_dict={key: _OnDemand(partial(bring, key)) for key in tensors},
            dtype=dtype,
            device_map=None if first_on == "cpu" else {"": device},
            use_kernels=False,  # which would be code from the Hub
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # so that they are reported below, by name
        )
    except (UserError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # each architecture validates its settings in its own way
        cause = " ".join(str(error).split())[:300]
        raise ModelError(f"transformers cannot build {name}: {cause} Check its config.json.") from error
    wrong = [
        f"{key} is {tuple(found)}, not {tuple(wanted)}" for key, found, wanted in report["mismatched_keys"]
    ]
    refuse_mismatch(name, report["missing_keys"], report["unexpected_keys"], wrong)
    if getattr(config, "is_decoder", None) is False and known in transformers.MODEL_FOR_MASKED_LM_MAPPING:
        raise ModelError(f"{name} fills in masked words and cannot continue a text. Name a causal model.")
    if packed:
        _put_in_four_bits(model, packed, dtype, device, name)
        model.to(device)
    return model.eval().requires_grad_(False)


def _config_class(config: Mapping[str, Any], name: object) -> type:
    """Return transformers' class for these settings, or raise unless it is that of a causal language model."""
    kind = config.get("model_type")
    known = transformers.CONFIG_MAPPING[kind] if kind in transformers.CONFIG_MAPPING else None  # noqa: SIM401
    if known and known in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not config.get("is_encoder_decoder"):
        return known
    if config.get("auto_map"):
        raise ModelError(needs_trust(name, f"a {kind!r} model"))
    raise ModelError(
        f"{name} is a {kind!r} model, which transformers {transformers.__version__} cannot generate "
        "text with. Run it with its own code: `trust_remote_code: true`, or `loader: model.py:function`."
    )


def _put_in_four_bits(
    model: Any, packed: Mapping[str, FourBit], dtype: torch.dtype, device: str, name: object
) -> None:
    """Put bitsandbytes' own layers where the model was built with stand-ins."""
    from bitsandbytes.nn import Linear4bit, Params4bit

    modules = dict(model.named_modules())
    for key, tensor in packed.items():
        path = key.removesuffix(".weight")
        plain = modules.get(path)
        if plain is None and _is_ignored(model, key):
            continue
        if plain is None:
            raise ModelError(f"{name} cannot stay in 4 bits: transformers renames {key}. Run it on the CPU.")
        if type(plain) is not torch.nn.Linear:  # its own code may read the weight
            plain.weight.data = load(tensor, plain.weight.dtype, device)
            continue
        layer = Linear4bit(plain.in_features, plain.out_features, False, dtype, device="meta")
        layer.weight = Params4bit.from_prequantized(
            tensor.codes(), tensor.state(), device=device, module=layer
        )
        layer.bias = plain.bias
        model.set_submodule(path, layer)


def _is_ignored(model: Any, key: str) -> bool:
    """Say whether transformers knows a saved tensor to be unused."""
    patterns = (
        getattr(module, "_keys_to_ignore_on_load_unexpected", None) or () for module in model.modules()
    )
    return any(re.search(pattern, key) for listed in patterns for pattern in listed)


def _auto_config(values: Mapping[str, Any]) -> Any:
    """Have AutoConfig read these settings.

    AutoConfig may read a file as another type than it names. It reads only folders, and this one has no code.
    """
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(values), encoding="utf-8")
        return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
