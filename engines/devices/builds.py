"""What the installed torch and llama.cpp were built for, from their files: importing either takes too long."""

import os
import re
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

LLAMA_VERSION = "0.3.38"  # of llama-cpp-python, whose low-level API changes between releases
LLAMA_GPU_BACKENDS = ("cuda", "hip", "metal", "sycl", "vulkan")


@dataclass(frozen=True)
class TorchBuild:
    cuda: str | None = None  # such as "12.8"
    hip: str | None = None  # AMD's ROCm


def _folders(package: str) -> list[Path]:
    spec = find_spec(package)
    return [Path(folder) for folder in spec.submodule_search_locations or ()] if spec else []


def torch_build() -> TorchBuild:
    # version.py has lines such as `cuda: Optional[str] = '12.8'`. Its version alone does not tell: PyPI's has no tag.
    files = [folder / "version.py" for folder in _folders("torch")]
    text = "".join(file.read_text() for file in files if file.is_file())
    return TorchBuild(**dict(re.findall(r"""^(cuda|hip)\b[^=\n]*= *['"]([^'"]+)""", text, re.MULTILINE)))


@cache
def has_llama() -> bool:
    """Say whether llama.cpp is installed, in the one version that we can drive."""
    from importlib.metadata import PackageNotFoundError, version  # slow to import, and no worker needs it

    try:
        return version("llama-cpp-python").partition("+")[0] == LLAMA_VERSION
    except PackageNotFoundError:
        return False


def llama_gpu_backend() -> str | None:
    """Name the GPU backend that llama.cpp has a library for, if any."""
    if not has_llama():
        return None
    for folder in _folders("llama_cpp"):
        for backend in LLAMA_GPU_BACKENDS:
            if any(folder.glob(f"lib/libggml-{backend}.*")):
                return backend
    return None


def cuda_library_folders() -> list[Path]:
    """List where pip put CUDA's runtime and cuBLAS for torch. llama.cpp's CUDA wheel needs them, and has none."""
    libraries = [
        library
        for folder in _folders("nvidia")
        for pattern in ("*/lib/libcudart.so.*", "*/lib/libcublas.so.*")
        for library in folder.glob(pattern)
    ]
    return sorted({library.parent for library in libraries})


def first_visible_gpu() -> str:
    """Return the index or UUID of the GPU that CUDA numbers 0."""
    return os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()


def worker_variables() -> dict[str, str]:
    """Return the variables that a process needs to use the GPU that was found, and no other."""
    variables = {"CUDA_VISIBLE_DEVICES": first_visible_gpu()}  # llama.cpp would spread over them all
    if llama_gpu_backend() == "cuda":
        folders = [os.environ.get("LD_LIBRARY_PATH"), *map(str, cuda_library_folders())]
        variables["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    return variables
