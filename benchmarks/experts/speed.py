"""What watching the routers costs, and experts on demand once all are cached, against plain llama.cpp.

python -m benchmarks.experts.speed [ROUNDS]
"""

import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from engines.events import Generate, Sampling
from engines.generation.batcher import Batcher
from engines.runtimes.llama.model import open_model
from engines.runtimes.llama.runtime import LlamaRuntime
from engines.spec import ModelSpec
from scripts import llama_tools
from stepscope.pool.scheduling import cgroups
from tests.support.range_server import OnDisk, RangeServer
from tests.support.running_moe import GRANITE, cache_report, loaded, on_demand_spec

TOKENS = 48
PLAIN = "plain llama.cpp, no callback"


def step_times(ways: dict[str, tuple[Batcher, bool]]) -> dict[str, list[float]]:
    """Time the same reply in every way, a token of each in turn, so that a noisy moment slows them all."""
    times: dict[str, list[float]] = {name: [] for name in ways}
    for batcher, routes in ways.values():
        batcher.add(0, Generate("The history of the bicycle", Sampling(TOKENS + 1, 0), routes=routes))
        batcher.step()  # admits it
        batcher.step()  # reads the prompt
    for _ in range(TOKENS):
        for name, (batcher, _) in ways.items():
            began = time.perf_counter()
            batcher.step()
            times[name].append(time.perf_counter() - began)
    return times


def main(rounds: int = 5) -> None:
    path, threads = llama_tools.converted(GRANITE), cgroups.cores()
    spec = ModelSpec(path, context=1024, slots=1)
    with ExitStack() as stack:
        server = stack.enter_context(RangeServer({"granite.gguf": OnDisk(path)}))
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        supplied = on_demand_spec(server.url, home, expert_cache="2GB", expert_disk="200MB", context=1024)
        off, on, cached = (stack.enter_context(loaded(s, threads, slots=1)) for s in (spec, spec, supplied))
        opened = open_model(path, spec, layers=24, context=1024, on_progress=lambda _: None)
        plain = Batcher(LlamaRuntime(opened, slots=1, context=1024), on.tokenizer)
        plain.runtime.set_threads(threads)
        ways = {
            PLAIN: (plain, False),
            "watching switched off": (off, False),
            "watching": (on, True),
            "on demand, all cached, watching": (cached, True),
        }
        step_times(ways)
        fetched = cache_report(cached)["fetches"]
        measured = [step_times(ways) for _ in range(rounds)]
        assert cache_report(cached)["fetches"] == fetched

    print(f"{threads} threads; the median of {rounds} replies of {TOKENS} tokens")
    for name in ways:
        ratios = [sum(times[PLAIN]) / sum(times[name]) for times in measured]
        speed = statistics.median(TOKENS / sum(times[name]) for times in measured)
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{name:<34}{speed:6.1f} tokens/s  {statistics.median(ratios):.2f} of plain ({spread})")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
