"""What a client sees: when each piece of a reply reaches it."""

import json
import time
from dataclasses import dataclass
from typing import Any

import httpx
from gradio_client import Client

from benchmarks.speed.peers import SAMPLING


@dataclass(frozen=True)
class Seen:
    first: float  # seconds from asking to the first text
    last: float
    tokens: int

    @property
    def speed(self) -> float:
        return (self.tokens - 1) / (self.last - self.first)


def over_http(client: httpx.Client, url: str, body: dict[str, Any]) -> Seen:
    """Time a reply on OpenAI's streaming routes, which Stepscope and llama-server both serve."""
    path = "chat/completions" if "messages" in body else "completions"
    body = SAMPLING | {"stream": True, "stream_options": {"include_usage": True}} | body
    times, tokens, began = [], 0, time.perf_counter()
    with client.stream("POST", f"{url}/v1/{path}", json=body) as response:
        response.raise_for_status()
        for line in response.iter_lines():
            chunk = json.loads(line[6:]) if line.startswith("data: {") else {}
            if any(c.get("text") or c.get("delta", {}).get("content") for c in chunk.get("choices", ())):
                times.append(time.perf_counter() - began)
            tokens = (chunk.get("usage") or {}).get("completion_tokens", tokens)
    return Seen(times[0], times[-1], tokens)


def over_gradio(client: Client, models: list[str], prompt: str, count: int) -> tuple[float, float]:
    """Return the tokens a second after the first update that has any, and the seconds that it all took."""
    began = time.perf_counter()
    job = client.submit(models, prompt, max_tokens=count, **SAMPLING, api_name="/compare")

    def written(update: dict[str, Any]) -> int:
        return sum(len(result["token_ids"]) for result in update["results"])

    while not (job.done() or any(map(written, job.outputs()))):
        time.sleep(0.004)
    first_at, first = time.perf_counter(), written(job.outputs()[-1])
    last = job.result()  # which waits without polling: that would take a core from the model
    ended_at = time.perf_counter()
    if written(last) < count * len(models):
        raise RuntimeError(f"The replies ended early: {last}")
    return (written(last) - first) / (ended_at - first_at), ended_at - began
