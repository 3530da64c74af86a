"""What an owner would write with PEFT: the review's prompts, batched, on one checkpoint at a time.

    python -m benchmarks.engine.peft_script FOLDER DEVICE PRECISION

It prints, as JSON, the seconds that it took to load and to answer. It tries two ways of batching on its first
checkpoint, and only the faster is counted and used for the rest.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

BEGAN = time.perf_counter()

import torch  # noqa: E402
from peft import PeftModel  # noqa: E402
from transformers import AutoModelForCausalLM, AutoTokenizer  # noqa: E402

PROMPTS = json.loads((Path(__file__).parents[2] / "assets/review/prompts.json").read_bytes())
OPEN, FACTS = PROMPTS["chat"], [fact["chat"] for fact in PROMPTS["facts"]]
SAMPLED = {"do_sample": True, "temperature": 0.8, "top_k": 50, "max_new_tokens": 56}
GREEDY = {"do_sample": False, "max_new_tokens": 32}


def main(folder: Path, device: str, precision: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained(folder / "base", padding_side="left")
    base = AutoModelForCausalLM.from_pretrained(folder / "base", dtype=precision, device_map=device)
    first, *others = sorted((folder / "run").glob("checkpoint-*"))
    model = PeftModel.from_pretrained(base, first, first.name, autocast_adapter_dtype=False).eval()
    for checkpoint in others:
        model.load_adapter(checkpoint, checkpoint.name, autocast_adapter_dtype=False)
    # Few owners would know to add this. Without it, torch on a CPU copies the head once for each prompt.
    base.lm_head.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    loading = time.perf_counter() - BEGAN

    def answer(prompts: list[str], settings: dict[str, Any]) -> list[str]:
        chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
        inputs: Any = tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
        )
        with torch.inference_mode():
            written = model.generate(**inputs.to(device), **settings)
        return list(tokenizer.batch_decode(written[:, inputs["input_ids"].shape[1] :]))

    def timed(work: Callable[[], object]) -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    ways = {
        "two batches of 48": lambda: (answer(OPEN, SAMPLED), answer(FACTS, GREEDY)),
        "one batch of 96": lambda: answer(OPEN + FACTS, SAMPLED),
    }
    answer(OPEN, SAMPLED | {"max_new_tokens": 2})
    tried = {name: timed(work) for name, work in ways.items()}
    way = min(tried, key=tried.__getitem__)
    seconds = tried[way]
    with model.disable_adapter():
        seconds += timed(ways[way])
    for checkpoint in others:
        model.set_adapter(checkpoint.name)
        seconds += timed(ways[way])
    print(json.dumps({"loading": loading, "replies": seconds, "way": way, "tried": tried}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
