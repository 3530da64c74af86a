"""Phi-3, and the Phi-4 models that share its architecture. Its files fuse the matrices as llama.cpp does."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from engines.convert import llama
from engines.convert.layout import Layout, constant, require, rope_of
from engines.readers.weight import Weights


def layout(config: Mapping[str, Any], tensors: Weights) -> Layout:
    config, rope = {"rms_norm_eps": 1e-5, **config}, rope_of(config)
    width, hidden, heads = config["hidden_size"], config["intermediate_size"], config["num_attention_heads"]
    require(config, "hidden_act", "silu")
    require(config, "head_dim", width // heads, None)
    require(rope, "rope_type", "default", "longrope", "su", "yarn")  # the last two are its older names
    plan = Layout("phi3", tensors, llama.settings_of(config, rope))
    plan.settings["rope.dimension_count"] = int(width // heads * rope.get("partial_rotary_factor", 1))
    if rope["rope_type"] != "default":
        _keep_to_short_factors(plan, config, rope)

    tied = config.get("tie_word_embeddings", False)
    plan.take_tables("model.embed_tokens.weight", "lm_head.weight", (config["vocab_size"], width), tied=tied)
    plan.tensors["output_norm.weight"] = plan.take("model.norm.weight", width)
    kv_rows = width // heads * (config.get("num_key_value_heads") or heads)
    block: dict[str, tuple[str, *tuple[int, ...]]] = {
        "attn_norm": ("input_layernorm", width),
        "attn_qkv": ("self_attn.qkv_proj", width + 2 * kv_rows, width),
        "attn_output": ("self_attn.o_proj", width, width),
        "ffn_norm": ("post_attention_layernorm", width),
        "ffn_up": ("mlp.gate_up_proj", 2 * hidden, width),
        "ffn_down": ("mlp.down_proj", width, hidden),
    }
    for n in range(config["num_hidden_layers"]):
        for theirs, ours in block.items():
            plan.tensors[f"blk.{n}.{theirs}.weight"] = plan.take(
                f"model.layers.{n}.{ours[0]}.weight", *ours[1:]
            )
    return plan.finished()


def _keep_to_short_factors(plan: Layout, config: Mapping[str, Any], rope: Mapping[str, Any]) -> None:
    """Use only LongRoPE's short factors, and end the context where transformers would turn to the long ones.

    transformers turns by a text's length, and llama.cpp by the context's.
    """
    original = config.get("original_max_position_embeddings") or rope.get(
        "original_max_position_embeddings", 4096
    )
    stretch = rope.get("factor") or config["max_position_embeddings"] / original
    usual = math.sqrt(1 + math.log(max(stretch, 1)) / math.log(original))
    plan.settings["rope.scaling.attn_factor"] = float(rope.get("attention_factor") or usual)
    if original < plan.context:
        plan.settings["context_length"], plan.limit = original, "change of rotation in long texts"
    for kind in ("short", "long"):
        plan.tensors[f"rope_factors_{kind}.weight"] = constant(np.array(rope["short_factor"]))
