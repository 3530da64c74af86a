"""Put a LoRA adapter onto its base model, by PEFT's own rules."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

import peft
import torch
from peft.utils.other import get_pattern_key

from engines.errors import ModelError
from engines.readers.checkpoint import Peft, Transformers
from engines.readers.language_model import OTHER_SENSES
from engines.readers.source import refuse_mismatch
from engines.readers.tensors import Tensor
from engines.runtimes.torch.building import build
from engines.runtimes.torch.decoders.layers import load
from engines.runtimes.torch.transformers_model import ActivatedLora

ADAPTER = "stepscope_adapter"  # PEFT puts this name into the name of each tensor that it adds
_WRAPPER = "base_model.model."
_LORA_KEY = re.compile(r"base_model\.model\.(.+)\.lora_(embedding_)?A(\.weight)?")
_TEXT_PART = re.compile(r"^(model\.language_model|language_model\.model|model)\.")


def build_base(architecture: Peft, name: object) -> Any:
    """Build an adapter's base. An adapter under this one was merged before this one was trained."""
    base, name = architecture.base, f"The base of {name}"
    assert base is not None
    below = base.architecture
    if isinstance(below, Transformers):
        return build(below, base.tensors, torch.float32, name)
    assert isinstance(below, Peft)
    lower = with_adapter(build_base(below, name), below.config, base.tensors, base.facts.vocab_size, name)
    model = lower.merge_and_unload()
    vars(model).pop("peft_config", None)
    return model


def with_adapter(
    model: Any, settings: Mapping[str, Any], tensors: Mapping[str, Tensor], rows: int | None, name: object
) -> Any:
    """Return a PeftModel, with nothing merged. `model` becomes a part of it."""
    settings, tensors = _for_text_model(model, settings, tensors)
    base_rows = model.get_input_embeddings().num_embeddings
    if rows and rows != base_rows:
        model.resize_token_embeddings(rows, mean_resizing=False)
        for table in (model.get_input_embeddings(), model.get_output_embeddings()):
            table.weight.data[base_rows:] = torch.nan  # so that rows left random are found below
    state = {key: load(tensor, torch.float32) for key, tensor in tensors.items()}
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


def _for_text_model(
    model: Any, settings: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> tuple[Mapping[str, Any], Mapping[str, Tensor]]:
    """Rename an adapter's settings and tensors to suit the text half of its base.

    A model that also sees names its layers in one way when it is loaded whole, and in another for text alone.
    """
    modules = {name for name, _ in model.named_modules()}
    adapted = {match[1] for match in map(_LORA_KEY.fullmatch, tensors) if match}
    if adapted <= modules:
        return settings, tensors
    prefix = "model.language_model." if "model.language_model" in modules else "model."

    def renamed(name: str) -> str:
        return _TEXT_PART.sub(prefix, name).removeprefix("language_model.")

    # What it learnt about pictures and sound cannot change a reply to text.
    targets = {renamed(name): name for name in adapted if not OTHER_SENSES.search(name)}
    if not targets or not targets.keys() <= modules:
        return settings, tensors

    def by_module(pattern: str) -> dict[str, Any]:
        given = settings.get(pattern) or {}
        keys = {re.escape(new): get_pattern_key(list(given), old) for new, old in targets.items()}
        return {new: given[key] for new, key in keys.items() if key in given}

    spelt_out: dict[str, Any] = {
        "target_modules": sorted(targets),
        **{p: by_module(p) for p in ("rank_pattern", "alpha_pattern")},
    }
    spelt_out |= dict.fromkeys(("exclude_modules", "layers_to_transform", "layers_pattern"))
    kept = ((key.removeprefix(_WRAPPER), t) for key, t in tensors.items() if not OTHER_SENSES.search(key))
    return {**settings, **spelt_out}, {_WRAPPER + renamed(key): tensor for key, tensor in kept}


def _is_a_copy(key: str, tensors: Mapping[str, Tensor]) -> bool:
    plain = re.sub(rf"\.(modules_to_save(\.{ADAPTER})?|original_module)\.", ".", key)
    if ".token_adapter." in key:  # a tied head's, saved beside the embedding's
        ending = key.rpartition(".token_adapter.")[2]
        alike = [name for name in tensors if ".token_adapter." in name and name.endswith(ending)]
        return len(alike) > 1
    return plain != key and plain in tensors
