"""What a Hugging Face Space's hardware asks of the app."""

import importlib
import os
import sys
from collections.abc import Callable
from importlib.metadata import distribution, version

from stepscope.service.settings import home, on_space

ON_THE_CPU = (
    "This Space has a GPU, but {} built for the CPU alone, so the models run on its CPU. Its owner can choose "
    "cheaper hardware, or put CUDA builds in requirements.txt."
)


def on_zero_gpu() -> bool:
    return os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")


def keep_downloads() -> None:
    """The Hub's cache is wiped at a restart, so with a bucket they go into the home."""
    if on_space() and home().is_relative_to(os.environ.get("STEPSCOPE_HOME") or "/data"):
        os.environ.setdefault("MODELS_DIR", str(home() / "models"))


def unused_gpu() -> str | None:
    """A warning, where somebody pays for a GPU that a runtime cannot use."""
    if (
        not on_space()
        or on_zero_gpu()
        or os.environ.get("ACCELERATOR", "none").lower() in ("none", "cpu", "")
    ):
        return None
    libraries = (file.name for file in distribution("llama-cpp-python").files or ())
    lacking = ["llama.cpp"] * (not any("cuda" in name for name in libraries)) + ["torch"] * (
        "+cpu" in version("torch")
    )
    return ON_THE_CPU.format(" and ".join(lacking) + (" are" if lacking[1:] else " is")) if lacking else None


def join_zero_gpu() -> Callable[[], None]:
    """Call it before Gradio is imported, and what it returns once the port is open.

    ZeroGPU stops an app that has no `spaces.GPU` function, or makes no start-up report, which `spaces` would hook
    onto `Blocks.launch`. Only such functions get the GPU, in a fork, so the models stay on the CPU. The package
    patches torch if it finds it, which fails on a build for the CPU, and has no place in the web process.
    """
    if not on_zero_gpu():
        return lambda: None
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("stepscope.gradio_import")
        spaces = importlib.import_module("spaces")
        spaces.disable_gradio_auto_wrap()
        spaces.GPU(_never_called)
    finally:
        del sys.modules["torch"]
    return spaces.zero.startup


def _never_called() -> None:
    pass
