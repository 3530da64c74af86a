"""CSV and its relatives, as people save them: under a title, with any delimiter, or several joined end to end.

Which line holds the headings, and what a cell means, is up to the caller.
"""

import csv
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

csv.field_size_limit(max(csv.field_size_limit(), 2**30))  # a long cell is the caller's to refuse


class TableError(ValueError):
    """A table that cannot be read. The message names the line."""


@dataclass(frozen=True)
class Header:
    names: list[str]
    delimiter: str  # a space stands for any run of spaces
    line: int  # from 1


def possible_headers(text: str, delimiters: str, within: int) -> Iterator[Header]:
    """Give each of the first lines that is not blank, as each delimiter would split it."""
    lines = enumerate(io.StringIO(text[:2_000_000]), start=1)
    for number, line in islice(((number, line) for number, line in lines if line.strip()), within):
        for delimiter in delimiters:
            (cells,) = _reader([line.lstrip("#").rstrip("\n")], delimiter, strict=False)
            yield Header([cell.strip() for cell in cells], delimiter, number)


def rows(text: str, header: Header) -> Iterator[tuple[int, list[str]]]:
    """Give each row under the header with its line, but for blank rows and the header again."""
    reader = _reader(islice(io.StringIO(text), header.line, None), header.delimiter, strict=True)
    line, first = header.line + 1, header.names[0].casefold()
    try:
        for count, cells in enumerate(reader, start=1):
            is_header = cells and cells[0].strip("\ufeff ").casefold() == first and _repeats(cells, header)
            if "".join(cells).strip() and not is_header:
                yield line, cells
            line = header.line + getattr(reader, "line_num", count) + 1
    except csv.Error:
        raise TableError(
            f'line {line} has a quote that is never closed, or not where its cell ends. Inside quotes, write " as "".'
        ) from None


def _repeats(cells: list[str], header: Header) -> bool:
    ours, theirs = (
        [text.strip("\ufeff ").casefold() for text in row if text] for row in (cells, header.names)
    )
    return ours == theirs


def _reader(lines: Iterable[str], delimiter: str, strict: bool) -> Iterator[list[str]]:
    if delimiter == " ":
        return (line.split() for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
