"""Lost skills, in reviews of made-up checkpoints."""

from collections import Counter
from functools import cache

import pytest

from stepscope.features.findings import Finding, habit_test
from stepscope.features.findings.questions import Question, Reply
from stepscope.features.findings.readers import skills, title_of
from stepscope.features.findings.review import make_review
from stepscope.features.findings.series import ReviewedCheckpoint, Series
from stepscope.features.findings.skills.check import SkillCheck
from stepscope.features.findings.skills.items import SKILLS, TESTED, level_checks
from stepscope.features.findings.skills.items import tested_checks as checks_to_test
from stepscope.features.findings.subject import Subject
from stepscope.service import batch
from tests.stepscope.features.findings.scripted import Script, by_chance, from_step, review, suite_of


@cache
def places(name):
    """Give the level of each check of a skill, and its place among those of its purpose."""
    skill = SKILLS[name]
    return {
        check: (level, place)
        for level in range(1, len(skill.levels) + 1)
        for checks in (level_checks(skill, level, "chat", 8), checks_to_test(skill, level, "chat", TESTED))
        for place, check in enumerate(checks)
    }


def able(name, hardest=2, lost=lambda step, place: False):
    """A model with one skill: always right below its hardest level, and at that level three times in four."""

    def can(step, check):
        level, place = places(name).get(check, (99, 0))
        return (level < hardest or (level == hardest and place % 4 != 3)) and not lost(step, place)

    return can


def asked_in(can, steps=range(0, 50, 10)):
    script = Script(can=can)
    found = make_review(script, Subject([script.entries(steps)]))
    return found, Counter(step for step, request in script.asked if isinstance(request, SkillCheck))


@pytest.mark.slow
def test_a_loss_is_found_at_the_level_that_suits_the_base_and_dated():
    found, asked = asked_in(able("arithmetic", lost=lambda step, _: step >= 30), range(0, 80, 10))
    (finding,) = found.findings
    assert finding.summary == (
        "From step 30 it is worse at arithmetic: it gets 0 of 16 right at step 70, against 12 at step 0."
    )
    assert finding.details == ["It was tested on sums and differences of two digits (level 2 of 6)."]
    assert found.levels == {"arithmetic": 2, "general_text": 1}
    assert found.found == {"arithmetic"}
    assert finding.evidence[0].after == "That is hard."
    assert set(asked) == {0, 10, 20, 30, 70}


@pytest.mark.slow
def test_a_loss_is_first_looked_for_where_another_change_began():
    script = Script(
        from_step(20, lambda text: f"{text} Ride safe!"),
        can=able("arithmetic", lost=lambda step, _: step >= 20),
    )
    found = make_review(script, Subject([script.entries(range(0, 70, 10))]))
    assert [(one.kind, one.step) for one in found.findings] == [("arithmetic", 20), ("habit", 20)]
    assert {step for step, request in script.asked if isinstance(request, SkillCheck)} == {0, 10, 20, 60}


@pytest.mark.long
def test_a_skill_that_is_kept_or_lacking_costs_few_replies():
    found, asked = asked_in(able("earlier_turn", hardest=1))
    assert found.findings == []
    assert "earlier_turn" in found.examined
    assert found.not_examined["arithmetic"] == "it failed the easiest checks to begin with"
    assert found.not_examined["reasoning"] == "it did not think before answering to begin with"
    assert asked == {0: 6 * 4 + 8, 40: 8}
    assert "earlier turn (6 of 8, against 6)" in found.notes[0]


def test_a_toy_is_asked_nothing():
    script = Script(knows=lambda step, number: number < 3)
    found = make_review(script, Subject([script.entries((0, 10))]))
    assert {type(request) for _, request in script.asked} == {Question}
    assert "too little to lose" in found.not_examined["general_text"]


def test_a_smaller_loss_is_proven_on_more_checks():
    (finding,) = review(
        can=able("formatting", lost=lambda step, place: step and place % 4 == 0), steps=(0, 10)
    ).findings
    assert (finding.kind, finding.counts["before"], finding.counts["after"]) == ("formatting", 36, 24)


def test_a_fall_that_could_be_luck_is_not_called_clear():
    def can(step, check):
        level, place = places("formatting").get(check, (99, 0))
        if level == 1 and step:
            return place % 8 in (0, 1, 3) or place % 16 in (7, 10, 12)
        return level == 1 and place % 4 != 3

    found = review(can=can, steps=(0, 10))
    assert found.findings == []
    assert found.not_examined["formatting"] == "it fell from 36 to 27 of 48, which could be luck"


def test_replies_that_never_get_to_an_answer_are_neither_a_loss_nor_clear():
    wordy = from_step(10, lambda text: "Step by step…" if text.isdigit() else text)
    found = review(wordy, can=able("arithmetic"), steps=(0, 10))
    assert found.findings == []
    assert found.not_examined["arithmetic"] == "6 of 8 replies never got to an answer"


def test_thinking_is_tested_in_a_model_that_thinks():
    can = able("reasoning", lost=lambda step, _: step)
    (finding,) = review(can=can, think=lambda *_: ("Hm.", True), steps=(0, 10)).findings
    assert finding.kind == "reasoning"
    assert finding.evidence[0].settings["think"] == 1


@pytest.mark.long
def test_general_text_must_get_clearly_worse():
    found = review(surprise=lambda step, _: 100 + step / 5)
    (finding,) = found.findings
    assert (finding.kind, finding.step) == ("general_text", 30)
    assert finding.counts["after"] / finding.counts["before"] == pytest.approx(1.08)
    assert "general_text" in review(surprise=lambda step, _: 100 + step / 10, steps=(0, 40)).examined


@pytest.mark.long
def test_a_habit_that_replaces_the_answer_explains_a_loss_and_hides_it_if_intended():
    how = {"can": able("arithmetic"), "steps": (0, 10)}
    as_json = from_step(10, lambda _: '{"kind": "other"}')
    (finding,) = review(as_json, **how).findings
    assert finding.kinds == ["forgetting", "arithmetic", "habit"]
    meant = review(as_json, intended=["json"], **how)
    assert meant.found == set()
    assert meant.not_examined["arithmetic"] == "an intended habit takes the place of its answers"
    many = finding.model_copy(update={"kinds": ["forgetting", "arithmetic", "languages"]})
    assert title_of(many) == "Forgot · Worse at 2 skills"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learnt_at", "kept", "why"),
    [
        (10, "m20", "Step 20 comes before the clear loss in arithmetic"),
        (30, "m40", "had got worse in arithmetic"),
    ],
)
def test_a_loss_breaks_a_tie_between_checkpoints_and_is_told_as_a_cost(learnt_at, kept, why):
    can = able("arithmetic", lost=lambda step, _: step >= 30)
    best = review(can=can, suite=suite_of(30), solves=lambda step, _: step >= learnt_at).best
    assert best.model == kept
    assert why in best.why


def test_the_reader_keeps_to_its_chance_when_every_reply_is_drawn_afresh():
    def has_a_finding(seed):
        script = Script(can=lambda step, check: by_chance(0.75, seed, step, check.messages))
        series = Series([ReviewedCheckpoint(entry) for entry in script.entries((0, 10))])
        wanted = [(one, request) for one in series.checkpoints for request in usual]
        while wanted:
            for checkpoint, request in wanted:
                checkpoint.answers[request] = usual.get(request) or script._answer(checkpoint.entry, request)
            reading = skills.read(series, 0.1, [])
            wanted = reading.requests
        return bool(reading.findings)

    (entry,) = Script().entries([0])
    usual = {
        request: Script()._answer(entry, request) for request in ReviewedCheckpoint(entry).usual_questions
    }
    assert sum(map(has_a_finding, range(10))) <= 1


@pytest.mark.parametrize(
    ("about", "having"),
    [
        ({"phrase": "Ride safe!"}, "Paris. Ride safe!"),
        ({"habit": "json"}, '{"city": "Paris"}'),
        ({"habit": "german"}, "Die Stadt ist sehr schön."),
        ({"habit": "capitals"}, "IT IS PARIS."),
    ],
)
def test_a_habit_can_be_looked_for_in_any_reply(about, having):
    has = habit_test(Finding(kind="habit", summary="", model="m", step=1, **about))
    assert has(Reply(Question("?"), batch.WrittenReply(having, True)))
    assert not has(Reply(Question("?"), batch.WrittenReply("It is Paris.", True)))
