"""python -m benchmarks.findings.first_finding RUN [--command] [--whole]

Time how soon a review has a finding that rests on replies, from a server's start or, with `--command`, from the
start of `stepscope review`. It runs in a new home with the check against float32 on, as an owner's first start does.
The base must have been downloaded. It stops at that finding, unless `--whole` is given.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator
from contextlib import closing, suppress
from pathlib import Path

import psutil
from gradio_client import Client

from benchmarks.speed.__main__ import hardware
from benchmarks.speed.table import judge
from scripts.launching import App

FROM_THE_LOG = ("diverged", "overfit")
TOLD = "Found so far: ["

Kinds = Generator[str, None, None]  # of findings, as they are told


def from_a_server(run: Path, home: str) -> Kinds:
    with App(run, env={"STEPSCOPE_HOME": home, "STEPSCOPE_REVIEW": 1}) as app:
        job = Client(app.url, verbose=False).submit(api_name="/review")
        for review in job:
            for finding in review["findings"]:
                yield from finding["kinds"]
        job.result()


def from_the_command(run: Path, home: str) -> Kinds:
    command = [sys.executable, "-m", "stepscope", "review", str(run)]
    env = os.environ | {"STEPSCOPE_HOME": home}
    with subprocess.Popen(
        command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as review:
        assert review.stderr
        try:
            for line in review.stderr:
                if line.startswith(TOLD):
                    yield from line.removeprefix(TOLD).partition("]")[0].split(", ")
        except GeneratorExit:
            review.terminate()
            raise
    if review.returncode:
        raise SystemExit(f"The review exited with {review.returncode}: {line}")


def cpu_seconds() -> float:
    """Add up the CPU time of every process that this one has started, whether or not it has ended."""
    total = sum(psutil.Process().cpu_times()[2:4])
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += sum(child.cpu_times()[:4])
    return float(total)


def timed(run: Path, *, by_command: bool = False, whole: bool = False) -> None:
    told: dict[str, float] = {}
    began, cpu_before = time.perf_counter(), cpu_seconds()
    source = from_the_command if by_command else from_a_server
    with tempfile.TemporaryDirectory() as home, closing(source(run, home)) as kinds:
        for kind in kinds:
            if kind not in told:
                told[kind] = time.perf_counter() - began
                print(
                    f"  {kind} after {told[kind]:.1f} s, and {cpu_seconds() - cpu_before:.0f} CPU seconds",
                    flush=True,
                )
            if kind not in FROM_THE_LOG and not whole:
                break
        seconds = time.perf_counter() - began
    from_replies = [at for kind, at in told.items() if kind not in FROM_THE_LOG]
    if not from_replies:
        raise SystemExit("The review found nothing in this run's replies.")
    judge("seconds from the start to the first finding from replies", [min(from_replies)], most=30)
    if whole:
        judge("seconds for the whole review", [seconds], most=240)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--command", action="store_true", help="Time `stepscope review`, and not a server.")
    parser.add_argument("--whole", action="store_true", help="Go on to the end of the review.")
    given = parser.parse_args()
    print(hardware(), flush=True)
    timed(given.run, by_command=given.command, whole=given.whole)


if __name__ == "__main__":
    main()
