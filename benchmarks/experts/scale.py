"""A benchmark of the mechanism, not of a model: a generated GGUF of over 100 GB in Kimi's style.

python -m benchmarks.experts.scale

Its bytes are computed by the server and never stored, and its text means nothing.
"""

import time
from dataclasses import replace

from benchmarks.experts.serving import disk_use, served
from tests.support.generated_moe import KIMI_STYLE, Design, shards
from tests.support.range_server import RangeServer

TOKENS = 3


def run(design: Design, *, decode: bool) -> None:
    files = shards(design)
    options = {"expert_cache": "1GB", "expert_disk": "9GB", "context": 512}
    with RangeServer(files) as server, served(server.url, **options) as model:
        began = time.perf_counter()
        model.load()
        seconds, size = time.perf_counter() - began, sum(shard.size for shard in files.values())
        print(f"{size / 1e9:.0f} GB in {len(files)} shards")
        print(f"  ready in {seconds:.1f} s after {server.bytes_sent / 1e9:.2f} GB")
        if decode:
            speed = model.speed("A", TOKENS)
            print(
                f"  {1 / speed:.1f} s a token, {model.cache['bytes_fetched'] / 1e9:.1f} GB of experts fetched"
            )
            print(f"  peak RSS {model.peak_rss / 1e9:.2f} GB, disk {disk_use(model.home) / 1e9:.2f} GB")


def main() -> None:
    run(replace(KIMI_STYLE, layers=11), decode=False)  # half of the core
    run(replace(KIMI_STYLE, experts=48), decode=False)  # nearly the same core, and an eighth of the experts
    run(KIMI_STYLE, decode=True)


if __name__ == "__main__":
    main()
