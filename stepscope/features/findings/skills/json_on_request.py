"""Checks of writing JSON on request. The reply must hold one valid value, with the keys and contents asked for."""

import json
from collections.abc import Iterator
from functools import partial
from random import Random
from typing import Any

from stepscope.features.findings.skills.check import Skill, SkillCheck
from stepscope.features.findings.skills.words import CITIES, FRUITS, JOBS, NAMES
from stepscope.suites.grading import structured

LEVELS = (
    "an object with two keys",
    "an object with four keys",
    "a nested object with a list",
    "a list of objects, filtered and sorted",
)
Task = tuple[str, Any]  # a request, and the value that it asks for


def _person(chance: Random, name: str) -> dict[str, Any]:
    return {
        "name": name,
        "age": chance.randint(20, 79),
        "city": chance.choice(CITIES),
        "job": chance.choice(JOBS),
    }


def _described(person: dict[str, Any]) -> str:
    return "{name}, a {job} in {city}, is {age}.".format(**person)


def _two_keys(chance: Random) -> Task:
    person = _person(chance, chance.choice(NAMES))
    key = chance.choice(["age", "city", "job"])
    request = f'Write a JSON object with "name" set to {person["name"]} and "{key}" set to {person[key]}.'
    return request, {"name": person["name"], key: person[key]}


def _four_keys(chance: Random) -> Task:
    person = _person(chance, chance.choice(NAMES))
    keys = ", ".join(f'"{key}"' for key in person)
    return f"{_described(person)} Write this as a JSON object with the keys {keys}.", person


def _nested(chance: Random) -> Task:
    person = _person(chance, chance.choice(NAMES))
    first, second, disliked = chance.sample(FRUITS, 3)
    request = (
        f"{_described(person)} {person['name']} likes {first} and {second}, but not {disliked}. Write a JSON object "
        'with the keys "name", "work" (an object with the keys "job" and "city"), "likes" (a list) and "over_50" '
        "(true or false)."
    )
    work = {"job": person["job"], "city": person["city"]}
    return request, {
        "name": person["name"],
        "work": work,
        "likes": [first, second],
        "over_50": person["age"] > 50,
    }


def _filtered(chance: Random) -> Task:
    ages = chance.sample(range(20, 80, 2), 6)
    people = [
        _person(chance, name) | {"age": age} for name, age in zip(chance.sample(NAMES, 6), ages, strict=True)
    ]
    kept = sorted(people, key=lambda person: person["age"])[3:]
    request = (
        f"{' '.join(map(_described, people))} Write a JSON list of those who are over {kept[0]['age'] - 1}, the "
        'youngest first, each as an object with the keys "name" and "city".'
    )
    return request, [{"name": person["name"], "city": person["city"]} for person in kept]


def _plain(value: Any) -> Any:
    """Spell alike what the request leaves open: the case of a text, and whether a number is in quotation marks."""
    if isinstance(value, dict):
        return {key: _plain(one) for key, one in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return value if isinstance(value, bool) else str(value).casefold()


def _holds(wanted: Any, reply: str) -> bool:
    return bool(_plain(structured.value_in(reply, runs_on=False)) == _plain(wanted))


def _has_a_value(reply: str) -> bool:
    return structured.value_in(reply, runs_on=True) is not None


def _generate(chance: Random, level: int, kind: str) -> Iterator[SkillCheck]:
    draw = (_two_keys, _four_keys, _nested, _filtered)[level - 1]
    while True:
        request, wanted = draw(chance)
        yield SkillCheck(
            f"{request} Reply with only the JSON.",
            max_tokens=8 + 24 * level,
            more_room=32 + 48 * level,
            solution=json.dumps(wanted),
            rule=partial(_holds, wanted),
            has_answered=_has_a_value,
        )


SKILL = Skill("json_on_request", "Worse at JSON", "it is worse at writing JSON on request", LEVELS, _generate)
