"""The named scores of one reply: of each field of its JSON, each part of its tool calls, or from a grader.

A name is a word, such as `valid_json`, or a group and a part, such as `field:customer.name`.
"""

from dataclasses import dataclass

from stepscope.suites.grading.kinds import Verdict

LABEL = "label"  # a whole answer that is one of a closed set
VALID_JSON, RIGHT_KEYS, WHOLE_JSON = "valid_json", "right_keys", "whole_json"
TOOL_USE, TOOL_NAME, WHOLE_CALL = "tool_use", "tool_name", "whole_call"
FIELD, ARGUMENT = "field", "argument"

_VALUES: dict[Verdict, float | None] = {"right": 1.0, "wrong": 0.0, "undecided": None}


@dataclass(frozen=True, slots=True)
class NamedScore:
    value: float | None  # from 0 to 1; None where the rules cannot tell
    wanted: str | None = None  # None where there is nothing to quote, as for a grader's score
    given: str | None = None  # None too where the reply lacks it

    @property
    def verdict(self) -> Verdict:
        if self.value is None:
            return "undecided"
        return "right" if self.value == 1 else "wrong"

    @classmethod
    def of(cls, verdict: Verdict, wanted: str | None = None, given: str | None = None) -> "NamedScore":
        return cls(_VALUES[verdict], wanted, given)


def name_of(group: str, part: str) -> str:
    return f"{group}:{part}"


def group_of(name: str) -> str:
    return name.partition(":")[0]


def part_of(name: str) -> str:
    """Give the `urgent` of `field:urgent`, and "" for a name of one word."""
    return name.partition(":")[2]
