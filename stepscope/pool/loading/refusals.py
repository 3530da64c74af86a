"""What the owner is told when a model does not fit: what it needs, and each way out that would work."""

from dataclasses import replace

from engines import memory_estimate
from engines.errors import ModelError
from engines.spec import GGUFS, Facts, ModelSpec, context_for
from stepscope.catalog.registry.schema import Entry
from stepscope.pool.scheduling.pool import Pool
from stepscope.units import show_bytes

LEAST_CONTEXT = 256  # that is worth offering
ON_DEMAND = "set `expert_cache` on a mixture of experts' GGUF, so that its experts are fetched on demand"


def too_large(pool: Pool, entry: Entry, spec: ModelSpec, facts: Facts) -> ModelError:
    """Refuse a model that is over a cap even with one batch slot."""
    needed, room = memory_estimate.need(spec, facts), pool.gpu_room()
    ways = _smaller_settings(pool, spec, facts)
    if needed.gpu <= room:
        ways += _on_demand(entry, may_have_experts=facts.experts > 0)
        return _over_ram(pool, entry, f"about {show_bytes(needed.ram)} of memory", ways)
    limit, cure = "models may use", "raise `gpu_memory`"
    if room < pool.caps.gpu:
        limit, cure = "other programs leave", "end one of those"
    if _fits(pool, replace(spec, device="cpu", found=None), facts):
        ways.append("use `--device cpu`")
    return ModelError(
        f"{entry.label} is too large: it needs about {show_bytes(needed.gpu)} of GPU memory, and "
        f"{limit} {show_bytes(room)}. {_owner_can([cure, *ways, 'offer a smaller copy'])}"
    )


def too_large_to_download(pool: Pool, entry: Entry, least: int, *, is_gguf: bool) -> ModelError:
    """Refuse a model by the size of its files, of which no more is known."""
    ways = _on_demand(entry, may_have_experts=is_gguf)
    return _over_ram(pool, entry, f"at least {show_bytes(least)} of memory", ways)


def too_large_to_check(pool: Pool, entry: Entry, needed: int) -> ModelError:
    """Refuse a model that fits, but leaves no room for its check."""
    unchecked = "set STEPSCOPE_CHECK=0 to run it unchecked"
    return _over_ram(pool, entry, f"about {show_bytes(needed)} of memory while it is checked", [unchecked])


def _over_ram(pool: Pool, entry: Entry, needs: str, ways: list[str]) -> ModelError:
    cures = _owner_can(["raise `ram`", *ways, "offer a smaller copy"])
    cap = show_bytes(pool.caps.ram)
    return ModelError(f"{entry.label} is too large: it needs {needs}, and models may use {cap} here. {cures}")


def _owner_can(ways: list[str]) -> str:
    return f"The owner can {', '.join(ways[:-1])}, or {ways[-1]}."


def _on_demand(entry: Entry, *, may_have_experts: bool) -> list[str]:
    if entry.expert_cache:
        return ["lower `expert_cache`"]
    return [ON_DEMAND] if may_have_experts else []


def _fits(pool: Pool, spec: ModelSpec, facts: Facts) -> bool:
    return pool.could_hold(*memory_estimate.need(spec, facts))


def _smaller_settings(pool: Pool, spec: ModelSpec, facts: Facts) -> list[str]:
    """List the settings with which, by the estimate, this same model would fit."""
    ways = []
    context = context_for(spec, facts.context) // 2
    while context >= LEAST_CONTEXT and not _fits(pool, replace(spec, context=context), facts):
        context //= 2
    if context >= LEAST_CONTEXT:
        ways.append(f"use `--option context={context}`")
    if facts.format in GGUFS:
        return ways
    if spec.precision == "float32" and not spec.runtime:  # the owner's choice, and not the check's
        if _fits(pool, replace(spec, precision="float16"), facts):
            ways.append("use `--precision float16`")
    elif spec.runtime == "llama.cpp" and _fits(pool, replace(spec, precision="q8"), facts):
        ways.append("use `--precision q8`")
    return ways
