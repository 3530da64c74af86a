"""What transformers' Trainer prints: one dict per logged step, with the step only in the progress bar."""

import re

import numpy as np

from stepscope.curves import names
from stepscope.curves.assemble import assemble
from stepscope.curves.formats.printed import NUMBER, Field, scan, span
from stepscope.curves.series import Floats, Log
from stepscope.curves.table import Rows, Table, columns, table_log

PRINTED = re.compile(r"\{'(?:loss|eval_\w*loss)': [^\n]{0,2000}'epoch': ")
DICT = re.compile(r"\{'[^{}]*\}")
PAIR = re.compile(rf"'([^']+)': '?({NUMBER})(?:/\d+)?'?(?=[,}}])")  # ms-swift's step is '10/60'
BAR = re.compile(r"\s*\d+%\|[^|]*\|\s*(\d+)/(\d+) \[")  # with no description, unlike the bars for loading
DONE, TOTAL = "bar done", "bar total"


def recognises(text: str) -> bool:
    return PRINTED.search(text) is not None


def read(text: str) -> Log:
    table = scan(text, _fields)
    done, total = table.dense(DONE), table.dense(TOTAL)
    table.parts = {name: parts for name, parts in table.parts.items() if name not in (DONE, TOTAL)}
    has_step = any(names.key(name) in names.STEPS for name in table.parts)
    if has_step or "loss" not in table.parts:
        return table_log("trainer_console", table)
    x, x_counts = _steps_from_bars(table, done, total), None
    if x is None:
        x, x_counts = table.dense("epoch"), "epochs"
        logged = table.get("loss")[0]
        if (np.diff(x[logged]) == 0).any():  # the printed epoch is too coarse to tell the lines apart
            x = np.searchsorted(logged, np.arange(table.height), side="right").astype(np.float64)
            x_counts = "printed losses"
    return assemble("trainer_console", list(columns(table, "step", x)), x_counts=x_counts)


def _fields(line: str) -> list[Field]:
    fields = []
    bar = BAR.match(line)
    if bar:
        fields += [Field(DONE, span(bar, 1)), Field(TOTAL, span(bar, 2))]
    printed = DICT.search(line)
    if printed and "'epoch'" in printed[0]:
        fields += [Field(span(pair, 1), span(pair, 2)) for pair in PAIR.finditer(line, *printed.span())]
    return fields


def _steps_from_bars(table: Table, done: Floats, total: Floats) -> Floats | None:
    """Give each row's step from the training bar, which is drawn again straight after every dict.

    A buffered stdout puts the dicts far from their bars, so the steps must agree with the printed epochs.
    """
    logged, bars = table.get("loss")[0], np.flatnonzero(np.isfinite(total))
    if not len(bars):
        return None
    training = total[bars[max(np.searchsorted(bars, logged[0], side="right") - 1, 0)]]
    bars = bars[total[bars] == training]
    following = np.searchsorted(bars, np.arange(table.height), side="right")
    for nearest in (following, following - 1):
        steps = done[bars[nearest.clip(0, len(bars) - 1)]]
        if _in_proportion(steps, table.dense("epoch"), logged):
            return steps
    return None


def _in_proportion(steps: Floats, epochs: Floats, rows: Rows) -> bool:
    steps, epochs = steps[rows], epochs[rows]
    if not steps.all() or (np.diff(steps) == 0).any():
        return False
    furthest = steps.argmax()
    expected = steps * epochs[furthest] / steps[furthest]
    return bool(np.allclose(epochs, expected, rtol=0.002, atol=0.011))  # printed to 2 decimals or 4 digits
