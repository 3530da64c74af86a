"""The device that models run on, as plain data."""

from dataclasses import dataclass
from typing import Literal

Device = Literal["auto", "cpu", "cuda", "mps"]  # what the owner asks for


@dataclass(frozen=True)
class Hardware:
    kind: Literal["cpu", "cuda", "mps"] = "cpu"  # torch's name for where it runs; AMD's GPUs are "cuda" too
    name: str = "CPU"  # of the GPU, if either runtime uses one
    bfloat16: bool = False  # `kind` computes in it natively
    memory: int = 0  # bytes on a GPU that has its own, which a Mac's has not
    llama: Literal["cpu", "gpu", "absent"] = "cpu"  # where llama.cpp runs
    uuid: str | None = None  # by which NVIDIA's driver knows the GPU
    problem: str | None = None  # why a GPU stands idle, wholly or for one runtime, and the cure

    @property
    def uses_gpu(self) -> bool:
        return self.kind != "cpu" or self.llama == "gpu"
