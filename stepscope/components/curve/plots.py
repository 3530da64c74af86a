"""Gather what a training curve shows: each log, its checkpoints, and which quantity each of its lines measures."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from statistics import median

import numpy as np

from engines.errors import UserError
from stepscope.catalog.registry.schema import Entry
from stepscope.curves import Log, LogSeries, locate, metric_of
from stepscope.service import Service

MAX_LINES = 24  # from one log
MAX_METRICS = 200  # to choose from
MEASURED = "Bits per byte (measured)"
LOSS = "Loss"
REWARD = "Reward (higher is better)"
MARGIN = "Chosen answer’s lead (margin)"
ACCURACY = "Prefers the chosen (accuracy)"
# What each role measures. A quantity has its own panels, on one scale.
_QUANTITIES = {
    "train_loss": LOSS,
    "val_loss": LOSS,
    "reward": REWARD,
    "val_reward": REWARD,
    "margin": MARGIN,
    "accuracy": ACCURACY,
}


@dataclass(frozen=True)
class CurveOptions:
    metric: str | None = None  # None for the losses and rewards
    smoothing: float = 0.6
    log_x: bool = False
    log_y: bool = False


@dataclass(frozen=True)
class Pin:
    model: str
    mark: str
    # Of its disc. With none it is an outline, which gives way where there is no room.
    colour: str | None = None
    when_chosen: bool = False  # it shows only while the report's slider is on it


@dataclass(frozen=True)
class Marker:
    entry: Entry
    x: float
    y: float


@dataclass
class Plot:
    """A plot is one log, with the places of its checkpoints."""

    name: str
    log: Log
    stage: str = ""
    position: int = 0  # of its stage in its run
    markers: list[Marker] = field(default_factory=list)
    is_visitors: bool = False
    is_measured: bool = False  # it was not logged: it is the checkpoints' bits per byte on one fixed text
    scores: dict[str, dict[str, float]] = field(default_factory=dict)  # by checkpoint, on its run's suite

    def by_quantity(self, metric: str | None) -> dict[str, "Plot"]:
        """Split it into a plot for each quantity. Only the first has the checkpoints."""
        lines = defaultdict(list)
        for series in self.shown(metric):
            quantity = MEASURED if self.is_measured else metric or _QUANTITIES[series.role]
            lines[quantity].append(series)
        parts: dict[str, Plot] = {}
        for quantity, some in lines.items():
            markers = [] if parts else self.markers
            parts[quantity] = replace(self, log=replace(self.log, series=tuple(some)), markers=markers)
        return parts

    def shown(self, metric: str | None) -> list[LogSeries]:
        if metric is None:
            return [series for series in self.log.series if series.role in _QUANTITIES]
        return [series for series in self.log.series if metric in (series.name, metric_of(series))]

    def axis(self, metric: str | None) -> str:
        return self.log.x_counts or self.shown(metric)[0].x_axis

    def notes(self, metric: str | None) -> list[str]:
        notes, lines = list(self.log.notes), len(self.shown(metric))
        if lines > MAX_LINES:
            notes.append(f"Only the first {MAX_LINES} of this log's {lines} lines are drawn.")
        if self.is_visitors and not lines:
            notes.append(f"It has no {metric or 'loss'}. To see it, choose one of its own metrics to draw.")
        return notes


@dataclass(frozen=True)
class Extras:
    """Holds a visitor's changes to a curve, which go with it into a report."""

    plots: Sequence[Plot] = ()  # their own logs, and the runs that they overlaid
    metric: str | None = None


def logged(
    service: Service, runs: Iterable[str], only: Sequence[str] | None = None
) -> tuple[list[Plot], dict[str, str]]:
    """Read these runs' logs, with markers for `only` or for every checkpoint. Also say why any is missing."""
    plots, problems, wanted = [], {}, set(runs)
    for run in service.registry.runs:
        if run.id not in wanted:
            continue
        marked = [entry for entry in run.checkpoints if only is None or entry.id in only]
        for position, stage in enumerate(run.stages):
            try:
                log = service.log(run.id, stage.id)
            except UserError as error:
                problems[run.label] = str(error)
                continue
            if log:
                entries = [entry for entry in marked if entry.stage == stage.id]
                places = ((entry, locate(log, entry.step, entry.tokens_seen)) for entry in entries)
                markers = [Marker(entry, place.x, place.y) for entry, place in places if place]
                plots.append(Plot(run.label, log, stage.label, position, markers, scores=service.scores))
    return plots, problems


def _have_rising_steps(entries: Sequence[Entry]) -> bool:
    steps = [entry.step for entry in entries if entry.step is not None]
    return len(steps) == len(entries) and all(before < after for before, after in pairwise(steps))


def measured(entries: Sequence[Entry], values: Sequence[float | None]) -> list[Plot]:
    """Plot each checkpoint's score on the fixed text, for a run that has no log."""
    bits = {entry.id: value or 0.0 for entry, value in zip(entries, values, strict=True)}
    stages = [list(group) for _, group in groupby(entries, lambda entry: (entry.run, entry.stage))]
    by_step = all(map(_have_rising_steps, stages))
    plots = []
    for position, stage in enumerate(stages if by_step else [list(entries)]):
        markers = []
        for number, entry in enumerate(stage, start=1):
            if bits[entry.id]:
                markers.append(Marker(entry, (entry.step or 0) if by_step else number, bits[entry.id]))
        if markers:
            x, y = np.array([[marker.x, marker.y] for marker in markers], float).T
            series = LogSeries("Measured on one fixed text", "train_loss", "step", x, y)
            log = Log("measured", (series,), x_counts=None if by_step else "Checkpoints, in order")
            plots.append(Plot("", log, "", position, markers, is_measured=True))
    return plots


def metrics(plots: Sequence[Plot]) -> list[str]:
    """Name all else that these logs recorded, beside losses and rewards."""
    others = (series for plot in plots for series in plot.log.series if series.role == "other")
    return list(dict.fromkeys(map(metric_of, others)))[:MAX_METRICS]


def is_reward(plots: Sequence[Plot]) -> bool:
    return bool(plots) and next(iter(plots[0].by_quantity(None)), None) == REWARD


def crowds_the_start(plots: Sequence[Plot]) -> bool:
    """Say whether most checkpoints are early ones, which are easier to tell apart on a logarithmic axis."""
    places = [[marker.x for marker in plot.markers] for plot in plots]
    return any(len(xs) > 3 and median(xs) < max(xs) / 4 for xs in places)
