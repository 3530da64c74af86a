"""A W&B chart export: the chart's x axis, then a "RUN - METRIC" column for each line on the chart."""

import numpy as np

from stepscope.curves import names
from stepscope.curves.assemble import Column, assemble
from stepscope.curves.formats.delimited import BAND
from stepscope.curves.series import Axis, Log, LogError
from stepscope.curves.table import Table

_BANDS = {"": "", " min": "__MIN", " max": "__MAX"}


def refuse_runs_table(first_line: str) -> None:
    """The runs table is exported under the same file name as a chart, and has loss columns too."""
    if names.words(first_line[:40])[:2] == ("name", "state"):
        raise LogError(
            "it is W&B's table of runs, which has no curve. Export a chart's panel as CSV instead."
        )


def respelt(titles: list[str]) -> list[str]:
    """Titles that were tidied into words, "Run   Loss Min" for "Run - Loss__MIN", as W&B wrote them."""
    known = {title.lower() for title in titles}
    spelt: dict[str, str] = {}
    for title in titles:
        if "   " in title and {f"{title.lower()} min", f"{title.lower()} max"} <= known:
            line = " - ".join(title.rsplit("   ", 1))
            spelt |= {f"{title}{a}".lower(): line + b for a, b in _BANDS.items()}
    return [spelt.get(title.lower(), title) for title in titles]


def recognises(titles: list[str]) -> bool:
    lines = [title for title in titles if " - " in title]
    if len(lines) == len(titles) or not lines:
        return False
    # People delete the __MIN and __MAX columns.
    return any(map(BAND.search, lines)) or titles == ["Step", *lines]


def read(table: Table, titles: list[str], notes: list[str]) -> Log:
    others = [title for title in titles if " - " not in title]
    x_name = (names.x_candidates(others) or others)[0]
    key = names.key(x_name)
    if not names.x_candidates([x_name]):
        raise LogError(f"the chart's x axis is {x_name}. Set it to a step in W&B, then export again.")
    x, found = table.dense(x_name), []
    for name in table.parts:
        run, _, metric = name.rpartition(" - ")
        if run and not names.is_bookkeeping(metric):
            rows, values = table.get(name)
            placed = np.isfinite(x[rows])
            found.append(Column(name, x[rows[placed]], values[placed], metric, run))
    x_axis: Axis = "tokens" if key in names.TOKENS else "step"
    # A plain "Step" is W&B's own counter, unlike train/global_step or iter.
    x_counts = names.what_it_counts("_step" if x_name.lower() == "step" else x_name)
    return assemble("wandb_csv", found, x_axis=x_axis, x_counts=x_counts, notes=notes)
