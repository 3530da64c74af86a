"""Which step's weights a folder holds, from the state that Trainer left in it. Its curve is read elsewhere."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from engines.errors import ModelError
from engines.io.files import optional_json
from engines.io.safe_pickle import fields
from engines.readers.source import number, whole_number
from engines.readers.tensors import Tensor
from engines.readers.torch_file import load_torch

_END = 16_384  # bytes
_RESUMING = ("optimizer.pt", "scheduler.pt", "rng_state.pth")  # only a save in mid-training has these

TensorsIn = Callable[[Path], Mapping[str, Tensor]]


def trainer_progress(folder: Path, tensors_in: TensorsIn) -> dict[str, Any]:
    """Return the `step` and `loss` of Facts."""
    file = folder / "trainer_state.json"
    match = re.fullmatch(r"checkpoint-(\d+)", folder.name)
    if match:
        return _from_its_ends(file) or _at(_state(file), None, int(match[1]))
    state = _state(file)
    last, best = whole_number(state.get("global_step")), _best_step(state)
    if best in (None, last) or any((folder / name).exists() for name in _RESUMING):
        return _at(state, None)
    # With load_best_model_at_end, the final save has the best step's weights beside the last step's state.
    holds_best = _holds_best(folder, best, last, tensors_in)
    if holds_best is None:
        return {"step": None, "loss": None}
    return _at(state, best if holds_best else None)


def _state(file: Path) -> dict[str, Any]:
    try:
        return optional_json(file)
    except ModelError:  # a log that is still being written does not make the weights unusable
        return {}


def _at(state: Mapping[str, Any], step: int | None, otherwise: int | None = None) -> dict[str, Any]:
    """Return the step and the loss at a step, or at the state's own."""
    history = state["log_history"] if isinstance(state.get("log_history"), list) else []
    rows = [row for row in history if isinstance(row, dict) and "loss" in row]
    if step is None:
        step = whole_number(state.get("global_step"))
    else:
        rows = [row for row in rows if (whole_number(row.get("step")) or 0) <= step]
    return {"step": otherwise if step is None else step, "loss": number(rows[-1]["loss"]) if rows else None}


def _from_its_ends(file: Path) -> dict[str, Any] | None:
    """Read the step and the loss from the two ends of a state file.

    Each checkpoint's state repeats the whole log so far, so parsing them all is quadratic in a run's length.
    """
    with suppress(OSError, ValueError), file.open("rb") as stream:
        head = stream.read(_END // 4)
        stream.seek(max(0, file.stat().st_size - _END))
        tail = stream.read()
        steps = re.findall(rb'"global_step":\s*(\d+)\s*[,}]', head + tail)
        losses = re.findall(rb'"loss":\s*([-+.\w]+)', tail)
        if steps and losses and tail.rstrip().endswith(b"}"):
            return {"step": whole_number(int(steps[0])), "loss": number(json.loads(losses[-1]))}
    return None


def _best_step(state: Mapping[str, Any]) -> int | None:
    named = re.search(r"checkpoint-(\d+)[/\\]?$", str(state.get("best_model_checkpoint")))
    return int(named[1]) if named else whole_number(state.get("best_global_step"))


def _holds_best(folder: Path, best: int | None, last: int | None, tensors_in: TensorsIn) -> bool | None:
    """Say whether a final save has the best step's weights, or None where nothing that is left can tell."""

    def sample(place: Path) -> dict[str, bytes]:
        with suppress(ModelError, OSError):
            tensors = tensors_in(place).items()
            return {name: t.sample() for name, t in tensors if len(t.shape) > 1 and t.size}
        return {}

    own = sample(folder)
    for step in (best, last):
        if own and own == sample(folder / f"checkpoint-{step}"):
            return step == best
    with suppress(ModelError, OSError):
        setting = fields(load_torch(folder / "training_args.bin")).get("load_best_model_at_end")
        return setting if isinstance(setting, bool) else None
    return None
