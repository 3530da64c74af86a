"""Plotly figures, as plain dicts, for the page and the report. chart.js fills in a colour like "var(--ink)"."""

import html
from typing import Any

Figure = dict[str, Any]
AXIS = {"gridcolor": "var(--grid)", "zeroline": False, "automargin": True}


def label(text: str) -> str:
    """Escape a label, since plotly reads a little HTML in it."""
    return html.escape(text, quote=False)


def title(text: str) -> dict[str, Any]:
    return {"text": label(text), "standoff": 6, "font": {"size": 11}}


def figure(data: list[dict[str, Any]], **layout: Any) -> Figure:
    usual = {
        "margin": {"l": 38, "r": 14, "t": 12, "b": 38},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "font": {"family": "var(--font)", "size": 11, "color": "var(--muted)"},
        "hoverlabel": {
            "bgcolor": "var(--ink)",
            "bordercolor": "var(--ink)",
            "font": {"color": "var(--card)"},
        },
        "hovermode": "closest",
        "showlegend": False,
        "dragmode": False,
    }
    return {"data": [{"type": "scatter", **trace} for trace in data], "layout": usual | layout}
