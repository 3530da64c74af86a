"""A log as plain JSON values, with every point. Thinning is left to the caller."""

from dataclasses import asdict
from typing import Any

import numpy as np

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
    points = np.empty((len(series.x), 2), dtype=object)
    points[:, 0] = series.x.astype(np.int64)
    fractions = series.x % 1 != 0
    points[fractions, 0] = series.x[fractions]
    points[:, 1] = series.y
    points[np.isnan(series.y), 1] = None
    return list(points.tolist())
