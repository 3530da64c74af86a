"""Say which hardware a model gets. How it then runs there is the precision plan's choice."""

from dataclasses import replace
from pathlib import Path

from engines import devices, memory_estimate
from engines.devices.builds import LLAMA_VERSION
from engines.errors import ModelError
from engines.precision_plan import planned_backend
from engines.spec import GGUFS, Facts, ModelSpec
from stepscope.pool.scheduling.pool import Pool
from stepscope.pool.scheduling.resident import Placement, Resident
from stepscope.units import show_bytes


def require_llama(hardware: devices.Hardware, what: str) -> None:
    if hardware.llama == "absent":
        raise ModelError(
            f"{what} needs llama.cpp, which is not installed here, or does not load. "
            f"The owner can install it: pip install llama-cpp-python=={LLAMA_VERSION}"
        )


def place(pool: Pool, resident: Resident, spec: ModelSpec, facts: Facts, records: Path) -> ModelSpec:
    """Give a model its hardware, and return its spec for that.

    `spec.device` is what the owner asked for, and `records` is the precision plan's folder.
    """
    if facts.format in GGUFS:
        require_llama(spec.hardware, "A GGUF")
    elif spec.precision == "q8":
        require_llama(spec.hardware, "q8")
    weights = spec.weights_path.resolve()
    # Adapters go where their base is, whatever has become free or been taken since.
    earlier = (other.placement for other in pool.residents() if other.placement and other.is_open)
    same = next((placement for placement in earlier if placement.weights == weights), None)
    resident.placement = placement = same or Placement(weights, *_choose(pool, spec, facts, records))
    device = spec.device if placement.hardware == spec.hardware else "cpu"
    return replace(spec, device=device, found=placement.hardware)


def _as_it_would_run(spec: ModelSpec, records: Path) -> ModelSpec:
    """Return the back end that the plan would choose. An adapter's is counted with its base."""
    return replace(planned_backend(spec, records) or spec, shares_base=False)


def _choose(pool: Pool, spec: ModelSpec, facts: Facts, records: Path) -> tuple[devices.Hardware, str | None]:
    """Choose the GPU, unless the choice is ours and only the CPU has room. Return it, with the reason if not."""
    if spec.device != "auto" or not spec.hardware.memory:
        return spec.hardware, None
    on_cpu = replace(spec, device="cpu", found=devices.find("cpu"))
    if spec.fetch:  # experts on demand lie in RAM
        return on_cpu.hardware, None
    room = pool.gpu_room()
    on_gpu = memory_estimate.fitted(_as_it_would_run(spec, records), facts, pool.caps.ram, room)
    needed = memory_estimate.gpu_estimate(on_gpu, facts)
    if needed <= room:
        return spec.hardware, None
    if memory_estimate.estimate(replace(_as_it_would_run(on_cpu, records), slots=1), facts) > pool.caps.ram:
        return spec.hardware, None  # and there it is refused, with the ways out
    limit = f"models may use {show_bytes(room)} there"
    if room < pool.caps.gpu:
        limit = f"other programs leave {show_bytes(room)} there"
    return (
        on_cpu.hardware,
        f"It runs on the CPU: it needs about {show_bytes(needed)} on the GPU, and {limit}.",
    )
