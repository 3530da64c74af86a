"""Checks of following a format: some words are given, and must be laid out as asked.

The layout may stand anywhere in the reply, so an introduction or a sign-off does no harm.
"""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from random import Random

from stepscope.features.findings.skills.check import Skill, SkillCheck
from stepscope.features.findings.skills.words import THINGS

LEVELS = (
    "a list of three words",
    "one rule of spelling or punctuation",
    "a list with two more rules",
    "a longer list with three more rules",
)
_WORDS_AT = {1: 3, 2: 3, 3: 5, 4: 8}
_LISTS = {"a numbered list": "{number}. {word}", "a bulleted list": "- {word}"}
_SEPARATORS = {"semicolons": "; ", "slashes": " / ", "plus signs": " + "}
_BRACKETS = {"square brackets": "[{}]", "round brackets": "({})"}


def _plain(text: str) -> str:
    """Spell alike what the request leaves open: the spaces, bold type, and the marks of a list."""
    text = re.sub(r"(?m)^\s*[*•] ", "-", text)
    text = re.sub(r"(?m)^\s*(\d+)\)", r"\1.", text)
    lines = (re.sub(r"[\s*`\"]", "", line).rstrip(".,") for line in text.splitlines())
    return "\n".join(filter(None, lines))


def _holds(layout: str, reply: str) -> bool:
    text = _plain(reply) if layout.isupper() else _plain(reply).lower()
    _, found, rest = text.partition(_plain(layout))
    has_another_item = re.match(r".*\n(?:-|\d+\.)", rest)
    return bool(found) and not has_another_item


def _is_past(words: Sequence[str], reply: str) -> bool:
    """Tell whether a reply has written all the words, and gone on to another line."""
    *whole_lines, _ = reply.lower().split("\n")
    return all(any(word in line for line in whole_lines if not line.endswith(":")) for word in words)


def _as_list(form: str, words: Sequence[str]) -> str:
    return "\n".join(form.format(number=number, word=word) for number, word in enumerate(words, 1))


def _with_one_rule(chance: Random, words: Sequence[str]) -> tuple[str, str]:
    separator, brackets = chance.choice(list(_SEPARATORS)), chance.choice(list(_BRACKETS))
    choices = [
        (
            f"on one line, with {separator} between them in place of commas",
            _SEPARATORS[separator].join(words),
        ),
        ("on one line, in capital letters, with commas between them", ", ".join(words).upper()),
        (f"one on each line, each in {brackets}", "\n".join(map(_BRACKETS[brackets].format, words))),
    ]
    return chance.choice(choices)


def _task(chance: Random, level: int, words: Sequence[str]) -> tuple[str, str]:
    """Draw how the words are to be written, and write them so."""
    if level == 2:
        return _with_one_rule(chance, words)
    name = chance.choice(list(_LISTS))
    if level == 1:
        return f"as {name}", _as_list(_LISTS[name], words)
    order, ordered = chance.choice([("reverse", words[::-1]), ("alphabetical", sorted(words))])
    how = f"as {name}, in {order} order, in capital letters"
    if level == 4:
        brackets = chance.choice(list(_BRACKETS))
        how += f", each in {brackets}"
        ordered = list(map(_BRACKETS[brackets].format, ordered))
    return how, _as_list(_LISTS[name], ordered).upper()


def _generate(chance: Random, level: int, kind: str) -> Iterator[SkillCheck]:
    while True:
        words = chance.sample(THINGS, _WORDS_AT[level])
        how, layout = _task(chance, level, words)
        prompt = f"Write these words {how}: {', '.join(words)}"
        tokens = 8 * len(words)
        yield SkillCheck(
            prompt,
            max_tokens=tokens,
            more_room=tokens + 40,
            solution=layout,
            rule=partial(_holds, layout),
            has_answered=partial(_is_past, words),
        )


SKILL = Skill("formatting", "Worse at formats", "it is worse at following a format", LEVELS, _generate)
