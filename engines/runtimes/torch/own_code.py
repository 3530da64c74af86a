"""Build a model from the classes that come with it, once the owner has opted in.

`from_pretrained` is not used: it builds on the meta device, which leaves the unsaved buffers of code written
for transformers 4, such as rotary tables, full of whatever was in memory.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

import torch

from engines.errors import ModelError
from engines.io.importing import blaming, imported
from engines.readers.checkpoint import OwnCode
from engines.readers.source import refuse_mismatch
from engines.readers.tensors import Tensor
from engines.readers.transformers_folder import is_constant
from engines.runtimes.torch.decoders.layers import load


class _WasListed(dict[str, str]):
    """An empty mapping of tied weights, in place of the list that transformers 5 would fail on."""


def config_values(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy for a config class to use up. transformers spells an infinity as {"__float__": "Infinity"}."""
    return json.loads(
        json.dumps(dict(settings)), object_hook=lambda o: float(o["__float__"]) if "__float__" in o else o
    )


def build_own(settings: Mapping[str, Any], code: OwnCode, tensors: Mapping[str, Tensor], name: object) -> Any:
    """Build the model in float32. With no tensors, it keeps the weights that its own code draws."""
    model_class = imported(code.folder, *code.model.rsplit(".", 1))
    config_class = getattr(model_class, "config_class", None)
    # The model's own is preferred, since a file that is imported under two names gives two classes.
    if code.config and getattr(config_class, "__name__", "") != code.config.rpartition(".")[2]:
        config_class = imported(code.folder, *code.config.rsplit(".", 1))
    if config_class is None:
        raise ModelError(
            f"{name} does not name its config's class. Add AutoConfig to config.json's auto_map."
        )
    # transformers 4 listed the weights that may be tied, and tied the head unless told not to.
    listed = isinstance(getattr(model_class, "_tied_weights_keys", None), list | _WasListed)
    if listed:
        model_class._tied_weights_keys = _WasListed()
    with blaming(code.folder):
        config = config_class.from_dict(config_values(settings))
        model = model_class(config).float().eval().requires_grad_(False)
        if settings.get("tie_word_embeddings", listed):
            _tie_the_head(model, tensors)
    if tensors:
        _fill(model, tensors, name)
    return model


def _tie_the_head(model: Any, tensors: Mapping[str, Tensor]) -> None:
    """Tie the head to the embedding, where the files have no head of their own."""
    head = model.get_output_embeddings()
    names = [f"{name}.weight" for name, module in model.named_modules() if module is head]
    if names and tensors and names[0] not in tensors:
        table = model.get_input_embeddings().weight
        if table.shape == head.weight.shape:
            head.weight = table


def _fill(model: Any, tensors: Mapping[str, Tensor], name: object) -> None:
    state = {key: value for key, value in model.state_dict(keep_vars=True).items() if torch.is_tensor(value)}
    buffers = dict(model.named_buffers(remove_duplicate=False))

    def excused(key: str, shape: tuple[int, ...], patterns: str) -> bool:
        return is_constant(key, shape) or any(re.search(p, key) for p in getattr(model, patterns, None) or ())

    given = {id(state[key]) for key in state.keys() & tensors.keys()}  # one name of a tied pair is enough
    missing = [
        key
        for key, value in state.items()
        if id(value) not in given
        and not (key in buffers and excused(key, value.shape, "_keys_to_ignore_on_load_missing"))
    ]
    extra = [
        key
        for key, tensor in tensors.items()
        if key not in state and not excused(key, tensor.shape, "_keys_to_ignore_on_load_unexpected")
    ]
    wrong = [
        f"{key} is {tensors[key].shape}, not {tuple(state[key].shape)}"
        for key in state.keys() & tensors.keys()
        if tensors[key].shape != state[key].shape
    ]
    refuse_mismatch(name, missing, extra, wrong)

    filled: dict[int, str] = {}
    for key in sorted(state.keys() & tensors.keys()):
        target, values = state[key], load(tensors[key], torch.float32)
        if id(target) in filled and not torch.equal(target, values.to(target.dtype)):
            raise ModelError(
                f"{name} has different values for {filled[id(target)]} and {key}, which its code ties "
                "together. Check `tie_word_embeddings` in its config.json."
            )
        target.data = values.to(target.dtype)
        filled[id(target)] = key
