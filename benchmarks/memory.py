"""Measure the workers' peak RAM in serving a LoRA run, conversion and checks included.

    python -m benchmarks.memory [--only SHAPE ...] [--checkpoints 8] [--checks N] [--folder DIR] [--precision float16]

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

PROMPT, TOKENS = "Tell me about the ferry that leaves at six.", 4
LOOK_SECONDS = 0.05
TIMES = 1.4  # the 16-bit weights
# By shape: the bytes that it may take beyond that. With None it need only open, checked, under the cap.
ALLOWANCES = {"smollm2-1.7b": 0, "qwen3.5-0.8b": 500_000_000, "gemma4-1b": 500_000_000, "qwen3-4b": None}
CAP = "13GB"


@dataclass
class Watch:
    """The most memory that a server's workers have held together, which is what `ram` caps."""

    server: psutil.Process
    resident: int = 0  # the sum of their RSS, which counts a shared library once for each
    physical: int = 0  # the sum of their PSS, which counts each page once
    shares: list[int] = field(default_factory=list)  # of that
    workers: dict[int, int] = field(default_factory=dict)  # each one's own peak RSS
    is_over: threading.Event = field(default_factory=threading.Event)

    def run(self) -> None:
        while not self.is_over.is_set():
            with suppress(psutil.Error, OSError, AssertionError):  # a worker has just ended
                workers = self.server.children()  # which is slow, so it is asked once a second
                for _ in range(round(1 / LOOK_SECONDS)):
                    time.sleep(LOOK_SECONDS)
                    self._look(workers)

    def _look(self, workers: list[psutil.Process]) -> None:
        self.workers |= {worker.pid: peak_rss(worker.pid) for worker in workers}
        resident = sum(worker.memory_info().rss for worker in workers)
        if resident > self.resident + 10_000_000:  # PSS takes long to read
            self.resident = resident
            self.shares = [worker.memory_full_info().pss for worker in workers]
            self.physical = max(self.physical, sum(self.shares))


def _make_run(shape: str, folder: Path, checkpoints: int) -> Path:
    from benchmarks.runs import make_run

    return make_run(shape, folder, checkpoints)


def _wait_for_checks(app: App, count: int) -> list[dict[str, Any]]:
    """Return the base and its adapters, once the checks of this many of them are over."""
    while True:
        loaded = [one for base in app.status()["resident"] for one in (base, *base["adapters"])]
        assert all("check" in one for one in loaded), f"A model failed its check:\n{app.output}"
        if sum(one["check"] == "being checked" for one in loaded) <= max(0, len(loaded) - count):
            return loaded
        time.sleep(3)


def _estimates(run: Path, precision: Any, checkpoints: int, cache: Path) -> list[int]:
    """Return what the pool counted on: for the base's worker with its adapters, and for any process that checks."""
    base = ModelSpec(run.parent / "base", precision)
    adapter = replace(base, path=run / "checkpoint-100", base=base.path)
    plans = [PrecisionPlan(spec, cache) for spec in (base, adapter)]
    backends = [plan.choose()[0] for plan in plans]
    whole, each = (memory_estimate.estimate(backend, readers.inspect(backend)) for backend in backends)
    check = Check(plans[1], backends[1])
    model = whole + checkpoints * each
    if check.ram_in_own_worker is None:
        return [model, check.needed.ram]
    return [model + check.ram_in_own_worker]


def measure(shape: str, folder: Path, checkpoints: int, checks: int, precision: str | None) -> None:
    # In a process of its own, so that torch's libraries are not shared with this one.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as maker:
        run = maker.submit(_make_run, shape, folder, checkpoints).result()
    weights = 2 * (readers.inspect(ModelSpec(run.parent / "base")).parameters or 0)
    models = ["run-base", *(f"run-{100 * number}" for number in range(1, checkpoints + 1))]
    wanted = 2 + min(checks, checkpoints)  # the base, the run's start, and the adapters
    options = ["--ram", CAP, "--threads", "1", "--device", "cpu", "--option", "kind=completer"]
    if precision:
        options += ["--precision", precision]

    with (
        tempfile.TemporaryDirectory(dir=folder) as home,
        App(run, *options, env={"STEPSCOPE_HOME": home}) as app,
    ):
        watch = Watch(psutil.Process(app.process.pid))
        threading.Thread(target=watch.run, daemon=True).start()
        client = Client(app.url, verbose=False)
        timeline = client.predict(prompt=PROMPT, max_tokens=TOKENS, models=models, api_name="/timeline")
        assert all(result.get("token_ids") for result in timeline["results"]), timeline
        loaded = _wait_for_checks(app, wanted)
        watch.is_over.set()
        web = peak_rss(app.process.pid)
        estimates = _estimates(run, precision, checkpoints, Path(home, "models/native"))

    ways = " and ".join(sorted({f"{one['runtime']} {one['precision']}" for one in loaded}))
    shares = " + ".join(f"{share / 1e6:.0f}" for share in sorted(watch.shares, reverse=True))
    print(f"{shape}: {weights / 1e9:.2f} GB in 16 bits, on {ways}")
    print(f"  the workers' peak: {shares} MB, which is {watch.physical / weights:.2f} times")
    print(
        f"  their summed RSS: {watch.resident / 1e6:.0f} MB; the web process beside them: {web / 1e6:.0f} MB"
    )
    judge("models loaded", [len(loaded)], least=2 + checkpoints)
    judge("models checked", [sum(one["check"] == "checked" for one in loaded)], least=wanted)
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
    parser.add_argument("--checks", type=int, default=8, help="stop once this many adapters are checked")
    parser.add_argument("--folder", type=Path, help="keep the runs here, for the next time")
    parser.add_argument("--precision", choices=("float16", "bfloat16"))
    arguments = parser.parse_args()
    for shape in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (arguments.folder or Path(scratch)) / shape
            measure(shape, folder, arguments.checkpoints, arguments.checks, arguments.precision)


if __name__ == "__main__":
    main()
