"""The kinds of answer that a suite may hold, and the verdicts on a reply."""

from typing import Literal

Kind = Literal["label", "json", "code", "number", "prose"]
Verdict = Literal["right", "wrong", "undecided"]
