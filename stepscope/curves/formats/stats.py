"""Stats JSON: a `curve` of [x, loss] pairs, an optional `val_curve`, and the run's checkpoints."""

from dataclasses import replace
from typing import Any

import numpy as np

from stepscope.curves import names
from stepscope.curves.assemble import MAX_X, Column, assemble
from stepscope.curves.series import Axis, Log, LogError, Mark, Role


def read(document: dict[str, Any]) -> Log:
    if document.get("version", 1) not in (1, "1"):
        raise LogError(f"it is stats JSON version {document['version']!r}; this Stepscope reads version 1.")
    columns = [_curve(document, "curve", "train_loss"), _curve(document, "val_curve", "val_loss")]
    log = assemble("stats_json", columns, x_axis=_axis(document.get("x_axis") or "step"))
    entries = document.get("checkpoints") or []
    if not isinstance(entries, list):
        raise LogError('"checkpoints" must be a list of objects, each with a "step".')
    steps, tokens = _number(document, "total_steps"), _number(document, "total_tokens")
    return replace(
        log,
        marks=tuple(sorted(map(_mark, entries), key=lambda mark: mark.step)),
        tokens_per_step=tokens / steps if steps and tokens and steps >= 1 else None,
        header={name: value for name, value in document.items() if name not in ("curve", "val_curve")},
    )


def _axis(spelled: object) -> Axis:
    key = names.key(str(spelled))
    if key in names.TOKENS:
        return "tokens"
    if key in names.STEPS:
        return "step"
    raise LogError(f'"x_axis" is {spelled!r:.40}. Use "step" or "tokens_seen".')


def _curve(document: dict[str, Any], name: str, role: Role) -> Column:
    pairs = document.get(name) or []
    try:
        points = np.array(pairs, dtype=np.float64)  # null becomes NaN, which is how JavaScript writes it
    except (TypeError, ValueError, OverflowError):
        points = None
    if points is None or (pairs and points.shape[1:] != (2,)):
        raise LogError(f'"{name}" must be a list of [x, loss] pairs of numbers{_first_fault(pairs)}.')
    x, y = points.reshape(-1, 2).T
    return Column(name, x, y, role=role)


def _first_fault(pairs: object) -> str:
    for position, pair in enumerate(pairs if isinstance(pairs, list) else [], 1):
        if not (
            isinstance(pair, list) and len(pair) == 2 and all(isinstance(v, int | float | None) for v in pair)
        ):
            return f", but entry {position} is {pair!r:.40}"
    return ""


def _mark(entry: object) -> Mark:
    step = _number(entry, "step") if isinstance(entry, dict) else None
    if not isinstance(entry, dict) or step is None:
        raise LogError(f'each of "checkpoints" needs a "step", but one is {entry!r:.60}.')
    tokens = _number(entry, "tokens_seen")
    return Mark(
        step=round(step),
        tokens_seen=None if tokens is None else round(tokens),
        loss=_number(entry, "loss"),
        lr=_number(entry, "lr"),
        tag=None if entry.get("tag") is None else str(entry["tag"]),
        file=None if entry.get("file") is None else str(entry["file"]),
    )


def _number(entry: dict[str, Any], name: str) -> float | None:
    if entry.get(name) in (None, ""):
        return None
    try:
        value = float(entry[name])
    except (TypeError, ValueError, OverflowError):
        raise LogError(f'"{name}" must be a number or null, not {entry[name]!r:.40}.') from None
    return value if abs(value) <= MAX_X else None  # which NaN is not
