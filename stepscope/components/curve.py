"""Training logs as figures: smoothed, thinned, with a panel for each stage and a pin for each chosen checkpoint."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, groupby, pairwise
from statistics import median
from typing import Any

import numpy as np
from markupsafe import Markup

from engines.errors import UserError
from stepscope.catalog.registry.schema import Entry
from stepscope.components.figures import AXIS, Figure, figure, label, title
from stepscope.components.markup import macros
from stepscope.curves import Log, Series, downsample, locate, metric_of, smooth
from stepscope.curves.names import VALIDATION, words
from stepscope.service import Service

POINTS = 700  # in one line: about a point for each pixel
MAX_LINES = 24  # from one log
MEASURED = "Bits per byte (measured)"
WIDTHS = (0, 330, 520, 800, 10**6)  # of a panel: pins are laid out for each range, and chart.js picks one
_AXES = {"step": "Steps of training", "tokens": "Tokens seen"}
_ROLES = {
    "train_loss": "On its practice text",
    "val_loss": "On unseen text",
    "reward": "Reward in practice",
    "val_reward": "Reward on unseen tasks",
}
REWARD = "Reward (higher is better)"
# What each role measures. One quantity has one scale; the last two have panels to themselves.
_QUANTITIES = {
    **dict.fromkeys(("train_loss", "val_loss"), "Loss"),
    **dict.fromkeys(("reward", "val_reward"), REWARD),
    "margin": "Chosen answer’s lead (margin)",
    "accuracy": "Prefers the chosen (accuracy)",
}
_BEST = {"val_loss": ("lowest", np.argmin), "val_reward": ("highest", np.argmax)}

Trace = dict[str, Any]


@dataclass(frozen=True)
class Options:
    metric: str | None = None  # None for the losses
    smoothing: float = 0.6
    log_x: bool = False
    log_y: bool = False


@dataclass(frozen=True)
class Pin:
    model: str
    mark: str
    colour: str | None = (
        None  # of its disc; with none it is an outline, which gives way where there is no room
    )
    when_chosen: bool = False  # it shows only while the report's slider is on it


@dataclass(frozen=True)
class Marker:
    entry: Entry
    x: float
    y: float


@dataclass
class Plot:
    """One log."""

    name: str
    log: Log
    stage: str = ""
    position: int = 0  # of its stage in its run
    markers: list[Marker] = field(default_factory=list)
    is_visitors: bool = False
    scores: dict[str, dict[str, float]] = field(
        default_factory=dict
    )  # on its run's suite, as the service has them

    def by_quantity(self, metric: str | None) -> dict[str, "Plot"]:
        """Only the first has the checkpoints."""
        shown = self.shown(metric)
        named = [metric or _QUANTITIES[series.role] for series in shown]
        return {
            quantity: replace(
                self,
                log=replace(
                    self.log,
                    series=tuple(s for s, name in zip(shown, named, strict=True) if name == quantity),
                ),
                markers=self.markers if quantity == named[0] else [],
            )
            for quantity in dict.fromkeys(named)
        }

    def shown(self, metric: str | None) -> list[Series]:
        if metric is None:
            return [series for series in self.log.series if series.role in _QUANTITIES]
        return [series for series in self.log.series if metric in (series.name, metric_of(series))]

    def axis(self, metric: str | None) -> str:
        return self.log.x_counts or self.shown(metric)[0].x_axis

    def notes(self, metric: str | None) -> list[str]:
        lines = len(self.shown(metric))
        cut = f"Only the first {MAX_LINES} of this log's {lines} lines are drawn."
        return [*self.log.notes, *[cut] * (lines > MAX_LINES)]


def logged(
    service: Service, runs: Iterable[str], only: Sequence[str] | None = None
) -> tuple[list[Plot], dict[str, str]]:
    """These runs' logs, with markers for `only` or for every checkpoint; and, by run, why any is missing."""
    plots, problems, wanted = [], {}, set(runs)
    for run in (run for run in service.registry.runs if run.id in wanted):
        for position, stage in enumerate(run.stages):
            try:
                log = service.log(run.id, stage.id)
            except UserError as error:
                problems[run.label] = str(error)
                continue
            if log:
                entries = [
                    e for e in run.checkpoints if e.stage == stage.id and (only is None or e.id in only)
                ]
                places = ((entry, locate(log, entry.step, entry.tokens_seen)) for entry in entries)
                markers = [Marker(entry, place.x, place.y) for entry, place in places if place]
                plots.append(Plot(run.label, log, stage.label, position, markers, scores=service.scores))
    return plots, problems


def measured(entries: Sequence[Entry], values: Sequence[float | None]) -> list[Plot]:
    """Each checkpoint's score on the fixed text, for a run that has no log."""
    rows = [(number, *row) for number, row in enumerate(zip(entries, values, strict=True), start=1)]
    stages = [list(group) for _, group in groupby(rows, lambda row: (row[1].run, row[1].stage))]
    steps = [[entry.step for _, entry, _ in stage] for stage in stages]
    by_step = all(None not in some and all(a < b for a, b in pairwise(some)) for some in steps)  # type: ignore[operator]
    plots = []
    for position, stage in enumerate(stages if by_step else [rows]):
        if markers := [Marker(e, (e.step or 0) if by_step else n, bits) for n, e, bits in stage if bits]:
            x, y = np.array([[marker.x, marker.y] for marker in markers], float).T
            series = Series("Measured on one fixed text", "train_loss", "step", x, y)
            log = Log("measured", (series,), x_counts=None if by_step else "Checkpoints, in order")
            plots.append(Plot("", log, "", position, markers))
    return plots


def is_reward(plots: Sequence[Plot]) -> bool:
    return bool(plots) and next(iter(plots[0].by_quantity(None)), None) == REWARD


def crowds_the_start(plots: Sequence[Plot]) -> bool:
    """Such checkpoints are easier to tell apart on a logarithmic axis."""
    places = [[marker.x for marker in plot.markers] for plot in plots]
    return any(len(xs) > 3 and median(xs) < max(xs) / 4 for xs in places)


def _numbers(values: np.ndarray) -> list[float | None]:
    return [float(f"{value:.6g}") if math.isfinite(value) else None for value in values.tolist()]


class _Panel:
    """Logs that share an axis, overlaid."""

    def __init__(self, plots: list[Plot], options: Options, style: Callable[[Plot, Series], Trace]) -> None:
        self.plots, self.options, self.style = plots, options, style
        self.lines = [(plot, series) for plot in plots for series in plot.shown(options.metric)[:MAX_LINES]]
        # A logarithmic axis has no zero, so step 0 stands just before the first point that it can show.
        firsts = [s.x[at] for _, s in self.lines if (at := np.searchsorted(s.x, 0, "right")) < len(s.x)]
        self.zero = float(min(firsts, default=2)) / 2
        self.markers = [m for plot in plots for m in plot.markers] if options.metric is None else []
        self.traces = [trace for line in self.lines for trace in self._line(*line)]
        self.scores: dict[str, list[tuple[Marker, float]]] = {}
        for plot in plots if self.markers else ():
            run = f"{plot.name}: " * (len(plots) > 1)
            for marker in plot.markers:
                for name, value in plot.scores.get(marker.entry.id, {}).items():
                    self.scores.setdefault(f"{run}Test: {name}", []).append((marker, value))

    def _x(self, x: float) -> float:
        return x if x > 0 or not self.options.log_x else self.zero

    def _points(self, x: np.ndarray, y: np.ndarray) -> Trace:
        x, y = downsample(x, y, POINTS, log_x=self.options.log_x)
        return {"x": [self._x(at) for at in x.tolist()], "y": _numbers(y)}

    def _line(self, plot: Plot, series: Series) -> Iterator[Trace]:
        style, shown = self.style(plot, series), self._points(series.x, series.y)
        common = {"legendgroup": style["name"], "meta": {"own": plot.is_visitors}}
        # Validation is measured rarely and on much data: smoothing it would only make it lag.
        if self.options.smoothing > 0 and series.role not in _BEST and len(series.x) > 50:
            faint = {"line": {"color": style["color"], "width": 1}, "opacity": 0.22, "hoverinfo": "skip"}
            yield common | shown | faint | {"mode": "lines"}
            shown = self._points(series.x, smooth(series.y, self.options.smoothing))
        y = [None, *shown["y"], None]  # a point with a gap on each side has no line to be seen on
        sizes = [5 * (len(y) < 5 or y[at] is y[at + 2] is None) for at in range(len(y) - 2)]
        moved = self.options.log_x and series.x[0] <= 0
        yield (common | shown) | {
            "mode": "lines+markers" if any(sizes) else "lines",
            "marker": {"size": sizes if any(sizes) else 0, "opacity": 1, "line": {"width": 0}},
            "line": {"color": style["color"], "width": 1.7, "dash": style["dash"]},
            "text": [f"{0 if x == self.zero else x:,.10g}" for x in shown["x"]] if moved else None,
            "name": label(style["name"]),
            "hovertemplate": f"%{{y:.4~g}} at {'%{text}' if moved else '%{x:,}'}<br>%{{fullData.name}}<extra></extra>",
        }
        if series.role in _BEST and len((known := series.without_gaps)[0]) > 2:
            word, find = _BEST[series.role]
            step, best = (float(values[find(known[1])]) for values in known)
            yield common | {
                **{
                    "x": [self._x(step)],
                    "y": [best],
                    "mode": "markers+text",
                    "name": word,
                    "cliponaxis": False,
                },
                "marker": {"symbol": "diamond", "size": 8, "color": style["color"]},
                **{"text": [word], "textposition": "top center"},
                "textfont": {"size": 11, "color": "var(--muted)"},
                "hovertemplate": f"Its {word} on unseen data: %{{y:.4~g}} at {step:,.10g}<extra></extra>",
            }
        if len(gaps := series.x[np.isnan(series.y)]):
            across = [self._x(at) for at in gaps[:: max(1, len(gaps) // 100)].tolist()]
            yield common | {
                **{"x": across, "y": [0.96] * len(across), "yaxis": "y2", "mode": "markers", "name": "gaps"},
                "marker": {"symbol": "x", "size": 7, "color": "var(--bad)"},
                "hovertemplate": "The log has no valid number at %{x:,}<extra></extra>",
            }

    @property
    def heights(self) -> list[float]:
        lines = (y for trace in self.traces if "yaxis" not in trace for y in trace["y"] if y is not None)
        return [y for y in (*lines, *(m.y for m in self.markers)) if y > 0 or not self.options.log_y]

    def _dots(self, markers: Sequence[Marker], **more: Any) -> Trace:
        return {
            "x": [self._x(marker.x) for marker in markers],
            "y": [marker.y for marker in markers],
            "customdata": [marker.entry.id for marker in markers],
            "hovertext": [label(marker.entry.label) for marker in markers],
            "hovertemplate": "%{hovertext}: %{y:.3f}<extra></extra>",
            "cliponaxis": False,
            **more,
        }

    def _pins(
        self, pins: Sequence[Pin], width: int, y_range: list[float]
    ) -> Iterator[tuple[Marker, list[Pin]]]:
        """Where two would collide at this width, an outline gives way, and two discs become one."""
        across = math.log if self.options.log_x else float
        xs = [across(x) for trace in self.traces for x in (trace["x"][0], trace["x"][-1])]
        x_scale, y_scale = (max(width, 300) - 80) / (max(xs) - min(xs) or 1), 130 / (y_range[1] - y_range[0])
        placed: list[tuple[tuple[float, float], Marker, list[Pin]]] = []
        markers = {marker.entry.id: marker for marker in self.markers}
        for pin in sorted(pins, key=lambda pin: not pin.colour):
            if marker := markers.get(pin.model):
                y = math.log10(max(marker.y, 1e-300)) if self.options.log_y else marker.y
                at = across(self._x(marker.x)) * x_scale, y * y_scale
                near = next((here for other, _, here in placed if math.dist(at, other) < 21), None)
                if near is None:
                    placed.append((at, marker, [pin]))
                elif pin.colour:
                    near.append(pin)
        return ((marker, here) for _, marker, here in placed)

    def _pin(self, marker: Marker, here: list[Pin], **meta: Any) -> Trace:
        colour, marks = here[0].colour, "".join(pin.mark for pin in here)
        outline = {"color": "var(--card)", "width": 2} if colour else {"color": "var(--muted)", "width": 1.5}
        disc = {"size": 18 + 5 * len(marks) * bool(colour), "color": colour or "var(--card)", "line": outline}
        font = {"color": "var(--card)" if colour else "var(--ink)", "size": 11 if colour else 10}
        text = [f"<b>{marks}</b>" if colour else marks]
        above = {"yaxis": "y4"} if self.scores else {}
        return (
            self._dots([marker], mode="markers+text", text=text, textfont=font, marker=disc, meta=meta)
            | above
        )

    def _score(self, name: str, number: int) -> Trace:
        markers, values = zip(*self.scores[name], strict=True)
        look = {"color": _score_colour(number)}
        return self._dots(markers, mode="lines+markers", yaxis="y3", name=label(name), legendgroup=name) | {
            "y": values,
            "line": look | {"width": 1.7},
            "marker": look | {"symbol": "square", "size": 7},
            "hovertemplate": "%{hovertext}<br>%{fullData.name} %{y:.3~g}<extra></extra>",
        }

    def figure(self, pins: Sequence[Pin], y_range: list[float], y_title: str, is_alone: bool) -> Figure:
        options, axis = self.options, self.plots[0].axis(self.options.metric)
        outline = {"color": "var(--muted)", "width": 1.5}
        dot = {"size": 6 if len(self.markers) > 40 else 9, "color": "var(--card)", "line": outline}
        traces = [*self.traces, self._dots(self.markers, mode="markers", marker=dot, name="checkpoints")]
        traces += map(self._score, self.scores, count())
        for least, most in pairwise(WIDTHS):
            placed = self._pins([pin for pin in pins if not pin.when_chosen], least, y_range)
            traces += [self._pin(*one, least=least, most=most) for one in reversed(list(placed))]
        for marker in self.markers:
            traces += [
                self._pin(marker, [p], chosen=p.model)
                for p in pins
                if p.when_chosen and p.model == marker.entry.id
            ]
        stages = {plot.stage for plot in self.plots if plot.stage}
        short = {"step": "steps", "tokens": "tokens"}.get(axis, axis)
        across = f"{stages.pop()} ({short})" if len(stages) == 1 and not is_alone else _AXES.get(axis, axis)
        x_scale = {"type": "log", "dtick": 1} if options.log_x else {"type": "linear"}
        y_scale = {"type": "log" if options.log_y else "linear", "range": y_range}
        return figure(
            traces,
            dragmode="zoom",
            uirevision=repr(([plot.name for plot in self.plots], replace(options, smoothing=0))),
            xaxis=AXIS | x_scale | {"tickangle": 0, "title": title(across)},
            yaxis=AXIS | y_scale | {"title": title(y_title)},
            yaxis2={"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True},
            **self._score_axis(y_scale["type"]),
        )

    def _score_axis(self, kind: object) -> dict[str, Any]:
        if not self.scores:
            return {}
        is_share = all(name.endswith("(%)") for name in self.scores)
        scale = {"range": [-6, 106], "dtick": 25, "ticksuffix": "%"} if is_share else {}
        return {
            "yaxis3": AXIS
            | scale
            | {"overlaying": "y", "side": "right", "showgrid": False, "title": title("Test score")},
            "yaxis4": {
                "overlaying": "y",
                "matches": "y",
                "visible": False,
                "type": kind,
            },  # pins, over the scores
        }


def _score_colour(number: int) -> str:
    return ("var(--good)", "var(--run-2)", "var(--run-3)", "var(--run-4)")[number % 4]


def figures(
    plots: Sequence[Plot], pins: Sequence[Pin], options: Options
) -> tuple[list[Figure], dict[str, Trace]]:
    """The panels, on one scale for each quantity; and their legend."""
    plots = [plot for plot in plots if plot.shown(options.metric)]
    is_measured = bool(plots) and plots[0].log.format == "measured"

    def run_of(plot: Plot, series: Series) -> str:
        return f"{plot.name}, {series.run}" if series.run and len(plots) > 1 else series.run or plot.name

    runs = list(
        dict.fromkeys(run_of(plot, series) for plot in plots for series in plot.shown(options.metric))
    )
    legend: dict[str, Trace] = {}

    def style(plot: Plot, series: Series) -> Trace:
        alike = sum(
            (other.role, other.run) == (series.role, series.run) for other in plot.shown(options.metric)
        )
        is_usual = alike == 1 and plot.log.format != "measured"
        what, run = _ROLES.get(series.role, series.name) if is_usual else series.name, run_of(plot, series)
        name = f"{run}: {what[:1].lower()}{what[1:]}" if len(runs) > 1 and run else what
        look = {
            "color": f"var(--run-{runs.index(run) % 8})",
            "dash": "dot" if series.role in _BEST or set(words(series.name)) & VALIDATION else "solid",
        }
        return legend.setdefault(name, look | {"name": name})

    groups: defaultdict[tuple[int, str, str], list[Plot]] = defaultdict(list)
    for plot in sorted(plots, key=lambda plot: plot.position):
        for quantity, part in plot.by_quantity(options.metric).items():
            groups[plot.position, plot.axis(options.metric), quantity].append(part)
    panels = [(key[2], _Panel(group, options, style)) for key, group in groups.items()]
    drawn = []
    for quantity, panel in panels:
        alike = (y for other, one in panels if other == quantity for y in one.heights)
        heights = [math.log10(y) if options.log_y else y for y in alike] or [0, 1]
        room = 0.08 * (max(heights) - min(heights)) or 0.5
        y_range, y_title = [min(heights) - room, max(heights) + room], MEASURED if is_measured else quantity
        drawn.append(panel.figure(pins, y_range, y_title, len({key[:2] for key in groups}) == 1))
        for number, name in enumerate(panel.scores):
            legend[name] = {"color": _score_colour(number), "dash": "solid", "name": name}
    return drawn, legend


def chart(plots: Sequence[Plot], pins: Sequence[Pin], options: Options) -> Markup:
    """Empty if there is nothing to draw."""
    panels, legend = figures(plots, pins, options)
    return macros("parts.html").chart(panels, "The training curve", legend) if panels else Markup()
