"""Train runs that forget again, with the replay file mixed in, and compare their task and their damage.

python -m benchmarks.repair.replay RUNS WORK [NAME ...] [--bikes FOLDER]

RUNS is where `benchmarks.repair.runs` trained them. WORK keeps the replay files and the new runs, so the same command
carries on where it stopped. `--bikes` adds a run on the train.jsonl and heldout.jsonl of a folder, whose rows have a
system prompt.
"""

import argparse
import json
import random
import shutil
from pathlib import Path

import torch

import stepscope
from benchmarks.repair.runs import RECIPES, train
from benchmarks.speed.table import judge
from scripts.lora_training import BASE, Chat, Training
from stepscope.catalog.registry.schema import Entry
from stepscope.features.findings import Review, Subject, review_now
from stepscope.features.repair.damage import Damage, DamageChecks, Harms
from stepscope.features.repair.replay import write_replay
from stepscope.python.run import Run
from stepscope.service.batch import command_batch
from stepscope.suites import read_suite

BIKES = "bikes"
BIKES_EPOCHS, BIKES_BATCH, BIKES_RATE = 4, 3, 3e-3


def _chats(file: Path) -> list[Chat]:
    conversations = (json.loads(line)["messages"] for line in file.read_text().splitlines())
    return [(turns[:-1], turns[-1]["content"]) for turns in conversations]


def _train_bikes(data: Path, folder: Path, extra_rows: list[Chat]) -> None:
    rows = _chats(data / "train.jsonl") + extra_rows
    random.Random(0).shuffle(rows)
    training, steps = Training(rank=16, layers=8), BIKES_EPOCHS * len(rows) // BIKES_BATCH
    while training.step < steps:
        with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
            training.train(rows, 1, BIKES_RATE * (1 - training.step / steps), BIKES_BATCH)
    training.save(folder)
    shutil.copy(data / "train.jsonl", folder)
    shutil.copy(data / "heldout.jsonl", folder / "suite.jsonl")


def _measure(run: Run, review: Review, suite: Path, base: Entry, model: Entry) -> tuple[float, float, str]:
    """Give a model's share of the suite right, and its damage on the checks of the first run's review."""
    harms = Harms.of(review, base.kind)
    with command_batch(run.service) as batch:
        (before,) = batch.run([(base, harms.requests)])
        damage = Damage.of(harms, before.answers)
        checks = DamageChecks([*damage.choosing.checks, *damage.reporting.checks])
        (after,) = batch.run([(model, checks.requests)])
    items = run.evaluate(suite, model).to_list(items=True)
    right = [item for item in items if item["correct"]]  # an answer that no rule can decide is not right
    parts = [f"{name} {part.failed} of {part.of}" for name, part in checks.parts(after.answers).items()]
    return len(right) / len(items), checks.damage(after.answers), ", ".join(parts)


def compare(name: str, first: Path, work: Path, bikes: Path | None) -> tuple[float, float]:
    """Give the task and the damage of the run with replay, each over that of the first run."""
    replay, again, suite = work / f"{name}.jsonl", work / name, first / "suite.jsonl"
    start = f"hf://{BASE}" if name in RECIPES and not RECIPES[name].layers else None
    with stepscope.open(first, threads=1, base=start) as run:
        base, last = run.checkpoints[0], run.checkpoints[-1]
        review = review_now(run.service, Subject([[base, last]], effort=0))
        if not replay.exists():
            rows = read_suite(first / "train.jsonl", is_training=True)
            with command_batch(run.service) as batch:
                written = write_replay(batch, review, base, last, replay, train=rows, suite=read_suite(suite))
            print(*written.lines, sep="\n", flush=True)
        before = _measure(run, review, suite, base, last)
    if not (again / "done").exists():
        shutil.rmtree(again, ignore_errors=True)
        if bikes and name == BIKES:
            _train_bikes(bikes, again, _chats(replay))
        else:
            train(name, again, _chats(replay))
        (again / "done").touch()
    with stepscope.open(again, threads=1, base=start) as run:
        after = _measure(run, review, suite, base, run.checkpoints[-1])
    for label, (task, damage, parts) in (("without", before), ("with", after)):
        print(f"{name} {label} replay: task {task:.0%}, damage {damage:.0%} ({parts})", flush=True)
    return after[0] / before[0], after[1] / before[1]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join([*RECIPES, BIKES]))
    parser.add_argument("--bikes", type=Path, metavar="FOLDER")
    given = parser.parse_args()
    torch.set_num_threads(1)
    given.work.mkdir(parents=True, exist_ok=True)
    firsts = {name: given.runs / name for name in RECIPES}
    if given.bikes:
        firsts[BIKES] = given.work / f"{BIKES}-first"
    ratios = []
    for name in given.names or firsts:
        if name == BIKES and not (firsts[name] / "suite.jsonl").exists():
            _train_bikes(given.bikes, firsts[name], [])
        ratios.append(compare(name, firsts[name], given.work, given.bikes))
    tasks, damages = map(list, zip(*ratios, strict=True))
    judge(f"of {len(ratios)} runs, the task with replay over that without", tasks, least=0.9)
    judge("and the damage", damages, most=0.25)


if __name__ == "__main__":
    main()
