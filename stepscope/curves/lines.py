"""Reads printed lines into a Table, given a function that says where one line's numbers are.

Lines that differ only in their digits have their numbers in the same places, so that function runs once per
layout and not once per line. That is what makes a million lines quick.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from stepscope.curves.table import Table
from stepscope.curves.text import blocks, skipped

NUMBER = (
    r"[-+]?(?:(?:\d{1,3}(?:,\d{3})+(?![\d.])|\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?|(?ai:nan|inf(?:inity)?)\b)"
)
LONGEST_LINE = 4000  # longer ones are samples or dumps of settings
ZEROS = bytes.maketrans(b"123456789", b"000000000")


class Field(NamedTuple):
    name: str | slice  # a slice where the line spells it, since a name may hold digits too
    value: slice
    prefix: str = ""


def span(match: re.Match[str], group: int | str) -> slice:
    return slice(*match.span(group))


def scan(text: str, fields_of: Callable[[str], list[Field]]) -> Table:
    """`fields_of` gets a line with all its digits turned to 0. Rows are numbered as lines, from 0."""
    table, first_row = Table(), 0
    fields_of = lru_cache(maxsize=1 << 16)(fields_of)
    for block in blocks(text):
        lines = block.split("\n")
        by_layout = defaultdict(list)
        for index, layout in enumerate(block.encode().translate(ZEROS).decode().split("\n")):
            by_layout[layout].append(index)
        found: dict[str, tuple[list[int], list[float]]] = defaultdict(lambda: ([], []))
        for layout, indices in by_layout.items():
            for field in fields_of(layout) if len(layout) <= LONGEST_LINE else []:
                for name, named in _by_name(field, layout, lines, indices).items():
                    rows, values = found[field.prefix + name]
                    rows += named
                    if "," in layout[field.value]:
                        values += [float(lines[index][field.value].replace(",", "")) for index in named]
                    else:
                        where = field.value
                        values += [float(lines[index][where]) for index in named]
        for name, (rows, values) in found.items():
            table.add(name, np.add(rows, first_row), values)
        first_row += len(lines)
    return table


def _by_name(field: Field, layout: str, lines: list[str], indices: list[int]) -> dict[str, list[int]]:
    name = field.name if isinstance(field.name, str) else layout[field.name]
    if isinstance(field.name, str) or "0" not in name:
        return {name: indices}
    spellings = defaultdict(list)  # top1 and top5 share a layout
    for index in indices:
        spellings[lines[index][field.name]].append(index)
    return spellings


def unread(text: str, table: Table) -> list[str]:
    """A note on the lines after the first step that gave no step, for formats in which every line has one."""
    if "step" not in table.parts:
        return []
    read = np.isfinite(table.dense("step"))
    lines = text.split("\n")
    doubtful = [*np.flatnonzero(~read).tolist(), *range(len(read), len(lines))]
    first = int(read.argmax())
    return skipped([row + 1 for row in doubtful if row > first and lines[row].strip()])
