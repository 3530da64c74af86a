"""CSV and its relatives, read into a Table: Lightning's metrics.csv and any table with a step column."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress, islice, repeat, zip_longest

from stepscope.curves import cells, names
from stepscope.curves.series import LogError
from stepscope.curves.table import LABELS, Table
from stepscope.curves.text import BLOCK, blocks, skipped, whole_lines

DELIMITERS = "\t;,| "
BATCH = 2048
BAND = re.compile(r"__(min|max)$", re.IGNORECASE)  # W&B's band around each line
SUMMARY = re.compile(r"\s*(grand |sub)?(totals?|sum|average|avg|mean)\W*", re.IGNORECASE)
Columns = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Header:
    names: list[str]
    delimiter: str
    line: int  # from 0
    x: int  # the column that every row of values has a number in


def find_header(text: str) -> Header | None:
    """The first line of names, one of them a step or a loss, with numbers beneath. Titles may precede it."""
    lines = text[: 8 * BLOCK].split("\n", 200)[:200]
    stepless = None
    for number, line in enumerate(lines[:100]):
        for delimiter in (delimiter for delimiter in DELIMITERS if delimiter in line.strip()):
            try:
                titles, *below = islice(_rows([line.lstrip("#"), *lines[number + 1 :]], delimiter), 30)
            except csv.Error:
                continue
            titles = [title.strip() for title in titles]
            steps = names.x_candidates(titles)
            if sum(map(bool, titles)) < 2 or any(map(cells.is_number, titles)):
                continue
            losses = [title for title in titles if names.role_of(title) != "other"]
            below = [row for row in below if any(map(str.strip, row))][:3]
            if delimiter == " " and not (losses and steps and any(len(row) == len(titles) for row in below)):
                continue
            for title in steps or losses:
                x = titles.index(title)
                if any(cells.is_number(cell) for row in below for cell in row[x : x + 1]) or (
                    steps and not below
                ):
                    header = Header(_distinct(titles), delimiter, number, x)
                    if steps:
                        return header
                    stepless = stepless or (None if re.search(r"\d\.\d", line) else header)
    return stepless


def read_table(text: str, header: Header) -> tuple[Table, list[str]]:
    """The table, with rows numbered as lines from 0, and notes on what was left out."""
    try:
        marks = _decimal_marks(text, header)
        text, notes = whole_lines(text, decimal_comma=header.delimiter != "," and "," in marks.values())
        table, first_row = Table(), header.line + 1
        left_out: list[int] = []
        for batch, columns in _batches(text, header):
            rows = list(range(first_row, first_row + len(columns[0] if columns else batch)))
            first_row += len(rows)
            if not columns:
                keep = [_holds_values(row, header, at + 1) for at, row in zip(rows, batch, strict=True)]
                left_out += [row + 1 for row, kept in zip(rows, keep, strict=True) if kept is None]
                rows, columns = (
                    list(compress(rows, keep)),
                    list(zip_longest(*compress(batch, keep), fillvalue="")),
                )
            _add_columns(table, header, rows, columns, marks)
    except csv.Error as error:
        raise LogError(f"it is not valid CSV ({error}). Look for a quote that is never closed.") from None
    return table, notes + skipped(left_out)


def _rows(lines: Iterator[str] | list[str], delimiter: str) -> Iterator[list[str]]:
    if delimiter == " ":
        return (line.split() for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _body(text: str, header: Header) -> Iterator[list[str]]:
    lines = chain.from_iterable(block.split("\n") for block in blocks(text))
    return _rows(islice(lines, header.line + 1, None), header.delimiter)


def _batches(text: str, header: Header) -> Iterator[tuple[list[list[str]], Columns | None]]:
    """Runs of rows: as columns where every row is an ordinary one, and else as rows to look at one by one."""
    delimiter, width = header.delimiter, len(header.names)
    if '"' in text or delimiter == " " or f"{delimiter} " in text:
        rows = _body(text, header)
        while batch := list(islice(rows, BATCH)):
            is_even = set(map(len, batch)) == {width}
            yield batch, _if_ordinary(list(zip(*batch, strict=True)), header) if is_even else None
        return
    # With nothing quoted, one split does for thousands of rows.
    for block in blocks("".join(text.split("\n", header.line + 1)[header.line + 1 :]).rstrip("\n")):
        lines, columns = block.split("\n"), None
        if set(map(str.count, lines, repeat(delimiter))) == {width - 1}:
            flat = delimiter.join(lines).split(delimiter)
            columns = _if_ordinary([flat[at::width] for at in range(width)], header)
        yield [] if columns else list(_rows(lines, delimiter)), columns


def _if_ordinary(columns: Columns, header: Header) -> Columns | None:
    has_steps = "".join(columns[header.x]).replace(".", "").isdecimal()
    return columns if has_steps and not any(_sums_up([cell], header) for cell in columns[0][-3:]) else None


def _distinct(titles: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    distinct = []
    for title in titles:
        seen[title] += 1
        distinct.append(f"{title} ({seen[title]})" if title and seen[title] > 1 else title)
    return distinct


def _decimal_marks(text: str, header: Header) -> dict[str, str]:
    rows = islice(_body(text, header), max(20, 20_000 // len(header.names)))
    sample = dict(zip(header.names, zip_longest(*rows, fillvalue=""), strict=False))
    return cells.decimal_marks({name: sample.get(name, ()) for name in header.names}, header.delimiter)


def _add_columns(
    table: Table, header: Header, rows: list[int], columns: Columns, marks: dict[str, str]
) -> None:
    for name, column in zip(header.names, columns, strict=False):
        if not name or BAND.search(name):
            continue
        if names.key(name) in LABELS:
            table.label(name, rows, [cell.strip() for cell in column])
        elif all(column):
            _add_cells(table, name, rows, column, marks[name])
        else:
            _add_cells(table, name, list(compress(rows, column)), list(filter(None, column)), marks[name])


def _sums_up(row: list[str], header: Header) -> bool:
    return bool(row and SUMMARY.fullmatch(row[0])) and names.key(header.names[0]) not in LABELS


def _holds_values(row: list[str], header: Header, line: int) -> bool | None:
    """False for a blank row, a comment or the header again; None for another row without a step."""
    if _sums_up(row, header):
        return None
    step = row[header.x].strip() if header.x < len(row) else ""
    if step.isdecimal() or cells.is_number(step):
        if any(map(str.strip, row[len(header.names) :])):
            raise LogError(
                f"line {line} has {len(row)} cells under {len(header.names)} names. If its commas mark "
                "decimals or thousands, save it with decimal points; otherwise name every column."
            )
        return True
    titles = [cell.strip() for cell in row]
    if not any(re.search(r"\w", title) for title in titles) or titles[0].startswith("#"):
        return False
    if _distinct(titles) == header.names:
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
            return table.add(name, rows, cells.floats(column))
        if "." not in "".join(column):
            return table.add(name, rows, [float(cell.replace(",", ".")) for cell in column])
    except ValueError:
        pass  # some cell needs a closer look
    return cells.add_texts(table, name, rows, column, decimal, "line")
