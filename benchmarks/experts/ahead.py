"""Whether fetching the next layer's experts during a prompt pays, from an empty cache.

python -m benchmarks.experts.ahead
"""

import multiprocessing
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.experts.traces import PROMPTS
from engines.runtimes.base import Chunk
from scripts import llama_tools
from stepscope.pool.scheduling import cgroups
from tests.support.range_server import OnDisk, RangeServer
from tests.support.running_moe import GRANITE, cache_report, loaded, on_demand_spec


def read_prompt(url: str, looks_ahead: bool) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as home:
        spec = on_demand_spec(url, Path(home), expert_cache="200MB", expert_disk="150MB", context=1024)
        with loaded(spec, cgroups.cores()) as batcher:
            runtime: Any = batcher.runtime
            runtime.cache.looks_ahead = looks_ahead
            ids, began = batcher.tokenizer.encode(" ".join(PROMPTS))[:128], time.perf_counter()
            runtime.forward([Chunk(0, ids, 1)])
            return time.perf_counter() - began, cache_report(batcher)["bytes_fetched"]


def main() -> None:
    files = {"granite.gguf": OnDisk(llama_tools.converted(GRANITE))}
    with multiprocessing.get_context("spawn").Pool(1) as process:  # so that it shares no lock with the server
        for line in (400e6, 100e6):
            with RangeServer(files, line, latency=0.01) as server:
                for looks_ahead in (False, True):
                    seconds, fetched = process.apply(read_prompt, (server.url, looks_ahead))
                    way = "looking ahead" if looks_ahead else "on demand only"
                    print(
                        f"{line / 1e6:.0f} MB/s, {way}: 128 tokens in {seconds:.2f} s, {fetched / 1e6:.0f} MB"
                    )


if __name__ == "__main__":
    main()
