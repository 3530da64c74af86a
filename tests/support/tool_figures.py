"""The tool-calling run's figures, by plain transformers and PEFT. It shares no code with Stepscope.

python tests/support/tool_figures.py tests/runs/tools
"""

import json
import math
import sys
from collections import Counter, defaultdict
from pathlib import Path

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

RESPONSE = {
    "start_anchor": "<|im_start|>assistant\n",
    "fields": {
        "tool_calls": {
            "open": "<tool_call>",
            "close": "</tool_call>",
            "repeats": True,
            "content": "json",
            "transform": {"type": "function", "function": "{content}"},
        },
        "content": {"close": "<|im_end|>", "content": "text"},
    },
}


def replies(model, tokenizer, rows):
    """Give each row's greedy reply, and the bits and bytes of its own answer."""
    for row in rows:
        asked = {"tools": row["tools"], "return_dict": False}
        prompt = tokenizer.apply_chat_template(row["messages"][:-1], add_generation_prompt=True, **asked)
        whole = tokenizer.apply_chat_template(row["messages"], **asked)
        answer = whole[len(prompt) : whole.index(tokenizer.eos_token_id, len(prompt))]
        logprobs = model(torch.tensor([whole])).logits[0, len(prompt) - 1 :].log_softmax(-1)
        bits = -sum(logprobs[at, token].item() for at, token in enumerate(answer)) / math.log(2)
        written = model.generate(input_ids=torch.tensor([prompt]), do_sample=False, max_new_tokens=300)
        yield tokenizer.decode(written[0, len(prompt) :]), bits, len(tokenizer.decode(answer).encode())


def marks(reply, wanted, tokenizer):
    try:
        message = tokenizer.parse_response(reply, RESPONSE, prefix="")
        given = [call["function"] for call in message.get("tool_calls", [])]
    except ValueError:
        given = []
    if not wanted:
        return {"tool_use": "<tool_call>" not in reply}
    found = {
        "tool_use": bool(given),
        "tool_name": Counter(call["name"] for call in given) == Counter(call["name"] for call in wanted),
        "whole_call": sorted(map(str, given)) == sorted(map(str, wanted)),
    }
    name = wanted[0]["name"]  # no row calls two different tools
    for key in wanted[0]["arguments"]:
        ours, theirs = (
            Counter(str(call["arguments"].get(key)) for call in calls if call["name"] == name)
            for calls in (wanted, given)
        )
        found[f"argument:{name}.{key}"] = ours <= theirs
    return found


@torch.no_grad()
def figures(folder, step):
    tokenizer = AutoTokenizer.from_pretrained(folder / "base")
    model = AutoModelForCausalLM.from_pretrained(folder / "base", dtype=torch.float32)
    if step:
        model = PeftModel.from_pretrained(model, folder / "out" / f"checkpoint-{step}")
    rows = [json.loads(line) for line in (folder / "suite.jsonl").read_text().splitlines()]
    hits, all_bits, all_bytes = defaultdict(list), 0, 0
    for row, (reply, bits, size) in zip(rows, replies(model, tokenizer, rows), strict=True):
        wanted = [call["function"] for call in row["messages"][-1].get("tool_calls", [])]
        for name, is_right in marks(reply, wanted, tokenizer).items():
            hits[name].append(is_right)
        all_bits, all_bytes = all_bits + bits, all_bytes + size
    return {name: [sum(found), len(found)] for name, found in hits.items()} | {
        "bits_per_byte": all_bits / all_bytes
    }


if __name__ == "__main__":
    run = Path(sys.argv[1])
    steps = sorted(int(path.name.split("-")[1]) for path in (run / "out").glob("checkpoint-*"))
    print(json.dumps({step: figures(run, step) for step in (0, *steps)}))
