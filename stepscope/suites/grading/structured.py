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


def grade(reply: str, wanted: Any, runs_on: bool) -> Verdict:
    """Grade a reply against the wanted value.

    A reply may introduce its JSON or put it in a code block, but it must hold exactly one value.
    """
    found = _first_value(reply)
    if found is None:
        return "wrong"
    value, rest = found
    if runs_on:
        rest = rest.partition("\n")[0]
    return "wrong" if re.search(r"[{}\[\]]", rest) else _compared(value, wanted)


def _compared(given: Any, wanted: Any) -> Verdict:
    if type(given) is not type(wanted):
        return "wrong"
    if isinstance(wanted, dict) and given.keys() == wanted.keys():
        return of_all(_compared(given[key], wanted[key]) for key in wanted)
    if isinstance(wanted, list) and len(given) == len(wanted):
        return of_all(map(_compared, given, wanted))
    if given == wanted:
        return "right"
    if isinstance(wanted, str) and given and wording.length_in_words(wanted) > FREE_TEXT:
        return "undecided"
    return "wrong"
