"""The report's plots as positions in percent. Its template draws them, so it needs no plotting library."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from engines.errors import UserError
from stepscope.catalog.registry.schema import Entry
from stepscope.curves import Log, Series, downsample, locate, smooth
from stepscope.service import Service

POINTS = 300
MAX_LINES = 8
_AXES = {"step": "steps", "tokens": "tokens seen"}

Point = tuple[float, float]
Scale = Callable[[float], float]


@dataclass(frozen=True)
class Panel:
    title: str
    lines: list[tuple[str, str]]  # a series' role, and its SVG path
    pins: list[tuple[int, float, float]]  # a card's index, and its place from the left and from the top
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def _short(value: float) -> str:
    for size, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.4g}"


def _round_values(low: float, high: float) -> list[float]:
    rough = (high - low) / 4 or 1
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    return [step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)] or [low]


def _linear(low: float, high: float, start: float, end: float) -> Scale:
    return lambda value: start + (end - start) * ((value - low) / (high - low) if high > low else 0.5)


def _y_axis(values: Sequence[float]) -> tuple[Scale, list[tuple[float, str]]]:
    low, high = min(values), max(values)
    scale = _linear(low, high, 92, 8)
    return scale, [(scale(value), _short(value)) for value in _round_values(low, high)]


def _x_axis(values: Sequence[float], stretched: bool) -> tuple[Scale, list[tuple[float, str]]]:
    low, high = min(values), max(values)
    if not stretched:
        linear = _linear(low, high, 4, 96)
        return linear, [(linear(value), _short(value)) for value in _round_values(low, high)]
    if low <= 0:  # a logarithmic axis has no zero, so step 0 stands just before the first point
        low = min(value for value in values if value > 0) / 2
    powers = _linear(math.log10(low), math.log10(high), 4, 96)
    decades = range(math.ceil(math.log10(low)), math.floor(math.log10(high)) + 1)
    return lambda value: powers(math.log10(max(value, low))), [(powers(n), _short(10**n)) for n in decades]


def _path(points: Sequence[Point], x: Scale, y: Scale) -> str:
    """It lifts the pen where the log has no valid number."""
    pen, parts = "M", []
    for across, value in points:
        if math.isfinite(value):
            parts.append(f"{pen}{x(across):.2f} {y(value):.2f}")
        pen = "L" if math.isfinite(value) else "M"
    return "".join(parts)


def _thinned(series: Series, stretched: bool) -> list[Point]:
    noisy = series.role == "train_loss" and len(series.x) > 50
    x, y = downsample(series.x, smooth(series.y, 0.6) if noisy else series.y, POINTS, log_x=stretched)
    return list(zip(x.tolist(), y.tolist(), strict=True))


@dataclass(frozen=True)
class _Stage:
    """A panel in the log's own units, before the scale that all panels share is known."""

    title: str
    stretched: bool
    lines: list[tuple[str, list[Point]]]
    pins: dict[int, Point]

    @property
    def points(self) -> list[Point]:
        return [*(point for _, points in self.lines for point in points), *self.pins.values()]

    def panel(self, y: Scale, y_ticks: list[tuple[float, str]]) -> Panel:
        x, x_ticks = _x_axis([at for at, _ in self.points], self.stretched)
        paths = [(role, _path(points, x, y)) for role, points in self.lines]
        pins = [(index, x(at), y(value)) for index, (at, value) in self.pins.items()]
        return Panel(self.title, paths, pins, x_ticks, y_ticks)


def _stage(name: str, log: Log, cards: dict[int, Entry]) -> _Stage | None:
    losses = [series for series in log.series if series.role != "other" and np.isfinite(series.y).any()]
    if not losses:
        return None
    places = {index: locate(log, entry.step, entry.tokens_seen) for index, entry in cards.items()}
    pins = {index: (place.x, place.y) for index, place in places.items() if place}
    across = [at for at, _ in pins.values()]
    stretched = len(across) > 3 and median(across) < max(across) / 4  # the checkpoints crowd the start
    axis = log.x_counts or _AXES[losses[0].x_axis]
    lines = [(str(series.role), _thinned(series, stretched)) for series in losses[:MAX_LINES]]
    return _Stage(f"{name} ({axis}{', log scale' if stretched else ''})", stretched, lines, pins)


def loss_panels(service: Service, entries: Sequence[Entry]) -> tuple[list[Panel], list[str]]:
    """A panel for each stage of these checkpoints' runs, on one scale of loss; and why any is missing."""
    runs = [run for run in service.registry.runs if any(entry.run == run.id for entry in entries)]
    stages, problems = [], []
    for run in runs:
        for stage in run.stages:
            name = f"{run.label}: {stage.label}" if len(runs) > 1 else stage.label
            cards = {n: e for n, e in enumerate(entries) if (e.run, e.stage) == (run.id, stage.id)}
            try:
                log = service.log(run.id, stage.id)
            except UserError:  # its message names the owner's files
                problems.append(f"The training log of {name} could not be read, so it is not drawn.")
                continue
            if log and (drawn := _stage(name, log, cards)):
                stages.append(drawn)
    if not stages:
        return [], problems
    axis = _y_axis([value for drawn in stages for _, value in drawn.points if math.isfinite(value)])
    return [drawn.panel(*axis) for drawn in stages], problems


def value_panel(title: str, values: Sequence[float | None]) -> Panel | None:
    """A value for each checkpoint, evenly spaced in training order."""
    points = [(index, value) for index, value in enumerate(values) if value is not None]
    if not points:
        return None
    x = _linear(0, len(values) - 1, 4, 96)
    y, y_ticks = _y_axis([value for _, value in points])
    pins = [(index, x(index), y(value)) for index, value in points]
    return Panel(title, [("train_loss", _path(points, x, y))], pins, [], y_ticks)
