"""python -m benchmarks.evaluation.peft_script RUN SUITE: the peer. It prints its figures by step, as JSON."""

import json
import math
import sys
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from stepscope.features.evaluate.item_request import CHAT_TOKENS


@torch.inference_mode()
def figures(model: Any, tokenizer: Any, chats: list[list[dict[str, str]]]) -> dict[str, float]:
    """Compute a checkpoint's figures. The whole suite is one batch for scoring, and one for generating."""
    prompts = [
        tokenizer.apply_chat_template(c[:-1], add_generation_prompt=True, tokenize=False) for c in chats
    ]
    answers = [chat[-1]["content"] for chat in chats]
    lengths = [len(tokenizer.encode(answer)) for answer in answers]
    whole = tokenizer(
        [p + a for p, a in zip(prompts, answers, strict=True)], padding=True, return_tensors="pt"
    )
    positions = (whole.attention_mask.cumsum(1) - 1).clamp(min=0)
    logits = model(**whole, position_ids=positions, logits_to_keep=max(lengths) + 1).logits[:, :-1]
    nats = sum(
        torch.nn.functional.cross_entropy(rows[-length:], ids[-length:], reduction="sum").item()
        for rows, ids, length in zip(logits, whole.input_ids, lengths, strict=True)
    )
    given = tokenizer(prompts, padding=True, return_tensors="pt")
    written = model.generate(**given, do_sample=False, max_new_tokens=CHAT_TOKENS)[
        :, given.input_ids.shape[1] :
    ]
    replies = tokenizer.batch_decode(written, skip_special_tokens=True)
    return {
        "bits_per_byte": nats / math.log(2) / sum(len(answer.encode()) for answer in answers),
        "exact_match": sum(r.strip() == a for r, a in zip(replies, answers, strict=True)) / len(chats),
        "ends": (written == tokenizer.eos_token_id).any(1).float().mean().item(),
    }


def main() -> None:
    run, suite = map(Path, sys.argv[1:])
    chats = [json.loads(line)["messages"] for line in suite.read_text().splitlines()]
    folders = {int(folder.name.rpartition("-")[2]): folder for folder in run.glob("checkpoint-*")}
    first = folders[min(folders)]
    base = json.loads((first / "adapter_config.json").read_text())["base_model_name_or_path"]
    tokenizer = AutoTokenizer.from_pretrained(first, padding_side="left")
    model: Any = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    found = {0: figures(model, tokenizer, chats)}
    model = PeftModel.from_pretrained(model, first)
    for step, folder in sorted(folders.items()):
        model.load_adapter(folder, folder.name)
        model.set_adapter(folder.name)
        found[step] = figures(model, tokenizer, chats)
    print(json.dumps(found))


if __name__ == "__main__":
    main()
