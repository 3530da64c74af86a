"""The GPT-2 family, in our own layout or in transformers'."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from engines.convert.layout import GELUS, Layout, constant, require
from engines.readers.checkpoint import Gpt2
from engines.readers.weight import Weights


def from_transformers(config: Mapping[str, Any], tensors: Weights) -> Layout:
    require(config, "activation_function", *GELUS)
    require(config, "scale_attn_weights", True)
    require(config, "scale_attn_by_inverse_layer_idx", False)
    width = config["n_embd"]
    model = Gpt2(
        layers=config["n_layer"],
        heads=config["n_head"],
        width=width,
        hidden=config.get("n_inner") or 4 * width,
        context=config["n_positions"],
        vocab_size=config["vocab_size"],
        gelu="tanh",
        eps=config.get("layer_norm_epsilon", 1e-5),
    )
    return layout(model, {name.removeprefix("transformer."): t for name, t in tensors.items()}, config)


def layout(model: Gpt2, tensors: Weights, config: Mapping[str, Any] | None = None) -> Layout:
    """Lay a GPT-2 out as a GGUF.

    With a transformers `config`, the matrices are stored (in, out) and every bias must be there.
    """
    width, hidden = model.width, model.hidden
    plan = Layout(
        "gpt2",
        tensors,
        {
            "vocab_size": model.vocab_size,
            "context_length": model.context,
            "embedding_length": width,
            "feed_forward_length": hidden,
            "block_count": model.layers,
            "attention.head_count": model.heads,
            "attention.layer_norm_epsilon": float(model.eps),
        },
    )

    def add(theirs: str, ours: str, *shape: int) -> None:
        if config and len(shape) == 2:
            weight = plan.take(f"{ours}.weight", *shape[::-1]).transposed()
        else:
            weight = plan.take(f"{ours}.weight", *shape)
        has_bias = config or plan.has(f"{ours}.bias")
        plan.tensors[f"{theirs}.weight"] = weight
        # llama.cpp wants every bias, and one of zeros changes nothing.
        plan.tensors[f"{theirs}.bias"] = (
            plan.take(f"{ours}.bias", shape[0]) if has_bias else constant(np.zeros(shape[0]))
        )

    tied = config.get("tie_word_embeddings", True) if config else True
    plan.take_tables("wte.weight", "lm_head.weight", (model.vocab_size, width), tied=tied)
    if not config and plan.has("lm_head.bias"):
        plan.tensors["output.bias"] = plan.take("lm_head.bias", model.vocab_size)
    plan.tensors["position_embd.weight"] = plan.take("wpe.weight", model.context, width)
    add("output_norm", "ln_f", width)
    for n in range(model.layers):
        add(f"blk.{n}.attn_norm", f"h.{n}.ln_1", width)
        add(f"blk.{n}.attn_qkv", f"h.{n}.attn.c_attn", 3 * width, width)
        add(f"blk.{n}.attn_output", f"h.{n}.attn.c_proj", width, width)
        add(f"blk.{n}.ffn_norm", f"h.{n}.ln_2", width)
        add(f"blk.{n}.ffn_up", f"h.{n}.mlp.c_fc", hidden, width)
        add(f"blk.{n}.ffn_down", f"h.{n}.mlp.c_proj", width, hidden)
    return plan.finished()
