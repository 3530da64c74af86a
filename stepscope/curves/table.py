"""Named values in numbered rows, as CSV, JSON records and printed lines all give, turned into columns.

It finds the step among the names and separates runs that share a column. It parses nothing.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stepscope.curves import names
from stepscope.curves.assemble import Column, assemble, check_series_count
from stepscope.curves.series import Axis, Floats, Log, LogError, Role

Rows = NDArray[np.int64]

# Text columns that say whose value a row holds, in a log with one row per value.
RUN_LABELS = {"run", "runname", "runid", "model", "experiment", "seed"}
METRIC_LABELS = {"split", "phase", "mode", "stage", "set", "dataset", "kind", "type", "event"}
METRIC_NAMES = {"tag", "metric", "key", "name", "eventname", "metricname", "tagname", "variable", "series"}
LABELS = RUN_LABELS | METRIC_LABELS | METRIC_NAMES


@dataclass
class Table:
    """Sparse, since most logs fill few of their names in any one row."""

    parts: dict[str, list[tuple[Rows, Floats]]] = field(default_factory=dict)
    labels: dict[str, dict[int, str]] = field(default_factory=dict)
    height: int = 0

    def add(self, name: str, rows: ArrayLike, values: ArrayLike) -> None:
        where = np.asarray(rows, dtype=np.int64)
        if len(where):
            self.parts.setdefault(name, []).append((where, np.asarray(values, dtype=np.float64)))
            self.height = max(self.height, int(where.max()) + 1)
            check_series_count(len(self.parts))

    def drop(self, rows: Rows) -> None:
        for name, parts in self.parts.items():
            self.parts[name] = []
            for at, values in parts:
                kept = ~np.isin(at, rows)
                self.parts[name].append((at[kept], values[kept]))

    def label(self, name: str, rows: Iterable[int], texts: list[str]) -> None:
        self.labels.setdefault(name, {}).update(compress(zip(rows, texts, strict=True), texts))

    def get(self, name: str) -> tuple[Rows, Floats]:
        rows, values = (np.concatenate(part) for part in zip(*self.parts[name], strict=True))
        order = np.argsort(rows, kind="stable")
        return rows[order], values[order]

    def dense(self, name: str) -> Floats:
        """Give a value for every row, NaN where there is none."""
        filled = np.full(self.height, np.nan)
        for rows, values in self.parts.get(name, []):
            filled[rows] = values
        return filled

    def losses(self) -> dict[str, Rows]:
        """Give the rows that each loss fills."""
        return {name: self.get(name)[0] for name in self.parts if names.role_of(name) != "other"}


def table_log(format: str, table: Table, notes: Iterable[str] = ()) -> Log:
    x_name, x = _x(table)
    x_counts = names.what_it_counts(x_name)
    summed = _summed_over_epochs(table, x) if x_counts is None else None
    if summed is not None:
        x, x_counts = summed, "the logged steps of each epoch laid end to end"
    notes = list(notes)
    for name, rows in table.losses().items():
        lost = np.isnan(x[rows]).sum()
        if lost:
            notes.append(f"Values of {name} in a row with no {x_name} are left out: {lost:,} of them.")
    x_axis: Axis = "tokens" if names.key(x_name) in names.TOKENS else "step"
    return assemble(format, list(columns(table, x_name, x)), x_axis=x_axis, x_counts=x_counts, notes=notes)


def log_with_roles(format: str, table: Table, roles: dict[str, Role], notes: Iterable[str] = ()) -> Log:
    """Make the log of a format whose own names, such as `trl`, would say nothing elsewhere."""
    found = columns(table, "step", table.dense("step"))
    return assemble(format, [replace(one, role=roles.get(one.name.lower())) for one in found], notes=notes)


def columns(table: Table, x_name: str, x: Floats) -> Iterator[Column]:
    group_of_row, groups = _groups(table, x)
    for name in table.parts:
        if name == x_name or names.is_bookkeeping(name):
            continue
        rows, values = table.get(name)
        placed = np.isfinite(x[rows])
        rows, values = rows[placed], values[placed]
        present = np.flatnonzero(np.bincount(group_of_row[rows]))
        check_series_count(len(present) * len(table.parts) // 2)
        for group in present:
            run, label = groups[group]
            if len(present) == 1 and not _needs_label(name, label):
                label = ""
            metric = label if label and names.key(name) == "value" else f"{label} {name}".strip()
            mine = group_of_row[rows] == group
            yield Column(
                f"{run} - {metric}" if run else metric, x[rows[mine]], values[mine], metric, run or None
            )


def _needs_label(name: str, label: str) -> bool:
    """Say whether a column that occurs under one label only would be misread without it."""
    validates = names.role_of(name) == "train_loss" and names.role_of(f"{label} {name}") == "val_loss"
    return validates or names.key(name) == "value"


def _groups(table: Table, x: Floats) -> tuple[Rows, list[tuple[str, str]]]:
    """Give each row an index into a list of (run, what the row's other labels say)."""
    long_form = any(names.key(name) == "value" for name in table.parts)
    runs, kinds = [], []
    for name, texts in table.labels.items():
        key, distinct = names.key(name), set(texts.values())
        if key in RUN_LABELS and len(distinct) > 1:
            runs.append(texts)
        elif (long_form and key not in RUN_LABELS) or any(map(names.is_split, distinct)):
            kinds.append(texts)
        elif len(distinct) > 1 and _parts_repeated_steps(table, x, texts):
            runs.append(texts)
    if not runs and not kinds:
        return np.zeros(table.height, dtype=np.int64), [("", "")]
    seen: dict[tuple[str | None, ...], int] = {}
    said = zip(*(map(texts.get, range(table.height)) for texts in runs + kinds), strict=True)
    group_of_row = np.array([seen.setdefault(labels, len(seen)) for labels in said], dtype=np.int64)
    split = len(runs)
    return group_of_row, [
        (" ".join(filter(None, g[:split])), " ".join(filter(None, g[split:]))) for g in seen
    ]


def _parts_repeated_steps(table: Table, x: Floats, texts: dict[int, str]) -> bool:
    """Say whether a label tells apart losses that share a step, which would otherwise replace each other."""
    for filled in table.losses().values():
        rows = filled[np.isfinite(x[filled])]
        steps = x[rows].tolist()
        if len(set(zip(steps, map(texts.get, rows.tolist()), strict=True))) > len(set(steps)):
            return True
    return False


def _x(table: Table) -> tuple[str, Floats]:
    if not table.parts:
        raise LogError("it holds no logged values yet. Try again once the run has logged a step.")
    candidates = names.x_candidates(table.parts)
    if not candidates:
        listed = ", ".join(table.parts)
        raise LogError(f'none of its numbers ({listed:.120}) is a step. Add a column or key named "step".')
    has_loss = np.zeros(table.height, dtype=bool)
    for rows in table.losses().values():
        has_loss[rows] = True
    beside_loss = (name for name in candidates if has_loss[table.get(name)[0]].any())
    best = next(beside_loss, candidates[0])
    x = table.dense(best)
    for other in candidates:
        if other != best and all(names.key(n) in names.STEPS and n != "_step" for n in (best, other)):
            theirs = table.dense(other)
            # Whatever they are called, one that stands still between the other's rows is the optimizer's.
            if _is_finer(x, theirs) and (np.diff(theirs[np.isfinite(theirs) & has_loss]) == 0).mean() > 0.4:
                best, x, theirs = other, theirs, x
            # Training rows may say "iter" where evaluation rows say "step".
            x = _at_updates(table, x, theirs) if _is_finer(theirs, x) else np.where(np.isnan(x), theirs, x)
    return best, x


def _is_finer(one: Floats, other: Floats) -> bool:
    """Say whether it counts micro-batches where the other counts the optimizer's steps, or runs that much faster."""
    both = np.isfinite(one) & np.isfinite(other)
    fine, coarse = one[both], other[both]
    if len(fine) < 2 or (np.diff(coarse) < 0).any() or coarse[-1] <= 0 or coarse[-1] == coarse[0]:
        return False
    ratio = round(fine[-1] / coarse[-1])
    return ratio > 1 and bool((np.abs(fine / ratio - coarse) <= 1).all()) and coarse[-1] - coarse[0] > 1


def _at_updates(table: Table, steps: Floats, batches: Floats) -> Floats:
    """Put every row at an optimizer step.

    A row with only the finer counter gets its step. Of a step's rows, the one that made it counts.
    """
    both = np.flatnonzero(np.isfinite(steps) & np.isfinite(batches))
    ratio = round(batches[both[-1]] / steps[both[-1]])
    placed = np.where(np.isnan(steps), batches // ratio, steps)
    between = (np.diff(steps[both]) == 0) & (np.diff(batches[both]) > 0)
    if between.any():
        table.drop(np.concatenate([both[1:][between], both[:1][steps[both[:1]] == 0]]))
    return placed


def _summed_over_epochs(table: Table, x: Floats) -> Floats | None:
    """Give a rising x for a log whose step starts again with each epoch, which would otherwise look resumed."""
    name = next((name for name in table.parts if names.key(name) in ("epoch", "epochs")), None)
    if name is None:
        return None
    epochs = table.dense(name)
    rows = np.flatnonzero(np.isfinite(x) & np.isfinite(epochs))
    new_epoch, back = np.diff(epochs[rows]) > 0, np.diff(x[rows]) < 0
    if not back.any() or (np.diff(epochs[rows]) < 0).any() or not np.array_equal(new_epoch, back):
        return None
    ends = np.flatnonzero(back)
    lengths = np.zeros(len(x))
    lengths[rows[ends + 1]] = x[rows[ends]] + np.where(x[rows[ends + 1]] == 0, 1, 0)
    return x + np.cumsum(lengths)
