"""Read the owner's named attribute paths off a model. A path is parsed and walked; nothing is evaluated."""

import difflib
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from engines.errors import ModelError
from engines.runtimes.base import Instruments

MAX_PROBES = 32
MAX_PATH = 200  # characters of a path, and of a reading that is text
MAX_VALUES = 64  # of a reading that is a list or a tensor
_PART = re.compile(r"""\s*(-?\d+\b|\w+|"[^"]*"|'[^']*'|\S)""")


class _Name(str):
    """An attribute, where a plain string is a quoted key."""


Steps = tuple["_Name | int | str | Steps", ...]  # an inner tuple is an index that is itself a path


def parse(path: str) -> Steps:
    """Parse a path of names, and indexes in brackets: `blocks[-1].gate.levels[index]`, `blocks.0.stats["mean"]`."""
    if len(path) > MAX_PATH:
        raise ValueError(f"it is over {MAX_PATH} characters long")
    parts = ["", *reversed(_PART.findall(path))]
    steps = _steps(parts)
    if parts[-1]:
        raise ValueError(f"{parts[-1]!r} has no place in a path, which is only names, dots and [indexes]")
    return steps


def _steps(parts: list[str]) -> Steps:
    steps: list[Any] = [_name(parts.pop())]
    while parts[-1] in (".", "["):
        if parts.pop() == ".":
            steps.append(_name(parts.pop()))
            continue
        if re.fullmatch(r"-?\d+", parts[-1]):
            steps.append(int(parts.pop()))
        elif len(parts[-1]) > 1 and parts[-1][0] in "'\"":
            steps.append(parts.pop()[1:-1])
        else:
            steps.append(_steps(parts))
        if parts.pop() != "]":
            raise ValueError("an index must be one number, quoted key or path, and then a ]")
    return tuple(steps)


def _name(part: str) -> _Name:
    if not re.fullmatch(r"\w+", part):
        raise ValueError(
            f"a name should come where it has {part!r}" if part else "it ends where a name is due"
        )
    if part.startswith("__"):
        raise ValueError(f"{part} is Python's own, not the model's")
    return _Name(part)


def walk(steps: Steps, model: Any, beside: Any = None) -> Any:
    """Follow a path from the model.

    A path in brackets starts `beside` the thing that it indexes, if its first name is found there.
    """
    first = steps[0]
    assert isinstance(first, _Name)
    value = beside if beside is not None and _has(beside, first) else model
    # People write paths as in a script, where `model` is the model itself.
    if first == "model" and (not _has(value, "model") or _only_fits_the_outer(steps, value)):
        steps = steps[1:]
    owner = value
    for step in steps:
        if isinstance(step, _Name):
            owner, value = value, _attribute(value, step)
            continue
        key = walk(step, model, owner) if isinstance(step, tuple) else step
        key = key.item() if hasattr(key, "item") else key
        value = value[int(key) if isinstance(key, float) and key.is_integer() else key]
    return value


def _only_fits_the_outer(steps: Steps, outer: Any) -> bool:
    second = steps[1] if len(steps) > 1 else None
    return isinstance(second, _Name) and not _has(outer.model, second) and _has(outer, second)


def _has(holder: Any, name: str) -> bool:
    return (isinstance(holder, Mapping) and name in holder) or hasattr(holder, name)


def _attribute(holder: Any, name: str) -> Any:
    if isinstance(holder, Mapping) and name in holder:
        return holder[name]
    if name.isdigit() and not hasattr(holder, name):
        return holder[int(name)]
    if not hasattr(holder, name):
        names = [str(key) for key in holder] if isinstance(holder, Mapping) else _own_names(holder)
        close = difflib.get_close_matches(name, names, 1)
        hint = (
            f"did you mean {close[0]}?" if close else f"it has {', '.join(names[:12]) or 'nothing to read'}"
        )
        raise LookupError(f"{type(holder).__name__} has no {name} ({hint})")
    return getattr(holder, name)


def _own_names(holder: Any) -> list[str]:
    usual = set(dir(torch.nn.Module()))
    kinds = ("_modules", "_buffers", "_parameters", "__dict__")
    held = [name for kind in kinds for name in getattr(holder, kind, ())]
    return [name for name in held if name not in usual and not name.startswith("_")]


def plain(value: Any) -> Any:
    """Convert a value to what JSON can hold. A tensor of one value is that value, and NaN is None."""
    is_tensor = hasattr(value, "shape") and hasattr(value, "tolist")
    if not is_tensor and not isinstance(value, list | tuple):
        return _single(value)
    size = math.prod(value.shape) if is_tensor else len(value)
    if size > MAX_VALUES:
        raise ValueError(f"it leads to {size:,} values, and a probe holds {MAX_VALUES}; add an index")
    if is_tensor and size == 1:
        return _single(value.item())
    items = value.reshape(-1).tolist() if is_tensor else value
    return [_single(item.item() if hasattr(item, "item") else item) for item in items]


def _single(value: Any) -> Any:
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value)  # the web process could not unpickle the model's own subclass
    if isinstance(value, str):
        return "".join(value[:MAX_PATH])
    raise ValueError(f"it leads to a {type(value).__name__}, not to a number, a text or a short list")


class Probes(Instruments):
    def __init__(self, paths: Sequence[tuple[str, str]], module: Any) -> None:
        if len(paths) > MAX_PROBES:
            raise ModelError(
                f"There are {len(paths)} probes, and a model may have {MAX_PROBES}. Remove some."
            )
        self._module = module
        self._paths = dict(paths)
        self._steps = {name: self._or_refuse(name, parse, path) for name, path in paths}
        self._readings: dict[int, dict[str, Any]] = {}
        self._latest: dict[str, Any] = {}

    def check(self) -> None:
        """Refuse a path that cannot be read. Call it after a forward pass, which some attributes wait for."""
        for name, steps in self._steps.items():
            self._or_refuse(name, self._value, steps)

    def read(self, slot: int | None = None) -> None:
        self._latest = {}
        for name, steps in self._steps.items():
            try:
                self._latest[name] = self._value(steps)
            except Exception:  # an index out of range for one token should not end the reply
                self._latest[name] = None
        if slot is not None:
            self._readings[slot] = self._latest

    def probes(self, slot: int) -> Mapping[str, Any] | None:
        return self._readings.get(slot)

    def gauges(self) -> Mapping[str, Any] | None:
        return {"probes": self._latest}

    def _value(self, steps: Steps) -> Any:
        return plain(walk(steps, self._module))

    def _or_refuse(self, name: str, function: Any, argument: Any) -> Any:
        try:
            return function(argument)
        except Exception as error:  # a property is the owner's code
            cause = (
                f"there is no key {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
            )
            raise ModelError(
                f"The probe {name} ({self._paths[name][:MAX_PATH]}) cannot be read: {cause[:300]}. "
                "Correct its path under `probes`."
            ) from error
