"""Put a LoRA adapter onto its base model, by PEFT's own rules."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

import peft
import torch

from engines.errors import ModelError
from engines.readers.checkpoint import Peft, Transformers
from engines.readers.source import refuse_mismatch
from engines.readers.tensors import Tensor
from engines.runtimes.torch.building import build
from engines.runtimes.torch.decoders.layers import Read, load
from engines.runtimes.torch.transformers_model import ActivatedLora

ADAPTER = "stepscope_adapter"  # PEFT puts this name into the name of each tensor that it adds


def build_base(
    architecture: Peft,
    name: object,
    dtype: torch.dtype = torch.float32,
    device: str = "cpu",
    *,
    four_bit: bool = False,
    read: Read = load,
) -> Any:
    """Build an adapter's base. An adapter under this one was merged before this one was trained."""
    base, name = architecture.base, f"The base of {name}"
    assert base is not None
    below = base.architecture
    if isinstance(below, Transformers):
        return build(below, base.tensors, dtype, name, device, four_bit=four_bit, read=read)
    assert isinstance(below, Peft)
    model = build_base(below, name, dtype, device, read=read)  # unpacked, since 4 bits cannot hold a merge
    lower = with_adapter(model, below.config, base.tensors, base.facts.vocab_size, name, read=read)
    model = lower.merge_and_unload()
    vars(model).pop("peft_config", None)
    return model


def with_adapter(
    model: Any,
    settings: Mapping[str, Any],
    tensors: Mapping[str, Tensor],
    rows: int | None,
    name: object,
    *,
    read: Read = load,
) -> Any:
    """Return a PeftModel, with nothing merged. `model` becomes a part of it."""
    base_rows = model.get_input_embeddings().num_embeddings
    if rows and rows != base_rows:
        model.resize_token_embeddings(rows, mean_resizing=False)
        for table in (model.get_input_embeddings(), model.get_output_embeddings()):
            table.weight.data[base_rows:] = torch.nan  # so that rows left random are found below
    # PEFT keeps an adapter's own matrices in float32, and a saved module in its base's precision.
    dtype = model.get_input_embeddings().weight.dtype
    state = {
        key: read(tensor, torch.float32 if ".lora_" in key else dtype, "cpu")
        for key, tensor in tensors.items()
    }
    try:
        with warnings.catch_warnings(action="ignore"):  # advice for those who train
            config = peft.PeftConfig.from_peft_type(**{**settings, "inference_mode": True})
            adapted = peft.PeftModel(model, config, adapter_name=ADAPTER)
            report: Any = peft.set_peft_model_state_dict(adapted, state, adapter_name=ADAPTER)
    except (ValueError, RuntimeError, KeyError, TypeError) as error:
        cause = " ".join(str(error).replace(f".{ADAPTER}", "").split())[:400]
        raise ModelError(f"{name} does not fit its base model: {cause} Check `base`.") from error
    except ImportError as error:  # LoftQ's start, for one, quantises the base with another library
        raise ModelError(f"{name} needs a package that is not here: {error} Or save it merged.") from error
    # A tied tensor is saved under one of its names, and a resized table under two.
    parameters = dict(adapted.named_parameters(remove_duplicate=False))
    filled = {id(value) for key, value in parameters.items() if key not in report.missing_keys}
    missing = [key for key in report.missing_keys if ADAPTER in key and id(parameters.get(key)) not in filled]
    extra = [key for key in report.unexpected_keys if not _is_a_copy(key, tensors)]
    missing, extra = ([key.replace(f".{ADAPTER}", "") for key in keys] for keys in (missing, extra))
    refuse_mismatch(name, missing, extra, ())

    model = adapted.get_base_model()
    invocation = settings.get("alora_invocation_tokens")
    if invocation:
        model.activated_lora = ActivatedLora(adapted, invocation)
    if rows != base_rows:
        unfilled = [key for key, value in model.named_parameters() if value.isnan().any()]
        refuse_mismatch(name, [f"the added rows of {key}" for key in unfilled], (), ())
    return adapted.eval().requires_grad_(False)


def _is_a_copy(key: str, tensors: Mapping[str, Tensor]) -> bool:
    plain = re.sub(rf"\.(modules_to_save(\.{ADAPTER})?|original_module)\.", ".", key)
    if ".token_adapter." in key:  # a tied head's, saved beside the embedding's
        ending = key.rpartition(".token_adapter.")[2]
        alike = [name for name in tensors if ".token_adapter." in name and name.endswith(ending)]
        return len(alike) > 1
    return plain != key and plain in tensors
