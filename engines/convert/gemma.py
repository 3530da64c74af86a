"""Gemma 3's text models: Llama's blocks with more norms, and a sliding window in most layers."""

from collections.abc import Mapping
from typing import Any

from engines.convert import llama
from engines.convert.layout import GgufTensor, Layout, require, rope_of
from engines.readers.language_model import with_defaults
from engines.readers.weight import Weights

_NORMS = {
    "attn_norm": "input_layernorm",
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}


def _ropes(config: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the rotary settings for the layers that see everything, and for those with a window."""
    by_type = config.get("rope_parameters") or {}
    whole = {"rope_theta": config.get("rope_theta", 1e6)} | (by_type.get("full_attention") or {})
    local = {"rope_theta": config.get("rope_local_base_freq", 1e4)} | (by_type.get("sliding_attention") or {})
    whole |= config.get("rope_scaling") or {}
    return rope_of({"rope_parameters": whole}), rope_of({"rope_parameters": local})


def _gain(part: GgufTensor, factor: float = 1) -> GgufTensor:
    """Turn a norm's stored weight into its gain: Gemma stores the gain less one."""
    return part.changed(lambda values: (values + 1) * factor)


def layout(config: Mapping[str, Any], tensors: Weights) -> Layout:
    whole, local = _ropes(config)
    config = with_defaults(config)
    require(config, "hidden_activation", "gelu_pytorch_tanh")
    require(config, "attention_bias", False)
    require(config, "attn_logit_softcapping", None)
    require(config, "use_bidirectional_attention", False, None)
    require(whole, "rope_type", "default", "linear")
    require(local, "rope_type", "default")
    layers, width = config["num_hidden_layers"], config["hidden_size"]
    period = config.get("sliding_window_pattern", 6)
    named = [kind == "sliding_attention" for kind in config.get("layer_types") or ()]
    plan = Layout("gemma3", tensors, llama.settings_of(config, whole))
    plan.settings |= {
        "attention.sliding_window": config["sliding_window"],
        "attention.sliding_window_pattern": named or [bool((n + 1) % period) for n in range(layers)],
        "rope.freq_base_swa": float(local["rope_theta"]),
        "final_logit_softcapping": float(config.get("final_logit_softcapping") or 0),
    }
    # llama.cpp guesses attention's scale from the number of layers. The queries' gain makes up the difference.
    guessed = width // config["num_attention_heads"] if layers == 62 else config["head_dim"]
    factor = (guessed / config["query_pre_attn_scalar"]) ** 0.5

    tied = config.get("tie_word_embeddings", True)
    plan.take_tables("model.embed_tokens.weight", "lm_head.weight", (config["vocab_size"], width), tied=tied)
    plan.tensors["output_norm.weight"] = _gain(plan.take("model.norm.weight", width))
    for n in range(layers):
        ours = f"model.layers.{n}"
        block = llama.attention(plan, config, f"{ours}.self_attn") | llama.mlp(plan, config, ours)
        block["attn_q_norm.weight"] = _gain(block["attn_q_norm.weight"], factor)
        block["attn_k_norm.weight"] = _gain(block["attn_k_norm.weight"])
        block |= {
            f"{to}.weight": _gain(plan.take(f"{ours}.{name}.weight", width)) for to, name in _NORMS.items()
        }
        plan.tensors |= {f"blk.{n}.{name}": part for name, part in block.items()}
    return plan.finished()
