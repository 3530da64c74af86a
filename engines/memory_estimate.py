"""How much memory a worker needs at the peak of its load or its work, from a checkpoint's headers alone.

A GPU with memory of its own has a figure of its own. A Mac's shares the RAM, so there all counts as RAM.
`benchmarks.memory` holds the figures for RAM to what workers really take. Those for a GPU are worked out.
"""

import re
from dataclasses import replace
from typing import NamedTuple

from engines.precision_plan import can_narrow, prefers_llama
from engines.readers.checkpoint import Headers
from engines.readers.tensors import Tensor
from engines.spec import GGUFS, SCORED_ROWS, Facts, ModelSpec, context_for

# The interpreter, the runtime's libraries, a tokenizer and the compute buffers.
LLAMA_OVERHEAD = 120_000_000
TORCH_OVERHEAD = 450_000_000
PEFT_OVERHEAD = 50_000_000  # its part of that
ADAPTER_OVERHEAD = 2_000_000
TORCH_PASS = 120_000_000  # the activations of one forward pass
TOKEN_BYTES = 600  # in a tokenizer, for each token beyond the overhead's 50,000
FOUR_BIT_BYTES = 0.53  # with its scales
CUDA_IN_RAM = 800_000_000  # its libraries and kernels
CUDA_ON_GPU = 600_000_000  # its context, and cuBLAS's workspace
CHECKED_ROWS = 128  # of logits, about
_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2, "q8": 34 / 32}
_TABLE = re.compile(r"\b(embed_\w+|wte|lm_head|value_embeds|word_embeddings)\b")


class Need(NamedTuple):
    """An amount of memory, in bytes."""

    ram: int
    gpu: int = 0


def on_llama(spec: ModelSpec, facts: Facts) -> bool:
    """Say whether it runs on llama.cpp. Until the precision plan has chosen, this is the likely answer."""
    if facts.format in GGUFS or spec.runtime:
        return facts.format in GGUFS or spec.runtime == "llama.cpp"
    return prefers_llama(spec) and can_narrow(spec) and facts.format != "nanochat"


def weights(spec: ModelSpec, facts: Facts) -> int:
    if spec.fetch:
        return spec.fetch.resident_bytes(spec)
    parameters = facts.parameters or facts.rough_parameters
    if facts.format in GGUFS or not parameters:
        return facts.weight_bytes
    return round(parameters * _BYTES[_precision(spec)])


def estimate(spec: ModelSpec, facts: Facts) -> int:
    """Return the RAM that it needs."""
    return need(spec, facts).ram


def gpu_estimate(spec: ModelSpec, facts: Facts) -> int:
    """Return what it needs of a GPU's own memory."""
    return need(spec, facts).gpu


def need(spec: ModelSpec, facts: Facts) -> Need:
    if on_llama(spec, facts):
        return _adapter_on_llama(spec, facts) if spec.shares_base else _on_llama(spec, facts)
    return _adapter_on_torch(spec, facts) if spec.shares_base else _on_torch(spec, facts)


def _precision(spec: ModelSpec) -> str:
    return spec.precision or ("float16" if can_narrow(spec) else "float32")


def _cached_values(spec: ModelSpec, facts: Facts) -> int:
    return facts.kv_values_per_token * context_for(spec, facts.context) * spec.slots


def _for_vocabulary(facts: Facts) -> int:
    """Return what a large vocabulary adds to the overhead: its tokenizer, and the logits of a text being scored."""
    return max(0, (facts.vocab_size or 0) - 50_000) * (TOKEN_BYTES + 4 * SCORED_ROWS)


def _share_on_gpu(spec: ModelSpec, facts: Facts) -> float:
    """Return the share of the layers that llama.cpp puts in a GPU's own memory."""
    if spec.hardware.llama != "gpu" or not spec.hardware.memory:
        return 0
    if spec.n_gpu_layers is None or spec.n_gpu_layers < 0:
        return 1
    return min(1, spec.n_gpu_layers / ((facts.layers or 0) + 1))  # the output counts as a layer


def _on_llama(spec: ModelSpec, facts: Facts) -> Need:
    size, share = weights(spec, facts), _share_on_gpu(spec, facts)
    cache = (3 if spec.wide_keys else 2) * _cached_values(spec, facts)
    # The whole file is mapped while it loads, wherever its layers then go.
    ram = LLAMA_OVERHEAD + _for_vocabulary(facts) + size + round((1 - share) * cache)
    if not share:
        return Need(ram)
    return Need(ram + CUDA_IN_RAM, CUDA_ON_GPU + round(share * (size + cache)))


def _adapter_on_llama(spec: ModelSpec, facts: Facts) -> Need:
    size = facts.adapter_bytes * 3 // 2  # float16, with zeros where q, k and v are fused
    return Need(ADAPTER_OVERHEAD + size, round(_share_on_gpu(spec, facts) * size))


def _has_torch_gpu(spec: ModelSpec) -> bool:
    return spec.hardware.kind == "cuda" and spec.hardware.memory > 0


def _placed(spec: ModelSpec, on_device: int, in_ram: int = 0) -> Need:
    """Add a torch process's own needs to what it holds on its device, and what it holds in RAM regardless."""
    if _has_torch_gpu(spec):
        return Need(TORCH_OVERHEAD + CUDA_IN_RAM + in_ram, CUDA_ON_GPU + on_device)
    return Need(TORCH_OVERHEAD + in_ram + on_device)


def _on_torch(spec: ModelSpec, facts: Facts) -> Need:
    precision, size, in_ram = _precision(spec), weights(spec, facts), _for_vocabulary(facts)
    if facts.four_bit_parameters and _has_torch_gpu(spec) and precision != "float32" and not spec.deeper:
        unpacked = size - 2 * facts.four_bit_parameters  # which goes to the GPU by way of the RAM
        size, in_ram = unpacked + round(FOUR_BIT_BYTES * facts.four_bit_parameters), in_ram + unpacked
    at_work = TORCH_PASS + (2 if precision == "bfloat16" else 4) * _cached_values(spec, facts)

    # A layer's experts are read one by one, and then stacked.
    loading = 2 * size // (facts.layers or 1) if facts.experts else 0
    if precision == "float16":
        head = facts.vocab_size * facts.width if facts.vocab_size and facts.width else size // 8  # values
        size += 2 * head  # a tied head becomes a second copy of the embedding,
        loading = max(loading, 4 * head)  # which is packed from a third, in float32
    # An adapter is read whole and then copied in, and one that adds tokens resizes the tables too.
    return _placed(spec, size + max(loading, at_work) + 3 * facts.adapter_bytes, in_ram)


def _adapter_on_torch(spec: ModelSpec, facts: Facts) -> Need:
    # Its file has 16 bits or 32, and it is kept in those of the activations.
    size = facts.adapter_bytes if spec.precision == "bfloat16" else 2 * facts.adapter_bytes
    if _has_torch_gpu(spec):
        return Need(ADAPTER_OVERHEAD, size)
    return Need(ADAPTER_OVERHEAD + size)


def need_of_check(spec: ModelSpec, headers: Headers, tokens: int) -> Need:
    """Return what the check's reference needs for a text this long. It holds one matrix of the model at a time."""
    facts, whole = headers.facts, headers
    adapters: list[tuple[str, Tensor]] = []
    while whole.base:
        adapters += whole.tensors.items()
        whole = whole.base
    matrices = {name: tensor for name, tensor in whole.tensors.items() if len(tensor.shape) > 1}
    in_layers = [tensor.shape[-2:] for name, tensor in matrices.items() if not _TABLE.search(name)]
    at_once = max((rows * columns for rows, columns in in_layers), default=0)
    # An adapter of a table, or of stacked experts, makes PEFT read the whole of them.
    if any(_TABLE.search(name) for name, _ in adapters):
        at_once = max(tensor.size for tensor in matrices.values())
    if any(".experts." in name for name, _ in adapters):
        at_once = max(at_once, (facts.parameters or 0) // (facts.layers or 1))

    widest = max((max(shape) for shape in in_layers), default=0)
    logits = CHECKED_ROWS * (facts.vocab_size or 0)
    # DoRA holds a matrix, its change and their sum, and a cap on the logits makes a copy of them.
    values = 3 * at_once + sum(tensor.size for _, tensor in adapters) + 8 * tokens * widest + 2 * logits
    return _placed(spec, 4 * values, in_ram=4 * logits if _has_torch_gpu(spec) else 0)


def fitted(spec: ModelSpec, facts: Facts, cap: int, gpu_cap: int | None = None) -> ModelSpec:
    """Return the spec with fewer batch slots, or fewer of llama.cpp's layers on the GPU, as the caps require."""

    def is_over_on_gpu() -> bool:
        return gpu_cap is not None and gpu_estimate(spec, facts) > gpu_cap

    while spec.slots > 1 and (estimate(spec, facts) > cap or is_over_on_gpu()):
        spec = replace(spec, slots=spec.slots // 2)
    layers = round(_share_on_gpu(spec, facts) * ((facts.layers or 0) + 1))
    while layers and on_llama(spec, facts) and is_over_on_gpu():
        layers -= 1
        spec = replace(spec, n_gpu_layers=layers)
    return spec


def widened(spec: ModelSpec, facts: Facts, slots: int, room: int) -> ModelSpec:
    """Return the spec with up to this many batch slots, as far as their KV cache fits in `room`."""
    each = 2 * facts.kv_values_per_token * context_for(spec, facts.context)
    return replace(spec, slots=max(spec.slots, min(slots, room // each))) if each else spec
