"""Tiny random models of the families that people fine-tune, whole, as their makers release them."""

import pytest
import torch
import transformers

SIZES = {
    "vocab_size": 260,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 128,
    "initializer_range": 0.1,
    "bos_token_id": 256,
    "eos_token_id": 257,
    "pad_token_id": 258,
}
_EYES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
_SIGLIP = _EYES | {"image_size": 16, "patch_size": 8}
_WINDOWS = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
_SHARING = _WINDOWS | {
    "num_hidden_layers": 4,
    "layer_types": 2 * _WINDOWS["layer_types"],
    "num_kv_shared_layers": 2,
    "vocab_size_per_layer_input": 260,
    "hidden_size_per_layer_input": 8,
}
_HYBRID = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
}
_QWEN_EYES = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 64}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}

# By model_type: the language model's settings, and the others of a model that also sees.
FAMILIES = {
    "llama": ({}, None),
    "qwen3": ({"tie_word_embeddings": True}, None),
    "qwen3_moe": (_EXPERTS, None),
    "smollm3": ({}, None),
    "lfm2": ({"layer_types": ["conv", "full_attention"]}, None),
    "gpt_oss": (_WINDOWS | {"num_local_experts": 4, "num_experts_per_tok": 2}, None),
    "gemma3": (_WINDOWS, {"vision_config": _SIGLIP, "mm_tokens_per_image": 4}),
    "gemma4": (_SHARING | {"global_head_dim": 32}, {"vision_config": _EYES | {"num_key_value_heads": 2}}),
    "mistral3": ({"model_type": "ministral3"}, {"vision_config": _SIGLIP | {"head_dim": 16}}),
    "qwen3_5": (_HYBRID, {"vision_config": _QWEN_EYES}),
    "qwen3_5_moe": (
        _HYBRID | _EXPERTS | {"shared_expert_intermediate_size": 64},
        {"vision_config": _QWEN_EYES},
    ),
}


def model(kind, seed=0):
    if kind not in transformers.CONFIG_MAPPING:
        pytest.skip(f"this transformers has no {kind}")
    text, others = FAMILIES[kind]
    torch.manual_seed(seed)
    if others is None:
        config = transformers.AutoConfig.for_model(kind, **SIZES | text)
        return transformers.AutoModelForCausalLM.from_config(config).eval()
    config = transformers.AutoConfig.for_model(kind, text_config=SIZES | text, **others)
    return transformers.AutoModelForImageTextToText.from_config(config).eval()


def logits(module):
    ids = torch.arange(3, 250, 11)[None]
    with torch.no_grad():
        return module(input_ids=ids).logits[0].float()


def in_four_bits(folder, dtype=torch.bfloat16, whole=False, **settings):
    """Load a saved model as Unsloth quantises one: NF4, with its scales quantised too."""
    usual = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True, "bnb_4bit_compute_dtype": dtype}
    config = transformers.BitsAndBytesConfig(load_in_4bit=True, **usual | settings)
    auto = transformers.AutoModelForImageTextToText if whole else transformers.AutoModelForCausalLM
    return auto.from_pretrained(folder, quantization_config=config, dtype=dtype, device_map="cpu")


def unrounded(module):
    """Have bitsandbytes unpack and multiply, as it does in training. Otherwise some CPUs get a bfloat16 kernel."""
    for layer in module.modules():
        if type(layer).__module__.startswith("bitsandbytes."):
            layer.train()
    return module
