"""Checks of a model that thinks before it answers: problems whose steps are given out of order."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from random import Random

from stepscope.features.findings.skills.arithmetic import arrives_at
from stepscope.features.findings.skills.check import ROOM_TO_THINK, Skill, SkillCheck
from stepscope.features.findings.skills.words import NAMES

_STEPS = (2, 4, 7, 11)
LEVELS = tuple(f"problems of {steps} steps" for steps in _STEPS)


def _step(chance: Random, count: int) -> tuple[str, int]:
    """Draw how one person's shells follow from another's `count`, and how many that makes."""
    more, fewer = chance.randint(2, 19), chance.randint(2, max(2, min(count - 1, 19)))
    choices = [(f"{more} more shells than", count + more), ("twice as many shells as", 2 * count)]
    if fewer < count:
        choices.append((f"{fewer} fewer shells than", count - fewer))
    return chance.choice(choices)


def _generate(chance: Random, level: int, kind: str) -> Iterator[SkillCheck]:
    while True:
        people = chance.sample(NAMES, _STEPS[level - 1] + 1)
        counts = [chance.randint(3, 19)]
        sentences = [f"{people[0]} has {counts[0]} shells."]
        for known, person in pairwise(people):
            relation, count = _step(chance, counts[-1])
            sentences.append(f"{person} has {relation} {known}.")
            counts.append(count)
        chance.shuffle(sentences)
        prompt = f"{' '.join(sentences)} How many shells does {people[-1]} have? Give only the number."
        value = counts[-1]
        if value in counts[:-1] or str(value) in prompt.split():  # it could be right by accident
            continue
        rule = partial(arrives_at, value, prompt, False)
        yield SkillCheck(
            prompt,
            max_tokens=ROOM_TO_THINK,
            more_room=ROOM_TO_THINK,
            think=True,
            solution=str(value),
            rule=rule,
        )


SKILL = Skill(
    "reasoning",
    "Worse at reasoning",
    "it is worse at thinking a problem through",
    LEVELS,
    _generate,
    needs_thought=True,
)
