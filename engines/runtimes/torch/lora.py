"""Make one model of a base and an adapter that cannot share it, merged where that gives the same function."""

import warnings
from collections import Counter
from collections.abc import Mapping
from typing import Any

import peft
import torch
from peft.tuners.lora import LoraLayer

from engines.readers.checkpoint import Peft
from engines.readers.tensors import Tensor
from engines.runtimes.torch.adapting import ADAPTER, build_base, with_adapter
from engines.runtimes.torch.model import Setup

# With these, merging gives the same function as PEFT's own forward pass. Any other option keeps its layers.
_MERGEABLE = {
    *("r", "lora_alpha", "lora_dropout", "use_rslora", "rank_pattern", "alpha_pattern", "use_dora", "bias"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "fan_in_fan_out"),
    *("modules_to_save", "init_lora_weights", "eva_config", "loftq_config", "target_parameters"),
    *("task_type", "base_model_name_or_path", "revision", "auto_mapping", "peft_version", "inference_mode"),
}


def build_adapted(
    architecture: Peft, tensors: Mapping[str, Tensor], rows: int | None, name: object, setup: Setup
) -> Any:
    """Build a base with its adapter, in the setup's precision.

    In bfloat16 nothing is merged, since a small update would be lost in the sum.
    """
    base = build_base(architecture, name, setup.dtype, setup.device, four_bit=setup.keeps_four_bits)
    adapted = with_adapter(base, architecture.config, tensors, rows, name)
    usual = peft.LoraConfig().to_dict()
    options = {
        key for key, value in adapted.peft_config[ADAPTER].to_dict().items() if value != usual.get(key)
    }
    can_merge = options <= _MERGEABLE and not _adapts_a_tied_weight(adapted)
    if not can_merge or setup.dtype == torch.bfloat16 or _is_quantised(adapted):
        return adapted.get_base_model()
    layers: list[Any] = [layer for layer in adapted.modules() if isinstance(layer, LoraLayer)]
    for layer in layers:  # in float32, but only one at a time
        layer.float().merge()
        layer.to(setup.dtype)
    with warnings.catch_warnings(action="ignore"):  # that they are merged already
        return adapted.merge_and_unload()


def _is_quantised(adapted: Any) -> bool:
    return not all(weight.is_floating_point() for weight in adapted.parameters())


def _adapts_a_tied_weight(adapted: Any) -> bool:
    """Say whether an adapted weight is tied, so that merging into the head would change the embedding too."""
    uses = Counter(id(value) for _, value in adapted.named_parameters(remove_duplicate=False))
    layers = [module.base_layer for module in adapted.modules() if hasattr(module, "base_layer")]
    return any(uses[id(value)] > 1 for layer in layers for value in layer.parameters())
