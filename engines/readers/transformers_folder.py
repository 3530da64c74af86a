"""Folders that save_pretrained wrote. transformers checks the tensors against the model as it loads them."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from engines.errors import ModelError
from engines.io.files import read_json, reading
from engines.io.safe_pickle import fields
from engines.readers import foreign
from engines.readers.checkpoint import Headers, Transformers
from engines.readers.language_model import found_in, has_transformers_names, with_defaults
from engines.readers.own_code import find_code, without_code
from engines.readers.quantised import quantisation_facts, refuse_other_formats, unpacked
from engines.readers.source import MAX_LAYERS, MODEL_WEIGHTS, Source, listed, only_weights, totals, weights_in
from engines.readers.tensors import Tensor, load_safetensors
from engines.readers.torch_file import load_torch
from engines.readers.trainer_state import trainer_progress
from engines.spec import Facts
from engines.tokenizers import find_tokenizer

_SCALING_SHOWS = 512  # positions; a scaled rotation moves the slow waves, which a short text hardly turns
_SHARD = re.compile(r"(.*)-\d+-of-\d+(\.safetensors|\.bin)")
# Constants that older versions saved beside the weights, and that every version computes anew.
_BUFFERS = re.compile(r"\.(attn|attention)\.(masked_)?bias$|\.rotary_emb\.inv_freq$|\.attn\.causal_mask$")


def open_transformers(source: Source) -> Headers | None:
    path, folder, spec = source.path, source.folder, source.spec
    if spec.trust_remote_code and path.is_file():  # such a model's weights are often in checkpoints/
        folder = next((f for f in (folder, folder.parent) if (f / "config.json").is_file()), folder)
    named = (
        path.suffix == ".safetensors" or path.name.startswith("pytorch_model") or path.name in MODEL_WEIGHTS
    )
    named = named or (spec.trust_remote_code and bool(source.weights))
    if not (folder / "config.json").is_file():
        return None
    if not named and path not in (folder, folder / "config.json"):
        named = has_transformers_names(source.weights)
        if not named:
            return None
    config = read_json(folder / "config.json")
    if not isinstance(config.get("model_type"), str) and not config.get("auto_map"):
        return None
    refuse_other_formats(folder, config)
    shape = _shape(config, folder / "config.json")
    if (shape["layers"] or 0) > MAX_LAYERS:
        raise ModelError(
            f"{folder / 'config.json'} has over {MAX_LAYERS:,} layers, Stepscope's limit. Check it."
        )
    code = find_code(folder, config) if spec.trust_remote_code else None
    notes, lacks = ((), None) if spec.trust_remote_code else without_code(folder, config)

    tensors: dict[str, Tensor] = {}
    files: list[Path] = []
    facts = Facts("transformers", **shape)
    if not spec.init:
        tensors, files = _weights(path if named else _default_weights(folder))
        config, tensors = unpacked(files[0], config, tensors)
        tensors = {name: t for name, t in tensors.items() if code or not is_constant(name, t.shape)}
        if not code:
            foreign.refuse_layout(files[0], tensors)
            config, tensors, left_out = found_in(config, tensors)
            notes += left_out
        foreign.refuse_empty(files[0], tensors)
        progress = trainer_progress(folder, lambda f: _weights(_default_weights(f))[0])
        facts = replace(facts, **totals(tensors), **quantisation_facts(tensors), **progress)
    if (folder / "adapter_config.json").is_file():
        notes += ("Its folder also holds an adapter, which is taken to be merged into these weights.",)
    files = [folder / "config.json", *files, *(sorted(code.folder.glob("*.py")) if code else ())]
    tokenizer = find_tokenizer(folder, folder.parent, own_code=spec.trust_remote_code)
    return Headers(facts, Transformers(config, code), tensors, tuple(files), notes, tokenizer, lacks=lacks)


def is_constant(name: str, shape: tuple[int, ...]) -> bool:
    return bool(_BUFFERS.search(name)) and (len(shape) != 1 or name.endswith("inv_freq"))


def load_weights_file(path: Path) -> dict[str, Tensor]:
    saved = load_safetensors(path) if path.suffix == ".safetensors" else fields(load_torch(path))
    return weights_in(saved, path)


def _default_weights(folder: Path) -> Path:
    for name in MODEL_WEIGHTS:
        if (folder / name).is_file():
            return folder / name
    only = only_weights(folder)
    if only:
        return only
    names = (path.relative_to(folder).as_posix() for path in folder.glob("*/*"))
    distributed = next(foreign.sharded(names), None)
    if distributed:
        _, words = distributed
        raise ModelError(f"{folder} {words}")
    raise ModelError(
        f"{folder} has a config.json but no weights (model.safetensors, pytorch_model.bin or their index). "
        "Wait until they are written, or copy them there. To run it untrained, set `init: random`."
    )


def _weights(path: Path) -> tuple[dict[str, Tensor], list[Path]]:
    match = _SHARD.fullmatch(path.name)
    if match:
        path = path.with_name(f"{match[1]}{match[2]}.index.json")
    if path.suffix != ".json":
        return load_weights_file(path), [path]
    with reading(path):
        names = sorted(set(read_json(path)["weight_map"].values()))
        if not all(name.isprintable() and len(name) < 256 for name in names):
            raise ValueError("it lists something that is no file's name")
        shards = [path.with_name(name) for name in names]
    tensors: dict[str, Tensor] = {}
    for shard in shards:
        if not shard.is_file():
            raise ModelError(
                f"{shard} is missing, though {path.name} lists it. Wait for it, or copy it there."
            )
        found = load_weights_file(shard)
        twice = found.keys() & tensors.keys()
        if twice:
            raise ModelError(f"{shard} repeats {listed(twice)} from another shard. Save the model again.")
        tensors |= found
    return tensors, [path, *shards]


def _shape(config: dict[str, Any], file: Path) -> dict[str, Any]:
    text = with_defaults(fields(config.get("text_config")) or config)

    def first(*keys: str) -> int | None:
        bad = [key for key in keys if isinstance(text.get(key), str | float)]
        if bad:
            raise ModelError(
                f"{file} has {bad[0]} as {text[bad[0]]!r:.40}. Write a whole number, without quotes."
            )
        return next((text[key] for key in keys if type(text.get(key)) is int and text[key] > 0), None)

    layers = first("num_hidden_layers", "n_layer", "num_layers", "n_layers")
    heads = first("num_attention_heads", "n_head", "num_heads", "n_heads") or 0
    width = first("hidden_size", "n_embd", "d_model") or 0
    kv_heads = 1 if text.get("multi_query") else first("num_key_value_heads", "num_kv_heads") or heads
    experts = first("num_local_experts", "num_experts", "n_routed_experts") or 0
    hidden = first("moe_intermediate_size", "intermediate_size", "n_inner", "ffn_dim") or 4 * width
    tables = (first("vocab_size") or 0) * (1 if config.get("tie_word_embeddings", True) else 2)
    return {
        # Errs high: whole attention matrices, and a gated MLP.
        "rough_parameters": width * (tables + (layers or 0) * (4 * width + 3 * hidden * max(experts, 1))),
        "layers": layers,
        "width": width or None,
        "vocab_size": first("vocab_size"),
        "context": first("max_position_embeddings", "n_positions", "max_seq_len", "n_ctx", "block_size"),
        "kv_values_per_token": 2 * (layers or 0) * kv_heads * (first("head_dim") or width // max(heads, 1)),
        "changes_at": _changes_at(text),
        "experts": experts,
        "active_experts": (first("num_experts_per_tok") or 0) if experts else 0,
    }


def _changes_at(text: dict[str, Any]) -> tuple[int, ...]:
    rope = fields(text.get("rope_parameters") or text.get("rope_scaling"))
    rules = [rope, *map(fields, rope.values())]  # there may be one for each type of layer
    limits = [text.get(key) for key in ("sliding_window", "attention_chunk_size", "window_size")]
    limits += [rule.get("original_max_position_embeddings") for rule in (text, *rules)]
    if any(rule.get("rope_type", rule.get("type", "default")) != "default" for rule in rules):
        limits.append(_SCALING_SHOWS)
    return tuple(sorted({limit for limit in limits if type(limit) is int and limit > 0}))


def has_weights(folder: Path) -> bool:
    return (folder / "config.json").is_file() and any((folder / name).is_file() for name in MODEL_WEIGHTS)


READER = open_transformers
