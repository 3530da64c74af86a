"""How much RAM a worker will need, from a checkpoint's headers alone."""

from dataclasses import replace

from engines.precision_plan import can_narrow
from engines.spec import GGUFS, Facts, ModelSpec, context_for

# Measured: the interpreter, the runtime's libraries, a tokenizer and the compute buffers.
LLAMA_OVERHEAD = 120_000_000
TORCH_OVERHEAD = 450_000_000
ADAPTER_OVERHEAD = 2_000_000
_BYTES = {"float32": 4, "float16": 2, "q8": 34 / 32}


def on_llama(spec: ModelSpec, facts: Facts) -> bool:
    """Say whether it runs on llama.cpp. Until the precision plan has chosen, this is the likely answer."""
    if facts.format in GGUFS or spec.runtime:
        return facts.format in GGUFS or spec.runtime == "llama.cpp"
    return can_narrow(spec) and facts.format != "nanochat"


def weights(spec: ModelSpec, facts: Facts) -> int:
    if spec.fetch:
        return spec.fetch.resident_bytes(spec)
    parameters = facts.parameters or facts.rough_parameters
    if facts.format in GGUFS or not parameters:
        return facts.weight_bytes
    return round(parameters * _BYTES[spec.precision or ("float16" if can_narrow(spec) else "float32")])


def estimate(spec: ModelSpec, facts: Facts) -> int:
    if spec.shares_base:  # float16, with zeros where q, k and v are fused
        return ADAPTER_OVERHEAD + facts.adapter_bytes * 3 // 2
    cached_values = facts.kv_values_per_token * context_for(spec, facts.context) * spec.slots
    if on_llama(spec, facts):
        return weights(spec, facts) + (3 if spec.wide_keys else 2) * cached_values + LLAMA_OVERHEAD
    # torch's cache is float32, and in float16 a tied head is a second, packed copy of the embedding.
    head = 0 if spec.precision == "float32" else weights(spec, facts) // 4
    return weights(spec, facts) + head + 4 * cached_values + TORCH_OVERHEAD


def fitted(spec: ModelSpec, facts: Facts, cap: int) -> ModelSpec:
    """Return the spec with fewer batch slots, if that is what it takes to be under the cap."""
    while estimate(spec, facts) > cap and spec.slots > 1:
        spec = replace(spec, slots=spec.slots // 2)
    return spec


def widened(spec: ModelSpec, facts: Facts, slots: int, room: int) -> ModelSpec:
    """Return the spec with up to this many batch slots, as far as their KV cache fits in `room`."""
    each = 2 * facts.kv_values_per_token * context_for(spec, facts.context)
    return replace(spec, slots=max(spec.slots, min(slots, room // each))) if each else spec
