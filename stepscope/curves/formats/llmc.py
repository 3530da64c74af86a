"""llm.c's main.log: key:value pairs after `s:STEP`. `eval` is HellaSwag accuracy, not a loss."""

import re

from stepscope.curves.assemble import assemble, with_roles
from stepscope.curves.lines import NUMBER, Field, scan, span, unread
from stepscope.curves.series import Log
from stepscope.curves.table import columns
from stepscope.curves.text import whole_lines

STEP = re.compile(r"\s*[sS]:\s*(\d+)(?=\s)")
PAIR = re.compile(rf"\s([A-Za-z]\w*):\s*({NUMBER})(?!\S)")


def recognises(lines: list[str]) -> bool:
    return sum(bool(_fields(line)) for line in lines) >= len(lines) / 3


def read(text: str) -> Log:
    text, notes = whole_lines(text, fixed_digits=True)
    table = scan(text, _fields)
    found = with_roles(columns(table, "step", table.dense("step")), trl="train_loss", tel="val_loss")
    return assemble("llmc", found, notes=notes + unread(text, table))


def _fields(line: str) -> list[Field]:
    step = STEP.match(line)
    if step is None:
        return []
    pairs = [Field(span(pair, 1), span(pair, 2)) for pair in PAIR.finditer(line, step.end())]
    return [Field("step", span(step, 1)), *pairs] if pairs else []
