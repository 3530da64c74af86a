"""Checks of recalling a detail: from a long prompt, and from an earlier turn of a conversation.

Several checks in a row ask about one text, so that a model reads it only once.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from random import Random

from engines.events import Message
from stepscope.features.findings.skills.check import Skill, SkillCheck
from stepscope.features.findings.skills.words import CITIES, COLOURS, FRUITS, JOBS, NAMES, THINGS

LONG_LEVELS = (
    "notes of about 200 words on one person",
    "notes of about 350 words on two people",
    "notes of about 600 words on four people",
    "notes of about 950 words on seven people",
)
TURN_LEVELS = (
    "a detail from the turn before",
    "one of four details from earlier turns",
    "one of eight details, some of them corrected",
    "one of sixteen details, some of them corrected",
)
_PEOPLE_AT = {1: 1, 2: 2, 3: 4, 4: 7}
_DETAILS_AT = {1: 1, 2: 4, 3: 8, 4: 16}
TOKENS, MORE_ROOM = 16, 40

_NUMBERS = tuple(map(str, range(102, 990, 7)))
# Sixteen, so that one text serves the checks that are asked together.
_DETAILS: dict[str, Sequence[str]] = {
    "room number": _NUMBERS,
    "door code": _NUMBERS,
    "bus route": _NUMBERS,
    "ticket number": _NUMBERS,
    "home town": CITIES,
    "next destination": CITIES,
    "job": JOBS,
    "favourite colour": COLOURS,
    "favourite fruit": FRUITS,
    "password": THINGS,
    "favourite sport": ("tennis", "rugby", "golf", "hockey", "cricket", "rowing", "boxing", "skiing"),
    "favourite animal": ("otter", "tiger", "panda", "horse", "eagle", "whale", "camel", "rabbit"),
    "birth month": ("January", "February", "April", "June", "July", "August", "October", "December"),
    "day off": ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"),
    "cat's name": ("Pepper", "Milo", "Luna", "Biscuit", "Ziggy", "Mango", "Socks", "Willow"),
    "surname": ("Baxter", "Novak", "Okafor", "Larsen", "Moreno", "Tanaka", "Fischer", "Quinn"),
}
_PLACES = ("The office", "The canteen", "The library", "The car park", "The main hall", "The workshop")
_EVENTS = (
    "was quieter than usual for most of the week",
    "will be painted as soon as the weather allows",
    "has had new lights since the start of the year",
    "is cleaned every evening after everyone has left",
    "was closed for a while because of a leak",
)
_REPLIES = ("Noted.", "Thanks, I have that.", "All right.", "Got it.")


def _first_named(values: Sequence[str], reply: str) -> str:
    first = re.search(rf"\b({'|'.join(map(re.escape, values))})s?\b", reply, re.IGNORECASE)
    return first[1].casefold() if first else ""


def _check(
    prompt: str, detail: str, wanted: str, earlier: Sequence[Message] = (), once: str = ""
) -> SkillCheck:
    """Make the check of one detail. Of the values that it could have, a right reply names the wanted one first.

    `once` is a value that was corrected, which a reply may mention.
    """
    named = partial(_first_named, [value for value in _DETAILS[detail] if value != once])
    return SkillCheck(
        prompt,
        earlier=tuple(earlier),
        max_tokens=TOKENS,
        more_room=MORE_ROOM,
        solution=wanted,
        rule=lambda reply: named(reply) == wanted.casefold(),
        has_answered=named,
    )


def _from_a_long_prompt(chance: Random, level: int, kind: str) -> Iterator[SkillCheck]:
    while True:
        people = chance.sample(NAMES, _PEOPLE_AT[level])
        known = {
            (person, detail): value
            for detail, values in _DETAILS.items()
            for person, value in zip(people, chance.sample(values, len(people)), strict=True)
        }
        sentences = [f"{person}'s {detail} is {value}." for (person, detail), value in known.items()]
        sentences += [f"{chance.choice(_PLACES)} {chance.choice(_EVENTS)}." for _ in range(4 + 6 * level)]
        chance.shuffle(sentences)
        notes = " ".join(sentences)
        for detail in chance.sample(list(_DETAILS), len(_DETAILS)):
            person = chance.choice(people)
            if kind == "chat":
                prompt = f"Read these notes.\n\n{notes}\n\nWhat is {person}'s {detail}?"
                yield _check(prompt, detail, known[person, detail])
            else:  # it gives its answer at once, and never ends
                prompt = f"{notes}\n\nAs was said above, {person}'s {detail} is"
                yield replace(_check(prompt, detail, known[person, detail]), more_room=0)


def _from_an_earlier_turn(chance: Random, level: int, kind: str) -> Iterator[SkillCheck]:
    while True:
        details = chance.sample(list(_DETAILS), _DETAILS_AT[level])
        known = {detail: chance.choice(_DETAILS[detail]) for detail in details}
        said = [f"My {detail} is {value}." for detail, value in known.items()]
        corrected = {}
        for detail in chance.sample(details, len(details) // 2) if level > 2 else ():
            corrected[detail] = known[detail]
            known[detail] = chance.choice([one for one in _DETAILS[detail] if one != corrected[detail]])
            said.append(f"Sorry, I was wrong: my {detail} is {known[detail]}.")
        earlier = []
        for text in said:
            earlier += [Message("user", text), Message("assistant", chance.choice(_REPLIES))]
        for detail in chance.sample(details, len(details)):
            yield _check(f"What is my {detail}?", detail, known[detail], earlier, corrected.get(detail, ""))


LONG_PROMPT = Skill(
    "long_prompt",
    "Worse at long prompts",
    "it is worse at finding a detail in a long prompt",
    LONG_LEVELS,
    _from_a_long_prompt,
    suits_completers=True,
)
EARLIER_TURN = Skill(
    "earlier_turn",
    "Worse at conversations",
    "it is worse at recalling an earlier turn",
    TURN_LEVELS,
    _from_an_earlier_turn,
)
