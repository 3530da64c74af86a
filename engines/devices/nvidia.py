"""What NVIDIA's driver says, through NVML. Asking it takes no memory on the GPU, and ignores CUDA_VISIBLE_DEVICES."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

import pynvml


@dataclass(frozen=True)
class GraphicsCard:
    name: str
    uuid: str
    memory: int  # bytes; 0 where it shares the machine's RAM


@dataclass(frozen=True)
class NvidiaDriver:
    cuda: str = ""  # the newest version that it runs, such as "12.4"
    cards: tuple[GraphicsCard, ...] = ()
    failure: str | None = None  # it is installed, and does not answer


@dataclass(frozen=True)
class Usage:
    used: int  # bytes, by every program
    free: int
    by_process: dict[int, int] = field(default_factory=dict)  # in a container, by the host's ids or empty


@cache
def driver() -> NvidiaDriver | None:
    """Ask the driver for its GPUs, or return None if there is no driver."""
    try:
        pynvml.nvmlInit()
        major, rest = divmod(pynvml.nvmlSystemGetCudaDriverVersion(), 1000)  # 12040 is 12.4
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return NvidiaDriver(f"{major}.{rest // 10}", tuple(map(_card, handles)))
    except pynvml.NVMLError as error:
        # The driver's libraries are often installed where there is no card, and then it is not loaded.
        if error.value in (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED):
            return None
        return NvidiaDriver(failure=str(error))


def _card(handle: object) -> GraphicsCard:
    memory = 0
    with suppress(pynvml.NVMLError):
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle).total
    return GraphicsCard(pynvml.nvmlDeviceGetName(handle), pynvml.nvmlDeviceGetUUID(handle), memory)


def usage(uuid: str | None) -> Usage | None:
    """Measure a GPU's memory now, or return None if the driver does not tell."""
    if not uuid or not driver():
        return None
    try:
        handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
    except pynvml.NVMLError:
        return None
    by_process = {}
    with suppress(pynvml.NVMLError):
        processes = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
        by_process = {process.pid: process.usedGpuMemory for process in processes if process.usedGpuMemory}
    return Usage(memory.used, memory.free, by_process)
