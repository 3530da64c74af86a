"""Llama and the architectures that differ from it in a few settings."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from engines.convert.layout import GgufTensor, Layout, Setting, constant, require, rope_of, stacked
from engines.readers.weight import Values, Weights

ARCHITECTURES = {  # from transformers' name to llama.cpp's
    "llama": "llama",
    "mistral": "llama",
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "granite": "granite",
    "granitemoe": "granitemoe",
}
_PAIRED = ("llama", "granite", "granitemoe")  # llama.cpp rotates neighbours in these, and halves in others


def layout(config: Mapping[str, Any], tensors: Weights) -> Layout:
    architecture, rope = ARCHITECTURES[config["model_type"]], rope_of(config)
    qwen = architecture.startswith("qwen")
    require(config, "hidden_act", "silu")
    require(rope, "rope_type", "default", "linear", *(() if qwen else ("llama3",)))
    require(rope, "partial_rotary_factor", 1)
    if qwen:
        require(config, "attention_bias", False, architecture == "qwen2")
    plan = Layout(architecture, tensors, settings_of(config, rope))
    width, head_width = config["hidden_size"], cast(int, plan.settings["attention.key_length"])

    tied = config.get("tie_word_embeddings", False)
    plan.take_tables("model.embed_tokens.weight", "lm_head.weight", (config["vocab_size"], width), tied=tied)
    plan.tensors["output_norm.weight"] = plan.take("model.norm.weight", width)
    if rope["rope_type"] == "llama3":
        plan.tensors["rope_freqs.weight"] = constant(_llama3_factors(rope, head_width))
    feed_forward = _experts if architecture == "granitemoe" else mlp
    for n in range(config["num_hidden_layers"]):
        ours = f"model.layers.{n}"
        block = {
            "attn_norm.weight": plan.take(f"{ours}.input_layernorm.weight", width),
            **attention(plan, config, f"{ours}.self_attn"),
            "ffn_norm.weight": plan.take(f"{ours}.post_attention_layernorm.weight", width),
            **feed_forward(plan, config, ours),
        }
        plan.tensors |= {f"blk.{n}.{name}": part for name, part in block.items()}
    return plan.finished()


def settings_of(config: Mapping[str, Any], rope: Mapping[str, Any]) -> dict[str, Setting]:
    kind, heads = config["model_type"], config["num_attention_heads"]
    head_width = config.get("head_dim") or config["hidden_size"] // heads
    # llama.cpp has no sliding window for these, which is the same thing for as long as the text fits in one.
    has_window = kind in ("mistral", "phi3") or config.get("use_sliding_window")
    usual_window = None if kind == "phi3" else 4096
    window = config.get("sliding_window", usual_window) if has_window else None
    settings = {
        "vocab_size": config["vocab_size"],
        "context_length": min(config["max_position_embeddings"], window or 2**31),
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "block_count": config["num_hidden_layers"],
        "attention.head_count": heads,
        "attention.head_count_kv": config.get("num_key_value_heads") or heads,
        "attention.key_length": head_width,
        "attention.value_length": head_width,
        "attention.layer_norm_rms_epsilon": float(config.get("rms_norm_eps", 1e-6)),
        "rope.dimension_count": head_width,
        "rope.freq_base": float(rope["rope_theta"]),
    }
    if rope["rope_type"] == "linear":
        settings |= {"rope.scaling.type": "linear", "rope.scaling.factor": float(rope["factor"])}
    if kind.startswith("granite"):
        settings |= {
            "attention.scale": float(config.get("attention_multiplier", 1)),
            "embedding_scale": float(config.get("embedding_multiplier", 1)),
            "residual_scale": float(config.get("residual_multiplier", 1)),
            "logit_scale": float(config.get("logits_scaling", 1)),
        }
    if kind == "granitemoe":
        settings["expert_count"] = config["num_local_experts"]
        settings["expert_used_count"] = config["num_experts_per_tok"]
    return settings


def attention(plan: Layout, config: Mapping[str, Any], ours: str) -> dict[str, GgufTensor]:
    width, head_width = config["hidden_size"], cast(int, plan.settings["attention.key_length"])
    q_rows = head_width * config["num_attention_heads"]
    kv_rows = head_width * cast(int, plan.settings["attention.head_count_kv"])

    def pair_up(values: Values) -> Values:
        """Reorder rows where llama.cpp rotates neighbours; transformers rotates a head's two halves."""
        if plan.architecture not in _PAIRED:
            return values
        halves = values.reshape(len(values) // head_width, 2, head_width // 2, -1)
        return halves.swapaxes(1, 2).reshape(values.shape)

    def fused(kind: str, *columns: int) -> GgufTensor:  # one multiplication instead of three
        return stacked(
            plan.take(f"{ours}.q_proj.{kind}", q_rows, *columns).reordered(pair_up),
            plan.take(f"{ours}.k_proj.{kind}", kv_rows, *columns).reordered(pair_up),
            plan.take(f"{ours}.v_proj.{kind}", kv_rows, *columns),
        )

    parts = {
        "attn_qkv.weight": fused("weight", width),
        "attn_output.weight": plan.take(f"{ours}.o_proj.weight", width, q_rows),
    }
    if plan.architecture == "qwen2":
        parts["attn_qkv.bias"] = fused("bias")
    elif plan.architecture in ("qwen3", "gemma3"):
        parts |= {f"attn_{x}_norm.weight": plan.take(f"{ours}.{x}_norm.weight", head_width) for x in "qk"}
    elif config.get("attention_bias"):
        parts |= {"attn_qkv.bias": fused("bias"), "attn_output.bias": plan.take(f"{ours}.o_proj.bias", width)}
    return parts


def mlp(plan: Layout, config: Mapping[str, Any], ours: str) -> dict[str, GgufTensor]:
    width, hidden = config["hidden_size"], config["intermediate_size"]
    parts = {}
    for name, shape in (("gate", (hidden, width)), ("up", (hidden, width)), ("down", (width, hidden))):
        parts[f"ffn_{name}.weight"] = plan.take(f"{ours}.mlp.{name}_proj.weight", *shape)
        if config.get("mlp_bias") and not plan.architecture.startswith("qwen"):
            parts[f"ffn_{name}.bias"] = plan.take(f"{ours}.mlp.{name}_proj.bias", shape[0])
    return parts


def _experts(plan: Layout, config: Mapping[str, Any], ours: str) -> dict[str, GgufTensor]:
    count, width, hidden = config["num_local_experts"], config["hidden_size"], config["intermediate_size"]

    def take(old: str, new: str, *shape: int) -> GgufTensor:  # transformers 5 renamed them
        name = f"{ours}.block_sparse_moe.{old}"
        return plan.take(name if plan.has(name) else f"{ours}.block_sparse_moe.{new}", *shape)

    both = take("input_linear.weight", "experts.gate_up_proj", count, 2 * hidden, width)

    def half(start: int) -> GgufTensor:
        return GgufTensor(
            (count, hidden, width), lambda: (b[:, start : start + hidden] for b in both.blocks())
        )

    return {
        "ffn_gate_inp.weight": take("router.layer.weight", "router.weight", count, width),
        "ffn_gate_exps.weight": half(0),
        "ffn_up_exps.weight": half(hidden),
        "ffn_down_exps.weight": take("output_linear.weight", "experts.down_proj", count, width, hidden),
    }


def _llama3_factors(rope: Mapping[str, Any], head_width: int) -> Values:
    """Return what each rotary frequency is divided by: 1 for short waves, `factor` for long ones, a blend between."""
    wavelengths = 2 * np.pi * rope["rope_theta"] ** (np.arange(0, head_width, 2) / head_width)
    turns = rope["original_max_position_embeddings"] / wavelengths
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    blend = np.clip((turns - low) / (high - low), 0, 1)
    return np.asarray(1 / (blend + (1 - blend) / rope["factor"]), np.float32)
