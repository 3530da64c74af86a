"""Draw one pair of axes of the training curve: the lines of the logs that share it, their checkpoints and pins."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count, pairwise
from typing import Any

import numpy as np

from stepscope.components.curve.plots import MAX_LINES, CurveOptions, Marker, Pin, Plot
from stepscope.components.figures import AXIS, Figure, figure, label, title
from stepscope.curves import LogSeries, downsample, smooth

POINTS = 700  # in one line: about a point for each pixel
WIDTHS = (0, 330, 520, 800, 10**6)  # of a panel: pins are laid out for each range, and chart.js picks one
PIN_PIXELS = 21  # two pins that are nearer would collide
BEST = {"val_loss": ("lowest", np.argmin), "val_reward": ("highest", np.argmax)}  # by role
_X_TITLES = {"step": "Steps of training", "tokens": "Tokens seen"}
_OUTLINE = {"color": "var(--muted)", "width": 1.5}

Trace = dict[str, Any]


def score_colour(number: int) -> str:
    return ("var(--good)", "var(--run-2)", "var(--run-3)", "var(--run-4)")[number % 4]


def _numbers(values: np.ndarray) -> list[float | None]:
    return [float(f"{value:.6g}") if math.isfinite(value) else None for value in values.tolist()]


def _dot_sizes(heights: list[float | None]) -> list[int]:
    """Give a dot to each point of a very short line, and to any that has a gap on each side and so no line."""
    padded = [None, *heights, None]
    is_alone = [padded[at] is None and padded[at + 2] is None for at in range(len(heights))]
    return [5 if alone or len(heights) < 3 else 0 for alone in is_alone]


class Axes:
    """Overlays the logs of one quantity and one stage."""

    def __init__(
        self, plots: list[Plot], options: CurveOptions, style: Callable[[Plot, LogSeries], Trace]
    ) -> None:
        self.plots, self.options, self.style = plots, options, style
        self.lines = [(plot, series) for plot in plots for series in plot.shown(options.metric)[:MAX_LINES]]
        # A logarithmic axis has no zero, so step 0 stands just before the first point that it can show.
        firsts = [series.x[np.searchsorted(series.x, 0, "right") :] for _, series in self.lines]
        self.zero = float(min((xs[0] for xs in firsts if len(xs)), default=2)) / 2
        self.markers = [m for plot in plots for m in plot.markers] if options.metric is None else []
        self.traces = [trace for line in self.lines for trace in self._line(*line)]
        self.scores: dict[str, list[tuple[Marker, float]]] = {}
        if self.markers:
            for plot in plots:
                self._add_scores(plot)

    def _add_scores(self, plot: Plot) -> None:
        run = f"{plot.name}: " if len(self.plots) > 1 else ""
        for marker in plot.markers:
            for name, value in plot.scores.get(marker.entry.id, {}).items():
                self.scores.setdefault(f"{run}Test: {name}", []).append((marker, value))

    def _x(self, x: float) -> float:
        return x if x > 0 or not self.options.log_x else self.zero

    def _points(self, x: np.ndarray, y: np.ndarray) -> Trace:
        x, y = downsample(x, y, POINTS, log_x=self.options.log_x)
        return {"x": [self._x(at) for at in x.tolist()], "y": _numbers(y)}

    def _line(self, plot: Plot, series: LogSeries) -> Iterator[Trace]:
        style, shown = self.style(plot, series), self._points(series.x, series.y)
        common = {"legendgroup": style["name"], "meta": {"own": plot.is_visitors}}
        # Validation is measured rarely and on much data: smoothing it would only make it lag.
        if self.options.smoothing > 0 and series.role not in BEST and len(series.x) > 50:
            faint = {"line": {"color": style["color"], "width": 1}, "opacity": 0.22, "hoverinfo": "skip"}
            yield common | shown | faint | {"mode": "lines"}
            shown = self._points(series.x, smooth(series.y, self.options.smoothing))
        sizes = _dot_sizes(shown["y"])
        is_moved = self.options.log_x and series.x[0] <= 0  # its step 0 is not drawn at 0
        step = "%{text}" if is_moved else "%{x:,}"
        yield (common | shown) | {
            "mode": "lines+markers" if any(sizes) else "lines",
            "marker": {"size": sizes if any(sizes) else 0, "opacity": 1, "line": {"width": 0}},
            "line": {"color": style["color"], "width": 1.7, "dash": style["dash"]},
            "text": [f"{0 if x == self.zero else x:,.10g}" for x in shown["x"]] if is_moved else None,
            "name": label(style["name"]),
            "hovertemplate": f"%{{y:.4~g}} at {step}<br>%{{fullData.name}}<extra></extra>",
        }
        if series.role in BEST and len(series.without_gaps[0]) > 2:
            yield common | self._best_point(series, style["color"])
        gaps = series.x[np.isnan(series.y)]
        if len(gaps):
            yield common | self._gaps(gaps)

    def _best_point(self, series: LogSeries, colour: str) -> Trace:
        word, find = BEST[series.role]
        steps, values = series.without_gaps
        at = find(values)
        step = float(steps[at])
        return {
            "x": [self._x(step)],
            "y": [float(values[at])],
            "mode": "markers+text",
            "name": word,
            "cliponaxis": False,
            "marker": {"symbol": "diamond", "size": 8, "color": colour},
            "text": [f"{word}<br> "],  # a line higher, which clears a pin on the same point
            "textposition": "top center",
            "textfont": {"size": 11, "color": "var(--muted)"},
            "hovertemplate": f"Its {word} on unseen data: %{{y:.4~g}} at {step:,.10g}<extra></extra>",
        }

    def _gaps(self, steps: np.ndarray) -> Trace:
        across = [self._x(at) for at in steps[:: max(1, len(steps) // 100)].tolist()]
        return {
            "x": across,
            "y": [0.96] * len(across),
            "yaxis": "y2",
            "mode": "markers",
            "name": "gaps",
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
        """Place the pins. Where two would collide at this width, an outline gives way, and two discs become one."""
        across = math.log if self.options.log_x else float
        xs = [across(x) for trace in self.traces for x in (trace["x"][0], trace["x"][-1])]
        x_scale, y_scale = (max(width, 300) - 80) / (max(xs) - min(xs) or 1), 130 / (y_range[1] - y_range[0])
        placed: list[tuple[tuple[float, float], Marker, list[Pin]]] = []
        markers = {marker.entry.id: marker for marker in self.markers}
        for pin in sorted(pins, key=lambda pin: not pin.colour):
            marker = markers.get(pin.model)
            if marker is None:
                continue
            y = math.log10(max(marker.y, 1e-300)) if self.options.log_y else marker.y
            at = across(self._x(marker.x)) * x_scale, y * y_scale
            near = next((here for other, _, here in placed if math.dist(at, other) < PIN_PIXELS), None)
            if near is None:
                placed.append((at, marker, [pin]))
            elif pin.colour:
                near.append(pin)
        return ((marker, here) for _, marker, here in placed)

    def _pin(self, marker: Marker, here: list[Pin], **meta: Any) -> Trace:
        colour, marks = here[0].colour, "".join(pin.mark for pin in here)
        if colour:
            disc = {
                "size": 18 + 5 * len(marks),
                "color": colour,
                "line": {"color": "var(--card)", "width": 2},
            }
            text, font = f"<b>{marks}</b>", {"color": "var(--card)", "size": 11}
        else:
            disc = {"size": 18, "color": "var(--card)", "line": _OUTLINE}
            text, font = marks, {"color": "var(--ink)", "size": 10}
        trace = self._dots([marker], mode="markers+text", text=[text], textfont=font, marker=disc, meta=meta)
        if self.scores:
            trace["yaxis"] = "y4"
        return trace

    def _score(self, name: str, number: int) -> Trace:
        markers, values = zip(*self.scores[name], strict=True)
        look = {"color": score_colour(number)}
        return self._dots(markers, mode="lines+markers", yaxis="y3", name=label(name), legendgroup=name) | {
            "y": values,
            "line": look | {"width": 1.7},
            "marker": look | {"symbol": "square", "size": 7},
            "hovertemplate": "%{hovertext}<br>%{fullData.name} %{y:.3~g}<extra></extra>",
        }

    def figure(self, pins: Sequence[Pin], y_range: list[float], y_title: str, is_alone: bool) -> Figure:
        options, axis = self.options, self.plots[0].axis(self.options.metric)
        dot = {"size": 6 if len(self.markers) > 40 else 9, "color": "var(--card)", "line": _OUTLINE}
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
        across = (
            f"{stages.pop()} ({short})" if len(stages) == 1 and not is_alone else _X_TITLES.get(axis, axis)
        )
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
        beside = {"overlaying": "y", "side": "right", "showgrid": False, "title": title("Test score")}
        # The pins get a copy of the first axis, so that they are drawn over the scores.
        over = {"overlaying": "y", "matches": "y", "visible": False, "type": kind}
        return {"yaxis3": AXIS | scale | beside, "yaxis4": over}
