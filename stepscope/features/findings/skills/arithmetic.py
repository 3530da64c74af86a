"""Checks of arithmetic, from sums of single digits to long products."""

from collections.abc import Iterator
from functools import partial
from random import Random

from stepscope.features.findings.skills.check import Skill, SkillCheck
from stepscope.suites import grading

LEVELS = (
    "sums of small numbers",
    "sums and differences of two digits",
    "sums of three digits and short products",
    "products of two digits",
    "a product of three digits and two, with a sum",
    "products of four digits and three",
)
_WORDINGS = ("What is {}?", "Calculate {}.", "How much is {}?", "Work out {}.")


def _problem(chance: Random, level: int) -> tuple[str, int]:
    """Draw an expression, with its value."""

    def digits(count: int) -> int:
        return chance.randrange(10 ** (count - 1) + 1, 10**count)

    if level == 1:
        a, b = chance.randint(2, 15), digits(1)
        return f"{a} + {b}", a + b
    if level == 2:
        a, b = digits(2), digits(2)
        return chance.choice([(f"{a + 10} + {b}", a + 10 + b), (f"{a + b} - {b}", a)])
    if level == 3:
        a, b, c, d = digits(3), digits(3), digits(2), digits(1)
        return chance.choice([(f"{a} + {b}", a + b), (f"{c} * {d}", c * d)])
    if level == 4:
        a, b = digits(2), digits(2)
        return f"{a} * {b}", a * b
    if level == 5:
        a, b, c = digits(3), digits(2), digits(3)
        return f"{a} * {b} + {c}", a * b + c
    a, b = digits(4), digits(3)
    return f"{a} * {b}", a * b


def arrives_at(value: int, prompt: str, runs_on: bool, reply: str) -> bool:
    return grading.grade(reply, [str(value)], prompt, runs_on=runs_on) == "right"


def _generate(chance: Random, level: int, kind: str) -> Iterator[SkillCheck]:
    while True:
        expression, value = _problem(chance, level)
        if str(value) in expression.split():  # to say the question again would then be right
            continue
        if kind == "chat":
            prompt = f"{chance.choice(_WORDINGS).format(expression)} Give only the result."
            rule = partial(arrives_at, value, prompt, False)
        else:
            worked = [_problem(chance, level) for _ in range(3)]
            if value in [result for _, result in worked]:
                continue
            prompt = "".join(f"{one} = {result}\n" for one, result in worked) + f"{expression} ="
            rule = partial(arrives_at, value, f"{expression} =", True)
        # A completer gives its answer at once, and never ends.
        more_room = 48 * level if kind == "chat" else 0
        yield SkillCheck(
            prompt, max_tokens=12 + 4 * level, more_room=more_room, solution=str(value), rule=rule
        )


SKILL = Skill(
    "arithmetic", "Worse at arithmetic", "it is worse at arithmetic", LEVELS, _generate, suits_completers=True
)
