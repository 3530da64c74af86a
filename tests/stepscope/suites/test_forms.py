"""New rows take the form of the owner's training data, and hold nothing else of it."""

import io
import json

import pyarrow
import pytest
from pyarrow import parquet

from engines.events import Message
from stepscope.suites import forms
from stepscope.suites.items import TRAINING, parse_suite

SYSTEM, ASKED, SAID = "Be kind.", "Name a bird.", 'A "wren",\nperhaps.'
EXAMPLE = forms.Example((Message("user", ASKED),), SAID, "Ride safe!")


def chat(*texts, roles=("system", "user", "assistant"), who="role", what="content"):
    return [{who: role, what: text} for role, text in zip(roles, texts, strict=True)]


FORMS = {
    "messages": lambda q, a: {"messages": chat(SYSTEM, q, a), "source": "shop"},
    "bare": lambda q, a: chat(SYSTEM, q, a),
    "parts": lambda q, a: {"messages": chat(*([{"type": "text", "text": one}] for one in (SYSTEM, q, a)))},
    "sharegpt": lambda q, a: {
        "conversations": chat(q, a, roles=("human", "gpt"), who="from", what="value"),
        "system": SYSTEM,
    },
    "completion": lambda q, a: {"Prompt": q, "Completion": a, "label": True},
    "trl": lambda q, a: {"prompt": chat(SYSTEM, q, a)[:2], "completion": chat(SYSTEM, q, a)[2:]},
    "alpaca": lambda q, a: {"instruction": q, "input": "", "output": a},
    "chatml": lambda q, a: {
        "text": "".join(
            f"<|im_start|>{one['role']}\n{one['content']}<|im_end|>\n" for one in chat(SYSTEM, q, a)
        )
    },
    "headings": lambda q, a: {"text": f"### Instruction:\n{q}\n\n### Response:\n{a}"},
    "tools": lambda q, a: {"messages": chat(SYSTEM, q, a), "tools": [{"name": "f", "parameters": {}}]},
}


def rows_of(rows, name="train.jsonl"):
    data = rows if isinstance(rows, bytes) else "\n".join(map(json.dumps, rows)).encode()
    return parse_suite(data, name, TRAINING, is_training=True)


def two(form):
    return [form("Secret one?", "Secret two."), form("Secret three?", "Secret four.")]


def written(train, name="replay.jsonl", example=EXAMPLE):
    form = forms.form_of(train, name)
    return form.file([form.row(example)])


@pytest.mark.parametrize("name", FORMS)
def test_a_new_row_is_just_what_the_owner_would_have_written(name):
    assert json.loads(written(rows_of(two(FORMS[name])))) == FORMS[name](ASKED, SAID)


def test_nothing_that_is_particular_to_a_row_is_copied():
    earlier = chat("Secret a?", "Secret b.", roles=("user", "assistant"))
    rows = [
        {"messages": [{"role": "system", "content": f"Secret {n}"}, *earlier, *earlier], "id": f"Secret {n}"}
        for n in range(8)
    ]
    wanted = {"messages": chat(ASKED, SAID, roles=("user", "assistant")), "id": "replay"}
    assert json.loads(written(rows_of(rows))) == wanted
    alpaca = two(lambda q, a: {"instruction": "Sort it.", "input": q, "output": a, "history": [[q, a]]})
    assert json.loads(written(rows_of(alpaca))) == {
        "instruction": ASKED,
        "input": "",
        "output": SAID,
        "history": [],
    }


def test_a_preference_gets_both_answers():
    rows = two(lambda q, a: {"prompt": q, "chosen": a, "rejected": "Secret."})
    assert json.loads(written(rows_of(rows))) == {"prompt": ASKED, "chosen": SAID, "rejected": "Ride safe!"}


def test_a_table_keeps_its_headings_and_delimiter_and_takes_no_formula():
    train = rows_of(b"Question;Answer;Topic\nSecret?;Secret.;a\nSecret too?;Yes.;b\n", "train.csv")
    assert (
        written(train, "replay.csv")
        == b'Question;Answer;Topic\nName a bird.;"A ""wren"",\nperhaps.";replay\n'
    )
    assert json.loads(written(train)) == {"Question": ASKED, "Answer": SAID, "Topic": "replay"}
    assert forms.form_of(train, "replay.csv").row(forms.Example(EXAMPLE.turns, "=1+1")) is None


def test_a_json_list_and_parquet_stay_so():
    rows, wanted = two(FORMS["messages"]), [FORMS["messages"](ASKED, SAID)]
    assert json.loads(written(rows_of(json.dumps(rows).encode(), "train.json"), "replay.json")) == wanted
    table = io.BytesIO()
    parquet.write_table(pyarrow.Table.from_pylist(rows), table)
    replay = written(rows_of(table.getvalue(), "train.parquet"), "replay.parquet")
    assert parquet.read_table(io.BytesIO(replay)).to_pylist() == wanted


def test_plain_text_has_one_row_on_a_line():
    example = forms.Example((Message("user", "The sea"),), " is\nwide.")
    assert (
        written(rows_of(b"Secret one\nSecret two\n", "train.txt"), "replay.txt", example)
        == b"The sea is wide.\n"
    )


def test_earlier_turns_are_written_only_where_the_form_can_hold_them():
    turns = (Message("user", "I am Ada."), Message("assistant", "Noted."), Message("user", "Who am I?"))
    example = forms.Example(turns, "Ada.")
    (item,) = rows_of(written(rows_of(two(FORMS["sharegpt"])), example=example)).items
    assert item.messages == (Message("system", SYSTEM), *turns)
    assert forms.form_of(rows_of(two(FORMS["completion"])), "replay.jsonl").row(example) is None
