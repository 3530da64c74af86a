"""The kinds of answer that a suite may hold, and the verdicts on a reply."""

from typing import Literal

Kind = Literal["label", "json", "code", "number", "prose"]
Verdict = Literal["right", "wrong", "undecided"]

KIND_NAMES: dict[Kind, str] = {
    "label": "a label from a closed set",
    "json": "JSON",
    "code": "code",
    "number": "a number",
    "prose": "prose",
}
