"""Time a run of LoRA adapters, beside PEFT and llama-server.

python -m benchmarks.adapters [--model 1.7B] [--only timeline ...] [--rounds 5]

Run it on a quiet Linux machine. Checks against float32 are on, as they are by default.
"""

import argparse
import itertools
import multiprocessing
import shutil
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import psutil
from gradio_client import Client

from benchmarks.adapters import peft_script
from benchmarks.adapters.making import STEPS, lora_run, stock_adapter
from benchmarks.speed import peers
from benchmarks.speed.__main__ import hardware
from benchmarks.speed.clients import over_http
from benchmarks.speed.measures import fresh_prompt
from benchmarks.speed.table import in_turns, judge, ratios, show
from scripts.launching import App
from scripts.llama_tools import hub_folder
from stepscope.pool.scheduling import cgroups

TOKENS = 48
NAMES = [f"checkpoint-{step}" for step in STEPS]
IDS = [f"run-{step}" for step in STEPS]
THREADS = cgroups.cores()


def seconds(work: Any) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


@dataclass
class Bench:
    repo: str
    run: Path
    rounds: int

    @contextmanager
    def server(self) -> Iterator[tuple[App, Client, Path]]:
        """Start a server in a new home. As completers, the checkpoints write to the length that is asked."""
        with (
            tempfile.TemporaryDirectory() as home,
            App(self.run, "--option", "kind=completer", env={"STEPSCOPE_HOME": home}) as app,
        ):
            yield app, Client(app.url, verbose=False), Path(home)

    @contextmanager
    def peft(self) -> Iterator[ProcessPoolExecutor]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            adapters = [self.run / name for name in NAMES]
            process.submit(peft_script.load, hub_folder(self.repo), adapters, THREADS).result()
            yield process


def our_timeline(client: Client) -> None:
    results = client.predict(prompt=fresh_prompt(), max_tokens=TOKENS, models=IDS, api_name="/timeline")[
        "results"
    ]
    assert [len(result["token_ids"]) for result in results] == [TOKENS] * len(IDS), results


def peft_timeline(process: ProcessPoolExecutor) -> None:
    process.submit(peft_script.generate, NAMES, fresh_prompt(), TOKENS).result()


def wait_for_checks(app: App) -> list[dict[str, Any]]:
    """Return the base and its adapters, once every check is over."""
    while True:
        loaded = [one for base in app.status()["resident"] for one in (base, *base["adapters"])]
        if all(one["check"] != "being checked" for one in loaded):
            time.sleep(2)  # for the spare worker
            return loaded
        time.sleep(1)


def first_start(bench: Bench) -> None:
    def ours() -> float:
        began = time.perf_counter()
        with bench.server() as (_, client, _):
            our_timeline(client)
            return time.perf_counter() - began

    def theirs() -> float:
        began = time.perf_counter()
        with bench.peft() as process:
            peft_timeline(process)
            return time.perf_counter() - began

    times = in_turns({"ours": ours, "PEFT": theirs}, bench.rounds, warm_up=False)
    show(times, "s from a new process to a timeline's end")
    judge("a first timeline, times faster than PEFT", ratios(times, "PEFT", "ours"), least=2)


def timeline(bench: Bench) -> None:
    with bench.server() as (app, client, home):
        our_timeline(client)
        began, loaded = time.perf_counter(), wait_for_checks(app)
        print(f"  the checks ended {time.perf_counter() - began - 2:.0f} s after the first timeline")
        assert [one["check"] for one in loaded] == ["checked"] * (1 + len(IDS)), loaded
        judge("mean KL from PEFT in float32, at worst", [max(one["kl"] for one in loaded[1:])], most=1e-3)
        workers = psutil.Process(app.process.pid).children(recursive=True)
        judge("all workers' RSS in MB", [sum(one.memory_info().rss for one in workers) / 1e6], most=900)
        files = {path: path.stat().st_size for path in home.rglob("*") if path.is_file()}
        converted = sum(size for path, size in files.items() if path.suffix == ".gguf")
        print(
            f"  disk: {converted / 1e6:.0f} MB converted, {(sum(files.values()) - converted) / 1e6:.2f} MB else"
        )
        judge("converted files", [sum(path.suffix == ".gguf" for path in files)], most=1)
        with bench.peft() as process:
            process.submit(peft_script.generate, NAMES[:1], fresh_prompt(), 4).result()
            contenders = {
                "ours": lambda: seconds(lambda: our_timeline(client)),
                "PEFT": lambda: seconds(lambda: peft_timeline(process)),
            }
            times = in_turns(contenders, bench.rounds, warm_up=False)
    show(times, "s for a timeline")
    judge("a timeline, times faster than PEFT", ratios(times, "PEFT", "ours"), least=4)


def decode(bench: Bench) -> None:
    gguf, lora = peers.stock_gguf(bench.repo), stock_adapter(bench.repo, bench.run / NAMES[0])

    def speed(url: str) -> float:
        while True:  # until a reply has that length
            seen = over_http(http, url, {"model": IDS[0], "prompt": fresh_prompt(), "max_tokens": 2 * TOKENS})
            if seen.tokens == 2 * TOKENS:
                return seen.speed

    with bench.server() as (app, client, _), httpx.Client(timeout=600) as http:
        client.predict(IDS[0], api_name="/load")
        wait_for_checks(app)
        with peers.llama_server(gguf, THREADS, http, lora) as server:
            speeds = in_turns(
                {"ours": lambda: speed(app.url), "llama-server": lambda: speed(server)}, bench.rounds
            )
    show(speeds, "tokens/s")
    judge("decode with an adapter, against llama-server", ratios(speeds, "ours", "llama-server"), least=1)


def new_adapter(bench: Bench) -> None:
    """Time a new adapter's first token. Each round takes one that the server has never used, so seven at most."""
    ours_next, theirs_next = iter(IDS[1:]), itertools.cycle(NAMES)
    with bench.server() as (app, client, _), httpx.Client(timeout=600) as http:
        client.predict(IDS[0], api_name="/load")
        wait_for_checks(app)

        def ours() -> float:
            body = {"model": next(ours_next), "prompt": fresh_prompt(), "max_tokens": 4}
            first = over_http(http, app.url, body).first
            wait_for_checks(app)  # so that its check does not slow the peer
            return first

        with bench.peft() as process:
            process.submit(peft_script.generate, NAMES[:1], fresh_prompt(), 4).result()

            def theirs() -> float:
                adapter = bench.run / next(theirs_next)
                return process.submit(peft_script.first_token_of_a_new, adapter, fresh_prompt()).result()

            times = in_turns({"ours": ours, "PEFT": theirs}, min(bench.rounds, len(IDS) - 1), warm_up=False)
    show(times, "s to the first token of a new adapter")
    judge("a new adapter's first token, against PEFT", ratios(times, "ours", "PEFT"), most=1)
    judge("the same, in seconds", times["ours"], most=0.3)


def main() -> None:
    groups = {f.__name__: f for f in (timeline, first_start, decode, new_adapter)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--model", choices=("135M", "360M", "1.7B"), default="135M")
    parser.add_argument("--only", nargs="+", choices=groups, default=list(groups))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    repo = f"HuggingFaceTB/SmolLM2-{arguments.model}-Instruct"
    print(f"{hardware()}\n{repo}: medians of {arguments.rounds} rounds (least to most)", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(repo, shutil.copytree(lora_run(repo), Path(scratch, "run")), arguments.rounds)
        for name in arguments.only:
            groups[name](bench)


if __name__ == "__main__":
    main()
