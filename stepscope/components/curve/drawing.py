"""Lay out a whole training curve: its panels, their legend, and the caption that says what they measure."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from markupsafe import Markup

from stepscope.components.curve.axes import BEST, Axes, Trace, score_colour
from stepscope.components.curve.plots import (
    ACCURACY,
    LOSS,
    MARGIN,
    MEASURED,
    REWARD,
    CurveOptions,
    Extras,
    Pin,
    Plot,
    crowds_the_start,
    metrics,
)
from stepscope.components.figures import Figure
from stepscope.components.markup import macros
from stepscope.curves import LogSeries
from stepscope.curves.names import VALIDATION, words

_ROLES = {
    "train_loss": "On its practice text",
    "val_loss": "On unseen text",
    "reward": "Reward in practice",
    "val_reward": "Reward on unseen tasks",
}
# The sentences of curve.html that explain each quantity.
_CAPTIONS = {MEASURED: "measured", LOSS: "loss", REWARD: "reward", MARGIN: "margin", ACCURACY: "accuracy"}


class _Legend:
    """Gives each line its name and look, and remembers them."""

    def __init__(self, plots: Sequence[Plot], metric: str | None) -> None:
        self._metric, self._has_many_logs = metric, len(plots) > 1
        names = (self._run_name(plot, series) for plot in plots for series in plot.shown(metric))
        self._runs = list(dict.fromkeys(names))
        self.keys: dict[str, Trace] = {}

    def _run_name(self, plot: Plot, series: LogSeries) -> str:
        if series.run and self._has_many_logs:
            return f"{plot.name}, {series.run}"
        return series.run or plot.name

    def style(self, plot: Plot, series: LogSeries) -> Trace:
        alike = [one for one in plot.shown(self._metric) if (one.role, one.run) == (series.role, series.run)]
        name = series.name
        if len(alike) == 1 and not plot.is_measured:
            name = _ROLES.get(series.role, series.name)
        run = self._run_name(plot, series)
        if run and len(self._runs) > 1:
            name = f"{run}: {name[:1].lower()}{name[1:]}"
        is_validation = series.role in BEST or set(words(series.name)) & VALIDATION
        look = {
            "color": f"var(--run-{self._runs.index(run) % 8})",
            "dash": "dot" if is_validation else "solid",
        }
        return self.keys.setdefault(name, look | {"name": name})


def figures(
    plots: Sequence[Plot], pins: Sequence[Pin], options: CurveOptions
) -> tuple[list[Figure], dict[str, Trace]]:
    """Draw the panels, on one scale for each quantity, and their legend."""
    plots = [plot for plot in plots if plot.shown(options.metric)]
    legend = _Legend(plots, options.metric)
    groups: defaultdict[tuple[int, str, str], list[Plot]] = defaultdict(list)
    for plot in sorted(plots, key=lambda plot: plot.position):
        for quantity, part in plot.by_quantity(options.metric).items():
            groups[plot.position, plot.axis(options.metric), quantity].append(part)
    panels = [(quantity, Axes(group, options, legend.style)) for (_, _, quantity), group in groups.items()]
    has_one_stage = len({(position, axis) for position, axis, _ in groups}) == 1
    drawn = []
    for quantity, panel in panels:
        alike = (y for other, one in panels if other == quantity for y in one.heights)
        heights = [math.log10(y) if options.log_y else y for y in alike] or [0, 1]
        room = 0.08 * (max(heights) - min(heights)) or 0.5
        drawn.append(panel.figure(pins, [min(heights) - room, max(heights) + room], quantity, has_one_stage))
        for number, name in enumerate(panel.scores):
            legend.keys[name] = {"color": score_colour(number), "dash": "solid", "name": name}
    return drawn, legend.keys


def chart(plots: Sequence[Plot], pins: Sequence[Pin], options: CurveOptions) -> Markup:
    """Draw the curve as HTML, which is empty if there is nothing to draw."""
    panels, legend = figures(plots, pins, options)
    return macros("parts.html").chart(panels, "The training curve", legend) if panels else Markup()


def caption(plots: Sequence[Plot], metric: str | None) -> Markup:
    """Say what is drawn. Which way is better is said only of a quantity whose meaning is known."""
    show = macros("curve.html")
    if metric:
        return show.logged_metric(metric)
    kinds = dict.fromkeys(_CAPTIONS[quantity] for plot in plots for quantity in plot.by_quantity(None))
    has_scores = any(plot.scores.get(marker.entry.id) for plot in plots for marker in plot.markers)
    return show.quantities(kinds, has_scores)


def for_report(plots: Sequence[Plot], pins: Sequence[Pin], extras: Extras) -> Markup:
    """Draw captioned curves: the losses, the metric that was on screen, and one of each log that has neither."""
    options = CurveOptions(log_x=crowds_the_start(plots))
    plots = [*plots, *extras.plots]
    wanted = list(dict.fromkeys([None, extras.metric]))
    for plot in extras.plots:
        if not any(plot.shown(metric) for metric in wanted):
            wanted += metrics([plot])[:1]
    drawn = []
    for metric in wanted:
        html = chart(plots, pins, replace(options, metric=metric))
        if html:
            drawn.append(Markup('<p class="aside">{}</p>{}').format(caption(plots, metric), html))
    return Markup().join(drawn)
