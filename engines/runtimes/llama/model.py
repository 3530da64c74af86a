"""Open a GGUF in llama.cpp: the weights and a context, on as many GPU layers as fit."""

import ctypes
import math
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llama_cpp as llama

from engines.errors import ModelError
from engines.io import huge_pages
from engines.spec import ModelSpec

BATCH = 128  # ids in one graph; the compute buffer grows with it
MAX_ROWS = 64  # of logits in one chunk
# llama.cpp lays the activations out after its list of the rows that are wanted, and aligns them to only half a cache
# line. If that list does not end on a line, every AVX-512 read of them spans two, and a token takes 9% longer.
_IDS_IN_A_LINE = 16
Adjust = Callable[[Any], None]  # changes one of llama.cpp's parameter structs before it is used
_ERROR = 4  # ggml_log_level
_errors: deque[str] = deque(maxlen=4)


@llama.llama_log_callback
def _remember_errors(level: int, text: bytes, _: Any) -> None:
    if level == _ERROR:
        _errors.append(text.decode(errors="replace").strip())


def last_error() -> str:
    """Return the reason for llama.cpp's last failure.

    llama.cpp reports a failure as a null pointer, and gives the reason only in its log.
    """
    reason = _errors[0].split(": ", 1)[-1] if _errors else "it gave no reason"
    _errors.clear()
    return reason


@dataclass(frozen=True)
class Opened:
    model: Any
    context: Any
    gpu_layers: int


def gpu_layer_counts(wanted: int) -> Iterator[int]:
    """Yield the numbers of layers to try to offload: a quarter fewer each time, and last of all none."""
    while wanted > 0:
        yield wanted
        wanted = wanted * 3 // 4
    yield 0


def open_model(
    path: Path,
    spec: ModelSpec,
    *,
    layers: int,
    context: int,
    on_progress: Callable[[float], None],
    adjust_model: Adjust = lambda _: None,
    adjust_context: Adjust = lambda _: None,
) -> Opened:
    llama.llama_log_set(_remember_errors, ctypes.c_void_p(0))
    llama.llama_backend_init()
    has_gpu = spec.device != "cpu" and llama.llama_supports_gpu_offload()
    if spec.device == "cuda" and (not has_gpu or sys.platform == "darwin"):
        raise ModelError(
            "CUDA was asked for, but llama.cpp finds no GPU, or was built without it. Use --device cpu."
        )
    everything = layers + 1  # the output counts as a layer
    wanted = everything if spec.n_gpu_layers in (None, -1) else min(spec.n_gpu_layers or 0, everything)

    if not spec.fetch:
        huge_pages.read_ahead(path)
    for gpu_layers in gpu_layer_counts(wanted if has_gpu else 0):
        _errors.clear()
        model = _load_weights(path, gpu_layers, on_progress, adjust_model)
        if model:
            made = open_context(model, spec, context, gpu_layers, adjust_context)
            if made:
                return Opened(model, made, gpu_layers)
            llama.llama_model_free(model)
    raise ModelError(f"llama.cpp cannot load {path.name}: {last_error()}")


def open_context(
    model: Any, spec: ModelSpec, context: int, gpu_layers: int = 0, adjust: Adjust = lambda _: None
) -> Any:
    """Make a context with room for this many tokens in each slot, or return None."""
    params = _context_params(spec, context, gpu_layers)
    adjust(params)
    with huge_pages.allowed():
        return llama.llama_init_from_model(model, params)


def _load_weights(path: Path, gpu_layers: int, on_progress: Callable[[float], None], adjust: Adjust) -> Any:
    reported = 0.0

    @llama.llama_progress_callback
    def report(fraction: float, _: Any) -> bool:
        nonlocal reported
        if fraction >= reported + 0.1:  # it calls for every tensor
            reported = fraction
            on_progress(fraction)
        return True

    params = llama.llama_model_default_params()
    params.n_gpu_layers = gpu_layers
    params.progress_callback = report
    # Repacking keeps a second copy of quantised weights beside the mapped one, and both count as RAM.
    params.use_extra_bufts = False
    adjust(params)
    with huge_pages.allowed():
        return llama.llama_model_load_from_file(os.fsencode(path), params)


def _context_params(spec: ModelSpec, context: int, gpu_layers: int) -> Any:
    params, slots = llama.llama_context_default_params(), spec.slots
    params.n_ctx = slots * context  # llama.cpp divides it among the sequences
    params.n_seq_max = slots
    params.n_batch = slots * BATCH
    params.n_ubatch = BATCH
    params.n_outputs_max = math.ceil((MAX_ROWS + slots) / _IDS_IN_A_LINE) * _IDS_IN_A_LINE
    params.n_threads = params.n_threads_batch = 1
    params.offload_kqv = params.op_offload = gpu_layers > 0
    params.kv_unified = False  # a visitor's logits then owe nothing to where the others' cells lie
    params.no_perf = True
    if spec.wide_keys:
        params.type_k = llama.GGML_TYPE_F32
        params.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_DISABLED  # it would narrow them again
    return params
