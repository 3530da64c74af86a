"""Give an adapter the names of its base's text model. No value is read.

A model that also sees names its layers in one way when it is loaded whole, as trainers mostly load it, and in
another for text alone, as it runs here.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from engines.errors import ModelError
from engines.io.files import reading
from engines.readers.checkpoint import Headers, Transformers
from engines.readers.language_model import OTHER_SENSES
from engines.readers.tensors import Tensor

Tensors = dict[str, Tensor]

_WRAPPER = "base_model.model."
_LORA_KEY = re.compile(r"base_model\.model\.(.+)\.lora_(embedding_)?A(\.weight)?")
_TEXT_BODY = re.compile(r"^(model\.(language_model|text_model)|language_model\.model)\.")
_KEYS_AND_VALUES = re.compile(r"\.layers\.(\d+)\.self_attn\.[kv]_(proj|norm)\.")


def for_text_model(
    folder: Path, config: dict[str, Any], tensors: Tensors, base: Headers
) -> tuple[dict[str, Any], Tensors]:
    """Return the adapter's settings and tensors, without whatever cannot change a reply to text."""
    whole = base.whole
    architecture = whole.architecture
    is_text_model = "model.embed_tokens.weight" in whole.tensors
    if not isinstance(architecture, Transformers) or architecture.code or not is_text_model:
        return config, tensors
    kept = {key: tensor for key, tensor in tensors.items() if _acts_on_text(key, architecture.config)}
    renamed = {text_key(key): tensor for key, tensor in kept.items()}
    if renamed.keys() == tensors.keys():
        return config, tensors
    if not renamed:
        raise ModelError(
            f"{folder} adapts only the parts of its base that see or hear, so it writes text as its base does. "
            "Choose an adapter that was trained on the language layers."
        )
    modules = [match[1] for match in map(_LORA_KEY.fullmatch, kept) if match]
    with reading(folder / "adapter_config.json"):
        return config | _spelt_out(config, modules), renamed


def _acts_on_text(key: str, config: Mapping[str, Any]) -> bool:
    if OTHER_SENSES.search(key):
        return False
    # Gemma's last layers read an earlier one's keys and values. Older transformers gave them unused matrices.
    layer, shared = _KEYS_AND_VALUES.search(key), config.get("num_kv_shared_layers")
    return not (layer and shared and int(layer[1]) >= config["num_hidden_layers"] - shared)


def _renamed(name: str) -> str:
    return _TEXT_BODY.sub("model.", name).removeprefix("language_model.")


def text_key(key: str) -> str:
    """Return the key of an adapter's tensor under the text model's names."""
    return _WRAPPER + _renamed(key.removeprefix(_WRAPPER)) if key.startswith(_WRAPPER) else key


def _spelt_out(config: Mapping[str, Any], modules: list[str]) -> dict[str, Any]:
    """Name each adapted module, since the patterns that chose them are written for the old names."""
    parameters = config.get("target_parameters") or ()
    # LoRA on a parameter, such as a layer's stacked experts, is saved under the module that holds it.
    holders = tuple(f".{name.rpartition('.')[0]}" for name in parameters)
    layers = [name for name in modules if not f".{name.replace('.base_layer', '')}".endswith(holders)]
    settings: dict[str, Any] = dict.fromkeys(("exclude_modules", "layers_to_transform", "layers_pattern"))
    settings["target_modules"] = sorted(map(_renamed, layers))
    for setting in ("rank_pattern", "alpha_pattern"):
        patterns = config.get(setting) or {}
        settings[setting] = _by_layer(patterns, layers)
        if parameters:
            settings[setting] |= {_renamed(pattern): value for pattern, value in patterns.items()}
    for setting in ("modules_to_save", "target_parameters"):
        if config.get(setting):
            settings[setting] = [_renamed(name) for name in config[setting] if not OTHER_SENSES.search(name)]
    tokens = config.get("trainable_token_indices")
    if isinstance(tokens, dict):
        settings["trainable_token_indices"] = {_renamed(name): ids for name, ids in tokens.items()}
    return settings


def _by_layer(patterns: Mapping[str, Any], layers: list[str]) -> dict[str, Any]:
    """Give each layer the value of the first pattern that ends its old name, as PEFT does."""
    found = {}
    for layer in layers:
        values = [value for pattern, value in patterns.items() if re.match(rf"(.*\.)?({pattern})$", layer)]
        if values:
            found[re.escape(_renamed(layer))] = values[0]
    return found
