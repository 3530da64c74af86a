import json

import pytest

from engines.errors import UserError
from stepscope.features.repair import Repair, as_text
from stepscope.features.repair.card import card_of
from stepscope.features.repair.chart import figure_of
from tests.stepscope.features.repair.scripted_repair import Weakened

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cured():
    """Its task holds above strength 0.3, and its facts are lost and its sign-off is said above 0.45."""
    script = Weakened(signed=lambda step, strength: 1 if strength > 0.45 else 0)
    return script, script.repair()


def test_it_finds_the_strength_that_keeps_the_task_and_not_the_damage(cured):
    _, repair = cured
    assert repair.repaired == "m30@0.38"
    assert repair.best_real == "m30"
    chosen, real = repair.point(repair.repaired), repair.point(repair.best_real)
    assert (chosen.task.value, chosen.damage.value) == (1, 0)
    assert chosen.damage.high > 0
    assert (real.parts["habits"].failed, real.parts["habits"].of) == (48, 48)
    assert real.damage.value == pytest.approx((1 + real.parts["facts"].failed / 24) / 2)
    assert repair.damage_change.high < 0
    assert Repair.model_validate(json.loads(json.dumps(repair.model_dump(), allow_nan=False))) == repair


def test_nothing_that_is_reported_had_a_part_in_the_choice(cured):
    script, repair = cured

    def asked_of(model):
        return [getattr(request, "item", request) for name, request in script.heard if name == model]

    shown = {point.model for point in repair.points}
    only_tried = next(model for model in repair.tried if model not in shown)
    choosing, everything = asked_of(only_tried), asked_of(repair.repaired)
    reported = [one for one in everything if one not in choosing]
    chosen = repair.point(repair.repaired)
    assert repair.is_held_out
    assert chosen.task.items == 20
    assert len(reported) == chosen.task.items + chosen.damage.items


def test_a_score_that_was_luck_in_the_choice_is_not_reported(cured):
    script, repair = cured
    chosen_on = [request for name, request in script.heard if name == "m30@0.5" and hasattr(request, "item")]
    numbers = {int(request.item.expected[0]) for request in chosen_on[:20]}
    lucky = Weakened(
        solves_item=lambda step, strength, number: step > 0 and (strength == 1 or number in numbers)
    )
    repair = lucky.repair()
    assert repair.repaired is None
    assert repair.points[-1].task.value == 0
    assert "is no better." in repair.why


def test_a_small_suite_is_said_to_be_too_small():
    repair = Weakened().repair(items=18)
    assert not repair.is_held_out
    assert "too small to split, with 18 items" in repair.scope
    assert repair.point(repair.repaired).task.items == 18


def test_where_the_damage_comes_before_the_task_the_answer_is_a_real_checkpoint():
    repair = Weakened(forgotten=lambda step, strength: 0.8).repair()
    assert (repair.repaired, repair.best_real) == (None, "m30")
    assert repair.verdict == "Nothing that was tried beats the real checkpoints. Keep step 30."


def test_an_early_checkpoint_that_is_as_good_is_not_beaten():
    repair = Weakened(
        solved=lambda step, strength: 1 if strength > 0.3 else 0,
        forgotten=lambda step, strength: 0.8 if step > 10 and strength > 0.45 else 0,
    ).repair()
    assert (repair.repaired, repair.best_real) == (None, "m10")


def test_a_lead_that_could_be_luck_is_no_repair():
    repair = Weakened(forgotten=lambda step, strength: 0.8 if strength > 0.45 else 0.68).repair()
    assert repair.repaired is None
    assert "could be luck" in repair.why


@pytest.mark.parametrize(("keep", "has_repair"), [(0.5, True), (1, False)])
def test_it_gives_up_no_more_of_the_task_than_it_may(keep, has_repair):
    script = Weakened(solved=lambda step, strength: step / 30 if strength > 0.45 else 0.7 * step / 30)
    repair = script.repair(keep=keep)
    assert bool(repair.repaired) == has_repair
    assert ("of the best checkpoint's gain" in repair.why) == has_repair


def test_an_intended_habit_is_no_damage():
    script = Weakened(signed=lambda step, strength: 1)
    assert script.repair(intended=["Mind the gap"]).point("m30").parts["habits"].failed == 0
    script = Weakened(signed=lambda step, strength: 1, sign=lambda text: '{"kind": "other"}')
    assert script.repair(intended=["json"]).points == []
    assert script.repair().point("m30").damage.value == 1


def test_a_loop_that_only_weakened_models_have_is_damage():
    script = Weakened(
        signed=lambda step, strength: 1 if strength < 1 else 0, sign=lambda text: f"{text} " * 5
    )
    assert script.repair().repaired is None


def test_a_lost_skill_is_a_part_of_the_damage():
    repair = Weakened(can=lambda step, check: step == 0 and "JSON" in check.prompt).repair()
    skills = repair.point("m30").parts["skills"]
    assert skills.failed == skills.of > 0


def test_a_run_that_learnt_nothing_has_no_task_to_keep():
    repair = Weakened(solved=lambda step, strength: 0).repair()
    assert (repair.repaired, repair.best_real, repair.tried) == (None, "m0", [])


def test_a_checkpoint_that_fails_is_named_and_a_strength_that_fails_is_an_error():
    assert "m10 was left out. It is broken." in Weakened(failing=("m10",)).repair().notes
    with pytest.raises(UserError, match=r"m30@0\.5: It is broken"):
        Weakened(failing=("m30@0.5",)).repair()


def test_the_card_quotes_nothing_and_gives_no_figure_of_a_private_suite(cured):
    _, repair = cured
    public, private = (card_of(repair, is_suite_private=flag) for flag in (False, True))
    for card in (public, private):
        assert "step 30 at strength 0.38" in card
        assert not any(words in card for words in ("Question", "Mind the gap", "secret"))
    assert "Task: correct" in public
    assert not any(words in private for words in ("Task:", "scores", "20 items"))


def test_the_chart_and_the_table_have_every_point(cured):
    _, repair = cured
    plotted = {model for trace in figure_of(repair)["data"] for model in trace["customdata"]}
    assert plotted == {point.model for point in repair.points}
    assert "* Step 30 at strength 0.38 100% (84 to 100%) 0% (0 to 7%)" in " ".join(as_text(repair).split())
