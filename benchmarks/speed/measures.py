"""One function for each group of figures."""

import itertools
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import psutil
from gradio_client import Client

from benchmarks.speed import peers
from benchmarks.speed.clients import Seen, over_gradio, over_http
from benchmarks.speed.table import in_turns, judge, ratios, show
from engines import readers
from engines.spec import ModelSpec, context_for
from scripts.launching import App, peak_rss
from scripts.llama_tools import hub_folder

TOKENS = 128
PROMPT = "Here is a long story about a lighthouse keeper and her many adventures at sea. Once upon a time,"
PARAGRAPH = (
    "The keeper climbed the stairs each night, trimmed the wick, and wrote down the ships that passed. "
)
_fresh = itertools.count(100)


def fresh_prompt() -> str:
    """Return a prompt whose start no server has in a cache."""
    return f"{next(_fresh)}. {PROMPT}"


@dataclass(frozen=True)
class Bench:
    app: App
    home: Path
    gradio: Client
    http: httpx.Client
    model: str  # its id
    other: str  # another model's
    repo: str
    threads: int
    rounds: int

    def speed(self, url: str) -> float:
        return self._completion(url, TOKENS).speed

    def first_token_ms(self, url: str) -> float:
        return 1000 * self._completion(url, 4).first

    def _completion(self, url: str, tokens: int) -> Seen:
        """Time a completion, asking again until the reply has that length."""
        while True:
            with suppress(IndexError):  # it ended at once
                seen = over_http(
                    self.http, url, {"model": self.model, "prompt": fresh_prompt(), "max_tokens": tokens}
                )
                if seen.tokens == tokens:
                    return seen

    def worker(self) -> psutil.Process:
        return psutil.Process(next(r["pid"] for r in self.app.status()["resident"] if r["id"] == self.model))

    def unload(self) -> None:
        self.gradio.predict(self.model, api_name="/unload")


def decode(bench: Bench) -> None:
    folder, gguf, threads = hub_folder(bench.repo), peers.stock_gguf(bench.repo), bench.threads
    makers: dict[str, tuple[Any, ...]] = {
        **{
            f"transformers {p}": (peers.transformers_generate, folder, p, threads)
            for p in ("float32", "float16", "bfloat16")
        },
        "bare loop": (peers.bare_loop, gguf, threads, False),
        "bare loop, flash attention": (peers.bare_loop, gguf, threads, True),
        "Llama streaming": (peers.llama_streaming, gguf, threads),
    }
    with ExitStack() as stack:
        contenders = {
            name: partial(stack.enter_context(peers.apart(*maker)), PROMPT, TOKENS)
            for name, maker in makers.items()
        }
        server = stack.enter_context(peers.llama_server(gguf, threads, bench.http))
        speeds = in_turns(
            {
                **contenders,
                "ours, gradio_client": lambda: over_gradio(
                    bench.gradio, [bench.model], fresh_prompt(), TOKENS
                )[0],
                "ours, /v1": lambda: bench.speed(bench.app.url),
                "llama-server": lambda: bench.speed(server),
            },
            bench.rounds,
        )
        urls = {"ours": bench.app.url, "llama-server": server}
        waits = in_turns(
            {name: partial(bench.first_token_ms, url) for name, url in urls.items()}, 3 * bench.rounds
        )
    show(speeds, "tokens/s")
    show(waits, "ms to the first token")
    bare = max(("bare loop", "bare loop, flash attention"), key=lambda name: statistics.median(speeds[name]))
    for peer, least in (("transformers float32", 4), (bare, 0.95), ("Llama streaming", 1)):
        judge(
            f"decode through gradio_client, against {peer}",
            ratios(speeds, "ours, gradio_client", peer),
            least=least,
        )
    judge("decode through /v1, against llama-server", ratios(speeds, "ours, /v1", "llama-server"), least=1)
    judge("time to first token, against llama-server", ratios(waits, "ours", "llama-server"), most=1)


def sharing(bench: Bench) -> None:
    def seconds(*models: str) -> float:
        return over_gradio(bench.gradio, list(models), fresh_prompt(), TOKENS)[1]

    def visitors(count: int) -> float:
        began = time.perf_counter()
        with ThreadPoolExecutor(count) as threads:
            list(threads.map(lambda _: seconds(bench.model), range(count)))
        return count * TOKENS / (time.perf_counter() - began)

    speeds = in_turns(
        {
            "two models, one after the other": lambda: (
                2 * TOKENS / (seconds(bench.model) + seconds(bench.other))
            ),
            "two models at once": lambda: 2 * TOKENS / seconds(bench.model, bench.other),
            "one visitor": lambda: visitors(1),
            "four visitors": lambda: visitors(4),
        },
        bench.rounds,
    )
    show(speeds, "tokens/s, prompts included")
    judge(
        "two models at once",
        ratios(speeds, "two models at once", "two models, one after the other"),
        least=0.9,
    )
    judge("four visitors on one model", ratios(speeds, "four visitors", "one visitor"), least=1.7)


def reuse(bench: Bench) -> None:
    def tenth_turn(after_the_ninth: bool) -> float:
        messages = [{"role": "system", "content": fresh_prompt()}]
        for turn in range(1, 11):
            messages.append({"role": "user", "content": f"And what did she do in week {turn}?"})
            if turn == 10 or (turn == 9 and after_the_ninth):
                body = {"model": bench.model, "messages": messages, "max_tokens": 2, "temperature": 0}
                seen = over_http(bench.http, bench.app.url, body)
            # The ninth answer is not the model's own, so it is read as new: that understates the gain.
            messages.append({"role": "assistant", "content": PARAGRAPH * (1 if turn == 9 else 4)})
        return 1000 * seen.first

    waits = in_turns(
        {"turn 10": lambda: tenth_turn(True), "with no reuse": lambda: tenth_turn(False)}, bench.rounds
    )
    show(waits, "ms to the first token")
    judge("turn 10, times sooner", ratios(waits, "with no reuse", "turn 10"), least=5)


def switching(bench: Bench) -> None:
    gguf = peers.stock_gguf(bench.repo)

    def ours() -> float:
        bench.unload()
        time.sleep(1.5)  # a visitor's pause, in which the spare worker is made ready
        return bench.first_token_ms(bench.app.url)

    def theirs() -> float:
        time.sleep(1.5)
        began = time.perf_counter()
        with peers.llama_server(gguf, bench.threads, bench.http) as url:
            return 1000 * (time.perf_counter() - began) + bench.first_token_ms(url)

    waits = in_turns({"ours": ours, "starting llama-server": theirs}, bench.rounds)
    show(waits, "ms to the first token of an unloaded model")
    judge("switching, against starting llama-server", ratios(waits, "ours", "starting llama-server"), most=1)


def memory(bench: Bench) -> None:
    bench.unload()
    over_gradio(bench.gradio, [bench.model] * 4, PARAGRAPH * 40, 32)
    bench.gradio.predict(bench.model, PARAGRAPH * 120, api_name="/score")
    worker, spec = bench.worker(), ModelSpec(hub_folder(bench.repo))
    facts = readers.inspect(spec)
    converted = next(Path(region.path) for region in worker.memory_maps() if region.path.endswith(".gguf"))
    weights = converted.stat().st_size
    cache = 2 * facts.kv_values_per_token * context_for(spec, facts.context) * spec.slots
    peak = peak_rss(worker.pid)
    print(f"  weights {weights / 1e6:.0f} MB, KV cache {cache / 1e6:.0f} MB, peak RSS {peak / 1e6:.0f} MB")
    judge("the worker's MB beyond weights and KV cache", [(peak - weights - cache) / 1e6], most=120)
    (resident,) = (r for r in bench.app.status()["resident"] if r["id"] == bench.model)
    judge("mean KL from float32", [resident["kl"]], most=1e-3)

    script = (
        "import sys, pathlib, engines.loading as l, engines.spec as s; "
        "l.prepare(s.ModelSpec(pathlib.Path(sys.argv[1])), pathlib.Path(sys.argv[2]), None, lambda _: None); "
        "print(open('/proc/self/status').read().partition('VmHWM:')[2].split()[0])"
    )
    scratch = bench.home / f"convert-{bench.model}"
    scratch.mkdir()
    began = time.perf_counter()
    peak = 1024 * int(subprocess.check_output([sys.executable, "-c", script, spec.path, scratch]))
    print(f"  converting took {time.perf_counter() - began:.1f} s")
    judge("peak MB while converting", [peak / 1e6], most=round(1.3 * weights / 1e6 + 500))
