"""Score a reply's tool calls: whether it calls when it should, which tools, and each argument.

A call is a mapping with a `name` and its `arguments`. The order of several calls means nothing.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from stepscope.suites.grading import fields, named, structured
from stepscope.suites.grading.kinds import Verdict, of_all
from stepscope.suites.grading.named import NamedScore

NO_CALL = "(no call)"

Call = Mapping[str, Any]
BROKEN: Call = {"name": "(a call that cannot be read)", "arguments": None}


def _arguments(call: Call) -> Any:
    """Read a call's arguments by the rules for JSON, under which 2 and 2.0 are one number."""
    return structured.value_of(json.dumps(call["arguments"]))


def _names(calls: Sequence[Call]) -> str:
    return " + ".join(sorted(call["name"] for call in calls)) or NO_CALL


def _partners(given: Sequence[Call], wanted: Sequence[Call]) -> list[Any]:
    """Give, for each wanted call, the arguments of the given call that answers it, or None. The closest pair first."""
    pairs = []
    for place, call in enumerate(wanted):
        for other_place, other in enumerate(given):
            if other["name"] == call["name"]:
                ours, theirs = _arguments(call), _arguments(other)
                is_same = structured.compared(theirs, ours) == "right"
                right = sum(score.value or 0 for score in fields.score_fields(theirs, ours).values())
                pairs.append((not is_same, -right, place, other_place))
    chosen: dict[int, int] = {}
    for _, _, place, other_place in sorted(pairs):
        if place not in chosen and other_place not in chosen.values():
            chosen[place] = other_place
    return [_arguments(given[chosen[place]]) if place in chosen else None for place in range(len(wanted))]


def _worth(score: NamedScore) -> float:
    return 0.5 if score.value is None else score.value


def score_calls(given: Sequence[Call] | None, wanted: Sequence[Call]) -> dict[str, NamedScore]:
    """Score the calls of one reply. Where none is wanted, only `tool_use` is scored.

    `tool_use` quotes the tools' names, so that its confusion matrix shows which tool is taken for which.
    `given` is None where the model's way to write a call is not known, and then every score is undecided.
    """
    if given is None:
        return {name: NamedScore(None, one.wanted) for name, one in score_calls((), wanted).items()}
    scores = {named.TOOL_USE: NamedScore(float(bool(given) == bool(wanted)), _names(wanted), _names(given))}
    if not wanted:
        return scores
    has_names = _names(given) == _names(wanted)
    verdicts: list[Verdict] = ["right" if has_names else "wrong"]
    arguments: dict[str, NamedScore] = {}
    for call, theirs in zip(wanted, _partners(given, wanted), strict=True):
        ours = _arguments(call)
        verdicts.append("wrong" if theirs is None else structured.compared(theirs, ours))
        for part, score in fields.score_fields(theirs, ours).items():
            name = named.name_of(named.ARGUMENT, f"{call['name']}.{part}")
            arguments[name] = min(arguments.get(name, score), score, key=_worth)  # a tool may be called twice
    scores[named.TOOL_NAME] = NamedScore(float(has_names))
    scores[named.WHOLE_CALL] = NamedScore.of(of_all(verdicts))
    return scores | arguments
