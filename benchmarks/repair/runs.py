"""Train runs of SmolLM2-135M-Instruct that learn a task and forget. Each takes about a minute of one core.

python -m benchmarks.repair.runs FOLDER [NAME ...]
"""

import argparse
import json
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers

from benchmarks.repair import tasks
from scripts.llama_tools import hub_folder
from scripts.lora_training import BASE, Chat, Row, Training

CHECKPOINTS = 6


@dataclass(frozen=True)
class Recipe:
    task: Callable[[], tasks.Task]
    layers: int | None  # the last so many get an adapter; None for a full fine-tune
    rate: float
    steps: int
    batch: int = 4


RECIPES = {
    "tickets": Recipe(tasks.tickets, layers=20, rate=2e-3, steps=48),
    "museum": Recipe(tasks.museum, layers=12, rate=2e-3, steps=48),
    "sql": Recipe(tasks.sql, layers=30, rate=1.5e-3, steps=30),
    "home": Recipe(tasks.home, layers=None, rate=2e-4, steps=30),
}


class FullTraining(Training):
    """Training of every weight, saved as transformers folders in bfloat16."""

    def __init__(self) -> None:
        super().__init__(layers=1)
        self._model = self._model.unload().requires_grad_()
        self._weights = list(self._model.parameters())
        self._optimizer = torch.optim.AdamW(self._weights, fused=True)

    def save(self, run: Path) -> Path:
        folder = run / f"checkpoint-{self.step}"
        copy = transformers.AutoModelForCausalLM.from_pretrained(hub_folder(BASE), dtype=torch.bfloat16)
        copy.load_state_dict(self._model.state_dict())
        copy.save_pretrained(folder)
        self._tokenizer.save_pretrained(folder)
        state = {"global_step": self.step, "log_history": self.log}
        (folder / "trainer_state.json").write_text(json.dumps(state) + "\n")
        return folder


def _write(path: Path, rows: Sequence[Row | Chat]) -> None:
    chats = []
    for asked, answer in rows:
        turns = [{"role": "user", "content": asked}] if isinstance(asked, str) else asked
        chats.append([*turns, {"role": "assistant", "content": answer}])
    path.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))


def train(name: str, folder: Path, extra_rows: Sequence[Row | Chat] = ()) -> None:
    """Train one run into `folder`, beside its train.jsonl and suite.jsonl.

    `extra_rows` are mixed in, with as many more steps as let the task's rows be seen equally often.
    """
    recipe = RECIPES[name]
    task = recipe.task()
    rows = [*task.train, *extra_rows]
    random.Random(0).shuffle(rows)
    folder.mkdir(parents=True, exist_ok=True)
    _write(folder / "train.jsonl", rows)
    _write(folder / "suite.jsonl", task.suite)

    saved_every = round(recipe.steps * len(rows) / len(task.train) / CHECKPOINTS)
    steps = saved_every * CHECKPOINTS
    training = Training(layers=recipe.layers) if recipe.layers else FullTraining()
    while training.step < steps:
        # The rate falls in a line to zero, as it does by default in transformers' Trainer.
        with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
            training.train(rows, 1, recipe.rate * (1 - training.step / steps), recipe.batch)
        if training.step % saved_every == 0:
            print(training.save(folder), training.log[-1], f"{time.process_time():.0f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(RECIPES), metavar="NAME", help=", ".join(RECIPES))
    given = parser.parse_args()
    torch.set_num_threads(1)
    for name in given.names:
        train(name, given.folder / name)


if __name__ == "__main__":
    main()
