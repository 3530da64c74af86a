"""Measure the peak RAM of serving a LoRA run, with its conversion and all its checks, against its 16-bit weights.

    python -m benchmarks.memory [--only SHAPE ...] [--checkpoints 8] [--folder DIR] [--precision float16]

Each run is random, and of a real model's shape. A new server answers one prompt on every checkpoint, and is watched
until the last check is over. It needs Linux, 13 GB of RAM and 20 GB of disk, but no quiet machine.
"""

import argparse
import multiprocessing
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import psutil
from gradio_client import Client

from benchmarks.speed.table import judge
from engines import memory_estimate, readers
from engines.precision_plan import PrecisionPlan
from engines.spec import ModelSpec
from scripts.launching import App, peak_rss
from stepscope.pool.loading.fidelity_check import Check

PROMPT, TOKENS = "Tell me about the ferry that leaves at six.", 16
LOOK_SECONDS = 0.05
TIMES = 1.4  # the 16-bit weights
# By shape: the bytes that it may take beyond that. With None it need only open, checked, under the cap.
ALLOWANCES = {"smollm2-1.7b": 0, "qwen3.5-0.8b": 500_000_000, "gemma4-1b": 500_000_000, "qwen3-4b": None}
CAP = "13GB"


@dataclass
class Watch:
    """The most memory that a server and its workers have held."""

    server: psutil.Process
    resident: int = 0  # the sum of their RSS, which counts a shared library once for each
    physical: int = 0  # the sum of their PSS, which counts each page once
    shares: list[int] = field(default_factory=list)  # of that, the server's first
    workers: dict[int, int] = field(default_factory=dict)  # each one's own peak RSS
    is_over: threading.Event = field(default_factory=threading.Event)

    def run(self) -> None:
        while not self.is_over.wait(LOOK_SECONDS):
            with suppress(psutil.Error, OSError, AssertionError):  # a worker has just ended
                self._look()

    def _look(self) -> None:
        workers = self.server.children()
        processes = [self.server, *workers]
        self.workers |= {worker.pid: peak_rss(worker.pid) for worker in workers}
        resident = sum(process.memory_info().rss for process in processes)
        if resident > 1.002 * self.resident:  # PSS takes long to read
            shares = [process.memory_full_info().pss for process in processes]
            self.resident = resident
            if sum(shares) > self.physical:
                self.physical, self.shares = sum(shares), shares


def _make_run(shape: str, folder: Path, checkpoints: int) -> Path:
    from benchmarks.runs import make_run

    return make_run(shape, folder, checkpoints)


def _loaded_and_checked(app: App) -> list[dict[str, Any]]:
    while True:
        loaded = [one for base in app.status()["resident"] for one in (base, *base["adapters"])]
        if all(one["check"] != "being checked" for one in loaded):
            return loaded
        time.sleep(1)


def _estimates(run: Path, precision: Any, checkpoints: int, cache: Path) -> tuple[int, int]:
    """Return what the pool counted on: for the base's worker with all its adapters, and for their check."""
    base = ModelSpec(run.parent / "base", precision)
    adapter = replace(base, path=run / "checkpoint-100", base=base.path)
    plans = [PrecisionPlan(spec, cache) for spec in (base, adapter)]
    backends = [plan.choose()[0] for plan in plans]
    whole, each = (memory_estimate.estimate(backend, readers.inspect(backend)) for backend in backends)
    return whole + checkpoints * each, Check(plans[1], backends[1]).needed.ram


def measure(shape: str, folder: Path, checkpoints: int, precision: str | None) -> None:
    # In a process of its own, so that torch's libraries are not shared with this one.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as maker:
        run = maker.submit(_make_run, shape, folder, checkpoints).result()
    weights = 2 * (readers.inspect(ModelSpec(run.parent / "base")).parameters or 0)
    models = ["run-base", *(f"run-{100 * number}" for number in range(1, checkpoints + 1))]
    options = ["--ram", CAP, "--device", "cpu", "--option", "kind=completer"]
    if precision:
        options += ["--precision", precision]

    with (
        tempfile.TemporaryDirectory(dir=folder) as home,
        App(run, *options, env={"STEPSCOPE_HOME": home}) as app,
    ):
        watch, began = Watch(psutil.Process(app.process.pid)), time.monotonic()
        threading.Thread(target=watch.run, daemon=True).start()
        client = Client(app.url, verbose=False)
        timeline = client.predict(prompt=PROMPT, max_tokens=TOKENS, models=models, api_name="/timeline")
        assert all(result.get("token_ids") for result in timeline["results"]), timeline
        loaded = _loaded_and_checked(app)
        watch.is_over.set()
        estimates = _estimates(run, precision, checkpoints, Path(home, "models"))

    ways = sorted({f"{one['runtime']} {one['precision']}" for one in loaded})
    print(f"{shape}: {weights / 1e9:.2f} GB in 16 bits, on {' and '.join(ways)}")
    print(
        f"  {time.monotonic() - began:.0f} s; peak {watch.physical / 1e9:.2f} GB, {watch.physical / weights:.2f} times"
    )
    print(
        f"  by process, in MB: {[share // 10**6 for share in watch.shares]}; summed RSS {watch.resident / 1e9:.2f} GB"
    )
    judge(
        "checkpoints that are checked", [sum(one["check"] == "checked" for one in loaded)], least=len(models)
    )
    allowance = ALLOWANCES[shape]
    if allowance is not None:
        judge("peak in GB", [watch.physical / 1e9], most=round((TIMES * weights + allowance) / 1e9, 2))
    peaks = sorted(watch.workers.values(), reverse=True)
    for name, peak, estimate in zip(("model", "check"), peaks, estimates, strict=False):
        judge(f"the {name}'s worker, {peak / 1e6:.0f} MB, against its estimate", [peak / estimate], most=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=ALLOWANCES, default=list(ALLOWANCES))
    parser.add_argument("--checkpoints", type=int, default=8)
    parser.add_argument("--folder", type=Path, help="keep the runs here, for the next time")
    parser.add_argument("--precision", choices=("float16", "bfloat16"))
    arguments = parser.parse_args()
    for shape in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (arguments.folder or Path(scratch)) / shape
            measure(shape, folder, arguments.checkpoints, arguments.precision)


if __name__ == "__main__":
    main()
