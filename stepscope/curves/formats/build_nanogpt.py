"""build-nanogpt's log.txt: a step, a kind (train, val or hella) and a value on each line."""

import re

from stepscope.curves.assemble import assemble, with_roles
from stepscope.curves.lines import NUMBER, Field, scan, span, unread
from stepscope.curves.series import Log
from stepscope.curves.table import columns
from stepscope.curves.text import whole_lines

LINE = re.compile(rf"\s*(\d+)\s+([A-Za-z][\w/]*)\s+({NUMBER})\s*")


def recognises(lines: list[str]) -> bool:
    kinds = [found[2].lower() for found in map(LINE.fullmatch, lines) if found]
    return len(kinds) >= len(lines) / 3 and any(kind in ("train", "val") or "loss" in kind for kind in kinds)


def read(text: str) -> Log:
    text, notes = whole_lines(text, fixed_digits=True)
    table = scan(text, _fields)
    found = with_roles(columns(table, "step", table.dense("step")), train="train_loss", val="val_loss")
    return assemble("build_nanogpt", found, notes=notes + unread(text, table))


def _fields(line: str) -> list[Field]:
    found = LINE.fullmatch(line)
    return [Field("step", span(found, 1)), Field(span(found, 2), span(found, 3))] if found else []
