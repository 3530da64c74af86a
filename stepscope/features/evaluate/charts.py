"""A measure's figures in words, and its score over training as a figure for the page and the report."""

from collections.abc import Collection, Sequence
from itertools import groupby, pairwise

from stepscope.components import figures
from stepscope.features.evaluate.summary import Json


def amount(metric: Json, value: float) -> str:
    if metric["unit"] == "%":
        return f"{100 * value:.0f}%"
    return f"{value:.0f}" if metric["unit"] == "tokens" else f"{value:.2f}"


def signed(metric: Json, value: float) -> str:
    if metric["unit"] == "%":
        points = 100 * abs(value)
        size = f"{points:.1f}" if 0 < points < 1 else f"{points:.0f}"
    else:
        size = amount(metric, abs(value))
    if float(size) == 0:
        return size
    return f"−{size}" if value < 0 else f"+{size}"


def interval(metric: Json, score: Json, is_change: bool = False) -> str:
    show = signed if is_change else amount
    if score["low"] is None:
        return "too few to say"
    return f"{show(metric, score['low'])} to {show(metric, score['high'])}"


def within(holder: Json | None, whole: str, category: str) -> Json:
    """Pick a checkpoint's scores, or a comparison's changes: over the whole suite, or in one category."""
    if not holder:
        return {}
    found: Json = holder["categories"].get(category, {}) if category else holder[whole]
    return found


def _stage(checkpoint: Json) -> tuple[str, str]:
    return checkpoint["run"], checkpoint["stage"]


def can_scale(checkpoints: Sequence[Json]) -> bool:
    """Say whether steps can be spaced by their numbers, which needs them all to be of one stage."""
    return len(checkpoints) > 2 and all(
        c["step"] is not None and _stage(c) == _stage(checkpoints[0]) for c in checkpoints
    )


def headings(checkpoints: Sequence[Json]) -> list[str]:
    """Name checkpoints for a table's narrow columns: by their steps, where those tell them apart."""
    steps = [one["step"] for one in checkpoints]
    if None in steps or len(set(steps)) < len(steps) or len({one["run"] for one in checkpoints}) > 1:
        return [one["label"] for one in checkpoints]
    return [f"Step {step:,}" for step in steps]


def _short(step: int) -> str:
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "K")):
        if step >= size:
            return f"{step / size:.3g}{letter}"
    return str(step)


def score_figure(
    metric: Json,
    checkpoints: Sequence[Json],
    category: str = "",
    ends: Collection[str] = (),
    to_scale: bool = False,
) -> figures.Figure | None:
    """Draw a score along `checkpoints`, as `summary.describe` gives them. `ends` are the two being compared."""
    scale, colour = 100 if metric["unit"] == "%" else 1, "var(--pane-A)"
    places = [(one["step"] if to_scale else at, one) for at, one in enumerate(checkpoints)]
    scored = []
    for x, one in places:
        score = within(one, "scores", category).get(metric["name"])
        if score:
            scored.append((x, one, score))
    traces = []
    for _, group in groupby(scored, lambda point: _stage(point[1])):
        xs, stage, scores = map(list, zip(*group, strict=True))
        value, low, high = (
            [scale * (s["value"] if s[edge] is None else s[edge]) for s in scores]
            for edge in ("value", "low", "high")
        )
        band = {
            "x": xs + xs[::-1],
            "y": high + low[::-1],
            "mode": "lines",
            "fill": "toself",
            "fillcolor": colour,
        }
        traces.append(
            band
            | {
                "line": {"color": colour, "width": 0 if len(xs) > 1 else 8},
                "opacity": 0.16,
                "hoverinfo": "skip",
            }
        )
        is_end = [one["model"] in ends for one in stage]
        marker = {
            "size": [11 if end else 7 for end in is_end],
            "color": [colour if end else "var(--card)" for end in is_end],
        }
        words = [
            f"{figures.label(one['label'])}<br>{amount(metric, score['value'])} ({interval(metric, score)})"
            for one, score in zip(stage, scores, strict=True)
        ]
        line = {"color": colour, "width": 2}
        traces.append(
            {"x": xs, "y": value, "mode": "lines+markers", "cliponaxis": False, "line": line}
            | {"marker": marker | {"opacity": 1, "line": line}, "hovertext": words, "hoverinfo": "text"}
        )
    if not traces:
        return None
    by_steps = all(one["step"] is not None and one["run"] == checkpoints[0]["run"] for one in checkpoints)
    labels = [_short(one["step"]) if by_steps else str(at + 1) for at, one in enumerate(checkpoints)]
    ticks = {
        "tickvals": [x for x, _ in places],
        "ticktext": labels,
        "range": [-0.4, len(places) - 0.6],
        "showgrid": False,
    }
    borders = [x - 0.5 for (_, before), (x, after) in pairwise(places) if _stage(before) != _stage(after)]
    if not by_steps:
        across = "Checkpoint, as numbered in the table"
    elif borders:
        across = "Step of training, stage by stage"
    else:
        across = "Step of training"
    axis, dotted = figures.AXIS | {"fixedrange": True}, {"color": "var(--faint)", "width": 1, "dash": "dot"}
    return figures.figure(
        traces,
        xaxis=axis | ({} if to_scale else ticks) | {"title": figures.title(across)},
        yaxis=axis | ({"range": [-4, 104], "dtick": 25, "ticksuffix": "%"} if scale > 1 else {"nticks": 6}),
        shapes=[
            {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "line": dotted}
            for x in borders
        ],
    )
