"""A repair in words and figures, as the terminal, the page, a notebook and the card all show it."""

import textwrap
from collections.abc import Sequence

from stepscope.catalog.registry.schema import Entry
from stepscope.features.evaluate import Interval
from stepscope.features.repair.result import Point, Repair
from stepscope.interface.terminal import plain

COLUMNS = 110
PARTS = {"facts": "Facts lost", "habits": "With a habit", "skills": "Skills failed"}


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def names_of(entries: Sequence[Entry]) -> dict[str, str]:
    """Name checkpoints for a sentence, by their steps where those tell them apart. The first is the base."""
    base, *trained = {entry.id: entry for entry in entries}.values()
    steps = [entry.step for entry in trained]
    goes_by_step = None not in steps and len(set(steps)) == len(steps)
    names = {entry.id: f"step {entry.step:,}" if goes_by_step else entry.label for entry in trained}
    return names | {base.id: "the base"}


def amount(value: float, is_share: bool = True) -> str:
    return f"{value:.0%}" if is_share else f"{value:.2f}"


def with_interval(figure: Interval, is_share: bool = True) -> str:
    if figure.low is None or figure.high is None:
        return amount(figure.value, is_share)
    low = amount(figure.low, is_share).rstrip("%")
    return f"{amount(figure.value, is_share)} ({low} to {amount(figure.high, is_share)})"


def scores(repair: Repair, point: Point) -> str:
    score = amount(point.task.value, repair.is_share)
    on_the_task = f"scores {score}" if repair.is_share else f"has a surprise of {score} bits per byte"
    return f"{on_the_task} on the task, with {amount(point.damage.value)} damage"


def rival(repair: Repair, beaten: Point, chosen: Point) -> str:
    lead = chosen.task.value - beaten.task.value
    is_unmatched = lead > 0 if repair.is_share else lead < 0
    if is_unmatched:
        return f"No real checkpoint does as well, and the nearest, {beaten.name}, {scores(repair, beaten)}"
    which = "The least damaged checkpoint that does as well"
    return f"{which}, {beaten.name}, {scores(repair, beaten)}"


def lead(change: Interval) -> str:
    assert change.low is not None and change.high is not None
    size, least, most = (round(-100 * value) for value in (change.value, change.high, change.low))
    return f"The repair has {size} percentage points less damage ({least} to {most})."


def price(repair: Repair, chosen: Point) -> str:
    """Say how much of the task a repair gives up, if it gives up any."""
    base, *trained = (point.task.value for point in repair.points if not point.strength)
    best = max(trained) if repair.is_share else min(trained)
    if best == base:
        return ""
    kept = (chosen.task.value - base) / (best - base)
    return f"It keeps {kept:.0%} of the best checkpoint's gain on the task." if kept < 1 else ""


def rows_of(repair: Repair, *, with_task: bool = True) -> list[dict[str, str]]:
    """Lay out the points as a table, with a row for each."""
    rows = []
    for point in repair.points:
        row = {"Model": capitalised(point.name)}
        if with_task:
            row[f"Task: {repair.metric_label.lower()}"] = with_interval(point.task, repair.is_share)
        row["Damage"] = with_interval(point.damage)
        rows.append(row | {PARTS[name]: f"{one.failed} of {one.of}" for name, one in point.parts.items()})
    return rows


def _table(repair: Repair) -> str:
    rows = rows_of(repair)
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    chosen = repair.repaired or repair.best_real
    marks = [" ", *("*" if point.model == chosen else " " for point in repair.points)]
    padded = ("  ".join(map(str.ljust, line, widths)) for line in lines)
    return "\n".join(f"{mark} {line}".rstrip() for mark, line in zip(marks, padded, strict=True))


def as_text(repair: Repair) -> str:
    """Spell a repair for a terminal."""

    def wrapped(*sentences: str) -> str:
        lines = (
            textwrap.fill(one, COLUMNS, break_on_hyphens=False, break_long_words=False) for one in sentences
        )
        return "\n".join(filter(None, lines))

    blocks = [wrapped(repair.verdict, repair.why)]
    if repair.points:
        blocks.append(_table(repair))
    blocks.append(wrapped(repair.scope, *repair.notes))
    if repair.out:
        blocks.append(f"Wrote {repair.repaired} to {repair.out}.")
    elif repair.repaired:
        blocks.append(f"Its name is {repair.repaired}. To write it to a folder, add --out.")
    if repair.replay:
        blocks.append(wrapped(*repair.replay.lines))
    return plain("\n\n".join(filter(None, blocks)))
