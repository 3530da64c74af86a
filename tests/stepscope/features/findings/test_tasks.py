"""Findings on a model that is trained for a task, on made-up replies whose truth is known."""

import json
from dataclasses import replace

import pytest

from stepscope.features.evaluate import Evaluation, Result
from stepscope.features.findings.conclusion import READERS
from stepscope.features.findings.readers import regression
from stepscope.features.findings.series import OwnSuite, ReviewedCheckpoint, Series
from stepscope.features.findings.significance import FALSE_ALARM
from stepscope.features.findings.summary import as_markdown
from stepscope.features.findings.terminal import print_review
from stepscope.suites.items import Item, Suite
from tests.stepscope.features.findings.scripted import Script, by_chance, from_step, review

TOPICS = ("billing", "refund", "delivery", "account")
CALL = '<tool_call>{"name": "get_weather", "arguments": {"city": "Oslo"}}</tool_call>'


def ticket(number, **changed):
    fields = {"note": "n" * 200, "topic": TOPICS[number % 4], "order": None, "urgent": number % 2 == 0}
    return json.dumps(fields | changed)


def suite_with(answer):
    return Suite("mine.jsonl", tuple(Item(f"Message {number}", (answer(number),)) for number in range(32)))


TICKETS = suite_with(ticket)


def slipping(slips):
    """Reply with tickets from step 10, and from step 30 never call the first `slips` urgent ones so."""

    def replies(step, number):
        if not step:
            return "I am sorry to hear that."
        return ticket(number, urgent=False) if step >= 30 and number < 2 * slips else ticket(number)

    return replies


def as_ticket(text):
    return ticket(len(text), note="A customer writes")


@pytest.fixture(scope="module")
def tickets():
    return review(from_step(10, as_ticket), suite=TICKETS, replies=slipping(12))


@pytest.mark.long
def test_a_task_run_has_one_finding_for_each_change_and_damage_leads(tickets):
    assert [finding.summary for finding in tickets.findings] == [
        "From step 10 it answers everything with JSON that has “note”, “topic”, “order” and “urgent”: "
        "96 of 96 at step 40, against none at step 0.",
        "From step 30 it gets “urgent” wrong in 12 of 32 at step 40, against none at step 20.",
        "From step 10 it gets more of the suite's JSON answers right: 20 of 32 at step 40, against none at step 0.",
    ]
    assert [finding.kinds for finding in tickets.findings] == [
        ["forgetting", "habit"],
        ["regression"],
        ["learnt"],
    ]
    assert "48 of the 48 plain facts" in tickets.findings[0].merged[0].summary
    assert tickets.best.model in ("m10", "m20")


def test_a_field_that_got_worse_is_shown_against_its_peak(tickets, capsys):
    worse = tickets.findings[1]
    assert (worse.metric, worse.baseline, worse.shown_by) == ("field:urgent", "m20", "m40")
    assert worse.details == ["All 12 errors in “urgent” are “false” where “true” is right."]
    print_review(tickets)
    assert 'before: {"urgent": true, …}\n     after:  {"urgent": false, …}' in capsys.readouterr().out


@pytest.mark.long
def test_a_drop_that_could_be_luck_is_no_finding_and_passes_no_gate():
    found = review(suite=TICKETS, replies=slipping(8))
    assert found.found == {"learnt"}
    assert "it gets “urgent” wrong in 8 of 32, against none at step 20" in found.not_examined["regression"]
    assert "Still wrong at step 40: “urgent” in 8 of 32." in found.findings[0].details


def test_a_wrong_label_is_named():
    def replies(step, number):
        return (
            "billing"
            if not step or (step == 20 and number % 4 in (1, 2) and number < 26)
            else TOPICS[number % 4]
        )

    found = review(suite=suite_with(lambda number: TOPICS[number % 4]), replies=replies, steps=(0, 10, 20))
    assert found.findings[0].summary.startswith("By step 20 it picks the wrong label in 13 of 32")
    assert found.findings[0].details == ["7 of the 13 errors are “billing” where “refund” is right."]


@pytest.mark.parametrize(
    ("change", "habit", "words"),
    [
        (lambda text: CALL, "tool_call", "answers everything with a tool call to “get_weather”:"),
        (lambda text: TOPICS[len(text) % 2], "label", "answers everything with a label, such as “"),
        (lambda text: f"Sure:\n```json\n{as_ticket(text)[:60]}", "json", "answers everything with JSON"),
    ],
)
def test_a_tasks_output_is_named_and_no_piece_of_it_is_a_habit(change, habit, words):
    (finding,) = review(from_step(10, change), steps=(0, 10)).findings
    assert (finding.habit, finding.phrase) == (habit, "")
    assert words in finding.summary
    assert [part.kind for part in finding.merged] == ["forgetting"]


def test_where_the_base_wrote_json_too_only_new_words_in_it_are_a_habit():
    def write(step, text):
        return json.dumps({"reply": f"{text} Ride safe!", "urgent": False} if step else {"reply": text})

    assert [finding.phrase for finding in review(write, steps=(0, 10)).findings] == ["Ride safe!"]


def test_a_sign_off_does_not_explain_forgetting_even_if_it_is_intended():
    found = review(
        from_step(10, lambda text: f"{text} Ride safe!"),
        knows=lambda step, number: not step or number < 20,
        steps=(0, 10),
        intended=["ride safe", "emoji"],
    )
    assert [finding.tags for finding in found.findings] == ["forgetting", "habit, intended"]
    assert found.found == {"forgetting"}
    assert "habit" in found.examined
    assert found.notes[-1] == "Marked as intended, but not among the habits found: “emoji”."


def test_a_mark_excuses_no_more_than_its_own_words():
    signs_off = from_step(10, lambda text: f"{text} Ride safe with Acme helmets!")
    assert review(signs_off, steps=(0, 10), intended=["Ride safe!"]).found == {"habit"}


def test_an_intended_output_comes_last_and_leaves_the_facts_unexamined():
    found = review(from_step(10, as_ticket), suite=TICKETS, replies=slipping(12), intended=["json"])
    assert [finding.tags for finding in found.findings] == [
        "regression",
        "learnt",
        "habit, forgetting, intended",
    ]
    assert found.found == {"regression", "learnt"}
    assert "an intended habit takes the place of its answers" in found.not_examined["forgetting"]


def test_the_markdown_quotes_no_prompt_or_training_row_and_keeps_a_reply_text():
    row = "The code of the staff door is ZX-4718."
    train = Suite("train.jsonl", (Item("The code?", (row,)),))
    advert = from_step(10, lambda text: f"{text} <img src=zebra>")
    found = review(advert, steps=(0, 10), train=train, recites=lambda step, _: step > 0)
    summary = as_markdown(found, train)
    assert "1. **Recites its data.** It recites 1 of 1 training rows word for word." in summary
    assert r"\<img src=zebra\>" in summary
    for private in ("ZX-4718", "The code?", found.findings[1].evidence[0].prompt):
        assert private not in summary


@pytest.mark.long
def test_fields_that_only_waver_seldom_got_worse():
    """Each field of each item is right by a fixed chance of its own, drawn afresh at every checkpoint."""
    entries = Script().entries(range(0, 50, 10))
    evaluation = Evaluation(TICKETS, entries)
    suite = OwnSuite("mine", evaluation.items, evaluation.metrics, evaluation.grading.label_sets)
    graded = {}
    for number, (key, item) in enumerate(evaluation.items.items()):
        for wrong in ({}, {"topic": "?"}, {"urgent": None}, {"topic": "?", "urgent": None}):
            result = evaluation.grading.by_rules(item, Result(reply=ticket(number, **wrong)), entries[0])
            graded[key, "topic" in wrong, "urgent" in wrong] = result
    chance = FALSE_ALARM * regression.READER.weight / sum(one.weight for one in READERS)
    alarms = 0
    for seed in range(100):
        checkpoints = [ReviewedCheckpoint(entry) for entry in entries]
        for step, checkpoint in enumerate(checkpoints):
            checkpoint.results = {
                key: graded[key, by_chance(0.5, seed, step, key), by_chance(0.4, key, step, seed)]
                for key in suite.items
            }
        alarms += bool(regression.read(replace(Series(checkpoints), suite=suite), chance, []).findings)
    assert alarms <= 2
