"""One conversation, in each form that a trainer takes and each kind of file."""

import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from engines.events import Message
from stepscope.suites.files import SuiteError
from stepscope.suites.items import VISITOR, Item, parse_suite

SYSTEM, ASKED, SAID, PROMPT, ANSWER, WORSE = "Be brief.", "Hi", "Hello.", 'Is "Café" open,\nnow?', "Yes", "No"
TURNS = [("system", SYSTEM), ("user", ASKED), ("assistant", SAID), ("user", PROMPT), ("assistant", ANSWER)]
MESSAGES = [{"role": role, "content": text} for role, text in TURNS]
REJECTED = [{"role": "assistant", "content": WORSE}]
HISTORY = tuple(Message(*turn) for turn in TURNS[:3])
SHAREGPT = {"system": "system", "user": "human", "assistant": "gpt"}
WHOLE, PAIR = (
    Item(PROMPT, (ANSWER,), history=HISTORY),
    Item(PROMPT, (ANSWER,), history=HISTORY, rejected=WORSE),
)
FORMS = {
    "messages": ({"messages": MESSAGES}, WHOLE),
    "sharegpt": ({"conversations": [{"from": SHAREGPT[role], "value": text} for role, text in TURNS]}, WHOLE),
    "trl": ({"prompt": MESSAGES[:4], "completion": MESSAGES[4:]}, WHOLE),
    "trl text": ({"prompt": PROMPT, "completion": ANSWER}, Item(PROMPT, (ANSWER,))),
    "alpaca": (
        {"system": SYSTEM, "history": [[ASKED, SAID]], "instruction": PROMPT, "output": ANSWER},
        WHOLE,
    ),
    "pair": ({"prompt": MESSAGES[:4], "chosen": MESSAGES[4:], "rejected": REJECTED}, PAIR),
    "whole pair": ({"chosen": MESSAGES, "rejected": MESSAGES[:4] + REJECTED}, PAIR),
    "no answer": ({"messages": MESSAGES[:2]}, Item(ASKED, history=HISTORY[:1])),
}


def as_csv(row, cell):
    writer = csv.writer(text := io.StringIO())
    writer.writerows([row, [value if isinstance(value, str) else cell(value) for value in row.values()]])
    return text.getvalue().encode()


def as_parquet(row):
    pq.write_table(pa.Table.from_pylist([row]), file := io.BytesIO())
    return file.getvalue()


FILES = {
    "s.jsonl": lambda row: json.dumps(row).encode(),
    "s.json": lambda row: json.dumps([row], indent=2).encode(),
    "s.csv": lambda row: as_csv(row, json.dumps),
    "pandas.csv": lambda row: as_csv(row, repr),
    "s.parquet": as_parquet,
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("form", FORMS)
def test_the_last_answer_is_expected_and_all_before_it_is_kept(form, name):
    row, item = FORMS[form]
    suite = parse_suite(FILES[name](row), name, VISITOR)
    assert (suite.items, suite.notes) == ((item,), ())


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"messages": [{"role": "narrator", "content": "7"}]}, "role 'narrator'"),
        ({"messages": [{"content": "Hi"}]}, "whose it is"),
        ({"messages": [{"role": "user", "content": [{"type": "image"}]}]}, "a picture"),
        ({"messages": MESSAGES[4:]}, "no prompt"),
        ({"prompt": "Hi", "chosen": "Yes"}, "only one of chosen and rejected"),
        ({"chosen": MESSAGES, "rejected": MESSAGES[:3]}, "differ before their last turn"),
        ({"prompt": "Hi", "grader": "evil.py:run"}, "Write one of regex, number, json"),
        ({"prompt": "Hi", "regex": "("}, "regular expression that cannot be read"),
    ],
)
def test_a_row_that_cannot_be_read_stops_it_with_its_line(row, cause):
    with pytest.raises(SuiteError, match=f"line 2 .*{cause}"):
        parse_suite(f"{json.dumps({'messages': MESSAGES})}\n{json.dumps(row)}".encode(), "s.jsonl", VISITOR)


def test_a_cut_parquet_file_is_refused():
    with pytest.raises(SuiteError, match="Parquet"):
        parse_suite(as_parquet(FORMS["messages"][0])[:-9], "s.parquet", VISITOR)
