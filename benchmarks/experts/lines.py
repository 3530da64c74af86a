"""Granite's tokens a second against the size of the expert cache and the bandwidth.

python -m benchmarks.experts.lines
"""

from functools import partial
from pathlib import Path

from benchmarks.experts.serving import served
from scripts import llama_tools
from tests.support.range_server import OnDisk, RangeServer
from tests.support.running_moe import GRANITE

CACHES = ("200MB", "675MB", "1000MB")
LINES = (400e6, 100e6)  # bytes a second
LATENCY = 0.01

PROMPT = "The bicycle was invented in Germany in 1817, and within a century it had changed how people"
LOCAL_TOKENS, REMOTE_TOKENS = 96, 12


def over_lines(path: Path, cache: str) -> tuple[list[float], int]:
    """Return the speed on each line, and the peak RSS.

    There is no disk cache, so that every miss crosses the line. The prompt, read unthrottled, fills the RAM
    cache.
    """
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
    path = llama_tools.converted(GRANITE)
    with served(path, context=1024) as model:
        print(f"all in RAM: {model.speed(PROMPT, LOCAL_TOKENS):.1f} tokens/s")
    for cache in CACHES:
        with served(path, expert_cache=cache, context=1024) as model:
            local, hits = model.speed(PROMPT, LOCAL_TOKENS), model.cache["hit_rate"]
        speeds, peak = over_lines(path, cache)
        remote = ", ".join(
            f"{speed:.2f} at {line / 1e6:.0f} MB/s" for speed, line in zip(speeds, LINES, strict=True)
        )
        print(f"expert_cache={cache}: {hits:.0%} hits, peak RSS {peak / 1e6:.0f} MB")
        print(f"  tokens/s: {local:.1f} from disk, {remote}")


if __name__ == "__main__":
    main()
