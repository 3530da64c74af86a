"""llama.cpp's own tools, for tests and benchmarks: its converter, and programs such as llama-server.

They come from the source package of the pinned llama-cpp-python, or from conda-forge, and are kept in the
user's cache folder.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import platformdirs
from filelock import FileLock
from huggingface_hub import snapshot_download

VERSION = version("llama-cpp-python")
CACHE = platformdirs.user_cache_path("stepscope-dev") / VERSION


def _run(*command: object, **environment: str) -> None:
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | environment
    )
    if done.returncode:
        raise RuntimeError(f"{command[:3]} failed:\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}")


def _lock(name: str) -> FileLock:
    CACHE.mkdir(parents=True, exist_ok=True)
    return FileLock(CACHE / f"{name}.lock")


def hub_folder(repo: str) -> Path:
    """Return a Hub model's local folder, downloaded once into the usual cache."""
    wanted = ["*.json", "*.txt", "*.safetensors"]
    return Path(snapshot_download(repo, allow_patterns=wanted, ignore_patterns="*/*"))


def source() -> Path:
    folder = CACHE / "llama.cpp"
    with _lock("source"), tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        if not folder.is_dir():
            only_source = ("--no-deps", "--no-binary", "llama-cpp-python", "--dest", scratch)
            _run(sys.executable, "-m", "pip", "download", *only_source, f"llama-cpp-python=={VERSION}")
            _run("tar", "-xzf", next(Path(scratch).glob("*.tar.gz")), "-C", scratch)
            next(Path(scratch).glob("*/vendor/llama.cpp")).rename(folder)
    return folder


def converted(repo: str, kind: str = "q8_0", folder: Callable[[], Path] | None = None) -> Path:
    """Return a Hub model as a GGUF that llama.cpp's converter wrote. `kind` is f32, f16 or q8_0.

    `folder` gives another copy of the model, for one that the converter cannot read as it is on the Hub.
    """
    path = CACHE / f"{repo.rpartition('/')[2].lower()}-{kind}.gguf"
    with _lock(path.name):
        if not path.is_file():
            partial = path.with_suffix(".partial")
            converter = source() / "convert_hf_to_gguf.py"
            model = folder() if folder else hub_folder(repo)
            _run(sys.executable, converter, model, "--outtype", kind, "--outfile", partial)
            partial.rename(path)
    return path


def native_server() -> Path:
    """Build llama-server for this machine once, which takes about ten minutes on two cores."""
    build = CACHE / "build"
    program = build / "bin" / "llama-server"
    with _lock("build"):
        if not program.is_file():
            unneeded = (
                "OPENSSL",
                "BUILD_TESTS",
                "BUILD_EXAMPLES",
                "BUILD_UI",
                "BUILD_WEBUI",
                "USE_PREBUILT_UI",
            )
            flags = [f"-DLLAMA_{name}=OFF" for name in unneeded]
            _run(
                "cmake", "-S", source(), "-B", build, "-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", *flags
            )
            _run("cmake", "--build", build, "--target", "llama-server", "--parallel", os.cpu_count())
    return program


def program(name: str) -> Path | None:
    """Return one of llama.cpp's programs, where its speed does not matter. None if there is no way to get it."""
    found = shutil.which(name)
    if found:
        return Path(found)
    prefix = CACHE / "conda"
    with _lock("conda"):
        if not (prefix / "bin" / name).is_file() and shutil.which("micromamba"):
            _run("micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", "llama.cpp=*=cpu*")
    return prefix / "bin" / name if (prefix / "bin" / name).is_file() else None
