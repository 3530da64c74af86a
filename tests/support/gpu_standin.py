"""A stand-in for NVIDIA's driver, behind NVML's own functions."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import pynvml

from engines.devices import nvidia

GB = 10**9
UUID = "GPU-0a1b"


@dataclass
class DriverStandin:
    """One card. `held` is what each process has on it; a test changes that as a trainer or a worker would."""

    name: str = "Tesla T4"
    memory: int = 16 * GB
    cuda: int = 12080
    failure: int | None = None
    held: dict[int, int] = field(default_factory=dict)
    tells_processes: bool = True  # in a container it does not

    def install(self, monkeypatch):
        functions = {
            "nvmlInit": self._start,
            "nvmlSystemGetCudaDriverVersion": lambda: self.cuda,
            "nvmlDeviceGetCount": lambda: 1,
            "nvmlDeviceGetHandleByIndex": lambda _: self,
            "nvmlDeviceGetHandleByUUID": {UUID: self}.__getitem__,
            "nvmlDeviceGetName": lambda _: self.name,
            "nvmlDeviceGetUUID": lambda _: UUID,
            "nvmlDeviceGetMemoryInfo": self._memory,
            "nvmlDeviceGetComputeRunningProcesses": self._processes,
        }
        for name, function in functions.items():
            monkeypatch.setattr(pynvml, name, function)  # which fails for a name that NVML lacks
        monkeypatch.setattr(nvidia, "driver", nvidia.driver.__wrapped__)  # without its cache
        return self

    def _start(self):
        if self.failure:
            raise pynvml.NVMLError(self.failure)

    def _memory(self, _):
        used = sum(self.held.copy().values())
        return pynvml.c_nvmlMemory_t(total=self.memory, used=used, free=max(0, self.memory - used))

    def _processes(self, _):
        held = self.held.copy() if self.tells_processes else {}
        return [SimpleNamespace(pid=pid, usedGpuMemory=size) for pid, size in held.items()]
