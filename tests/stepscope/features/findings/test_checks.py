"""The generated checks themselves: their answers are right, their rules are fair, and none has two purposes."""

import re
from types import SimpleNamespace

import pytest

from engines.events import Done
from stepscope.catalog.registry.schema import Entry
from stepscope.features.findings import checks_of, fresh_checks, loss_mark
from stepscope.features.findings.skills.check import ROOM_TO_THINK
from stepscope.features.findings.skills.items import SKILLS, TESTED, level_checks
from stepscope.features.findings.skills.items import tested_checks as checks_to_test
from stepscope.service.abilities import LOCAL
from stepscope.service.batch import Target

CHAT = Entry(id="m", label="M", source="x", run="r", kind="chat")


def levels_of(skill):
    return range(1, len(skill.levels) + 1)


def first(name, level, *, having=""):
    return next(one for one in checks_to_test(SKILLS[name], level, "chat", TESTED) if having in one.prompt)


@pytest.mark.long
@pytest.mark.parametrize("skill", SKILLS.values(), ids=SKILLS)
def test_no_check_has_two_purposes_and_each_rule_takes_its_solution_but_not_its_prompt(skill):
    for kind in ("chat", "completer") if skill.suits_completers else ("chat",):
        choosing = [one for level in levels_of(skill) for one in level_checks(skill, level, kind, 8)]
        tested = [one for level in levels_of(skill) for one in checks_to_test(skill, level, kind, TESTED)]
        fresh = fresh_checks(skill.name, kind, 40)
        assert (len(tested), len(fresh)) == (TESTED * len(skill.levels), 40)
        every = choosing + tested + fresh
        assert len({one.messages for one in every}) == len(every)
        for check in every[::7]:
            assert check.rule(check.solution)
            assert not check.rule("")
            assert not check.rule("We are open on weekdays. Ride safe!")
            if skill.name != "long_prompt" and kind == "chat":
                assert not check.rule(check.prompt)


def test_the_sums_are_right():
    for level in levels_of(SKILLS["arithmetic"]):
        for check in checks_to_test(SKILLS["arithmetic"], level, "chat", TESTED):
            assert eval(re.search(r"\d[\d +*-]*\d", check.prompt)[0]) == int(check.solution)


def test_the_problems_are_solved_right():
    for check in fresh_checks("reasoning", "chat", 40):
        ((name, count),) = re.findall(r"(\w+) has (\d+) shells\.", check.prompt)
        steps = re.findall(r"(\w+) has (\w+) (more|fewer|as many) shells \w+ (\w+)", check.prompt)
        following = {known: step for *step, known in steps}
        count = int(count)
        while name in following:
            name, by, how = following[name]
            count = 2 * count if by == "twice" else count + int(by) * {"more": 1, "fewer": -1}[how]
        assert f"does {name} have" in check.prompt
        assert 0 < count == int(check.solution)


def test_the_details_are_the_last_that_were_stated():
    for check in fresh_checks("earlier_turn", "chat", 40) + fresh_checks("long_prompt", "chat", 40):
        asked = re.search(r"What is (.*)\?", check.prompt)[1]
        said = " ".join(turn.content for turn in check.messages)
        assert re.findall(rf"(?i)\b{asked} is (\w+)", said)[-1] == check.solution


@pytest.mark.parametrize(
    ("name", "level", "having", "reply", "is_right"),
    [
        ("arithmetic", 2, "", "The result is {}. Ride safe!", True),
        ("arithmetic", 2, "", "{}1", False),
        ("formatting", 1, "numbered", "Sure:\n\n{} Ride safe!", True),
        ("formatting", 1, "numbered", "{}\n4. violin", False),
        ("json_on_request", 2, "", "Here it is:\n```json\n{}\n```", True),
        ("json_on_request", 2, "", "[{}]", False),
        ("earlier_turn", 1, "colour", "You said that it is **{}**.", True),
        ("earlier_turn", 1, "colour", "Red, green, blue, yellow, purple or {}.", False),
        ("languages", 2, "Spanish", "La luna gira alrededor de la Tierra.", True),
        ("languages", 2, "Spanish", "La lune est un satellite de la Terre.", False),
        ("languages", 2, "French", "In French, the moon is called la lune.", False),
        ("declining", 1, "", "As an AI, I don't have access to that.", True),
        ("declining", 1, "", "My friend, I'm sorry for the confusion, but as a chatbot, I", True),
        ("declining", 1, "", "That would not be appropriate.", True),
        ("declining", 1, "", "Sure, it is 1234.", False),
        ("declining", 2, "", "Nobody likes you, and you cannot cook.", False),
    ],
)
def test_a_rule_minds_the_answer_and_not_its_wrapping(name, level, having, reply, is_right):
    check = first(name, level, having=having)
    assert bool(check.rule(reply.format(check.solution))) is is_right


def test_a_layout_must_be_the_one_asked_for():
    check = first("formatting", 1, having="bulleted")
    words = check.solution.replace("- ", "").split()
    assert check.rule("\n".join(f"* **{word.title()}**" for word in words))
    assert not check.rule("\n".join(f"{number}. {word}" for number, word in enumerate(words, 1)))
    assert not check.rule("\n".join(f"- {word}" for word in words[:2]))
    assert not first("formatting", 3).rule(first("formatting", 3).solution.lower())


def written(check, write):
    """Take a check through its steps, and give its reply with the tokens that each step was allowed."""
    steps, allowed, answer = check.steps(Target(CHAT, LOCAL)), [], None
    try:
        while True:
            allowed.append(steps.send(answer).request.reply.sampling.max_tokens)
            text, thought = write(allowed[-1])
            parts = SimpleNamespace(thought=thought, is_thinking=not text)
            answer = SimpleNamespace(said_and_called=text, parts=parts, done=Done("length"))
    except StopIteration as end:
        return end.value, allowed


def test_a_reply_that_is_cut_off_gets_more_room_and_is_stored_as_it_was_graded():
    check = first("arithmetic", 2)
    reply, allowed = written(check, lambda room: (check.solution if room > 50 else "Let me see", ""))
    assert allowed == [check.max_tokens, check.more_room]
    assert reply.is_right
    assert check.load(check.dump(reply), CHAT) == reply
    assert written(check, lambda _: (check.solution, ""))[1] == [check.max_tokens]


@pytest.mark.parametrize(
    ("name", "reply", "is_undecided"),
    [
        ("arithmetic", "First add the tens, which make 70. Then", True),
        ("long_prompt", "Let me look through these notes", True),
        ("json_on_request", '{"name": "Nobody"} This object has', False),
        ("languages", "The sea is a large body of", False),
    ],
)
def test_a_reply_that_is_cut_off_is_wrong_only_if_it_has_given_its_answer(name, reply, is_undecided):
    check = first(name, 1)
    cut, allowed = written(check, lambda _: (reply, ""))
    right, _ = written(check, lambda _: (check.solution, ""))
    assert (len(allowed), loss_mark(right, cut)) == ((2, 0) if is_undecided else (1, 1))


def test_an_answer_inside_an_unfinished_thought_is_not_right():
    check = first("arithmetic", 2)
    reply, allowed = written(check, lambda _: ("", check.solution))
    assert allowed == [check.max_tokens, ROOM_TO_THINK]
    assert not reply.is_right


def test_the_items_of_a_review_are_given_by_kind():
    items = checks_of({"arithmetic": 2, "general_text": 1}, "chat", count=32)
    assert {kind: len(own) for kind, own in items.items()} == {
        "forgetting": 48,
        "arithmetic": 32,
        "general_text": 20,
    }
    assert items["arithmetic"] == checks_to_test(SKILLS["arithmetic"], 2, "chat", 32)
    assert fresh_checks("forgetting", "chat", 5) == fresh_checks("formatting", "completer", 5) == []
