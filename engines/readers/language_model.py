"""Find the language model in a state dict that has transformers' names. No value is read.

It may be under a prefix, beside a value head, or inside a model that also sees.
"""

import re
from collections.abc import Mapping
from typing import Any

from engines.io.safe_pickle import fields
from engines.readers.tensors import Tensor

Tensors = dict[str, Tensor]

# What stands before a table's usual name is a wrapper's prefix.
_TABLE = re.compile(
    r"(.*?\.)??((?:model\.(?:language_model\.|text_model\.|decoder\.)?|language_model\.model\.)?embed_tokens"
    r"|gpt_neox\.embed_in|(?:transformer\.)?(?:wte|word_embeddings)|backbone\.embeddings)\.weight"
)
_VALUE_HEAD = re.compile(r"(^|\.)(v_head|value_head)\.")
OTHER_SENSES = re.compile(
    r"(^|\.)(visual|vision_\w+|audio_\w+|embed_vision|embed_audio|multi_modal_projector|mm_projector|connector"
    r"|mlp1|image_newline)(\.|$)"
)
# For text alone, their three rotary axes are one, which makes them the plain models.
_AS_TEXT = {
    **dict.fromkeys(("qwen2_vl", "qwen2_vl_text", "qwen2_5_vl", "qwen2_5_vl_text"), "qwen2"),
    "qwen3_vl_text": "qwen3",
}
# The language models that mean the same by themselves as inside a model that also sees.
_TAKEN_OUT = {
    *("llama", "llama4_text", "mllama_text_model", "mistral", "ministral3", "granite", "phi", "phi3", "lfm2"),
    *("qwen2", "qwen3", "qwen3_5_text", "qwen3_5_moe_text", "qwen4_text", "qwen4_moe_text", "qwen4_exp_text"),
    *("gemma", "gemma2", "gemma3_text", "gemma3n_text", "gemma4_text", "gemma4_unified_text"),
}
# transformers' own, for a family whose released config.json leaves out whatever is usual.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "gemma3_text": {
        "vocab_size": 262_208,
        "max_position_embeddings": 131_072,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "query_pre_attn_scalar": 256,
        "sliding_window": 4096,
    }
}
SEES = "It is the language model of a model that also sees, and runs here on text alone."


def has_transformers_names(tensors: Mapping[str, Tensor]) -> bool:
    """Say whether tensors are named and shaped as transformers saves them.

    nanoGPT, nanochat and litgpt name their table as GPT-2 does, but not the rest.
    """
    for name, tensor in tensors.items():
        if name.endswith("h.0.attn.c_attn.weight") and tensor.shape[0] > tensor.shape[-1]:
            return "wpe" not in "".join(tensors) or tensor.shape[0] != 3 * tensor.shape[-1]
        if re.search(r"\bh\.0\.(attn\.c_q|norm_1)\.", name):
            return False
    return any(map(_TABLE.fullmatch, tensors))


def with_defaults(config: Mapping[str, Any]) -> dict[str, Any]:
    return _DEFAULTS.get(str(config.get("model_type")), {}) | dict(config)


def found_in(config: dict[str, Any], tensors: Tensors) -> tuple[dict[str, Any], Tensors, tuple[str, ...]]:
    """Return the language model's configuration, its tensors, and notes on what was left out."""
    notes: tuple[str, ...] = ()
    if any(map(_VALUE_HEAD.search, tensors)):
        tensors = {name: tensor for name, tensor in tensors.items() if not _VALUE_HEAD.search(name)}
        notes += ("Its value head is left out, since writing text never uses it.",)
    table = next(filter(None, map(_TABLE.fullmatch, tensors)), None)
    prefix = table[1] if table else None
    if prefix and all(name.startswith(prefix) for name in tensors):
        tensors = {name.removeprefix(prefix): tensor for name, tensor in tensors.items()}
    # Some saves leave the other senses out, and keep the names that the whole model gave the rest.
    if not table or not ("language_model." in table[2] or any(map(OTHER_SENSES.search, tensors))):
        return config, tensors, notes
    inner = fields(config.get("text_config") or config.get("llm_config")) or config
    kind = _AS_TEXT.get(inner.get("model_type", ""), inner.get("model_type"))
    # transformers itself takes the text half of some others. PaliGemma reads its prompt in both directions.
    if kind in _TAKEN_OUT and config.get("model_type") != "paligemma":
        body = next(name for name in tensors if _TABLE.fullmatch(name)).removesuffix("embed_tokens.weight")

        def renamed(name: str) -> str:
            if name.endswith("lm_head.weight"):
                return "lm_head.weight"
            return re.sub(f"^{re.escape(body)}", "model.", name)

        # `mtp` drafts further tokens, for speculative decoding.
        unused = {name for name in tensors if OTHER_SENSES.search(name) or name.startswith("mtp.")}
        tensors = {renamed(name): tensor for name, tensor in tensors.items() if name not in unused}
        if kind != "mllama_text_model":  # which transformers finds only through the whole model's settings
            config = _for_text(inner, kind) | {"tie_word_embeddings": "lm_head.weight" not in tensors}
    return config, tensors, (*notes, SEES)


def _for_text(config: Mapping[str, Any], kind: str) -> dict[str, Any]:
    plain = {name: value for name, value in config.items() if name not in ("vision_config", "architectures")}
    for name in ("rope_scaling", "rope_parameters"):
        rope = fields(plain.get(name))
        if "mrope_section" in rope and kind in _AS_TEXT.values():
            plain[name] = {
                key: value for key, value in rope.items() if not (key.startswith("mrope") or value == "mrope")
            }
            plain[name].setdefault("rope_type", plain[name].get("type", "default"))
    return plain | {"model_type": kind}
