"""Which checks serve which purpose.

Each level of a skill is one seeded sequence of checks, all different. Its first ones choose the level, the next are
the test, and the rest are fresh, for training on. So no check has two purposes.
"""

import functools
from collections.abc import Mapping
from itertools import chain, islice, zip_longest
from random import Random
from typing import Any

from stepscope.features.findings.questions import Reply, fact_questions
from stepscope.features.findings.reading import FORGETTING
from stepscope.features.findings.significance import mark
from stepscope.features.findings.skills import (
    arithmetic,
    declining,
    formatting,
    general_text,
    json_on_request,
    languages,
    reasoning,
    recall,
)
from stepscope.features.findings.skills.check import Skill, SkillCheck
from stepscope.service.batch import BatchRequest, Likelihood

SKILLS = {
    skill.name: skill
    for skill in (
        arithmetic.SKILL,
        formatting.SKILL,
        json_on_request.SKILL,
        recall.LONG_PROMPT,
        recall.EARLIER_TURN,
        languages.SKILL,
        reasoning.SKILL,
        declining.SKILL,
    )
}
SKILL_KINDS = (*SKILLS, general_text.NAME)

FOR_THE_LEVEL = 16  # not all are asked, but the checks that share a text must have one purpose
TESTED = 64  # of which a review asks at most 48, and a repair may ask all
DRAWS = 20  # for each check that is wanted. A level that yields too few by then has no more.


def skill_named(name: str) -> str:
    """Spell a skill's kind for a sentence."""
    return name.replace("_", " ").replace("json", "JSON")


@functools.lru_cache(maxsize=256)
def _sequence(name: str, level: int, kind: str, count: int) -> tuple[SkillCheck, ...]:
    drawn = SKILLS[name].generate(Random(f"{name} {level} {kind}"), level, kind)
    different: dict[SkillCheck, None] = {}
    for check in islice(drawn, DRAWS * count):
        different[check] = None
        if len(different) == count:
            break
    return tuple(different)


def level_checks(skill: Skill, level: int, kind: str, count: int) -> tuple[SkillCheck, ...]:
    """Give the checks by which a level is chosen. `kind` is the model's: chat or completer."""
    return _sequence(skill.name, level, kind, FOR_THE_LEVEL)[:count]


def tested_checks(skill: Skill, level: int, kind: str, count: int) -> tuple[SkillCheck, ...]:
    return _sequence(skill.name, level, kind, FOR_THE_LEVEL + TESTED)[FOR_THE_LEVEL:][:count]


def fresh_checks(name: str, kind: str, count: int, level: int | None = None) -> list[SkillCheck]:
    """Give up to `count` checks of a skill that no review asks, from its levels up to `level` in turn.

    There are none for a kind of finding that is not generated, nor for a model that cannot have the skill.
    """
    skill = SKILLS.get(name)
    if not skill or (kind != "chat" and not skill.suits_completers):
        return []
    used = FOR_THE_LEVEL + TESTED
    hardest_first = range(level or len(skill.levels), 0, -1)
    by_level = [_sequence(name, one, kind, used + count)[used:] for one in hardest_first]
    return list(filter(None, chain.from_iterable(zip_longest(*by_level))))[:count]


def checks_of(
    levels: Mapping[str, int], kind: str, count: int = 16
) -> dict[str, tuple[BatchRequest[Any], ...]]:
    """Give, by kind of finding, the items on which a review with these `levels` looks for a loss.

    They are the plain facts, the passages of general text, and the first `count` checks of each skill.
    """
    items: dict[str, tuple[BatchRequest[Any], ...]] = {FORGETTING.name: fact_questions(kind)}
    for name, level in levels.items():
        if name == general_text.NAME:
            items[name] = general_text.passages()
        else:
            items[name] = tested_checks(SKILLS[name], level, kind, count)
    return items


def loss_mark(before: Reply | Likelihood, after: Reply | Likelihood) -> int:
    """Compare two answers to one item: 1 if it was lost, -1 if it was gained, and else 0."""
    if isinstance(before, Likelihood) and isinstance(after, Likelihood):
        return general_text.loss_mark(before, after)
    assert isinstance(before, Reply) and isinstance(after, Reply)
    if is_undecided(before) or is_undecided(after):
        return 0
    return mark(after.is_right, before.is_right)


def is_undecided(reply: Reply) -> bool:
    return isinstance(reply.question, SkillCheck) and reply.question.is_undecided(reply)
