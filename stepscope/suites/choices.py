"""Read a row's choices, and work out which of them its answer names: by its text, its letter or its number."""

import json
import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

from stepscope.catalog.errors import quoted
from stepscope.suites.files import MAX_CHOICES, SuiteError, first_filled, texts_of

FIELDS = ("choices", "options", "endings")
ONE_CHOICE = re.compile(r"(?:choice|option)_?([a-z]|\d{1,2})|([a-h])")


def choices_in(fields: dict[str, Any]) -> tuple[str, ...]:
    given = first_filled(fields, FIELDS)
    if given is None:
        given = [field for name, field in fields.items() if ONE_CHOICE.fullmatch(name)]
        while given and given[-1] in (None, ""):
            given.pop()
    elif isinstance(given, dict):  # {"A": …}, or {"text": […], "label": […]}
        given = given["text"] if isinstance(given.get("text"), list) else list(given.values())
    elif isinstance(given, str):
        given = _listed(given)
    choices = texts_of(given, "choice")
    if isinstance(given, list) and len(choices) < len(given):  # a gap would shift the letters after it
        raise SuiteError("has an empty choice. Fill it in or take it out.")
    return choices


def _listed(cell: str) -> list[Any]:
    """Read the choices in one cell."""
    if cell.startswith("[") and cell.endswith("]"):
        found = re.finditer(r""""(?:[^"\\]|\\.)*+"|'[^']*+'|[^\s,][^,]*+""", cell[1:-1])
        quoted_ones = [one[0] for one in islice(found, MAX_CHOICES + 1)]
        try:
            return [json.loads(one) if one[0] == '"' else one.strip().strip("'") for one in quoted_ones]
        except ValueError:
            raise SuiteError("has choices that cannot be read. Write them like red|green|blue.") from None
    mark = next((mark for mark in "|\n;" if mark in cell.strip()), "|")
    return [choice.strip() for choice in cell.strip().strip(mark).split(mark)]


def _named(answer: str, choices: tuple[str, ...]) -> str | None:
    """Find the choice that an answer spells out."""
    for form in (str, str.strip, lambda text: text.strip().casefold()):
        for choice in choices:
            if form(choice) == form(answer):
                return choice
    return None


def _number(answer: str) -> int | None:
    found = re.fullmatch(r"\s*([0-9]{1,2})(\.0)?\s*", answer)
    return int(found[1]) if found else None


def counts_from(answers: Sequence[tuple[str, tuple[str, ...]]]) -> int | None:
    """Say whether numbered answers count the choices from 0 or 1. Give None if they are the choices themselves.

    It takes the whole file's answers, each with its choices: among 0, 4, 2 and 6 the answer 2 could be either.
    """
    numbers = []
    for answer, choices in answers:
        number = _number(answer)
        if number is None:
            return None
        numbers.append((number, len(choices)))
    if all(_named(answer, choices) for answer, choices in answers):
        return None
    if any(number == 0 for number, _ in numbers):
        return 0
    if any(number >= count for number, count in numbers):
        return 1
    raise SuiteError(
        "its answers are numbers, and nothing shows whether the first choice is 0 or 1. "
        "Write each right answer out, or give its letter."
    )


def meant_by(answer: str, choices: tuple[str, ...], start: int | None) -> str:
    """Give the choice that an answer stands for. `start` is from `counts_from`."""
    number, named = _number(answer), _named(answer, choices)
    letter = re.fullmatch(r"\s*\(?([A-Za-z])[).]?\s*", answer)
    if start is not None and number is not None:
        position = number - start
    elif named:
        return named
    else:
        position = ord(letter[1].lower()) - ord("a") if letter else -1
    if not 0 <= position < len(choices):
        raise SuiteError(
            f"expects {quoted(answer)}, which is none of its choices. Write the right choice out, or give its letter."
        )
    return choices[position]
