"""nanochat's model_N.pt and meta_N.json. Neither names its generation, so the tensors' names must tell."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from engines.errors import ModelError
from engines.io.files import read_json
from engines.io.safe_pickle import fields
from engines.readers.checkpoint import Headers, Nanochat
from engines.readers.gpt2_family import head_count
from engines.readers.source import MAX_LAYERS, Source, check_shapes, listed, number, totals, whole_number
from engines.readers.tensors import Tensor
from engines.spec import Facts, Kind
from engines.tokenizers import find_tokenizer


class _Constants(NamedTuple):
    rope_base: float
    qk_factor: float
    gate_factor: float
    gate_columns: int
    window_divisor: int  # of the context, for a short window


_GENERATIONS = {
    1: _Constants(1e4, 1.0, 0.0, 0, 1),
    2: _Constants(1e4, 1.0, 0.0, 0, 2),
    3: _Constants(1e4, 1.0, 2.0, 32, 2),
    4: _Constants(1e5, 1.15, 3.0, 12, 3),
    5: _Constants(1e5, 1.2, 3.0, 12, 4),
}
_LATEST = {"smear_gate.weight": (1, 24), "smear_lambda": (1,), "backout_lambda": (1,)}
_TABLES = ("transformer.wte.", "lm_head.", "value_embeds.")
_SIZES = ("sequence_len", "vocab_size", "n_layer", "n_head", "n_kv_head", "n_embd")
_STAGES: dict[str, Kind] = {"base": "completer", "mid": "chat", "chatsft": "chat", "chatrl": "chat"}


def open_nanochat(source: Source) -> Headers | None:
    path, weights = source.path, source.weights
    if not any(re.fullmatch(r"transformer\.h\.\d+\.attn\.c_q\.weight", name) for name in weights):
        return None
    bigrams = [name for name in weights if name.startswith("bigram_")]
    if bigrams:
        raise ModelError(
            f"{path} has {listed(bigrams)}, from a variant of nanochat that lasted two days. "
            "Run it with that version's code: `loader: model.py:function`."
        )
    meta_path = path.with_name(f"meta{path.stem.removeprefix('model')}.json")
    if not meta_path.is_file():
        raise ModelError(f"{meta_path} is missing: nanochat keeps a model's sizes there. Put it beside it.")
    meta = read_json(meta_path)
    model = _architecture(source, fields(meta.get("model_config")), meta_path)

    padded = -(-model.vocab_size // 64) * 64  # each table began to be padded at its own date
    weights = {
        name: t.rows(0, model.vocab_size) if name.startswith(_TABLES) and t.shape[:1] == (padded,) else t
        for name, t in weights.items()
    }
    check_shapes(path, weights, _shapes(model))
    tensors = {name.removeprefix("transformer."): tensor for name, tensor in weights.items()}

    in_name = re.fullmatch(r"model_(\d+)", path.stem)
    facts = Facts(
        "nanochat",
        **totals(tensors),
        layers=model.layers,
        vocab_size=model.vocab_size,
        context=model.context,
        kv_values_per_token=2 * model.layers * model.kv_heads * model.width // model.heads,
        kind=_kind(source.folder, meta),
        step=whole_number(meta.get("step", int(in_name[1]) if in_name else None)),
        loss=number(meta.get("val_loss", fields(meta.get("loop_state")).get("smooth_train_loss"))),
    )
    near = [source.folder, *source.folder.parents][:3]
    folders = [source.folder, *(folder / "tokenizer" for folder in near), *near[1:]]
    pickles = (folder / "tokenizer.pkl" for folder in folders)  # a tokenizer.json beside one is a conversion
    tokenizer = next((file for file in pickles if file.is_file()), None) or find_tokenizer(*folders[:4])
    note = f"Run as nanochat generation {model.generation} of 5, which its tensors' names imply."
    if model.generation == 3 and not source.spec.logit_cap:
        note += " Its logits are capped at 15. If it was trained from 3 to 9 March 2026, set `logit_cap: 20`."
    return Headers(facts, model, tensors, (path, meta_path), (note,), tokenizer, "nanochat")


def _generation(weights: Mapping[str, Tensor]) -> int:
    if _LATEST.keys() & weights.keys():
        return 5
    gates = [tensor.shape[-1:] for name, tensor in weights.items() if name.endswith(".ve_gate.weight")]
    if (12,) in gates:
        return 4
    if gates or any(name.startswith("value_embeds.") for name in weights):
        return 3
    return 2 if {"resid_lambdas", "x0_lambdas"} & weights.keys() else 1


def _architecture(source: Source, config: Mapping[str, Any], meta_path: Path) -> Nanochat:
    bad = [key for key in _SIZES if type(config.get(key)) is not int or not 0 < config[key] < 2**31]
    if bad:
        raise ModelError(f"{meta_path} has no whole number for {listed(bad)}. Use the run's own file.")
    context, vocab_size, layers, heads, kv_heads, width = (config[key] for key in _SIZES)
    pattern = str(config.get("window_pattern") or "L").upper()
    if set(pattern) - {"S", "L"} or heads % kv_heads or width % (2 * heads) or layers > MAX_LAYERS:
        raise ModelError(f"{meta_path} has an impossible model_config: {config}. Use the run's own file.")
    generation = _generation(source.weights)
    constants = _GENERATIONS[generation]
    short = context // constants.window_divisor
    if generation >= 4:
        short = math.ceil(context / constants.window_divisor / 128) * 128
    windows = [short if pattern[n % len(pattern)] == "S" else context for n in range(layers - 1)]
    return Nanochat(
        generation=generation,
        layers=layers,
        heads=head_count(source, heads, width),
        kv_heads=kv_heads,
        width=width,
        context=context,
        vocab_size=vocab_size,
        windows=(*windows, context),  # the last layer always sees everything
        rope_base=constants.rope_base,
        rope_bfloat16=generation <= 3,
        qk_factor=constants.qk_factor,
        gate_factor=constants.gate_factor,
        softcap=source.spec.logit_cap or Nanochat.softcap,
    )


def _shapes(model: Nanochat) -> dict[str, tuple[int, ...]]:
    rows, width, kv_width = model.vocab_size, model.width, model.kv_heads * model.width // model.heads
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(
        ("transformer.wte.weight", "lm_head.weight"), (rows, width)
    )
    for n in range(model.layers):
        block = {
            "attn.c_q": (width, width),
            "attn.c_k": (kv_width, width),
            "attn.c_v": (kv_width, width),
            "attn.c_proj": (width, width),
            "mlp.c_fc": (4 * width, width),
            "mlp.c_proj": (width, 4 * width),
        }
        if model.generation >= 3 and n % 2 == (model.layers - 1) % 2:
            block["attn.ve_gate"] = (model.kv_heads, _GENERATIONS[model.generation].gate_columns)
            shapes[f"value_embeds.{n}.weight"] = (rows, kv_width)
        shapes |= {f"transformer.h.{n}.{part}.weight": shape for part, shape in block.items()}
    if model.generation >= 2:
        shapes |= dict.fromkeys(("resid_lambdas", "x0_lambdas"), (model.layers,))
    return shapes | _LATEST if model.generation >= 5 else shapes


def _kind(folder: Path, meta: Mapping[str, Any]) -> Kind | None:
    for name in (folder.parent.name, folder.name):
        stage = name.removesuffix("_checkpoints")
        if stage != name and stage in _STAGES:
            return _STAGES[stage]
    # Only fine-tuning records a loss, and only reinforcement learning records no step.
    return "chat" if "val_loss" in meta or "step" not in meta else None


READER = open_nanochat
