"""Each row is numbered by the line on which its owner finds it."""

import io
import json

import pyarrow
import pytest
from pyarrow import parquet

from stepscope.suites.items import TRAINING, parse_suite

ROWS = [{"prompt": f"Q{n}", "completion": f'A, "{n}" [\n', "label": n != 1} for n in range(4)]
LINES = list(map(json.dumps, ROWS))
FILES = {
    "gaps.jsonl": f"\ufeff\n{LINES[0]}\r\n# a comment\r\n{LINES[1]}\n\n\n{LINES[2]}\n{LINES[3]}",
    "fenced.jsonl": "\n```json\n" + "\n".join(LINES) + "\n```",
    "spread.jsonl": "\n".join(json.dumps(row, indent=1).replace("{\n", "{") for row in ROWS),
    "list.json": "\n[\n" + ",\n\n".join(LINES) + "\n]",
    "held.json": '{"about": ["x",\n "y"],\n "data": [' + ",\n".join(LINES) + '], "items": 4}',
    "cells.csv": 'Title\n\nprompt,completion,label\nQ0,"A\n\nB",true\nQ1,C,false\n\n,,\nprompt,completion,label\n'
    'Q2,"D\nE",true\nQ3,F,true\n',
    "texts.txt": "\nQ0 a\n\n \nQ2 b\u2028c\nQ3 d",
}


@pytest.mark.parametrize("name", FILES)
def test_a_rows_number_is_its_line(name):
    rows = parse_suite(FILES[name].encode(), name, TRAINING, is_training=True)
    lines = FILES[name].split("\n")
    wanted = [next(n for n, line in enumerate(lines, 1) if prompt in line) for prompt in ("Q0", "Q2", "Q3")]
    assert list(rows.places) == wanted
    assert rows.unit == "line"


@pytest.mark.long
def test_rows_with_no_line_of_their_own_are_counted_with_those_left_out():
    table = io.BytesIO()
    parquet.write_table(pyarrow.Table.from_pylist(ROWS), table)
    for name, data in (("a.parquet", table.getvalue()), ("a.json", json.dumps(ROWS).encode())):
        rows = parse_suite(data, name, TRAINING, is_training=True)
        assert (rows.unit, rows.places) == ("row", (1, 3, 4))
