"""A log as plain JSON values, with every point. Thinning is left to the caller."""

from dataclasses import asdict
from typing import Any

from stepscope.curves.series import Log, Series


def to_json(log: Log) -> dict[str, Any]:
    return {
        "format": log.format,
        "series": [
            {"name": series.name, "role": series.role, "x_axis": series.x_axis, "points": _points(series)}
            for series in log.series
        ],
        "checkpoints": [asdict(mark) for mark in log.marks],
        "notes": list(log.notes),
    }


def _points(series: Series) -> list[list[float | None]]:
    return [
        [int(x) if x.is_integer() else x, y if y == y else None]  # only NaN differs from itself
        for x, y in zip(series.x.tolist(), series.y.tolist(), strict=True)
    ]
