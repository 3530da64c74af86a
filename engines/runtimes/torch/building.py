"""Build a transformers model from a checkpoint's tensors."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers

from engines.errors import ModelError, UserError
from engines.readers.checkpoint import Transformers
from engines.readers.own_code import needs_trust
from engines.readers.source import refuse_mismatch
from engines.readers.tensors import Tensor
from engines.runtimes.torch.decoders.layers import load
from engines.runtimes.torch.own_code import build_own


class _OnDemand:
    """A tensor that is read when transformers slices it, like a safetensors entry, so that no file is mapped."""

    def __init__(self, tensor: Tensor, dtype: torch.dtype) -> None:
        self._tensor = tensor
        self._dtype = dtype

    def __getitem__(self, index: Any) -> torch.Tensor:
        return load(self._tensor, self._dtype)[index]


def build(architecture: Transformers, tensors: Mapping[str, Tensor], dtype: torch.dtype, name: object) -> Any:
    """Build the model with exactly these tensors, where transformers would fill a gap with random numbers.

    With none at all, which a reader gives only under `init: random`, every weight is drawn, alike each time.
    """
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if not tensors:
        torch.manual_seed(0)
    if architecture.code:
        return build_own(architecture.config, architecture.code, tensors, name)
    kind = architecture.config.get("model_type")
    known = transformers.CONFIG_MAPPING[kind] if kind in transformers.CONFIG_MAPPING else None  # noqa: SIM401
    if known not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or architecture.config.get("is_encoder_decoder"):
        if architecture.config.get("auto_map"):
            raise ModelError(needs_trust(name, f"a {kind!r} model"))
        raise ModelError(
            f"{name} is a {kind!r} model, which transformers {transformers.__version__} cannot generate "
            "text with. Run it with its own code: `trust_remote_code: true`, or `loader: model.py:function`."
        )
    try:
        config = _auto_config(architecture.config)
        model_class = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
        if model_class.config_class is not type(config):  # the text half of a model that also sees
            config = config.get_text_config()
        if not tensors:
            return model_class(config).eval().requires_grad_(False)
        model, report = model_class.from_pretrained(
            None,
            config=config,
            state_dict={key: _OnDemand(tensor, dtype) for key, tensor in tensors.items()},
            dtype=dtype,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # so that they are reported below, by name
        )
    except (UserError, MemoryError):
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
    return model.eval().requires_grad_(False)


def _auto_config(values: Mapping[str, Any]) -> Any:
    """Have AutoConfig read these settings.

    AutoConfig may read a file as another type than it names. It reads only folders, and this one has no code.
    """
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(values), encoding="utf-8")
        return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
