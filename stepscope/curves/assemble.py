"""From the numbers that a reader found to a Log: roles, resumed runs, gaps. It knows no file format."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stepscope.curves import names, restarts
from stepscope.curves.series import Axis, Floats, Log, LogError, LogSeries, Role

MAX_SERIES = 5000
MAX_X = 1e18
ROLES: tuple[Role, ...] = get_args(Role)


@dataclass(frozen=True, eq=False)
class Column:
    """One metric's points, in the order in which they were written."""

    name: str
    x: ArrayLike
    y: ArrayLike
    metric: str | None = None  # the name to judge the role by, where `name` also holds a run's
    run: str | None = None
    role: Role | None = None  # set where the format itself says


def check_series_count(count: int) -> None:
    if count > MAX_SERIES:
        raise LogError(f"it has more than {MAX_SERIES:,} series. Export only the ones that you want to see.")


def assemble(
    format: str,
    columns: Sequence[Column],
    *,
    x_axis: Axis = "step",
    x_counts: str | None = None,
    notes: Iterable[str] = (),
) -> Log:
    check_series_count(len(columns))
    columns = [column for column in columns if np.size(column.x)]
    if not columns:
        raise LogError("it holds no logged values yet. Try again once the run has logged a step.")
    series, replaced, roles = [], 0, _roles(columns)
    joined = _joined_up(columns, roles)
    if joined and not x_counts:
        x_counts = "the steps after each new start of the counter, laid end to end"
    for column, role in zip(columns, roles, strict=True):
        x, y = (np.asarray(values, dtype=np.float64) for values in (joined.get(column, column.x), column.y))
        possible = np.abs(x) <= MAX_X
        if not possible.all():
            at = possible.argmin()
            raise LogError(f"point {at + 1:,} of {column.name:.60} has {x[at]:g} as its step. Remove it.")
        kept = _surviving(x)
        if role != "other" or set(roles) == {"other"}:  # a clock is printed on a step's every line
            replaced = max(replaced, len(x) - len(kept))
        x, y = x[kept], y[kept]
        series.append(
            LogSeries(column.name, role, x_axis, x, np.where(np.isfinite(y), y, np.nan), column.run)
        )
    series.sort(key=lambda one: (ROLES.index(one.role), names.words(one.name)))

    notes = list(notes)
    if replaced:
        points = "points" if replaced > 1 else "point"
        notes.append(
            f"Some steps were logged again, as when a run is resumed: the later values replace {replaced:,} "
            f"earlier {points}."
        )
    if x_counts:
        notes.append(
            f"The x axis counts {x_counts}, not training steps, so checkpoints cannot be placed on it."
        )
    elif len({one.run for one in series if one.role == series[0].role}) > 1:
        notes.append("This log holds several runs, so checkpoints cannot be placed on it.")
    if series[0].role in ("reward", "val_reward"):
        notes.append("This run was trained for a reward, so that is its curve: higher is better.")
    elif series[0].role not in ("train_loss", "val_loss"):
        notes.append("No series in this log is a training or validation loss.")
    return Log(format, tuple(series), notes=tuple(dict.fromkeys(notes)), x_counts=x_counts)


def _joined_up(columns: Sequence[Column], roles: Sequence[Role]) -> dict[Column, Floats]:
    """Make a rising x for the columns of each run whose counter starts again while its training goes on."""
    joined: dict[Column, Floats] = {}
    for run in {column.run for column in columns}:
        own = [
            (ROLES.index(role), -np.size(c.x), n)
            for n, (c, role) in enumerate(zip(columns, roles, strict=True))
            if c.run == run
        ]
        main = columns[min(own)[2]]
        starts = restarts.find(np.asarray(main.x, np.float64), np.asarray(main.y, np.float64))
        if starts:
            joined |= {
                columns[n]: restarts.end_to_end(np.asarray(columns[n].x, np.float64), starts) for *_, n in own
            }
    return joined


def _surviving(x: Floats) -> NDArray[np.intp]:
    """Give the indices of the points to keep, by rising x."""
    moves = np.diff(x)
    if (moves > 0).all():
        return np.arange(len(x))
    order = np.argsort(x, kind="stable")
    last_of_each = order[np.append(np.diff(x[order]) > 0, True)]
    backward = np.count_nonzero(moves < 0)
    if len(last_of_each) == len(x) or backward > max(3, len(x) / 3):
        return last_of_each  # rows that were only sorted another way
    # A run that goes back to step n abandons all that it had logged from n on.
    lowest_later = np.minimum.accumulate(x[::-1])[::-1]
    return np.flatnonzero(np.append(x[:-1] < lowest_later[1:], True))


def _roles(columns: Sequence[Column]) -> list[Role]:
    by_run = defaultdict(list)
    for column in columns:
        by_run[column.run].append(column)
    roles = {column: role for run in by_run.values() for column, role in _roles_in_run(run).items()}
    return [roles[column] for column in columns]


def _roles_in_run(columns: list[Column]) -> dict[Column, Role]:
    words = {column: names.words(column.metric or column.name) for column in columns}
    roles = {column: column.role or names.role_of(column.metric or column.name) for column in columns}

    def undecided(role: Role) -> list[Column]:
        return [column for column in columns if roles[column] == role and column.role is None]

    # transformers logs the whole run's average as train_loss, once, beside train_runtime.
    summaries = sum(np.size(c.x) for c in columns if words[c][-2:] == ("train", "runtime"))
    spellings = set(words.values())
    for column in undecided("train_loss"):
        is_beside_loss = (*words[column][:-2], "loss") in spellings
        is_summary = np.size(column.x) <= summaries or (np.size(column.x) == 1 and is_beside_loss)
        if column.name.lower().endswith("train_loss") and is_summary:
            roles[column] = "other"

    # A reward model's training logs the rewards that it gives, beside the loss that it lowers.
    if any(words[column][-1:] == ("margin",) and roles[column] == "other" for column in columns):
        roles |= dict.fromkeys(undecided("reward") + undecided("val_reward"), "other")
    for column in sorted(undecided("reward"), key=lambda one: (len(words[one]), one.name))[1:]:
        roles[column] = "other"
    if undecided("reward"):  # a policy's loss stays near zero by design
        roles |= dict.fromkeys(undecided("train_loss") + undecided("val_loss"), "other")

    # Averages and parts (train_loss_epoch, text_loss) give way to the loss itself.
    losses = undecided("train_loss")
    whole = [column for column in losses if set(words[column]) <= names.WHOLE]
    whole_averages = [column for column in losses if set(words[column]) <= names.WHOLE | names.AVERAGED]
    unaveraged = [column for column in losses if not set(words[column]) & names.AVERAGED]
    for column in set(losses) - set(whole or whole_averages or unaveraged or losses):
        roles[column] = "other"

    # For validation it is the reverse: Lightning's val_loss_step is one batch, on a counter of its own.
    validation = {words[column]: column for column in undecided("val_loss")}
    for spelled, column in validation.items():
        if spelled[-1] == "step" and (*spelled[:-1], "epoch") in validation:
            roles[column] = "other"
    return roles
