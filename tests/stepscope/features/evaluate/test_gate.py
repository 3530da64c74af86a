"""Graded replies in a summary, and at a gate, which passes only if it looked and found nothing."""

import json

import pytest

from engines.errors import UserError
from stepscope.features.evaluate import export, summary
from stepscope.features.evaluate.result import Result
from stepscope.features.evaluate.terminal import print_summary
from tests.stepscope.features.evaluate.made_up import asking, evaluated, gate
from tests.stepscope.features.evaluate.running import finish
from tests.support.model_standin import ModelStandin, chunk

FACT = "Dogs are not allowed on board."
LONG = "The crossing is calm in summer, and most people stay on deck to watch the gulls."
RIGHT, WRONG, UNDECIDED = FACT, "Dogs are allowed on board.", "Pets have to stay ashore."


def test_opposite_labels_are_all_wrong_and_fail_the_gate():
    labels = ["toxic", "urgent", "hate", "fraud", "相关", "合格", "正常", "urgente", "dringend"]
    denials = ["non-", "non ", "no ", "non-", "不", "不", "非", "no ", "nicht "]
    evaluation = evaluated(asking(*labels), labels, map(str.__add__, denials, labels))
    report = summary.summarise(evaluation)
    assert [one["scores"]["correct"]["value"] for one in report["checkpoints"]] == [1, 0]
    assert [one["graded"]["undecided"] for one in report["checkpoints"]] == [0, 0]
    assert gate(evaluation) == ["m1 is clearly worse than m0 in correct"]


def test_every_output_says_how_replies_were_graded_and_counts_the_undecided(capsys):
    items = asking('{"open": true}', "SELECT a FROM b", "19", FACT)
    evaluation = evaluated(items, ['{"OPEN": TRUE}', "select a\nfrom b;", "It is 19.", UNDECIDED])
    report = summary.summarise(evaluation)
    (checkpoint,) = report["checkpoints"]
    kinds = {"json": 1, "code": 1, "number": 1, "prose": 1}
    assert checkpoint["graded"] == {"as": kinds, "right": 2, "wrong": 1, "undecided": 1}
    assert checkpoint["scores"]["correct"]["value"] == pytest.approx(2 / 3)
    assert checkpoint["scores"]["exact_match"]["value"] == 0
    assert next(export.score_rows(report))["undecided"] == 1
    assert [(row["graded_as"], row["verdict"], row["correct"]) for row in export.item_rows(evaluation)] == [
        ("json", "wrong", 0),
        ("code", "right", 1),
        ("number", "right", 1),
        ("prose", "undecided", None),
    ]
    print_summary(report, None)
    printed = capsys.readouterr().out
    assert "of 3, and 1 undecided" in printed
    assert "1 as JSON, 1 as code, 1 as a number, 1 as prose" in printed


def test_a_verdict_that_came_with_a_result_is_not_trusted():
    evaluation = evaluated(asking("toxic"), [Result(reply="non-toxic", found=True, exact=True)])
    (result,) = evaluation.checkpoints[0].results.values()
    assert (result.found, result.exact) == (False, False)


def test_replies_that_end_inside_their_thought_are_wrong_and_said_to_be():
    (checkpoint,) = summary.summarise(
        evaluated(
            asking(FACT, FACT), [Result(reply="", thought=FACT, ended=ended) for ended in (True, False)]
        )
    )["checkpoints"]
    assert (checkpoint["graded"]["wrong"], checkpoint["graded"]["undecided"]) == (1, 1)
    assert checkpoint["notes"][0].startswith("1 of the replies ended inside their thought")


def test_a_change_is_that_of_the_two_scores_beside_it():
    def checkpoint(short_bits, long_bits, replies):
        short = [Result(reply=reply, bits=short_bits, size=30) for reply in replies]
        return short + [Result(reply=LONG, bits=long_bits + n, size=80) for n in range(6)]

    evaluation = evaluated(
        asking(*[FACT] * 6, *[LONG] * 6),
        checkpoint(90, 40, [RIGHT, RIGHT, WRONG, WRONG, UNDECIDED, RIGHT]),
        checkpoint(20, 50, [RIGHT, RIGHT, UNDECIDED, UNDECIDED, RIGHT, WRONG]),
    )
    report = summary.summarise(evaluation)
    before, after = (one["scores"] for one in report["checkpoints"])
    changes = report["comparisons"][0]["changes"]
    for name, change in changes.items():
        assert change["change"] == pytest.approx(after[name]["value"] - before[name]["value"])
    assert changes["bits_per_byte"]["change"] < 0
    assert not changes["bits_per_byte"]["judged"]
    assert gate(evaluation, "bits_per_byte") == ["m1 is clearly worse than m0 in long bits per byte"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([RIGHT] * 20, [UNDECIDED] * 20),
        ([RIGHT] * 20, [RIGHT] * 10 + [UNDECIDED] * 10),
        ([UNDECIDED] * 20, ["The weather is fine."] * 20),
        ([RIGHT] * 16 + [WRONG] * 20, [RIGHT] * 8 + [WRONG] * 8 + [UNDECIDED] * 20),
    ],
)
def test_a_gate_does_not_pass_because_replies_are_undecided(before, after):
    with pytest.raises(UserError, match="could hide a regression"):
        gate(evaluated(asking(*[FACT] * len(before)), before, after))


def test_a_few_undecided_replies_do_not_stop_a_gate():
    assert gate(evaluated(asking(*[FACT] * 20), [RIGHT] * 20, [RIGHT] * 18 + [UNDECIDED] * 2)) == []


def test_long_answers_that_no_rule_can_grade_are_judged_by_their_bits():
    before, after = (
        [Result(reply=reply, bits=40, size=80)] * 12 for reply in ("Ships sail.", "Boats float.")
    )
    evaluation = evaluated(asking(*[LONG] * 12), before, after)
    assert gate(evaluation) == []
    with pytest.raises(UserError, match="cannot judge"):
        gate(evaluation, "correct")


@pytest.mark.parametrize(
    ("items", "named", "cause"),
    [
        (3, (), "too few items count in correct"),
        (20, ("correct", "choice_accuracy"), "choice_accuracy was measured on none"),
        (20, ("correct", "bits_per_byte"), "short answers do not count"),
        (20, ("length",), "neither better nor worse"),
    ],
)
def test_a_gate_that_could_not_have_failed_does_not_pass(items, named, cause):
    results = [Result(reply=RIGHT, bits=9, size=30, length=8)] * items
    with pytest.raises(UserError, match=cause):
        gate(evaluated(asking(*[FACT] * items), results, results), *named)


def test_a_fall_by_degrees_fails_the_gate():
    checkpoints = [[WRONG] * lost + [RIGHT] * (30 - lost) for lost in (0, 3, 6, 9)]
    assert gate(evaluated(asking(*[FACT] * 30), *checkpoints)) == ["m3 is clearly worse than m0 in correct"]


@pytest.mark.slow
def test_a_gate_on_remote_checkpoints_goes_by_what_it_could_measure(tmp_path):
    facts = [{"prompt": f"Post {n}", "expected": "toxic"} for n in range(9)]
    choice = {"prompt": "Pick", "choices": ["x", "y"], "expected": "x"}
    with ModelStandin([chunk("toxic", "stop")]) as good, ModelStandin([chunk("non-toxic", "stop")]) as bad:
        checkpoints = [
            {"id": name, "source": f"{server.url}/v1", "remote": "openai", "kind": "chat"}
            for name, server in (("good", good), ("same", good), ("bad", bad))
        ]
        registry = {"version": 1, "runs": [{"id": "r", "checkpoints": checkpoints}]}
        (tmp_path / "registry.yaml").write_text(json.dumps(registry))

        def run(model, rows):
            (tmp_path / "s.json").write_text(json.dumps(rows))
            files = ("--registry", tmp_path / "registry.yaml", "--suite", tmp_path / "s.json")
            return finish(tmp_path, "good", model, *files, "--fail-on-regression")

        assert run("same", facts)[0] == 0
        assert run("bad", facts)[0] == 1
        status, _, said = run("same", [*facts, choice])
    assert status == 2
    assert "1 of the 10 items were not measured" in said
