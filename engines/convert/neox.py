"""GPT-NeoX, which is Pythia's architecture."""

from collections.abc import Mapping
from typing import Any

from engines.convert.layout import GELUS, Layout, require, rope_of
from engines.readers.weight import Values, Weights


def layout(config: Mapping[str, Any], tensors: Weights) -> Layout:
    rope = rope_of(config)
    require(rope, "rope_type", "default")
    require(config, "hidden_act", *GELUS)
    require(config, "attention_bias", True)
    width, hidden, heads = config["hidden_size"], config["intermediate_size"], config["num_attention_heads"]
    plan = Layout(
        "gptneox",
        tensors,
        {
            "vocab_size": config["vocab_size"],
            "context_length": config["max_position_embeddings"],
            "embedding_length": width,
            "feed_forward_length": hidden,
            "block_count": config["num_hidden_layers"],
            "use_parallel_residual": bool(config.get("use_parallel_residual", True)),
            "attention.head_count": heads,
            "attention.layer_norm_epsilon": float(config.get("layer_norm_eps", 1e-5)),
            "rope.dimension_count": int(width // heads * rope.get("partial_rotary_factor", 0.25)),
            "rope.freq_base": float(rope["rope_theta"]),
        },
    )
    # Pythia's keys are large and differ little. In float16 they cost pythia-70m a KL of 3e-3; in float32, 1e-6.
    plan.wide_keys = True

    def ungroup(values: Values) -> Values:
        """Reorder from q, k and v for each head in turn, to every head's q, then k, then v."""
        return values.reshape(heads, 3, -1).swapaxes(0, 1).reshape(values.shape)

    def add(theirs: str, ours: str, *shape: int) -> None:
        for kind, own in (("weight", shape), ("bias", shape[:1])):
            part = plan.take(f"gpt_neox.{ours}.{kind}", *own)
            plan.tensors[f"{theirs}.{kind}"] = part.reordered(ungroup) if "qkv" in theirs else part

    head = "lm_head.weight" if plan.has("lm_head.weight") else "embed_out.weight"
    tied = config.get("tie_word_embeddings", False)
    plan.take_tables("gpt_neox.embed_in.weight", head, (config["vocab_size"], width), tied=tied)
    # llama.cpp does not tie these.
    plan.tensors.setdefault("output.weight", plan.tensors["token_embd.weight"])
    add("output_norm", "final_layer_norm", width)
    for n in range(config["num_hidden_layers"]):
        add(f"blk.{n}.attn_norm", f"layers.{n}.input_layernorm", width)
        add(f"blk.{n}.attn_qkv", f"layers.{n}.attention.query_key_value", 3 * width, width)
        add(f"blk.{n}.attn_output", f"layers.{n}.attention.dense", width, width)
        add(f"blk.{n}.ffn_norm", f"layers.{n}.post_attention_layernorm", width)
        add(f"blk.{n}.ffn_up", f"layers.{n}.mlp.dense_h_to_4h", hidden, width)
        add(f"blk.{n}.ffn_down", f"layers.{n}.mlp.dense_4h_to_h", width, hidden)
    return plan.finished()
