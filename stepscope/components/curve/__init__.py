"""Draw training logs as figures: smoothed, with a panel for each stage and a pin for each chosen checkpoint."""

from stepscope.components.curve.drawing import caption, chart, figures, for_report
from stepscope.components.curve.plots import (
    CurveOptions,
    Extras,
    Marker,
    Pin,
    Plot,
    crowds_the_start,
    is_reward,
    logged,
    measured,
    metrics,
)

__all__ = [
    "CurveOptions",
    "Extras",
    "Marker",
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
