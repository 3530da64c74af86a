"""What a Hugging Face Space asks of the app that runs on it."""

import importlib
import os
import sys
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from engines.devices import on_zero_gpu
from engines.errors import UserError
from stepscope.catalog.sources import stays_inside
from stepscope.service.settings import home, on_space

WEIGHTS_LIST = ".stepscope-weights.json"


class StoredWeights(BaseModel):
    """The files of a Space that lie in a model repository, because its own holds only 1 GB."""

    format: Literal[1] = 1
    repo: str
    commit: str
    files: dict[str, str]  # the SHA-256 of each, by its name, which is the same in both repositories


def read_weights_list(folder: Path) -> StoredWeights | None:
    """The list that `stepscope space` left in a Space's folder, if the weights are elsewhere."""
    path = folder / WEIGHTS_LIST
    if not path.is_file():
        return None
    damaged = UserError(f"{WEIGHTS_LIST} is damaged. Delete it, and push the Space again.")
    try:
        stored = StoredWeights.model_validate_json(path.read_bytes())
    except ValidationError:
        raise damaged from None
    if not all(map(stays_inside, stored.files)):
        raise damaged
    return stored


def download_weights(stored: StoredWeights, folder: Path) -> None:
    """Put the weights in the Space's folder, where its registry expects them. Those that are there are kept."""
    from huggingface_hub import hf_hub_download

    for name in stored.files:
        try:
            hf_hub_download(stored.repo, name, revision=stored.commit, local_dir=folder)
        except Exception as error:  # its HTTP and Xet clients share no narrower type
            raise UserError(
                f"{name} could not be downloaded from {stored.repo} ({type(error).__name__}). "
                "If that repository is private, the Space's secret HF_TOKEN must be allowed to read it."
            ) from None


def keep_downloads() -> None:
    """Send downloads to the home if it is in a bucket, since the Hub's cache is wiped at a restart."""
    if on_space() and home().is_relative_to(os.environ.get("STEPSCOPE_HOME") or "/data"):
        os.environ.setdefault("MODELS_DIR", str(home() / "models"))


def report_to_zero_gpu() -> None:
    """Make ZeroGPU's start-up report. Call it before Gradio is imported, and before the port opens.

    ZeroGPU takes an open port to mean that the app has started, and stops one that has by then reported no
    `spaces.GPU` function. `spaces` would hook the report onto `Blocks.launch`, which we never call. Only such
    functions get the GPU, in a fork, so the models stay on the CPU.
    """
    if not on_zero_gpu():
        return
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    # The package patches torch if it finds it, which fails on a CPU build, and has no place in the web process.
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("stepscope.gradio_import")
        spaces = importlib.import_module("spaces")
        spaces.disable_gradio_auto_wrap()
        spaces.GPU(_never_called)
    finally:
        del sys.modules["torch"]
    spaces.zero.startup()


def _never_called() -> None:
    pass
