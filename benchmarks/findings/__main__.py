"""python -m benchmarks.findings [--only held-out controls ...] [--timed RUN] [--home FOLDER]

The runs are trained once, and kept with the other tools. They are reviewed without the check against float32;
`--timed` has it on, in a new home, as an owner's first start does.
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

from gradio_client import Client

from benchmarks.findings.planting import CONTROLS, DEVELOPED_ON, HELD_OUT, Planted, run_of
from benchmarks.speed.__main__ import hardware
from benchmarks.speed.table import judge
from scripts.launching import App

GROUPS = {"developed-on": DEVELOPED_ON, "held-out": HELD_OUT}


def findings(name: str, home: str) -> list[dict[str, Any]]:
    command = [sys.executable, "-m", "stepscope", "review", str(run_of(name)), "--json"]
    env = os.environ | {"STEPSCOPE_HOME": home, "STEPSCOPE_CHECK": "0"}
    found = json.loads(subprocess.run(command, env=env, capture_output=True, check=True).stdout)["findings"]
    print(f"{name}:", *(f"\n    [{one['kind']}] {one['summary']}" for one in found), flush=True)
    return list(found)


def is_named(name: str, planted: Planted, home: str) -> bool:
    steps = [one["step"] for one in findings(name, home) if planted.is_named_by(one)]
    is_right = any(step in planted.right_steps for step in steps)
    print(
        f"  {'named' if is_right else 'MISSED'}: at {steps}, planted by {planted.right_steps[0]}", flush=True
    )
    return is_right


def timed(run: Path) -> None:
    with tempfile.TemporaryDirectory() as home:
        began, kinds = time.perf_counter(), dict[str, float]()
        with App(run, env={"STEPSCOPE_HOME": home, "STEPSCOPE_REVIEW": 1}) as app:
            for review in Client(app.url, verbose=False).submit(api_name="/review"):
                for finding in review["findings"]:
                    kinds.setdefault(finding["kind"], time.perf_counter() - began)
            seconds = time.perf_counter() - began
    print(*(f"  {kind} after {at:.0f} s" for kind, at in kinds.items()), sep="\n")
    judge("seconds from a server's start to its first finding", [min(kinds.values())], most=30)
    judge(f"seconds for {len(review['checkpoints'])} checkpoints", [seconds], most=240)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--only", nargs="*", choices=[*GROUPS, "controls"], default=[*GROUPS, "controls"])
    parser.add_argument("--timed", type=Path, help="A run to serve, and time the review of.")
    parser.add_argument("--home", help="Keep the replies here between runs.")
    given = parser.parse_args()
    print(hardware(), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        home = given.home or scratch
        for group in (group for group in GROUPS if group in given.only):
            named = [is_named(name, planted, home) for name, planted in GROUPS[group].items()]
            judge(
                f"{group}: the share of {len(named)} planted changes named",
                [sum(named) / len(named)],
                least=0.9,
            )
        if "controls" in given.only:
            judge("findings on the controls", [sum(len(findings(name, home)) for name in CONTROLS)], most=0)
    if given.timed:
        timed(given.timed)


if __name__ == "__main__":
    main()
