"""The kinds of answer that a suite may hold, and the verdicts on a reply."""

from collections.abc import Iterable
from typing import Literal

Kind = Literal["label", "json", "call", "code", "number", "prose"]
Verdict = Literal["right", "wrong", "undecided"]

KIND_NAMES: dict[Kind, str] = {
    "label": "a label from a closed set",
    "json": "JSON",
    "call": "a tool call",
    "code": "code",
    "number": "a number",
    "prose": "prose",
}


def of_all(verdicts: Iterable[Verdict]) -> Verdict:
    """Give the verdict on parts that must all be right."""
    found = set(verdicts)
    if "wrong" in found:
        return "wrong"
    return "undecided" if "undecided" in found else "right"


def of_any(verdicts: Iterable[Verdict]) -> Verdict:
    """Give the verdict on a reply that need match only one of several answers."""
    found = set(verdicts)
    if "right" in found:
        return "right"
    return "undecided" if "undecided" in found else "wrong"
