"""Verdicts on fields, the bound on false alarms, thresholds, and the summary in Markdown."""

import json

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats

from engines.errors import UserError
from stepscope.features.evaluate import export, significance, summary
from stepscope.features.evaluate.gate import Gate
from stepscope.features.evaluate.requirements import requirement_of
from stepscope.features.evaluate.result import Result
from stepscope.features.evaluate.results import EvaluationView
from stepscope.features.evaluate.scores import SuiteScores
from stepscope.features.evaluate.terminal import print_summary
from stepscope.suites.items import OWNER, Item, parse_suite
from tests.stepscope.features.evaluate.made_up import asking, evaluated, gate

KINDS = ("billing", "refund")
WANTED = [{"kind": KINDS[n % 2], "urgent": n % 4 < 2, "order": n} for n in range(40)]
ITEMS = [
    Item(f"Mail {n}", (json.dumps(one),), category="Early" if n < 20 else "Late in life")
    for n, one in enumerate(WANTED)
]
SUMMARY = "The parcel came late and two of the cups in it were broken"


def replies(**wrong):
    """Each keyword is a field, with the items in which it is wrong."""
    other = {"kind": lambda kind: KINDS[kind == "billing"], "urgent": lambda one: not one, "order": str}
    return [
        json.dumps(one | {name: other[name](one[name]) for name, places in wrong.items() if n in places})
        for n, one in enumerate(WANTED)
    ]


def scores_of(evaluation, *thresholds):
    required = [requirement_of(text, evaluation) for text in thresholds]
    report = summary.summarise(evaluation, required=required)
    return SuiteScores(evaluation, report, Gate(evaluation, report, None))


@pytest.mark.long
def test_a_field_that_falls_fails_the_gate_while_the_whole_object_holds_level(capsys):
    evaluation = evaluated(ITEMS, replies(kind=range(12)), replies(urgent=range(12)))
    assert gate(evaluation) == ["m1 is clearly worse than m0 in the field urgent"]
    assert gate(evaluation, "kind", "correct") == []
    assert gate(evaluation, "urgent in late in life") == []
    assert gate(evaluation, "urgent in Early") == [
        "m1 is clearly worse than m0 in the field urgent, in Early"
    ]
    print_summary(summary.summarise(evaluation), None)
    printed = capsys.readouterr().out
    assert "70.0% worse" in printed
    assert """was '{"kind": "refund", "urgent": true, …}'""" in printed


def test_a_fall_that_luck_could_give_among_many_only_leans():
    churn = {"kind": range(20, 30), "order": range(30, 40)}, {"kind": range(30, 40), "order": range(10, 20)}
    evaluation = evaluated(ITEMS, replies(**churn[0]), replies(urgent=range(6), **churn[1]))
    change = summary.summarise(evaluation)["comparisons"][0]["changes"]["field:urgent"]
    assert (change["verdict"], change["leans"]) == ("no clear difference", "worse")
    assert change["p"] == pytest.approx(2 / 2**6)
    assert gate(evaluation) == []
    (doubt,) = Gate(evaluation, summary.summarise(evaluation), []).doubts
    assert doubt.startswith("m1 is perhaps worse than m0 in the field urgent")
    assert gate(evaluation, "urgent") == ["m1 is clearly worse than m0 in the field urgent"]


def test_false_alarms_do_not_add_up_over_fields_and_comparisons():
    random, alone, together = np.random.default_rng(0), 0, 0
    for _ in range(200):
        hits = (random.random((5, 8, 60)) < 0.7).astype(float)  # checkpoints, fields, items
        differences = np.diff(hits, axis=0).reshape(-1, 60)
        tests = [significance.paired_test(one, is_continuous=False) for one in differences]
        levels = significance.levels(tests, 0.05)
        alone += any(test.p <= 0.05 for test in tests)
        together += any(test.p <= levels[test] for test in tests)
    assert alone > 80
    assert together <= 10


def test_the_paired_tests_are_scipys():
    differences = np.random.default_rng(0).normal(0.3, 1, 25)
    found = significance.paired_test(differences, is_continuous=True)
    assert found.p == pytest.approx(stats.ttest_1samp(differences, 0).pvalue)
    found = significance.paired_test(np.array([1.0] * 9 + [-1] * 2 + [0] * 9), is_continuous=False)
    assert found.p == pytest.approx(stats.binomtest(9, 11).pvalue)
    assert significance.paired_test(np.array([0.5, 0.5, 0.49]), is_continuous=False).p == 0.25


def test_fields_that_hardly_changed_cost_the_others_nothing():
    differences = [np.eye(40)[n] for n in range(30)] + [np.array([1.0] * 6 + [0] * 34)]
    tests = [significance.paired_test(one, is_continuous=False) for one in differences]
    assert significance.levels(tests, 0.05)[tests[-1]] == 0.05


def test_a_field_of_free_text_does_not_pass_a_gate_by_being_undecided():
    wanted, reworded = (json.dumps({"urgent": True, "summary": text}) for text in (SUMMARY, "Cups broke"))
    evaluation = evaluated(asking(*[wanted] * 20), [wanted] * 20, [reworded] * 20)
    assert gate(evaluation, "urgent") == []
    with pytest.raises(UserError, match="right in the field summary, and those could hide"):
        gate(evaluation, "summary")


@pytest.fixture(scope="module")
def tickets():
    """In the later one, 4 of 20 `billing` are `refund`, one `refund` is no JSON, and 2 more have `urgent` wrong."""
    return evaluated(ITEMS, replies(), [*replies(kind=(0, 2, 4, 6), urgent=(1, 3))[:-1], "Sorry"])


@pytest.mark.long
@pytest.mark.parametrize(
    ("threshold", "value", "met"),
    [
        ("urgent >= 92.5%", 37 / 40, True),
        ("field:urgent>0.925", 37 / 40, False),
        ("urgent in early ≥ .95", 18 / 20, False),
        ("correct in Late in life >= 95%", 19 / 20, True),
        ("valid_json >= 100%", 39 / 40, False),
        ("whole_json < 83%", 33 / 40, True),
        ("outside_set:kind <= 0", 1 / 40, False),
        ("recall:billing >= 0.8", 16 / 20, True),
        ("precision:kind=refund >= 0.9", 19 / 23, False),
        ("macro_f1:kind > 0.88", (32 / 36 + 38 / 43) / 2, True),
    ],
)
def test_a_threshold_holds_the_last_checkpoint(tickets, threshold, value, met):
    scores = scores_of(tickets, threshold)
    (checked,) = scores.report["requirements"]
    assert (checked["model"], checked["value"]) == ("m1", pytest.approx(value))
    assert (checked["met"], scores.passed, not scores.unmet) == (met, met, met)


@pytest.mark.parametrize(
    ("threshold", "cause"),
    [
        ("urgnet >= 0.9", "Did you mean 'urgent'"),
        ("urgent in Erly >= 0.9", "no category called 'Erly'. Did you mean 'Early'"),
        ("macro_f1 >= 0.9", "could mean macro_f1:kind, macro_f1:urgent"),
        ("recall:kind=fraud >= 0.9", "There is no metric"),
        ("urgent", "In a shell it needs those quotes"),
        ("urgent >= nan", "not a threshold"),
        ("urgent >= 90", "like 0.9 or 90%"),
        ("length < 50%", "without %"),
        ("outside_set:kind <= 1", "Every model meets"),
        ("choice_accuracy >= 0.5", "measured on none of the items"),
        ("bits_per_byte < 2", "measured on none of the items"),
    ],
)
def test_a_threshold_that_is_mistyped_or_unmeasured_is_an_error(tickets, threshold, cause):
    with pytest.raises(UserError, match=cause):
        scores_of(tickets, threshold).gate.refuse_unexamined()


@pytest.mark.parametrize(("bound", "met"), [(0.5, True), (0.7, None), (0.9, False)])
def test_undecided_replies_count_neither_for_a_threshold_nor_against_it(bound, met):
    said = ["spam"] * 5 + ["I think the mail is spam while ham fits too."] * 3 + ["ham"] * 2 + ["ham"] * 10
    evaluation = evaluated(asking(*["spam"] * 10, *["ham"] * 10), said)
    report = scores_of(evaluation, f"recall:spam >= {bound}", f"correct >= {(1 + bound) / 2}").report
    assert report["checkpoints"][0]["graded"]["undecided"] == 3
    assert [one["met"] for one in report["requirements"]] == [met, met]


def test_a_cell_of_the_matrix_gives_its_items_in_every_export(tickets):
    scores = scores_of(tickets)
    assert scores.confusion("kind").values.tolist() == [[16, 4, 0], [0, 19, 1]]
    assert [row["item"] for row in scores.cell("billing", "refund", "kind")] == [1, 3, 5, 7]
    (outside,) = scores.cell("refund", None, "kind")
    assert (outside["reply"], outside["wanted:kind"], outside["given:kind"]) == ("Sorry", "refund", None)
    assert scores.to_list()[1]["outside_set:kind"] == 1 / 40
    values = {row["metric"]: row["value"] for row in export.score_rows(scores.report) if not row["category"]}
    assert (values["field:urgent"], values["recall:kind=billing"]) == (37 / 40, 0.8)
    assert "- `refund` for `billing`: items 1, 3, 5, 7" in scores.to_markdown()


def test_a_suites_and_a_models_text_stay_text_in_markdown_and_in_csv_headings():
    attack = "`|<img src=x>\n# [a](b) **b** ;=1+1 {0}"
    wanted = [json.dumps({attack: f"<{tag}>|`"}) for tag in "ab" * 8]
    items = [Item(f"{attack}{n}", (one,), category=attack[: 12 + n % 2]) for n, one in enumerate(wanted)]
    evaluation = evaluated(items, wanted, [json.dumps({attack: attack})] * 16)
    report = summary.summarise(evaluation)
    written = SuiteScores(evaluation, report, Gate(evaluation, report, [])).to_markdown()
    html = MarkdownIt("commonmark").enable("table").render(written)
    assert "The gate failed" in html
    assert "<h3>Worse from m0 to m1: 16 of the items</h3>" in html
    assert not any(tag in html for tag in ("<img", "<a", "<b>", "<h1", "<strong>b"))
    assert b";" not in EvaluationView(evaluation, "").file("items").splitlines()[0]


def test_tool_calls_are_scored_shown_and_gated_as_fields_are():
    def call(city):
        return {"name": "weather", "arguments": {"city": city, "days": 2}}

    def row(n):
        calls = [{"type": "function", "function": call(f"Town {n}")}]
        answer = {"tool_calls": calls} if n < 12 else {"content": "Hello."}
        messages = [{"role": "user", "content": f"Ask {n}"}, {"role": "assistant", **answer}]
        return json.dumps(
            {"messages": messages, "tools": [{"type": "function", "function": {"name": "weather"}}]}
        )

    items = parse_suite("\n".join(map(row, range(16))).encode(), "s.jsonl", OWNER).items
    right = [Result(reply="", calls=[call(f"Town {n}")]) for n in range(12)] + [
        Result(reply="Hello.", calls=[])
    ] * 4
    later = [Result(reply="", calls=[call("Oslo")])] * 10 + right[10:]
    later[11] = Result(reply="<tool_call>{", calls=[], is_call_broken=True)
    later[12] = Result(reply="Hello.", calls=[call("Oslo")])
    evaluation = evaluated(items, right, later)
    scores = scores_of(evaluation)
    before, after = scores.to_list()
    assert (before["correct"], after["correct"]) == (1, 4 / 16)
    assert (after["tool_use"], after["tool_name"], after["whole_call"]) == (15 / 16, 11 / 12, 1 / 12)
    assert (after["argument:weather.city"], after["argument:weather.days"]) == (1 / 12, 11 / 12)
    assert "valid_json" not in after
    assert scores.confusion().values.tolist() == [[3, 1, 0], [0, 11, 1]]
    assert '{"arguments": {"city": "Oslo", …}, …}' in scores.to_markdown()
    assert gate(evaluation, "weather.city", "tool_name") == [
        "m1 is clearly worse than m0 in the argument weather.city"
    ]

    unread = evaluated(items, [Result(reply="weather(city='Oslo')")] * 16)
    with pytest.raises(UserError, match="cannot decide 12 of the replies"):
        scores_of(unread, "tool_name >= 90%").gate.refuse_unexamined()
