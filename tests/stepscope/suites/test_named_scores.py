"""The named scores of one reply: its fields, its label, its tool calls, and the part in which two replies differ."""

import json
import random

import pytest

from stepscope.suites.difference import differing
from stepscope.suites.grading import AnswerKey, NamedScore, structured
from stepscope.suites.grading.calls import score_calls
from stepscope.suites.grading.confusion import confusion
from stepscope.suites.grading.fields import score_json
from stepscope.suites.items import Item

TICKET = {"kind": "refund", "urgent": True, "customer": {"age": 40}, "items": [{"sku": "a"}, {"sku": "b"}]}
FIELDS = {"field:kind", "field:urgent", "field:customer.age", "field:items[].sku"}


def scored(reply, wanted=TICKET, runs_on=False):
    return score_json(reply, structured.value_of(json.dumps(wanted)), runs_on)


def lost(scores):
    return {name for name, score in scores.items() if score.value != 1}


@pytest.mark.parametrize(
    ("changes", "wrong"),
    [
        ({"urgent": False}, {"field:urgent"}),
        ({"urgent": "true"}, {"field:urgent"}),
        ({"urgent": 1}, {"field:urgent"}),
        ({"kind": "Refund"}, {"field:kind"}),
        ({"customer": {"age": 41}}, {"field:customer.age"}),
        ({"customer": None}, {"field:customer.age"}),
        ({"customer": {}}, {"field:customer.age", "right_keys"}),
        ({"items": [{"sku": "a"}]}, {"field:items[].sku"}),
        ({"extra": 1}, {"right_keys"}),
    ],
)
def test_a_mistake_costs_its_own_field_and_the_whole_object(changes, wrong):
    assert lost(scored(json.dumps(TICKET | changes))) == wrong | {"whole_json"}


def test_what_surrounds_the_json_costs_only_its_validity():
    text = json.dumps(TICKET, indent=2)
    assert lost(scored(f"```json\n{text}\n```")) == set()
    assert lost(scored(f"Here it is: {text}")) == {"valid_json"}
    assert lost(scored(f" {text}\nNext: {{", runs_on=True)) == set()
    assert lost(scored(text[:-1])) == FIELDS | {"valid_json", "right_keys", "whole_json"}


def test_a_score_quotes_both_values_and_keeps_types_apart():
    scores = scored('{"kind": "billing", "urgent": "true"}')
    assert scores["field:kind"] == NamedScore(0, "refund", "billing")
    assert scores["field:urgent"] == NamedScore(0, "true", '"true"')
    assert scores["field:customer.age"] == NamedScore(0, "40", None)
    assert lost(scored('{"a": {"b": 1}, "a.b": 3}', {"a": {"b": 1}, "a.b": 2})) == {
        'field:"a.b"',
        "whole_json",
    }


def test_free_text_in_other_words_leaves_only_its_field_undecided():
    wanted = {"urgent": True, "summary": "The parcel came late and two of the cups in it were broken"}
    scores = scored('{"urgent": true, "summary": "Late parcel, broken cups"}', wanted)
    assert (scores["field:summary"].value, scores["field:urgent"].value) == (None, 1)


def test_any_of_an_items_answers_is_right_in_every_field():
    item = Item("?", ('{"a": 1, "b": 1}', '{"a": 2, "b": 2}'))
    key = AnswerKey([item])
    assert lost(key.grade(item, '{"a": 2, "b": 2}', runs_on=False).scores) == set()
    assert lost(key.grade(item, '{"a": 2, "b": 3}', runs_on=False).scores) == {"field:b", "whole_json"}


def test_only_values_that_recur_are_labels_and_only_keys_that_recur_are_fields():
    rows = [{"kind": "ab"[n % 2], "order": n if n < 4 else None, "same": 1, f"own{n}": 1} for n in range(12)]
    key = AnswerKey([Item(f"{n}?", (json.dumps(row),)) for n, row in enumerate(rows)])
    assert key.label_sets == {"field:kind": ["a", "b"]}
    assert key.score_names[3:] == ["field:kind", "field:order", "field:same"]
    assert key.parts_left_out == 12


def test_a_matrix_of_whole_answers_reads_labels_in_sentences():
    pairs = [
        ("spam", "spam"),
        ("spam", "It is spam."),
        ("spam", "This is not spam."),
        ("not spam", "Not spam"),
        ("not spam", "A pie needs flour."),
        ("scam", "spam"),
        ("scam", ""),
    ]
    items = [Item(f"Mail {n}", (wanted,)) for n, (wanted, _) in enumerate(pairs)]
    key = AnswerKey(items)
    grades = [key.grade(item, reply, runs_on=False) for item, (_, reply) in zip(items, pairs, strict=True)]
    found = confusion(enumerate(grade.scores["label"] for grade in grades), key.label_sets["label"])
    assert found.cells == {
        ("spam", "spam"): [0, 1],
        ("spam", "not spam"): [2],
        ("not spam", "not spam"): [3],
        ("not spam", None): [4],
        ("scam", "spam"): [5],
        ("scam", None): [6],
    }
    assert found.outside == 2
    assert (found.figures["spam"].precision, found.figures["spam"].recall) == (2 / 3, 2 / 3)
    assert (found.figures["scam"].precision, found.figures["scam"].recall) == (None, 0)
    assert found.macro_f1 == pytest.approx((2 / 3 + 1 / 2 + 0) / 3)


def call(name="weather", **arguments):
    return {"name": name, "arguments": arguments}


OSLO, ROME = call(city="Oslo", days=2), call(city="Rome", days=1)
ARGUMENTS = {"argument:weather.city", "argument:weather.days"}


@pytest.mark.parametrize(
    ("given", "wanted", "wrong"),
    [
        ([], [], set()),
        ([OSLO], [], {"tool_use"}),
        ([], [OSLO], {"tool_use", "tool_name", "whole_call", *ARGUMENTS}),
        ([call("time", city="Oslo", days=2)], [OSLO], {"tool_name", "whole_call", *ARGUMENTS}),
        ([call(city="Oslo", days=2.0)], [OSLO], set()),
        ([call(city="Oslo", days="2")], [OSLO], {"whole_call", "argument:weather.days"}),
        ([call(city="Oslo", days=2, unit="C")], [OSLO], {"whole_call"}),
        ([ROME, OSLO], [OSLO, ROME], set()),
        ([ROME, call(city="Oslo", days=3)], [OSLO, ROME], {"whole_call", "argument:weather.days"}),
        ([OSLO, OSLO], [OSLO], {"tool_name", "whole_call"}),
        ([call()], [call()], set()),
        ([{"name": "weather", "arguments": "{city"}], [OSLO], {"whole_call", *ARGUMENTS}),
    ],
)
def test_tool_calls(given, wanted, wrong):
    assert lost(score_calls(given, wanted)) == wrong


def test_of_two_objects_only_the_fields_that_differ_are_shown():
    before = {"summary": "long " * 30, "customer": {"name": "Kim", "age": 4}, "urgent": True}
    after = before | {"customer": {"name": "Kim", "age": 5}, "urgent": False}
    assert differing(json.dumps(before), json.dumps(after, indent=1)) == (
        '{"customer": {"age": 4, …}, "urgent": true, …}',
        '{"customer": {"age": 5, …}, "urgent": false, …}',
    )


def test_excerpts_differ_wherever_the_difference_lies():
    dice = random.Random(0)
    for _ in range(300):
        before = "".join(dice.choices("ab ", k=dice.randrange(300)))
        at = dice.randint(0, len(before))
        after = dice.choice([before[:at] + "X" + before[at:], before + "X"])
        for pair in ((before, after), (json.dumps({"k": before}), json.dumps({"k": after}))):
            was, now = differing(*pair)
            assert "X" in now
            assert max(len(was), len(now)) <= 70
