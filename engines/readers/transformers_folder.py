"""Folders that save_pretrained wrote. transformers checks the tensors against the model as it loads them."""

import re
from pathlib import Path
from typing import Any

from engines.errors import ModelError
from engines.readers.checkpoint import Headers, Transformers
from engines.readers.safetensors_file import load_safetensors
from engines.readers.source import Source, listed, number, state_dict, totals, whole_number
from engines.readers.tensors import Tensor
from engines.readers.torch_file import load_torch
from engines.spec import Facts
from engines.tokenizers import find_tokenizer
from engines.tokenizers.files import fields, optional_json, read_json

_WEIGHTS = (  # in transformers' order of preference
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_SHARD = re.compile(r"(.*)-\d+-of-\d+(\.safetensors|\.bin)")
# Constants that older versions saved beside the weights, and that every version computes anew.
_BUFFERS = re.compile(r"\.(attn|attention)\.(masked_)?bias$|\.rotary_emb\.inv_freq$|\.attn\.causal_mask$")


def open_transformers(source: Source) -> Headers | None:
    path, folder = source.path, source.folder
    named = path.suffix == ".safetensors" or path.name.startswith("pytorch_model") or path.name in _WEIGHTS
    if not (folder / "config.json").is_file() or not (named or path in (folder, folder / "config.json")):
        return None
    config = read_json(folder / "config.json")
    if "model_type" not in config:
        return None
    if config.get("quantization_config"):
        raise ModelError(f"{folder} is quantised for a GPU library. Use the unquantised model, or a GGUF.")
    tensors, files = _weights(path if named else _default_weights(folder))
    tensors = {name: tensor for name, tensor in tensors.items() if not _is_buffer(name, tensor)}
    facts = Facts("transformers", **totals(tensors), **_shape(config), **trainer_progress(folder))
    tokenizer = find_tokenizer(folder, folder.parent)
    return Headers(
        facts, Transformers(config), tensors, (folder / "config.json", *files), tokenizer=tokenizer
    )


def _is_buffer(name: str, tensor: Tensor) -> bool:
    return bool(_BUFFERS.search(name)) and (len(tensor.shape) != 1 or name.endswith("inv_freq"))


def load_weights_file(path: Path) -> dict[str, Tensor]:
    return state_dict(
        load_safetensors(path) if path.suffix == ".safetensors" else fields(load_torch(path)), path
    )


def _default_weights(folder: Path) -> Path:
    for name in _WEIGHTS:
        if (folder / name).is_file():
            return folder / name
    raise ModelError(
        f"{folder} has a config.json but no weights (model.safetensors, pytorch_model.bin or their index). "
        "Wait until they are written, or copy them there."
    )


def _weights(path: Path) -> tuple[dict[str, Tensor], list[Path]]:
    if match := _SHARD.fullmatch(path.name):
        path = path.with_name(f"{match[1]}{match[2]}.index.json")
    if path.suffix != ".json":
        return load_weights_file(path), [path]
    shards = [path.with_name(name) for name in sorted(set(read_json(path)["weight_map"].values()))]
    tensors: dict[str, Tensor] = {}
    for shard in shards:
        if not shard.is_file():
            raise ModelError(
                f"{shard} is missing, though {path.name} lists it. Wait for it, or copy it there."
            )
        found = load_weights_file(shard)
        if twice := found.keys() & tensors.keys():
            raise ModelError(f"{shard} repeats {listed(twice)} from another shard. Save the model again.")
        tensors |= found
    return tensors, [path, *shards]


def _shape(config: dict[str, Any]) -> dict[str, Any]:
    text = config.get("text_config") or config

    def first(*keys: str) -> int | None:
        return next((text[key] for key in keys if isinstance(text.get(key), int) and text[key] > 0), None)

    layers = first("num_hidden_layers", "n_layer", "num_layers", "n_layers")
    heads = first("num_attention_heads", "n_head", "num_heads", "n_heads") or 0
    width = first("hidden_size", "n_embd", "d_model") or 0
    kv_heads = 1 if text.get("multi_query") else first("num_key_value_heads", "num_kv_heads") or heads
    experts = first("num_local_experts", "num_experts", "n_routed_experts") or 0
    return {
        "layers": layers,
        "vocab_size": first("vocab_size"),
        "context": first("max_position_embeddings", "n_positions", "max_seq_len", "n_ctx"),
        "kv_values_per_token": 2 * (layers or 0) * kv_heads * (first("head_dim") or width // max(heads, 1)),
        "experts": experts,
        "active_experts": (first("num_experts_per_tok") or 0) if experts else 0,
    }


def trainer_progress(folder: Path) -> dict[str, Any]:
    """The `step` and `loss` of Facts, where Trainer left them."""
    try:
        state = optional_json(folder / "trainer_state.json")
    except ModelError:  # a log that is still being written does not make the weights unusable
        state = {}
    step = whole_number(state.get("global_step"))
    if step is None and (match := re.fullmatch(r"checkpoint-(\d+)", folder.name)):
        step = int(match[1])
    losses = [
        row["loss"] for row in state.get("log_history") or () if isinstance(row, dict) and "loss" in row
    ]
    return {"step": step, "loss": number(losses[-1]) if losses else None}
