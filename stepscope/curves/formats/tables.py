"""Logs as tables: Lightning's metrics.csv, W&B's and TensorBoard's exports, and any other with a step column."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress, islice, zip_longest

import numpy as np

from stepscope import delimited
from stepscope.curves import cells, names
from stepscope.curves.assemble import Column, assemble
from stepscope.curves.series import Axis, Log, LogError
from stepscope.curves.table import LABELS, Table, columns
from stepscope.curves.text import BLOCK, skipped, whole_lines
from stepscope.delimited import Header, TableError

DELIMITERS = "\t;,| "
BATCH = 2048
BAND = re.compile(r"__(min|max)$", re.IGNORECASE)  # W&B's band around each line
SUMMARY = re.compile(r"\s*(grand |sub)?(totals?|sum|average|avg|mean)\W*", re.IGNORECASE)
_BANDS = {"": "", " min": "__MIN", " max": "__MAX"}
DECORATED = re.compile(r"\s*\d+\s+(val\w*\s+\d|.*\s[▲▼↑↓△▽](\s|$))", re.IGNORECASE)
CLOCKED = re.compile(r"1\d{12} \S+ \d+( \S+ \S+)?")
FILE_NAME = re.compile(r"run[-_](?P<run>.*?)[-_]tag[-_](?P<tag>.+)", re.IGNORECASE)


def find_header(text: str) -> tuple[Header, int] | None:
    """Give the first line of names, one of them a step or a loss, with numbers beneath; and that one's column."""
    stepless, start = None, "\n".join(text[: 8 * BLOCK].split("\n", 200)[:200])
    for header in delimited.possible_headers(start, DELIMITERS, 100):
        titles, below = header.names, list[list[str]]()
        if sum(map(bool, titles)) < 2 or any(map(cells.is_number, titles)):
            continue
        steps, losses = names.x_candidates(titles), [t for t in titles if names.role_of(t) != "other"]
        with suppress(TableError):
            below.extend(row for _, row in islice(delimited.rows(start, header), 3))
        if header.delimiter == " " and not (losses and steps and len(titles) in map(len, below)):
            continue
        for x in map(titles.index, steps or losses):
            if any(cells.is_number(cell) for row in below for cell in row[x : x + 1]) or (
                steps and not below
            ):
                if steps:
                    return header, x
                stepless = stepless or (None if re.search(r"\d\.\d", " ".join(titles)) else (header, x))
    return stepless


def read_table(text: str, header: Header, x: int, titles: list[str]) -> tuple[Table, list[str]]:
    """Give the table under these titles, with rows numbered as lines from 0, and notes on what was left out."""
    table, left_out, titles = Table(), [], _distinct(titles)
    sample = islice(delimited.rows(whole_lines(text)[0], header), max(20, 20_000 // len(titles)))
    shown = dict(zip(titles, zip_longest(*(row for _, row in sample), fillvalue=""), strict=False))
    marks = cells.decimal_marks({name: shown.get(name, ()) for name in titles}, header.delimiter)
    text, notes = whole_lines(text, decimal_comma=header.delimiter != "," and "," in marks.values())
    rows = delimited.rows(text, header)
    for batch in iter(lambda: list(islice(rows, BATCH)), []):
        keep = [_holds_values(row, titles, x, line) for line, row in batch]
        left_out += [line for (line, _), kept in zip(batch, keep, strict=True) if kept is None]
        lines = [line - 1 for line, _ in compress(batch, keep)]
        columns = zip_longest(*(row for _, row in compress(batch, keep)), fillvalue="")
        for name, column in zip(titles, columns, strict=False):
            if names.key(name) in LABELS:
                table.label(name, lines, [cell.strip() for cell in column])
            elif name and not BAND.search(name):
                _add_cells(
                    table, name, list(compress(lines, column)), list(filter(None, column)), marks[name]
                )
    return table, notes + skipped(left_out)


def _distinct(titles: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    distinct = []
    for title in titles:
        seen[title] += 1
        distinct.append(f"{title} ({seen[title]})" if title and seen[title] > 1 else title)
    return distinct


def _holds_values(row: list[str], titles: list[str], x: int, line: int) -> bool | None:
    """Say whether a row is data. Give False for a rule or a comment, and None for another row without a step."""
    if SUMMARY.fullmatch(row[0]) and names.key(titles[0]) not in LABELS:
        return None
    step = row[x].strip() if x < len(row) else ""
    if step.isdecimal() or cells.is_number(step):
        if len(row) > len(titles) and any(map(str.strip, row[len(titles) :])):
            raise LogError(
                f"line {line} has {len(row)} cells under {len(titles)} names. If its commas mark "
                "decimals or thousands, save it with decimal points; otherwise name every column."
            )
        return True
    titles = [cell.strip() for cell in row]
    if not any(re.search(r"\w", title) for title in titles) or titles[0].startswith("#"):
        return False
    if len(titles) > 1 and names.x_candidates(titles) and not any(map(cells.is_number, titles)):
        raise LogError(
            f"line {line} starts a second table with other columns. Save each in a file of its own."
        )
    return True if not step and any(map(cells.is_number, titles)) else None


def _add_cells(table: Table, name: str, rows: list[int], column: Sequence[str], decimal: str) -> None:
    # Steps are whole, so a mark before three digits groups thousands, whichever mark it is.
    # Unless it is the file's decimal mark, and every step is printed with three decimals.
    is_marked = names.is_counter(name) and not "".join(column).isdecimal()
    numbers = (cell.strip() for cell in column if re.search("[0-9]", cell))
    if is_marked and not all(cell.endswith(f"{decimal}000") for cell in numbers):
        column = [cells.ungrouped(cell) for cell in column]
    try:
        if decimal == ".":
            return table.add(name, rows, list(map(float, column)))
        if "." not in "".join(column):
            return table.add(name, rows, [float(cell.replace(",", ".")) for cell in column])
    except ValueError:
        pass  # some cell needs a closer look
    return cells.add_texts(table, name, rows, column, decimal, "line")


def tidied(text: str) -> str:
    """Turn a table that was printed for a terminal into CSV, if it has arrows or rows marked as validation."""
    lines = text[: 8 * BLOCK].split("\n", 200)[:200]
    at = next((n for n, line in enumerate(lines) if _are_titles(line.split())), None)
    if at is None or not any(DECORATED.match(line) for line in lines[at + 1 :]):
        return text
    titles = lines[at].split()
    loss = next(title for title in titles if names.role_of(title) != "other")
    rows = [",".join([*titles, "val_loss"])]
    for line in text.split("\n")[at + 1 :]:
        step, *rest = [cell.replace(",", "") for cell in line.split() if re.search(r"\w", cell)] or [""]
        if step.isdecimal() and rest[1:] and set(names.words(rest[0])) & names.VALIDATION:
            rows.append(",".join([step, *[""] * (len(titles) - 1), rest[1]]))
        elif step.isdecimal() and len(rest) == len(titles) - 1:
            kept = (
                cell if title == loss or cells.is_number(cell) else ""
                for title, cell in zip(titles[1:], rest, strict=True)
            )
            rows.append(",".join([step, *kept, ""]))
        else:
            rows.append("")
    return "\n" * at + "\n".join(rows) + "\n"


def _are_titles(words: list[str]) -> bool:
    has_loss = any(names.role_of(word) != "other" for word in words[1:])
    return (
        has_loss
        and bool(names.x_candidates(words[:1]))
        and not any(re.search(r"[\d,;:|]", word) for word in words)
    )


def is_clocked(lines: list[str]) -> bool:
    """Recognise MLflow's file of one metric, which has a time, a value and a step on each line, and no header."""
    return all(map(CLOCKED.fullmatch, lines[:-1] or lines))


def refuse_runs_table(first_line: str) -> None:
    """Refuse W&B's table of runs.

    The runs table is exported under the same file name as a chart, and has loss columns too.
    """
    if names.words(first_line[:40])[:2] == ("name", "state"):
        raise LogError(
            "it is W&B's table of runs, which has no curve. Export a chart's panel as CSV instead."
        )


def respelt(titles: list[str]) -> list[str]:
    """Spell titles that were tidied into words as W&B wrote them: "Run   Loss Min" is "Run - Loss__MIN"."""
    known = {title.lower() for title in titles}
    spelt: dict[str, str] = {}
    for title in titles:
        if "   " in title and {f"{title.lower()} min", f"{title.lower()} max"} <= known:
            line = " - ".join(title.rsplit("   ", 1))
            spelt |= {f"{title}{a}".lower(): line + b for a, b in _BANDS.items()}
    return [spelt.get(title.lower(), title) for title in titles]


def is_wandb(titles: list[str]) -> bool:
    lines = [title for title in titles if " - " in title]
    if len(lines) == len(titles) or not lines:
        return False
    # People delete the __MIN and __MAX columns.
    return any(map(BAND.search, lines)) or titles == ["Step", *lines]


def read_wandb(table: Table, titles: list[str], notes: list[str]) -> Log:
    others = [title for title in titles if " - " not in title]
    x_name = (names.x_candidates(others) or others)[0]
    if not names.x_candidates([x_name]):
        raise LogError(f"the chart's x axis is {x_name}. Set it to a step in W&B, then export again.")
    x, found = table.dense(x_name), []
    for name in table.parts:
        run, _, metric = name.rpartition(" - ")
        if run and not names.is_bookkeeping(metric):
            rows, values = table.get(name)
            placed = np.isfinite(x[rows])
            found.append(Column(name, x[rows[placed]], values[placed], metric, run))
    x_axis: Axis = "tokens" if names.key(x_name) in names.TOKENS else "step"
    # A plain "Step" is W&B's own counter, unlike train/global_step or iter.
    x_counts = names.what_it_counts("_step" if x_name.lower() == "step" else x_name)
    return assemble("wandb_csv", found, x_axis=x_axis, x_counts=x_counts, notes=notes)


def is_tensorboard_csv(titles: list[str]) -> bool:
    keys = {names.key(title) for title in titles if title}
    return keys == {"step", "value"} or (keys >= {"walltime", "step", "value"} and not keys & LABELS)


def read_tensorboard_csv(table: Table, file_name: str, notes: list[str]) -> Log:
    stem = re.sub(r"( ?\(\d+\))?\.\w+(\.gz)?$", "", file_name)  # a browser numbers repeated downloads
    named = FILE_NAME.search(stem)
    name = metric = named["tag"] if named else stem
    if named and set(names.words(named["run"])[-1:]) & names.VALIDATION - {"test", "dev"}:
        metric = name if names.is_split(name) else f"validation {name}"  # Keras logs it as a run of its own
    if not named and names.role_of(name) == "other":
        notes = [
            *notes,
            "Only the file's name can say what this measures. If it is a loss, name it loss.csv.",
        ]
    step = next(iter(names.x_candidates(table.parts)), "step")
    found = [
        replace(column, name=name, metric=metric) if names.key(column.name) == "value" else column
        for column in columns(table, step, table.dense(step))
    ]
    return assemble("tensorboard_csv", found, notes=notes)
