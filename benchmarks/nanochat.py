"""nanochat at d20's shape, served at float16 and float32, beside transformers' NanoChat at float32.

Run from the project's root: python -m benchmarks.nanochat [ROUNDS]
The weights are random, which changes no timing. Ours is timed as `stepscope compare` sees it: through the
service and a worker process, with sampling on. It needs 2 GB of disk and 8 GB of RAM.
"""

import json
import os
import pickle
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import tiktoken
import torch
from transformers import NanoChatConfig, NanoChatForCausalLM

from engines.events import Failed, Generate, Sampling, Token
from stepscope.pool.scheduling import cgroups
from stepscope.service import Service, Settings

D20 = {
    "sequence_len": 2048,
    "vocab_size": 65536,
    "n_layer": 20,
    "n_head": 10,
    "n_kv_head": 10,
    "n_embd": 1280,
}
SHORT, LONG, NEW = 16, 256, 33  # tokens: the two prompts, and a reply
_NAMES = {
    "model.embed_tokens": "transformer.wte",
    "model.layers": "transformer.h",
    "self_attn.o_proj": "attn.c_proj",
    **{f"self_attn.{part}_proj": f"attn.c_{part}" for part in "qkv"},
    "mlp.fc1": "mlp.c_fc",
    "mlp.fc2": "mlp.c_proj",
}

Timer = Callable[[list[int], int], list[float]]  # a prompt and a count, to the seconds until each token


def peer_model() -> Any:
    config = NanoChatConfig(
        vocab_size=D20["vocab_size"],
        hidden_size=D20["n_embd"],
        intermediate_size=4 * D20["n_embd"],
        num_hidden_layers=D20["n_layer"],
        num_attention_heads=D20["n_head"],
        num_key_value_heads=D20["n_kv_head"],
        rms_norm_eps=torch.finfo(torch.float32).eps,
        eos_token_id=None,
    )
    return NanoChatForCausalLM(config).eval().requires_grad_(False)


def save_as_nanochat(model: Any, folder: Path) -> Path:
    state = {}
    for original, value in model.state_dict().items():
        name = original
        for theirs, nanochats in _NAMES.items():
            name = name.replace(theirs, nanochats)
        state[name] = value.bfloat16() if "wte" in name else value
    torch.save(state, folder / "model_021400.pt")
    (folder / "meta_021400.json").write_text(json.dumps({"step": 21400, "model_config": D20}))
    size = D20["vocab_size"] - 2
    pieces = {bytes([n]) if n < 256 else b" %d" % n: n for n in range(size)}
    control = {"<|bos|>": size, "<|assistant_end|>": size + 1}
    encoding = tiktoken.Encoding(
        "random", pat_str=r" ?\S+|\s", mergeable_ranks=pieces, special_tokens=control
    )
    (folder / "tokenizer.pkl").write_bytes(pickle.dumps(encoding))
    return folder / "model_021400.pt"


class _Clock:
    """A streamer for `generate`, which hands it the prompt first."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _ids: object) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def time_peer(model: Any, ids: list[int], count: int) -> list[float]:
    clock, began = _Clock(), time.perf_counter()
    sampling = {"do_sample": True, "temperature": Sampling.temperature, "top_k": Sampling.top_k}
    model.generate(torch.tensor([ids]), max_new_tokens=count, streamer=clock, **sampling)
    return [moment - began for moment in clock.times[1:]]


def time_ours(service: Service, model: str, ids: list[int], count: int, visitors: int = 1) -> list[float]:
    prompts = [(n, *ids[1:]) for n in range(visitors)]
    jobs = [(service.entry(model), Generate("", Sampling(max_tokens=count), prompt_ids=p)) for p in prompts]
    times, began = [], time.perf_counter()
    for batch in service.launch(jobs).batches():
        for _, event in batch:
            if isinstance(event, Failed):
                raise RuntimeError(event.message)
            if isinstance(event, Token):
                times.append(time.perf_counter() - began)
    return times


def prompt(length: int) -> list[int]:
    """Draw a new prompt each time, so that no cached prefix is reused."""
    return random.choices(range(60_000), k=length)


def decode(timer: Timer) -> float:
    times = timer(prompt(SHORT), NEW)
    visitors = len(times) // NEW
    return (len(times) - visitors) / (times[-1] - times[visitors - 1])


def prefill(timer: Timer) -> float:
    return LONG / timer(prompt(LONG), 1)[0]


def spread(values: list[float], digits: int) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f}–{max(values):.{digits}f})"


def compare(title: str, measure: Callable[[Timer], float], timers: dict[str, Timer], rounds: int) -> None:
    """Print each timer's speed and ratio. The first timer is the peer. Each ratio is taken within its round."""
    speeds: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            speeds[name].append(measure(timer))
    peer = next(iter(speeds.values()))
    print(f"\n| {title} | tokens/s | against transformers |\n|---|---|---|")
    for name, values in speeds.items():
        ratios = [ours / theirs for ours, theirs in zip(values, peer, strict=True)]
        print(f"| {name} | {spread(values, 1)} | {spread(ratios, 2)} |", flush=True)


def main() -> None:
    rounds = int(sys.argv[1]) if sys.argv[1:] else 5
    torch.manual_seed(0)
    torch.set_num_threads(cgroups.cores())
    with tempfile.TemporaryDirectory() as scratch:
        folder, peer = Path(scratch), peer_model()
        weights = str(save_as_nanochat(peer, folder))
        os.sync()  # or the writing would go on during the first round
        entries = [{"id": p, "source": weights, "precision": p} for p in ("float16", "float32")]
        registry = folder / "registry.yaml"
        registry.write_text(json.dumps({"version": 1, "runs": [{"id": "d20", "checkpoints": entries}]}))
        # The one-off check against float32 would take a core from the first rounds.
        os.environ |= {"STEPSCOPE_HOME": str(folder / "home"), "STEPSCOPE_CHECK": "0"}
        with Service(Settings(registry=registry, device="cpu")) as service:
            timers: dict[str, Timer] = {"transformers, float32": partial(time_peer, peer)}
            for precision in ("float32", "float16"):
                timers[f"Stepscope, {precision}"] = partial(time_ours, service, precision)
            print(
                f"{peer.num_parameters():,} parameters, {cgroups.cores()} cores; median (least–most) of {rounds}"
            )
            for name, timer in timers.items():
                print(f"{name}: first token after {timer(prompt(SHORT), 2)[0]:.1f} s, any loading included")
            crowd = {
                "Stepscope, float16, four visitors summed": partial(time_ours, service, "float16", visitors=4)
            }
            compare(f"decode, {NEW - 1} tokens", decode, timers | crowd, rounds)
            compare(f"prefill, {LONG} tokens", prefill, timers, rounds)


if __name__ == "__main__":
    main()
