"""CSV and its relatives, read into a Table: Lightning's metrics.csv and any table with a step column."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress, islice, zip_longest

from stepscope import delimited
from stepscope.curves import cells, names
from stepscope.curves.series import LogError
from stepscope.curves.table import LABELS, Table
from stepscope.curves.text import BLOCK, skipped, whole_lines
from stepscope.delimited import Header, TableError

DELIMITERS = "\t;,| "
BATCH = 2048
BAND = re.compile(r"__(min|max)$", re.IGNORECASE)  # W&B's band around each line
SUMMARY = re.compile(r"\s*(grand |sub)?(totals?|sum|average|avg|mean)\W*", re.IGNORECASE)


def find_header(text: str) -> tuple[Header, int] | None:
    """The first line of names, one of them a step or a loss, with numbers beneath; and that one's column."""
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
    """The table under these titles, with rows numbered as lines from 0, and notes on what was left out."""
    table, left_out, titles = Table(), [], _distinct(titles)
    try:
        sample = (
            row
            for _, row in islice(delimited.rows(whole_lines(text)[0], header), max(20, 20_000 // len(titles)))
        )
        shown = dict(zip(titles, zip_longest(*sample, fillvalue=""), strict=False))
        marks = cells.decimal_marks({name: shown.get(name, ()) for name in titles}, header.delimiter)
        text, notes = whole_lines(text, decimal_comma=header.delimiter != "," and "," in marks.values())
        rows = delimited.rows(text, header)
        while batch := list(islice(rows, BATCH)):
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
    except TableError as error:
        raise LogError(str(error)) from None
    return table, notes + skipped(left_out)


def _distinct(titles: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    distinct = []
    for title in titles:
        seen[title] += 1
        distinct.append(f"{title} ({seen[title]})" if title and seen[title] > 1 else title)
    return distinct


def _holds_values(row: list[str], titles: list[str], x: int, line: int) -> bool | None:
    """False for a rule or a comment; None for another row without a step."""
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
    if names.is_counter(name) and not "".join(column).isdecimal():
        column = [cells.ungrouped(cell) for cell in column]
    try:
        if decimal == ".":
            return table.add(name, rows, list(map(float, column)))
        if "." not in "".join(column):
            return table.add(name, rows, [float(cell.replace(",", ".")) for cell in column])
    except ValueError:
        pass  # some cell needs a closer look
    return cells.add_texts(table, name, rows, column, decimal, "line")
