"""How much RAM a worker will need, from a checkpoint's headers."""

from engines.spec import Facts, ModelSpec, context_for

# Measured: the interpreter, the runtime's libraries, a tokenizer and the compute buffers.
LLAMA_OVERHEAD = 120_000_000
TORCH_OVERHEAD = 450_000_000


def estimate(spec: ModelSpec, facts: Facts) -> int:
    cached_values = facts.kv_values_per_token * context_for(spec, facts.context) * spec.slots
    if facts.format == "gguf":
        weights = spec.supply.resident_bytes(spec) if spec.supply else facts.weight_bytes
        return weights + 2 * cached_values + LLAMA_OVERHEAD
    width = 2 if spec.precision == "float16" else 4
    weights = width * facts.parameters if facts.parameters else facts.weight_bytes
    return weights + width * cached_values + TORCH_OVERHEAD
