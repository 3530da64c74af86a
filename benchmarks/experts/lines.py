"""Granite's tokens a second against cache size and bandwidth, beside llama.cpp's plain mmap.

python -m benchmarks.experts.lines [--limit-with "systemd-run --user --scope -q -p MemoryMax={bytes}"]

With --limit-with, both ways also run from a cold disk, held to each peak that the worker reached. Only a cgroup
limits mapped and cached pages, and making one is the machine's owner's business, so its command must be given.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.experts.serving import served
from scripts import llama_tools
from scripts.launching import peak_rss
from stepscope.pool.scheduling import cgroups
from tests.support.range_server import OnDisk, RangeServer
from tests.support.running_moe import GRANITE

CACHES = ("200MB", "675MB", "1000MB")
LINES = (400e6, 100e6)  # bytes a second
LATENCY = 0.01
ROOM = 50_000_000  # in a limit, beyond the worker's peak: for this script, and for reads on their way
PROMPT = "The bicycle was invented in Germany in 1817, and within a century it had changed how people"
LOCAL_TOKENS, REMOTE_TOKENS = 96, 12


def decode_here(path: Path, cache: str | None) -> None:
    from engines.events import Done, Generate, Sampling
    from engines.spec import ModelSpec
    from tests.support.running_moe import loaded, on_demand_spec

    with tempfile.TemporaryDirectory() as home:
        spec = on_demand_spec(path, Path(home), expert_cache=cache) if cache else ModelSpec(path)
        with loaded(spec, cgroups.cores(), context=1024, slots=1) as batcher:
            *_, done = batcher.run(Generate(PROMPT, Sampling(LOCAL_TOKENS + 1, seed=1)))
    assert isinstance(done, Done)
    print(f"{done.tokens_per_second:.1f} tokens/s, peak RSS {peak_rss() / 1e6:.0f} MB")


def decode_apart(path: Path, limiter: str = "", *cache: str) -> str:
    """On a cold copy: pages that are cached already escape the limit, and mapped ones cannot be dropped."""
    with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".gguf") as copy:
        shutil.copyfile(path, copy.name)
        os.fsync(copy.fileno())
        os.posix_fadvise(copy.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        command = [sys.executable, "-m", "benchmarks.experts.lines", "--here", copy.name, *cache]
        done = subprocess.run([*shlex.split(limiter), *command], capture_output=True, text=True)
    return done.stdout.strip() or f"failed with status {done.returncode}"


def over_lines(path: Path, cache: str) -> tuple[list[float], int]:
    """With no disk cache, so that every miss crosses the line. The prompt, read unthrottled, fills the RAM cache."""
    speeds, peak = [], 0
    for line in LINES:
        with (
            RangeServer({"granite.gguf": OnDisk(path)}) as server,
            served(server.url, expert_cache=cache, expert_disk="1kB", context=1024) as model,
        ):
            throttle = partial(vars(server).update, bytes_per_second=line, latency=LATENCY)
            speeds.append(model.speed(PROMPT, REMOTE_TOKENS, throttle))
            peak = max(peak, model.peak_rss)
    return speeds, peak


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--limit-with", default="", help="a command prefix, in which {bytes} is filled in")
    parser.add_argument("--here", nargs="+", help=argparse.SUPPRESS)
    arguments, path = parser.parse_args(), llama_tools.converted(GRANITE)
    if arguments.here:
        return decode_here(Path(arguments.here[0]), next(iter(arguments.here[1:]), None))

    print(f"plain mmap, no limit: {decode_apart(path)}")
    for cache in CACHES:
        with served(path, expert_cache=cache, context=1024) as model:
            local, hits = model.speed(PROMPT, LOCAL_TOKENS), model.cache["hit_rate"]
        speeds, peak = over_lines(path, cache)
        remote = ", ".join(
            f"{speed:.2f} at {line / 1e6:.0f} MB/s" for speed, line in zip(speeds, LINES, strict=True)
        )
        print(f"expert_cache={cache}: {hits:.0%} hits, peak RSS {peak / 1e6:.0f} MB")
        print(f"  tokens/s: {local:.1f} from disk, {remote}")
        if arguments.limit_with:
            limiter = arguments.limit_with.format(bytes=peak + ROOM)
            print(f"  within {(peak + ROOM) / 1e6:.0f} MB, on demand: {decode_apart(path, limiter, cache)}")
            print(f"  within the same, plain mmap: {decode_apart(path, limiter)}")
    return None


if __name__ == "__main__":
    main()
