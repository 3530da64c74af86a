"""Record a JSON run's greedy replies and their figures, with none of Stepscope's code. It needs scikit-learn.

python -m scripts.train_json_run FOLDER
python tests/stepscope/features/evaluate/json_run/record.py FOLDER
"""

import json
import shutil
import sys
from pathlib import Path

import torch
from peft import PeftModel
from sklearn import metrics
from transformers import AutoModelForCausalLM, AutoTokenizer

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
STEPS = (8, 24, 32, 48)


def ticket(reply):
    try:
        value = json.loads(reply)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def figures(replies, wanted):
    given = [ticket(reply) for reply in replies]
    found = {
        "valid_json": sum(map(bool, given)) / len(given),
        "whole_json": sum(one == other for one, other in zip(given, wanted, strict=True)) / len(given),
    }
    for field in wanted[0]:
        true, said = (
            [json.dumps(one.get(field, ...), default=str) for one in some] for some in (wanted, given)
        )
        found[f"field:{field}"] = metrics.accuracy_score(true, said)
        if field == "order":
            continue
        labels = sorted(set(true))
        options = {"labels": labels, "zero_division": 0}
        found[f"macro_f1:{field}"] = metrics.f1_score(true, said, average="macro", **options)
        found[f"outside_set:{field}"] = sum(one not in labels for one in said) / len(said)
        precision, recall, _, _ = metrics.precision_recall_fscore_support(true, said, **options)
        for place, label in enumerate(label.strip('"') for label in labels):
            found[f"precision:{field}={label}"] = precision[place]
            found[f"recall:{field}={label}"] = recall[place]
        found[f"matrix:{field}"] = metrics.confusion_matrix(true, said, labels=labels).tolist()
    return found


@torch.no_grad()
def main(run):
    rows = [json.loads(line) for line in (run / "heldout.jsonl").read_text().splitlines()]
    tokenizer = AutoTokenizer.from_pretrained(BASE, padding_side="left")
    chats = [[{"role": "user", "content": row["prompt"]}] for row in rows]
    batch = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
    )
    base, recorded = AutoModelForCausalLM.from_pretrained(BASE, dtype=torch.float32), {}
    for step in STEPS:
        model = PeftModel.from_pretrained(base, run / f"checkpoint-{step}")
        ids = model.generate(**batch, max_new_tokens=40, do_sample=False)[:, batch.input_ids.shape[1] :]
        replies = tokenizer.batch_decode(ids, skip_special_tokens=True)
        wanted = [json.loads(row["expected"]) for row in rows]
        recorded[step] = {"replies": replies, "figures": figures(replies, wanted)}
        base = model.unload()
    here = Path(__file__).parent
    shutil.copy(run / "heldout.jsonl", here)
    (here / "recorded.json").write_text(json.dumps(recorded, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
