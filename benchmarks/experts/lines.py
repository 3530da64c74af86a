"""Granite's tokens a second against cache size and bandwidth, beside llama.cpp's plain mmap.

python -m benchmarks.experts.lines [--limit-with "systemd-run --user --scope -q -p MemoryMax={bytes}"]

With --limit-with, plain mmap also runs under each peak that the worker reached. Only a cgroup limits
mapped pages, and making one is the machine's owner's business, so the command for it must be given.
"""

import argparse
import os
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.experts import GRANITE
from benchmarks.experts.range_server import OnDisk, RangeServer
from benchmarks.experts.serving import peak_rss, served
from scripts import llama_tools
from stepscope.pool import limits

CACHES = ("200MB", "675MB", "1000MB")
LINES = (400e6, 100e6)  # bytes a second
LATENCY = 0.01
PROMPT = "The bicycle was invented in Germany in 1817, and within a century it had changed how people"
LOCAL_TOKENS, REMOTE_TOKENS = 96, 12


def plain_mmap(path: Path) -> None:
    from benchmarks.experts.running import loaded
    from engines.events import Done, Generate, Sampling
    from engines.spec import ModelSpec

    with loaded(ModelSpec(path, context=1024, slots=1), limits.cores()) as batcher:
        *_, done = batcher.run(Generate(PROMPT, Sampling(LOCAL_TOKENS + 1, seed=1)))
        assert isinstance(done, Done)
        print(f"{done.tokens_per_second:.1f} tokens/s, peak RSS {peak_rss() / 1e6:.0f} MB")


def run_plain(path: Path, limiter: str = "") -> str:
    if limiter:
        with path.open("rb") as file:  # pages that are cached already would be charged to nobody
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    command = [*shlex.split(limiter), sys.executable, "-m", "benchmarks.experts.lines", "--plain"]
    done = subprocess.run(command, capture_output=True, text=True)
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
    parser.add_argument("--plain", action="store_true", help=argparse.SUPPRESS)
    arguments, path = parser.parse_args(), llama_tools.converted(GRANITE)
    if arguments.plain:
        return plain_mmap(path)

    print(f"plain mmap, no limit: {run_plain(path)}")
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
            print(f"  plain mmap within that RSS: {run_plain(path, arguments.limit_with.format(bytes=peak))}")
    return None


if __name__ == "__main__":
    main()
