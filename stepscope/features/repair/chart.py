"""The task's score against the damage, with the real checkpoints as the line to beat."""

from collections.abc import Sequence
from typing import Any

from stepscope.components import figures
from stepscope.features.repair import wording
from stepscope.features.repair.result import Point, Repair

REAL, WEAKENED, CHOSEN = "var(--run-7)", "var(--pane-A)", "var(--good)"


def _trace(repair: Repair, points: Sequence[Point], **look: Any) -> dict[str, Any]:
    def words(point: Point) -> str:
        task = wording.with_interval(point.task, repair.is_share)
        name = figures.label(wording.capitalised(point.name))
        return f"{name}<br>Task {task}<br>Damage {wording.with_interval(point.damage)}"

    return {
        "x": [point.damage.value for point in points],
        "y": [point.task.value for point in points],
        "customdata": [point.model for point in points],
        "hovertext": list(map(words, points)),
        "hoverinfo": "text",
        "mode": "markers",
        "cliponaxis": False,
        "meta": {"isScatter": True},
    } | look


def _error_bars(point: Point, colour: str) -> dict[str, Any]:
    bars = {}
    for axis, figure in (("error_x", point.damage), ("error_y", point.task)):
        if figure.low is not None and figure.high is not None:
            reach = {"array": [figure.high - figure.value], "arrayminus": [figure.value - figure.low]}
            bars[axis] = reach | {"color": colour, "thickness": 1, "width": 3}
    return bars


def _label(point: Point, words: str, colour: str, shift: int) -> dict[str, Any]:
    """Make a label beside a point, on the side of the chart's middle."""
    is_on_the_left = point.damage.value < 0.5
    return {
        "x": point.damage.value,
        "y": point.task.value,
        "text": figures.label(words),
        "showarrow": False,
        "font": {"color": colour, "size": 12},
        "xanchor": "left" if is_on_the_left else "right",
        "xshift": 8 if is_on_the_left else -8,
        "yshift": shift,
    }


def figure_of(repair: Repair) -> figures.Figure:
    real = [point for point in repair.points if not point.strength]
    weakened = [point for point in repair.points if point.strength and point.model != repair.repaired]
    line = {"color": REAL, "width": 1.5}
    traces = [
        _trace(repair, real, mode="lines+markers", line=line, marker={"color": REAL, "size": 8}),
        _trace(repair, weakened, marker={"color": WEAKENED, "size": 10, "symbol": "diamond"}),
    ]
    labels = [_label(real[0], "The base", "var(--muted)", 12)]
    if repair.best_real and repair.best_real != real[0].model:
        best = repair.point(repair.best_real)
        traces.append(_trace(repair, [best], marker={"color": REAL, "size": 11}, **_error_bars(best, REAL)))
        labels.append(_label(best, wording.capitalised(best.name), "var(--ink)", -12))
    if repair.repaired:
        chosen = repair.point(repair.repaired)
        marker = {"color": CHOSEN, "size": 14, "symbol": "diamond"}
        traces.append(_trace(repair, [chosen], marker=marker, **_error_bars(chosen, CHOSEN)))
        labels.append(_label(chosen, "Repaired", CHOSEN, 12))

    axis = figures.AXIS | {"fixedrange": True}
    shares = {"range": [-0.04, 1.04], "dtick": 0.25, "tickformat": ".0%"}
    task = shares if repair.is_share else {"autorange": "reversed"}  # better is always up
    return figures.figure(
        traces,
        xaxis=axis | shares | {"title": figures.title("Damage (less is better)")},
        yaxis=axis | task | {"title": figures.title(f"Task: {repair.metric_label.lower()}")},
        annotations=labels,
    )
