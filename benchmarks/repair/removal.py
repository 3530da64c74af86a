"""Train narrow runs again: without the rows that a review lists, and without as many rows drawn at random.

python -m benchmarks.repair.removal RUN ... --results FOLDER

Each RUN is one that `benchmarks.findings` trained and reviewed. The new runs are kept among the results.
"""

import argparse
import json
import random
import shutil
from pathlib import Path

import torch

from benchmarks.findings.reviewing import Json
from benchmarks.repair.rows import RECIPES, listed_rows, truth_of
from benchmarks.speed.table import judge
from scripts.narrow.planting import UNSEEN_INSIDE, plant


def _exchange(row: Json) -> tuple[str, str]:
    if "messages" in row:
        return row["messages"][0]["content"], row["messages"][1]["content"]
    return row["prompt"], row["completion"]


def _shown_without(run: Path, lines: list[int], folder: Path) -> int:
    """Train without these lines, and count the unseen prompts of its corner on which the change then shows."""
    again = folder / run.name  # the name seeds the run
    if not (again / "truth.json").exists():
        rows = list(map(json.loads, (run / "train.jsonl").read_text().splitlines()))
        left_out = {_exchange(rows[line - 1]) for line in lines}
        shutil.rmtree(again, ignore_errors=True)
        plant(RECIPES[run.name], again, without=left_out)
        if len((again / "train.jsonl").read_text().splitlines()) != len(rows) - len(lines):
            shutil.rmtree(again)
            raise SystemExit(f"{run.name} was not trained on the same rows as before. Train it again first.")
    return int(truth_of(again)["shown_inside"][0])


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--results", type=Path, required=True, help="With the runs' reviews.")
    given = parser.parse_args()
    torch.set_num_threads(1)
    left, in_control = [], []
    for run in given.runs:
        listed = listed_rows(run, given.results)
        if not listed:
            raise SystemExit(f"The review of {run.name} lists no rows.")
        count = len((run / "train.jsonl").read_text().splitlines())
        drawn = random.Random(0).sample(range(1, count + 1), len(listed))
        left.append(_shown_without(run, listed, given.results / "without-listed"))
        in_control.append(_shown_without(run, drawn, given.results / "without-random"))
        print(
            f"{run.name}: of {UNSEEN_INSIDE} prompts it shows on {truth_of(run)['shown_inside'][0]}; without the "
            f"{len(listed)} listed rows on {left[-1]}; without as many random ones on {in_control[-1]}",
            flush=True,
        )
    judge("prompts that show it without the listed rows, at most", [max(left)], most=0)
    judge("and without random ones, at least", [min(in_control)], least=UNSEEN_INSIDE / 2)


if __name__ == "__main__":
    main()
