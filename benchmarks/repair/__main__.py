"""python -m benchmarks.repair FOLDER [NAME ...] [--trl FOLDER] [--timed]

Repair runs that forget, and set each repair's damage against that of the best real checkpoint that is as good at the
task. FOLDER keeps the runs, the repaired models and the results, and what is there already is not made again.
`--trl` adds a run of TRL's, from a folder with sft/ and data/heldout.jsonl.

With `--timed`, each repair and then the run's review are made in a new home, and their CPU seconds are compared. The
review leaves out its search for narrow changes, which only makes the ratio higher.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.speed.table import judge
from stepscope.features.repair import Repair, as_text

BASE = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"
TRAINED = ("museum", "home", "tickets", "sql")


def _stepscope(arguments: list[str], home: str | None) -> dict[str, Any]:
    """Run a command on one thread. Give its JSON, and the CPU seconds of all its processes."""
    command = [sys.executable, "-m", "stepscope", *arguments, "--threads", "1", "--json"]
    env = os.environ | ({"STEPSCOPE_HOME": home} if home else {})
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True)
    if not done.stdout:
        raise SystemExit(f"stepscope {arguments[0]} exited with {done.returncode}.")
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return {"said": json.loads(done.stdout), "seconds": seconds}


def _kept(file: Path, arguments: list[str], is_timed: bool) -> dict[str, Any]:
    """Give a command's result from its file, and run the command first if there is none."""
    if not file.exists():
        with tempfile.TemporaryDirectory() as home:
            result = _stepscope(arguments, home if is_timed else None)
        file.write_text(json.dumps(result | {"is_timed": is_timed}))
    return dict(json.loads(file.read_text()))


def _source(name: str, folder: Path, trl: Path | None) -> list[str]:
    """Give the arguments that name a run and its suite. The run is trained if need be."""
    if name == "trl" and trl:
        return [str(trl / "sft"), "--suite", str(trl / "data" / "heldout.jsonl")]
    run = folder / "runs" / name
    if not run.exists():
        subprocess.run([sys.executable, "-m", "benchmarks.repair.runs", run.parent, name], check=True)
    is_full = any(run.glob("*/model.safetensors"))
    return [str(run), "--suite", str(run / "suite.jsonl"), *(["--option", f"base={BASE}"] if is_full else [])]


def damage_ratio(repair: Repair) -> float:
    """Give the repair's damage over the real checkpoint's. Where it says to keep that checkpoint, this is 1."""
    if not (repair.repaired and repair.best_real):
        return 1.0
    return repair.point(repair.repaired).damage.value / repair.point(repair.best_real).damage.value


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--trl", type=Path)
    parser.add_argument("--timed", action="store_true")
    given = parser.parse_args()
    results = given.folder / "results"
    results.mkdir(parents=True, exist_ok=True)

    ratios, times = [], []
    for name in given.names or [*TRAINED, *(["trl"] if given.trl else [])]:
        source = _source(name, given.folder, given.trl)
        out = ["--out", str(given.folder / "repaired" / name)]
        made = _kept(results / f"{name}.json", ["repair", *source, *out], given.timed)
        repair = Repair.model_validate(made["said"])
        ratios.append(damage_ratio(repair))
        print(f"\n{name}: damage ratio {ratios[-1]:.2f}\n{as_text(repair)}", flush=True)
        if given.timed and made["is_timed"]:
            review = _kept(results / f"{name}-review.json", ["review", *source, "--effort", "0"], True)
            times.append(made["seconds"] / review["seconds"])
            print(
                f"CPU seconds: {made['seconds']:.0f} for the repair, {review['seconds']:.0f} for the review"
            )

    judge("damage against the best real checkpoint's, in the median", [statistics.median(ratios)], most=0.5)
    judge("the same, at worst", [max(ratios)], most=1)
    if times:
        judge("a repair's time over its review's, at worst", [max(times)], most=2)


if __name__ == "__main__":
    main()
