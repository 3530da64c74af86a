"""Our own format: a log's series and nothing else, as `stepscope space` publishes them."""

import json
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from stepscope.curves.assemble import Column, assemble
from stepscope.curves.series import Axis, Log, LogError, Mark, Role

KEY, VERSION = "stepscope_log", 1


class _Series(BaseModel):
    name: str
    role: Role
    run: str | None
    x: list[float]
    y: list[float | None]


class _Document(BaseModel):
    series: list[_Series]
    x_axis: Axis
    marks: tuple[Mark, ...]
    notes: tuple[str, ...]
    x_counts: str | None
    tokens_per_step: float | None
    header: dict[str, Any]


def write(log: Log) -> str:
    series = [
        {"name": one.name, "role": one.role, "run": one.run, "x": one.x.tolist()}
        | {"y": np.where(np.isnan(one.y), None, one.y).tolist()}  # type: ignore[call-overload]
        for one in log.series
    ]
    rest = {name: getattr(log, name) for name in ("notes", "x_counts", "tokens_per_step", "header")}
    marks, x_axis = [asdict(mark) for mark in log.marks], log.series[0].x_axis if log.series else "step"
    return json.dumps({KEY: VERSION, "series": series, "x_axis": x_axis, "marks": marks, **rest})


def read(document: dict[str, Any]) -> Log:
    if document[KEY] != VERSION:
        raise LogError(
            f"it has format {document[KEY]!r:.20}, and this Stepscope reads {VERSION}. Upgrade it."
        )
    try:
        found = _Document.model_validate(document)
    except ValidationError as error:
        raise LogError(
            f"its {error.errors()[0]['loc'][0]} cannot be read. Run `stepscope space` again."
        ) from None
    if any(len(one.x) != len(one.y) for one in found.series):
        raise LogError("a series has more steps than values, or fewer. Run `stepscope space` again.")
    columns = [Column(s.name, s.x, np.array(s.y, float), run=s.run, role=s.role) for s in found.series]
    log = assemble("series", columns, x_axis=found.x_axis) if columns else Log("series", ())
    return replace(log, **{name: value for name, value in found if name not in ("series", "x_axis")})
