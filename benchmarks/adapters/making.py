"""The run that is measured: eight random adapters of rank 16 on every linear layer."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from engines import readers
from engines.spec import ModelSpec
from scripts import llama_tools

STEPS = tuple(range(100, 900, 100))
RANK = 16
TARGETS = [f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")]


def lora_run(repo: str) -> Path:
    """Write the run as a Trainer leaves it, in the cache folder of the other tools."""
    base, run = llama_tools.hub_folder(repo), llama_tools.CACHE / f"{repo.rpartition('/')[2].lower()}-run"
    tensors = readers.headers(ModelSpec(base)).tensors
    shapes = {name.removesuffix(".weight"): t.shape for name, t in tensors.items() if "_proj." in name}
    for step in STEPS:
        folder, random = run / f"checkpoint-{step}", np.random.default_rng(step)
        if (folder / "adapter_config.json").is_file():
            continue
        folder.mkdir(parents=True, exist_ok=True)
        weights: dict[str, np.ndarray] = {}
        for module, (rows, columns) in shapes.items():
            a, b = random.uniform(-1, 1, (RANK, columns)) / columns**0.5, random.normal(0, 0.01, (rows, RANK))
            weights |= {
                f"base_model.model.{module}.lora_{n}.weight": x.astype("float32")
                for n, x in zip("AB", (a, b), strict=True)
            }
        save_file(weights, folder / "adapter_model.safetensors")
        for name in ("tokenizer.json", "tokenizer_config.json"):
            shutil.copyfile(base / name, folder / name)
        config = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "base_model_name_or_path": repo}
        config_file = folder / "adapter_config.json"
        config_file.write_text(
            json.dumps(config | {"r": RANK, "lora_alpha": 2 * RANK, "target_modules": TARGETS})
        )
    return run


def stock_adapter(repo: str, folder: Path) -> Path:
    """Convert an adapter to F16 with llama.cpp's own converter."""
    path = folder.parent.with_name(f"{folder.parent.name}-{folder.name}.gguf")
    if not path.is_file():
        converter, base = llama_tools.source() / "convert_lora_to_gguf.py", llama_tools.hub_folder(repo)
        command = [sys.executable, converter, folder, "--base", base, "--outtype", "f16", "--outfile", path]
        subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return path
