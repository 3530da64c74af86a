"""Time the evaluation of a run, beside a batched PEFT script.

python -m benchmarks.evaluation RUN SUITE [--rounds 3]

RUN is a Trainer's folder of LoRA checkpoints, and SUITE a JSONL file of `messages`. Each side is timed from its
process's start to its end, and their figures must agree.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.speed.__main__ import hardware
from benchmarks.speed.table import in_turns, judge, ratios, show


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("run")
    parser.add_argument("suite")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    print(f"{hardware()}\nmedians of {given.rounds} rounds (least to most)", flush=True)
    printed: dict[str, Any] = {}

    def timed(name: str, *command: str, home: str = "") -> float:
        began = time.perf_counter()
        env = os.environ | {"STEPSCOPE_HOME": home}
        done = subprocess.run([sys.executable, "-m", *command], env=env, capture_output=True, check=True)
        printed[name] = json.loads(done.stdout)
        return time.perf_counter() - began

    with tempfile.TemporaryDirectory() as scratch:
        ours = ("stepscope", "eval", given.run, "--suite", given.suite, "--fresh", "--json")
        homes = [""]

        def first() -> float:
            homes[0] = tempfile.mkdtemp(dir=Path(scratch))
            return timed("ours", *ours, home=homes[0])

        contenders = {
            "ours, converting and checking first": first,
            "ours": lambda: timed("ours", *ours, home=homes[0]),
            "PEFT": lambda: timed("PEFT", "benchmarks.evaluation.peft_script", given.run, given.suite),
        }
        times = in_turns(contenders, given.rounds, warm_up=False)
    for checkpoint in printed["ours"]["checkpoints"]:
        theirs, scores = printed["PEFT"][str(checkpoint["step"])], checkpoint["scores"]
        for name in ("bits_per_byte", "exact_match"):
            assert abs(scores[name]["value"] - theirs[name]) < 2e-3, (checkpoint["step"], name, theirs)
    show(times, "s for the run")
    for name in list(contenders)[:2]:
        judge(f"{name}: times faster than PEFT", ratios(times, "PEFT", name), least=2)


if __name__ == "__main__":
    main()
