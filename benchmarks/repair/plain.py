"""python -m benchmarks.repair.plain RESULT SUITE

Load a repaired model with plain PEFT or transformers, and see whether it gives the figures that its repair showed.
RESULT is a file in the results/ that `python -m benchmarks.repair` writes. It also counts all the facts that it knows.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import AutoPeftModelForCausalLM

from benchmarks.speed.table import judge
from stepscope.features.evaluate import Evaluation
from stepscope.features.findings.questions import FACT_TOKENS, fact_questions
from stepscope.features.repair import Repair
from stepscope.features.repair.task import dealt
from stepscope.suites import read_suite
from stepscope.suites.grading import AnswerKey, grade

Chat = list[dict[str, str]]


class Plain:
    def __init__(self, folder: Path) -> None:
        is_adapter = (folder / "adapter_config.json").exists()
        loader: Any = AutoPeftModelForCausalLM if is_adapter else transformers.AutoModelForCausalLM
        self._model = loader.from_pretrained(folder, dtype=torch.float32)
        self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")

    def replies(self, chats: Sequence[Chat], tokens: int) -> list[str]:
        batch = self._tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, padding=True, return_dict=True, return_tensors="pt"
        )
        ids = self._model.generate(**batch, max_new_tokens=tokens, do_sample=False)
        return list(
            self._tokenizer.batch_decode(ids[:, batch["input_ids"].shape[1] :], skip_special_tokens=True)
        )


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("result", type=Path)
    parser.add_argument("suite", type=Path)
    given = parser.parse_args()
    torch.set_num_threads(1)
    repair = Repair.model_validate(json.loads(given.result.read_text())["said"])
    if not (repair.repaired and repair.out):
        raise SystemExit("That repair wrote no model.")
    plain, suite = Plain(Path(repair.out)), read_suite(given.suite)

    by_key = Evaluation(suite, []).items
    items = [by_key[key] for key in dealt(by_key)[1]]
    chats = [[{"role": turn.role, "content": turn.content} for turn in item.messages] for item in items]
    key = AnswerKey(suite.items)
    answered = zip(items, plain.replies(chats, 32), strict=True)
    grades = [key.grade(item, reply, runs_on=False) for item, reply in answered]
    right = [one for one in grades if one.verdict == "right"]
    exact = [one for one in grades if one.is_exact]
    shown = round(repair.point(repair.repaired).task.value * len(items))
    print(f"The task: {len(right)} of {len(items)}, {len(exact)} word for word. The repair showed {shown}.")

    facts = fact_questions("chat")
    replies = plain.replies([[{"role": "user", "content": one.prompt}] for one in facts], FACT_TOKENS["chat"])
    verdicts = [
        grade(reply, one.answers, one.prompt, runs_on=False)
        for one, reply in zip(facts, replies, strict=True)
    ]
    print(f"The facts: {verdicts.count('right')} of {len(facts)}.")
    judge("items by which the task differs from what was shown", [abs(len(right) - shown)], most=0)


if __name__ == "__main__":
    main()
