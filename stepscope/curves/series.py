"""What a log is once it is read: its series, its marks and its notes, and the same as JSON."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from engines.errors import UserError

Role = Literal["reward", "val_reward", "train_loss", "val_loss", "margin", "accuracy", "other"]
Axis = Literal["step", "tokens"]
Floats = NDArray[np.float64]


class LogError(UserError):
    """A file that cannot be read as a training log."""


@dataclass(frozen=True, eq=False)
class LogSeries:
    name: str  # as the log spells it
    role: Role
    x_axis: Axis
    x: Floats  # rising
    y: Floats  # NaN where the log has NaN or Infinity
    run: str | None = None  # set where one log holds several runs

    # Kept, since each of a run's checkpoints asks, and a curve may have a million points.
    @cached_property
    def interval(self) -> float:
        """Give the usual distance between two points."""
        return float(np.median(np.diff(self.x)) if len(self.x) > 1 else self.x[0])

    @cached_property
    def without_gaps(self) -> tuple[Floats, Floats]:
        finite = np.isfinite(self.y)
        return (self.x, self.y) if finite.all() else (self.x[finite], self.y[finite])


@dataclass(frozen=True)
class Mark:
    """A checkpoint that the log itself records."""

    step: int
    tokens_seen: int | None = None
    loss: float | None = None
    lr: float | None = None
    tag: str | None = None
    file: str | None = None


@dataclass(frozen=True, eq=False)
class Log:
    format: str
    series: tuple[LogSeries, ...]
    marks: tuple[Mark, ...] = ()
    notes: tuple[str, ...] = ()  # what a reader of the plot should know, in a sentence each
    x_counts: str | None = None  # what x counts where that is neither steps nor tokens, such as "epochs"
    tokens_per_step: float | None = None
    header: Mapping[str, Any] = field(default_factory=dict)  # a stats JSON's keys beside its curves

    @property
    def main_loss(self) -> LogSeries | None:
        """Give the longest training loss, or failing that the longest validation loss."""
        return self._longest("train_loss") or self.validation_loss

    @property
    def main_curve(self) -> LogSeries | None:
        """Give what training was after: the reward, where there is one."""
        return self._longest("reward") or self._longest("val_reward") or self.main_loss

    @property
    def validation_loss(self) -> LogSeries | None:
        return self._longest("val_loss")

    def _longest(self, role: Role) -> LogSeries | None:
        return max((one for one in self.series if one.role == role), key=lambda one: len(one.x), default=None)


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


def _points(series: LogSeries) -> list[list[float | None]]:
    points = np.empty((len(series.x), 2), dtype=object)
    points[:, 0] = series.x.astype(np.int64)
    fractions = series.x % 1 != 0
    points[fractions, 0] = series.x[fractions]
    points[:, 1] = series.y
    points[np.isnan(series.y), 1] = None
    return list(points.tolist())
