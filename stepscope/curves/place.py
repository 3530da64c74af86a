"""Where a checkpoint sits on its run's loss curve, and what the log knows about that moment."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stepscope.curves.names import is_learning_rate, is_token_count
from stepscope.curves.series import Log, LogSeries, Mark


@dataclass(frozen=True)
class Place:
    x: float
    y: float  # on the curve, so it can differ from the loss that a checkpoint records
    tokens_seen: int | None
    loss: float | None
    val_loss: float | None  # only where one was measured at this moment: they are too few to interpolate
    reward: float | None
    lr: float | None


def locate(log: Log, step: int | None, tokens_seen: int | None = None) -> Place | None:
    """Place a checkpoint on the curve. Give None if x counts something else, runs are mixed, or it is far off."""
    curve = log.main_curve
    if curve is None or log.x_counts or len({s.run for s in log.series if s.role == curve.role}) > 1:
        return None
    mark = _mark(log, step, tokens_seen)
    if mark:
        step = mark.step
        tokens_seen = tokens_seen if mark.tokens_seen is None else mark.tokens_seen

    if curve.x_axis == "tokens":
        x = tokens_seen = _tokens_at(log, step) if tokens_seen is None else tokens_seen
    else:
        x = _step_at(log, tokens_seen) if step is None else step
    if x is None or not len(curve.without_gaps[0]) or not _near(curve, x):
        return None

    counts = _named(log, is_token_count)
    if tokens_seen is None and counts and x <= counts.x[-1]:
        count = _value(counts, x)
        tokens_seen = None if count is None else round(count)
    return Place(
        x=float(x),
        y=float(np.interp(x, *curve.without_gaps)),
        tokens_seen=tokens_seen,
        loss=mark.loss if mark and mark.loss is not None else _value(log.main_loss, x),
        reward=_value(curve, x) if curve.role == "reward" else None,
        val_loss=_measured_at(log.validation_loss, x),
        lr=mark.lr if mark and mark.lr is not None else _value(_named(log, is_learning_rate), x),
    )


def _mark(log: Log, step: int | None, tokens_seen: int | None) -> Mark | None:
    if step is not None:
        return next((mark for mark in log.marks if mark.step == step), None)
    counted = (mark for mark in log.marks if mark.tokens_seen is not None)
    return next((mark for mark in counted if mark.tokens_seen == tokens_seen), None)


def _named(log: Log, matches: Callable[[str], bool]) -> LogSeries | None:
    return next((series for series in log.series if matches(series.name)), None)


def _near(series: LogSeries, x: float) -> bool:
    """Say whether x lies within the log.

    A checkpoint can be saved up to one logging interval away from the first or last logged point.
    """
    slack = max(series.interval, 0.01 * (series.x[-1] - series.x[0]), 1)
    return bool(series.x[0] - slack <= x <= series.x[-1] + slack)


def _value(series: LogSeries | None, x: float) -> float | None:
    """Give the value at x. It is unknown in a gap, and before the first point, where values change fastest."""
    if series is None or x < series.x[0] or not _near(series, x):
        return None
    value = float(np.interp(x, series.x, series.y))
    return value if np.isfinite(value) else None


def _measured_at(series: LogSeries | None, x: float) -> float | None:
    """Give the value logged at x, or one step off: a log that counts its steps from 0 is one behind its checkpoints."""
    if series is None or not len(series.without_gaps[0]):
        return None
    points = series.without_gaps
    nearest = np.abs(points[0] - x).argmin()
    return float(points[1][nearest]) if abs(points[0][nearest] - x) <= min(x, 1) else None


def _known_pairs(log: Log) -> tuple[list[int], list[int]]:
    pairs = sorted((mark.step, mark.tokens_seen) for mark in log.marks if mark.tokens_seen is not None)
    return [step for step, _ in pairs], [tokens for _, tokens in pairs]


def _tokens_at(log: Log, step: int | None) -> int | None:
    if step is None:
        return None
    steps, tokens = _known_pairs(log)
    if steps and steps[0] <= step <= steps[-1]:
        return round(float(np.interp(step, steps, tokens)))
    return round(step * log.tokens_per_step) if log.tokens_per_step else None


def _step_at(log: Log, tokens_seen: int | None) -> int | None:
    if tokens_seen is None:
        return None
    counts = _named(log, is_token_count)
    steps, tokens = counts.without_gaps if counts else _known_pairs(log)
    if len(steps) and tokens[0] <= tokens_seen <= tokens[-1]:
        return round(float(np.interp(tokens_seen, tokens, steps)))
    return round(tokens_seen / log.tokens_per_step) if log.tokens_per_step else None
