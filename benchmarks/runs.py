"""Write a LoRA run on a random base of a real model's shape, so that speed and memory need no large download.

    python -m benchmarks.runs SHAPE FOLDER [--checkpoints 8]

It makes FOLDER/base and FOLDER/run. Random weights say nothing about replies, or about overflow.
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

from scripts.llama_tools import hub_folder

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
RANK = 16
_POOL = 1 << 22  # random values, which are repeated: drawing billions would take minutes


def _shape(kind: str, layers: int, width: int, hidden: int, heads: tuple[int, int], **more: Any) -> Any:
    sizes = {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": hidden}
    attention = {"num_attention_heads": heads[0], "num_key_value_heads": heads[1]}
    return {"model_type": kind, "vocab_size": 49152, "tie_word_embeddings": True} | sizes | attention | more


SHAPES = {
    "tiny": _shape("smollm3", 2, 64, 128, (4, 2)),
    "smollm2-135m": _shape("llama", 30, 576, 1536, (9, 3)),
    "smollm3-135m": _shape("smollm3", 30, 576, 1536, (9, 3)),  # SmolLM3's code at SmolLM2-135M's size
    "lfm2-350m": _shape(
        "lfm2", 16, 1024, 6656, (16, 8), vocab_size=65536, full_attn_idxs=[2, 5, 8, 10, 12, 14]
    ),
    "qwen3.5-0.8b": _shape(
        "qwen3_5_text", 24, 1024, 3584, (8, 2), vocab_size=248320, linear_num_value_heads=16
    ),
    "gemma4-1b": _shape(  # E2B's design, made smaller
        "gemma4_text",
        20,
        1152,
        6144,
        (4, 1),
        vocab_size=262144,
        hidden_size_per_layer_input=48,
        num_kv_shared_layers=8,
        final_logit_softcapping=30.0,
    ),
    "smollm2-1.7b": _shape("llama", 24, 2048, 8192, (32, 32)),
    "qwen3-4b": _shape("qwen3", 36, 2560, 9728, (32, 8), vocab_size=151936, head_dim=128),
}


def make_run(shape: str, folder: Path, checkpoints: int = 8) -> Path:
    """Write the base and the adapters that are not there yet, and return the run's folder."""
    base, run = folder.resolve() / "base", folder.resolve() / "run"
    settings = dict(SHAPES[shape], bos_token_id=1, eos_token_id=2, pad_token_id=2)
    config = transformers.AutoConfig.for_model(settings.pop("model_type"), **settings)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    if not (base / "tokenizer.json").is_file():
        _write_base(model, base)
        _write_tokenizer(base, config.vocab_size)
    for step in range(100, 100 * checkpoints + 1, 100):
        if not (run / f"checkpoint-{step}" / "trainer_state.json").is_file():
            _write_adapter(model, base, run / f"checkpoint-{step}", step)
    return run


def _write_base(model: Any, folder: Path) -> None:
    torch.manual_seed(0)
    pool = (0.02 * torch.randn(2 * _POOL)).bfloat16()
    model.to_empty(device="cpu")
    for module in model.modules():
        if not isinstance(module, torch.nn.Linear | torch.nn.Embedding):
            model._init_weights(module)
            continue
        for block in module.weight.data.view(-1).split(_POOL - 1):  # an odd length, so that no two rows agree
            start = int(torch.randint(_POOL, ()))
            block.copy_(pool[start : start + len(block)])
    for module in model.modules():
        # Gemma 4 learns its attention's scale in this norm. Left at 1, any rounding would change where it looks.
        if getattr(module, "scaling", None) == 1 and hasattr(module, "q_norm"):
            module.q_norm.weight.data *= module.head_dim**-0.5
    model.tie_weights()
    model.save_pretrained(folder)


def _write_tokenizer(folder: Path, size: int) -> None:
    """Copy a real tokenizer, filled up to the model's vocabulary with tokens that no text is split into."""
    source = hub_folder(TOKENIZER)
    shutil.copyfile(source / "tokenizer_config.json", folder / "tokenizer_config.json")
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary |= {f"Ġfiller{index}": index for index in range(len(vocabulary), size)}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer), encoding="utf-8")


def _write_adapter(model: Any, base: Path, folder: Path, step: int) -> None:
    """Write an adapter on every linear layer but the head, in float32, as a Trainer leaves it."""
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(step)
    weights, targets = {}, set()
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear) and ".layers." in name:
            targets.add(name.rpartition(".")[2])
            a = (2 * torch.rand(RANK, layer.in_features) - 1) / layer.in_features**0.5
            weights[f"base_model.model.{name}.lora_A.weight"] = a
            weights[f"base_model.model.{name}.lora_B.weight"] = 0.005 * torch.randn(layer.out_features, RANK)
    save_file(weights, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "base_model_name_or_path": str(base)}
    lora = {"r": RANK, "lora_alpha": RANK, "target_modules": sorted(targets)}
    (folder / "adapter_config.json").write_text(json.dumps(config | lora))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(base / name, folder / name)
    history = [{"step": at, "loss": 2 - at / 1000} for at in range(10, step + 1, 10)]
    (folder / "trainer_state.json").write_text(json.dumps({"global_step": step, "log_history": history}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--checkpoints", type=int, default=8)
    arguments = parser.parse_args()
    print(make_run(arguments.shape, arguments.folder, arguments.checkpoints))


if __name__ == "__main__":
    main()
