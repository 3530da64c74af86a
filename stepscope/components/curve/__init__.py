"""Draw training logs as figures: smoothed, with a panel for each stage and a pin for each chosen checkpoint."""

from stepscope.components.curve.drawing import caption, chart, figures, for_report
from stepscope.components.curve.plots import (
    Extras,
    Marker,
    Options,
    Pin,
    Plot,
    crowds_the_start,
    is_reward,
    logged,
    measured,
    metrics,
)

__all__ = [
    "Extras",
    "Marker",
    "Options",
    "Pin",
    "Plot",
    "caption",
    "chart",
    "crowds_the_start",
    "figures",
    "for_report",
    "is_reward",
    "logged",
    "measured",
    "metrics",
]
