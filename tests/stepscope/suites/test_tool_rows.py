"""Rows with tools, in each trainer's form."""

import csv
import io
import json
from dataclasses import replace
from pathlib import Path

import pyarrow
import pytest
from pyarrow import parquet

from engines.tools.spelling import UNLISTED, plain_call
from stepscope.features.evaluate.item_request import item_key
from stepscope.features.evaluate.suite_store import StoredSuite, SuiteStore
from stepscope.suites import read_suite
from stepscope.suites.files import SuiteError
from stepscope.suites.items import VISITOR, parse_suite

CASE = Path(__file__).parent / "tool_rows"
BARE = [
    {"name": "pay", "parameters": {"properties": {"sum": {"type": "number", "minimum": 0.5}}}},
    {"name": "thank", "parameters": {"properties": {"who": {"type": "string"}}}},
]
TOOLS = [{"type": "function", "function": one} for one in BARE]
CALLS = [{"name": "pay", "arguments": {"sum": 1.5}}, {"name": "thank", "arguments": {"who": "1.5"}}]
TAGGED = "\n".join(f"<tool_call>\n{json.dumps(call)}\n</tool_call>" for call in CALLS)
ASK, END = {"role": "user", "content": "Pay."}, {"role": "assistant", "content": "Done."}
RESULTS = [{"role": "tool", "content": text} for text in ('{"ok": 0.5}', "fine")]


def sharegpt(*turns, **more):
    return {"conversations": [{"from": who, "value": what} for who, what in turns], **more}


def calling(calls):
    return {"role": "assistant", "tool_calls": [{"type": "function", "function": call} for call in calls]}


AS_TEXT = [call | {"arguments": json.dumps(call["arguments"])} for call in CALLS]
RESPONSES = "\n".join(f"<tool_response>\n{one['content']}\n</tool_response>" for one in RESULTS)
HERMES = [("human", "Pay."), ("gpt", TAGGED), ("tool", RESPONSES), ("gpt", "Done.")]
FORMS = {
    "OpenAI": {"messages": [ASK, calling(AS_TEXT) | {"content": None}, *RESULTS, END], "tools": TOOLS},
    "TRL": {"messages": [ASK, calling(CALLS), *RESULTS, END], "tools": json.dumps(TOOLS)},
    "TRL, prompt and completion": {
        "prompt": [ASK],
        "completion": [calling(CALLS), *RESULTS, END],
        "tools": TOOLS,
    },
    "LLaMA-Factory": sharegpt(
        ("human", "Pay."),
        ("function_call", json.dumps(CALLS)),
        *(("observation", one["content"]) for one in RESULTS),
        ("gpt", "Done."),
        tools=json.dumps(BARE),
    ),
    "Hermes": sharegpt(*HERMES, tools=json.dumps(TOOLS)),
    "ms-swift": {
        "messages": [
            ASK,
            *({"role": "tool_call", "content": json.dumps(call)} for call in CALLS),
            *(one | {"role": "tool_response"} for one in RESULTS),
            END,
        ],
        "tools": list(map(json.dumps, TOOLS)),
    },
}


def as_csv(row):
    text = io.StringIO()
    csv.writer(text).writerows([row, map(str, row.values())])  # as pandas writes a list: in Python's spelling
    return text.getvalue().encode()


def as_parquet(row):
    data = io.BytesIO()
    parquet.write_table(pyarrow.Table.from_pylist([row]), data)
    return data.getvalue()


FILES = {"s.jsonl": lambda row: json.dumps(row).encode(), "s.csv": as_csv, "s.parquet": as_parquet}


def item_of(row, name="s.jsonl", **more):
    (item,) = parse_suite(FILES[name](row), name, VISITOR, **more).items
    return item


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("form", FORMS)
def test_a_suite_tests_the_last_calls_and_training_rows_end_at_their_answer(form, name):
    item = item_of(FORMS[form], name)
    assert (item.prompt, item.history, item.after_prompt) == ("Pay.", (), ())
    assert json.loads(item.tools) == TOOLS
    assert list(map(plain_call, item.calls)) == CALLS == json.loads(item.expected[0])

    row = item_of(FORMS[form], name, is_training=True)
    assert (row.expected, row.calls) == (("Done.",), ())
    assert row.after_prompt[0].tool_calls == item.calls
    assert [(one.role, one.content) for one in row.after_prompt[1:]] == [
        tuple(one.values()) for one in RESULTS
    ]


def test_the_shared_case():
    expected = json.loads((CASE / "expected.json").read_text())
    calls, mixed = read_suite(CASE / "calls.jsonl"), read_suite(CASE / "mixed.jsonl")
    assert len(calls.items) == expected["calls.jsonl"]["items"]
    assert len(mixed.items) == expected["mixed.jsonl"]["items"]
    first = calls.items[0]
    assert {"prompt": first.prompt, "expected": json.loads(first.expected[0])} == expected["calls.jsonl"][
        "first"
    ]
    assert calls.notes == ()
    assert "tested on their last call" in mixed.notes[0]


def test_a_system_prompt_that_lists_the_tools_is_not_given_them_again():
    item = item_of(sharegpt(("system", f"Use <tools>{TOOLS}</tools>"), *HERMES, tools=json.dumps(TOOLS)))
    assert (item.tools, len(item.calls)) == (UNLISTED, 2)


@pytest.mark.parametrize("answer", [CALLS, json.dumps(CALLS), TAGGED])
def test_an_answer_in_a_field_of_its_own_may_be_calls(answer):
    item = item_of({"query": "Pay.", "answers": answer, "tools": json.dumps(BARE)})
    assert list(map(plain_call, item.calls)) == CALLS


def test_a_call_that_is_marked_as_not_trained_on_leaves_the_answer_after_it():
    item = item_of({"messages": [ASK, calling(CALLS) | {"weight": 0}, *RESULTS, END], "tools": TOOLS})
    assert (item.expected, len(item.after_prompt)) == (("Done.",), 3)


def test_a_preference_may_be_between_a_call_and_words():
    item = item_of({"prompt": [ASK], "chosen": [calling(CALLS)], "rejected": "No.", "tools": TOOLS})
    assert [(one.content, len(one.tool_calls)) for one in item.answer_turns] == [("", 2), ("No.", 0)]


def test_a_call_to_a_tool_that_the_row_does_not_offer_is_pointed_out():
    row = {"messages": [ASK, calling(CALLS)], "tools": TOOLS[:1]}
    (note,) = parse_suite(json.dumps(row).encode(), "s.json", VISITOR).notes
    assert "not among their row's tools" in note
    assert "thank" in note


def test_rows_without_tools_are_read_as_before():
    suite = parse_suite(
        json.dumps({"prompt": "Hi", "expected": TAGGED, "tools": "a saw"}).encode(), "s.json", VISITOR
    )
    assert (suite.items[0].expected, suite.items[0].uses_tools) == ((TAGGED,), False)
    assert suite.notes == ("These fields are not used: tools.",)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"prompt": "Hi", "tools": '[{"name": "f"'}, "tools that cannot be used: it is not valid JSON"),
        ({"prompt": "Hi", "tools": [{"type": "function"}]}, "tool 1 is not a function with a name"),
        ({"messages": [ASK, calling([{"name": "f", "arguments": "{"}])]}, "arguments are not valid JSON"),
        ({"messages": [ASK, calling([{"arguments": {}}])]}, "it has no name"),
        (sharegpt(("human", "Hi"), ("function_call", "pay 1.5")), "call that cannot be read"),
        ({"messages": [calling(CALLS) | ASK, END]}, "Make it the assistant's"),
        ({"messages": [RESULTS[0], END]}, "no user's turn"),
        ({"prompt": "Hi", "tools": [{"name": "f", "description": "x" * 10_000}]}, "the limit is 10,000"),
    ],
)
def test_a_row_that_cannot_be_read_is_refused_with_the_cause(row, cause):
    with pytest.raises(SuiteError, match=f"line 1 .*{cause}"):
        item_of(row)


def test_tools_calls_and_results_are_in_an_items_key():
    item = item_of(FORMS["TRL"], is_training=True)
    others = [
        replace(item, tools=""),
        replace(item, after_prompt=item.after_prompt[:-1]),
        item_of(FORMS["TRL"]),
    ]
    assert len({item_key(one, None) for one in (item, *others)}) == 4


def test_a_stored_suite_comes_back_whole(own_home):
    items = (item_of(FORMS["TRL"]), item_of(FORMS["TRL"], is_training=True))
    suite = replace(read_suite(CASE / "calls.jsonl"), items=items)
    SuiteStore().save(StoredSuite(suite, None))
    assert SuiteStore().newest_first()[0].suite == suite
