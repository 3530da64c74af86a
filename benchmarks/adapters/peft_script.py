"""The peer: what a fine-tuner would write with PEFT, in float32. It runs in a process of its own."""

import time
from pathlib import Path
from typing import Any

from benchmarks.speed.peers import SAMPLING

_held: dict[str, Any] = {}


def load(base: Path, adapters: list[Path], threads: int) -> None:
    import torch
    import transformers
    from peft import PeftModel

    torch.set_num_threads(threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    model = PeftModel.from_pretrained(model, adapters[0], adapter_name=adapters[0].name)
    for adapter in adapters[1:]:
        model.load_adapter(adapter, adapter.name)
    _held.update(model=model, tokenizer=transformers.AutoTokenizer.from_pretrained(base))


def generate(names: list[str], prompt: str, count: int) -> None:
    model, given = _held["model"], _held["tokenizer"](prompt, return_tensors="pt")
    for name in names:
        model.set_adapter(name)
        model.generate(**given, **SAMPLING, do_sample=True, min_new_tokens=count, max_new_tokens=count)


def first_token_of_a_new(adapter: Path, prompt: str) -> float:
    began = time.perf_counter()
    _held["model"].load_adapter(adapter, "new")
    generate(["new"], prompt, 1)
    seconds = time.perf_counter() - began
    _held["model"].set_adapter(adapter.name)
    _held["model"].delete_adapter("new")
    return seconds
