"""Time a review's replies on the batched engine, beside a PEFT script in the same precision.

python -m benchmarks.engine [SHAPE] [--device auto] [--rounds 1] [--review] [--folder FOLDER]

The run is a random base of that shape and six adapters: 7 checkpoints of 96 prompts. A random model never ends a
reply early, so both sides write every token. The peer has no check, so ours is off, except with --review, which
also times the whole command from a cold start. It exits 1 if a target is missed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.runs import SHAPES, make_run
from benchmarks.speed.__main__ import hardware
from engines import devices
from scripts.llama_tools import CACHE

TARGETS = {"cpu": 1.5, "cuda": 3.0, "mps": 3.0}  # times the peer's speed
REVIEW_SECONDS = 60  # for a 4B on an H100


def run_module(*command: object, check: bool = False) -> str:
    with tempfile.TemporaryDirectory() as home:
        variables = os.environ | {"STEPSCOPE_HOME": home, "STEPSCOPE_CHECK": str(int(check))}
        done = subprocess.run(
            [sys.executable, "-m", *map(str, command)], env=variables, capture_output=True, text=True
        )
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-3000:]}")
    return done.stdout


def one_round(folder: Path, device: str) -> tuple[dict[str, Any], dict[str, Any]]:
    ours = json.loads(run_module("benchmarks.engine.ours", folder, device))
    print(
        f"ours: {ours['replies']:.1f} s for {ours['checkpoints']} checkpoints, after {ours['loading']:.1f} s to load "
        f"({ours['runtime']}, {ours['precision']}, {ours['device']}; {ours['ram'] / 1e9:.2f} GB of RAM)",
        flush=True,
    )
    # On a CPU our float16 computes in float32, and PEFT's own is far slower than that.
    precision = "float32" if (device, ours["precision"]) == ("cpu", "float16") else ours["precision"]
    peer = json.loads(run_module("benchmarks.engine.peft_script", folder, device, precision))
    print(
        f"PEFT: {peer['replies']:.1f} s in {peer['way']}, after {peer['loading']:.1f} s to load ({precision})",
        flush=True,
    )
    return ours, peer


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("shape", nargs="?", choices=SHAPES, default="smollm3-135m")
    parser.add_argument("--device", choices=["auto", *TARGETS], default="auto")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--review", action="store_true")
    parser.add_argument("--folder", type=Path)
    given = parser.parse_args()
    found = devices.find(given.device)
    folder = given.folder or CACHE / f"{given.shape}-engine"
    run = make_run(given.shape, folder, checkpoints=6)
    print(f"{given.shape} on {hardware() if found.kind == 'cpu' else found.name}", flush=True)

    rounds = [one_round(folder, found.kind) for _ in range(given.rounds)]
    ratio = statistics.median(peer["replies"] / ours["replies"] for ours, peer in rounds)
    with_loading = statistics.median(
        (peer["loading"] + peer["replies"]) / (ours["loading"] + ours["replies"]) for ours, peer in rounds
    )
    is_met = ratio >= TARGETS[found.kind]
    print(f"replies: {ratio:.2f} times the script's speed (target {TARGETS[found.kind]:g})")
    print(f"with loading: {with_loading:.2f} times")
    if given.review:
        began = time.perf_counter()
        run_module("stepscope", "review", run, "--device", found.kind, "--json", check=True)
        seconds = time.perf_counter() - began
        print(
            f"the whole review, checks included: {seconds:.0f} s (target {REVIEW_SECONDS}, for a 4B on an H100)"
        )
        if "H100" in found.name and given.shape == "qwen3-4b":
            is_met &= seconds <= REVIEW_SECONDS
    sys.exit(0 if is_met else 1)


if __name__ == "__main__":
    main()
