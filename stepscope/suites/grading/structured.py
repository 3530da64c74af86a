"""Grade an answer that is JSON. Layout and the order of keys mean nothing; types, case and all else do."""

import json
import re
from decimal import Decimal
from typing import Any

from engines.io.files import nesting
from stepscope.suites.grading import wording
from stepscope.suites.grading.kinds import Verdict, of_all

MAX_NESTING = 64
FREE_TEXT = 8  # words in a string, beyond which it could be put another way
_WRAPPED = re.compile(r"(?s)```\w*\s(.*)```|<(\w+)>(.*)</\2>")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return dict(pairs)


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=Decimal, parse_int=Decimal, parse_constant=int
)


def _first_value(text: str) -> tuple[Any, str] | None:
    """Read the object or list at the first bracket, and give the text after it too. None if it is not valid."""
    bracket = re.search(r"[{\[]", text)
    if not bracket or nesting(text.encode(errors="replace")) > MAX_NESTING:
        return None
    try:
        value, end = _DECODER.raw_decode(text, bracket.start())
    except (ValueError, ArithmeticError, RecursionError):
        return None
    return value, text[end:]


def value_of(answer: str) -> dict[str, Any] | list[Any] | None:
    """Read an answer that is one object or list, perhaps in a code block or in a tag such as <tool_call>."""
    text = answer.strip()
    wrapped = _WRAPPED.fullmatch(text)
    if wrapped:
        text = (wrapped[1] or wrapped[3] or "").strip()
    found = _first_value(text) if text.startswith(("{", "[")) else None
    if found is None or found[1]:
        return None
    value: dict[str, Any] | list[Any] = found[0]
    return value


def value_in(reply: str, runs_on: bool) -> dict[str, Any] | list[Any] | None:
    """Read a reply's JSON. It may be introduced or put in a code block, but there must be exactly one value."""
    found = _first_value(reply)
    if found is None:
        return None
    value: dict[str, Any] | list[Any] = found[0]
    rest = found[1].partition("\n")[0] if runs_on else found[1]
    return None if re.search(r"[{}\[\]]", rest) else value


def text_of(value: Any) -> str:
    """Write a value that was read here as JSON on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{text_of(key)}: {text_of(one)}" for key, one in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(text_of, value)) + "]"
    if value is None or isinstance(value, str | bool):
        return json.dumps(value, ensure_ascii=False)
    return str(value)


def grade(reply: str, wanted: Any, runs_on: bool) -> Verdict:
    return compared(value_in(reply, runs_on), wanted)


def compared(given: Any, wanted: Any) -> Verdict:
    if type(given) is not type(wanted):
        return "wrong"
    if isinstance(wanted, dict) and given.keys() == wanted.keys():
        return of_all(compared(given[key], wanted[key]) for key in wanted)
    if isinstance(wanted, list) and len(given) == len(wanted):
        return of_all(map(compared, given, wanted))
    if given == wanted:
        return "right"
    if isinstance(wanted, str) and given and wording.length_in_words(wanted) > FREE_TEXT:
        return "undecided"
    return "wrong"
