"""The peers. Each lives in a process of its own, and answers with its decode speed in tokens a second."""

import multiprocessing
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx

from scripts import llama_tools
from scripts.launching import free_port

Decode = Callable[[str, int], float]  # a prompt, and how many tokens to write
SAMPLING = {"temperature": 0.8, "top_k": 50}
_decode: Decode


def speed_of(tokens: Iterable[object]) -> float:
    times = [time.perf_counter() for _ in tokens]
    return (len(times) - 1) / (times[-1] - times[0])


def transformers_generate(folder: Path, precision: str, threads: int) -> Decode:
    import torch
    import transformers

    torch.set_num_threads(threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, precision))
    for module in model.modules():
        # Stored (out, in), it is far faster.
        if precision == "float16" and isinstance(module, transformers.Conv1D):
            module.weight.data = module.weight.data.T.contiguous().T

    def decode(prompt: str, count: int) -> float:
        times = []

        def clock(*_: object, **__: object) -> bool:
            times.append(time.perf_counter())
            return times[-1] - times[0] > 2  # seconds; some precisions are very slow on some processors

        # A short text, which favours it.
        lengths = {"min_new_tokens": count // 3, "max_new_tokens": count // 3}
        given = tokenizer(prompt, return_tensors="pt")
        model.generate(
            **given,
            **lengths,
            **SAMPLING,
            do_sample=True,
            stopping_criteria=[clock],
            pad_token_id=0,
        )
        return (len(times) - 1) / (times[-1] - times[0])

    return decode


def _llama(gguf: Path, threads: int, **more: Any) -> Any:
    from llama_cpp import Llama

    return Llama(str(gguf), n_ctx=1024, n_threads=threads, n_threads_batch=threads, verbose=False, **more)


def bare_loop(gguf: Path, threads: int, flash_attention: bool) -> Decode:
    """Make a loop of `llama_decode` and nothing else: no sampling, no text."""
    import llama_cpp

    model = _llama(gguf, threads, flash_attn=flash_attention)

    def steps(prompt: str, count: int) -> Iterator[None]:
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(model.ctx), False)
        for ids in [model.tokenize(prompt.encode()), *([100 + n] for n in range(count - 1))]:
            held = (llama_cpp.llama_token * len(ids))(*ids)
            if llama_cpp.llama_decode(model.ctx, llama_cpp.llama_batch_get_one(held, len(ids))):
                raise RuntimeError("llama_decode failed")
            yield

    return lambda prompt, count: speed_of(steps(prompt, count))


def llama_streaming(gguf: Path, threads: int) -> Decode:
    model = _llama(gguf, threads)
    never_end = {model.token_eos(): -100.0}
    return lambda prompt, count: speed_of(
        model(prompt, max_tokens=count, stream=True, logit_bias=never_end, **SAMPLING)
    )


def _start(make: Callable[..., Decode], *arguments: object) -> None:
    global _decode
    _decode = make(*arguments)


def _call(prompt: str, count: int) -> float:
    return _decode(prompt, count)


@contextmanager
def apart(make: Callable[..., Decode], *arguments: object) -> Iterator[Decode]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(_start, make, *arguments).result()
        yield lambda prompt, count: process.submit(_call, prompt, count).result()


@contextmanager
def llama_server(gguf: Path, threads: int, client: httpx.Client, lora: Path | None = None) -> Iterator[str]:
    """Start llama-server with its defaults, and give its address as soon as it answers."""
    port = free_port()
    flags = {"--model": gguf, "--threads": threads, "--host": "127.0.0.1", "--port": port}
    flags |= {"--lora": lora} if lora else {}
    command = [str(llama_tools.native_server()), *(str(part) for pair in flags.items() for part in pair)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(httpx.TransportError):
                    if client.get(f"http://127.0.0.1:{port}/health").is_success:
                        break
                time.sleep(0.01)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def stock_gguf(repo: str) -> Path:
    """Return the model in F16 as llama.cpp's converter writes it, which for GPT-2 needs it saved afresh first."""

    def saved_afresh() -> Path:
        os.environ["TRANSFORMERS_VERBOSITY"] = "error"
        from transformers import AutoModelForCausalLM, AutoTokenizer

        for kind in (AutoModelForCausalLM, AutoTokenizer):
            kind.from_pretrained(llama_tools.hub_folder(repo)).save_pretrained(scratch)
        return Path(scratch)

    with tempfile.TemporaryDirectory() as scratch:
        return llama_tools.converted(repo, "f16", saved_afresh if repo.endswith("gpt2") else None)
