"""Score a JSON reply field by field. `structured.py` reads the JSON, and says when two values are the same."""

import enum
import re
from collections.abc import Iterator, Sequence
from typing import Any

from stepscope.suites.grading import named, structured
from stepscope.suites.grading.kinds import Verdict, of_any
from stepscope.suites.grading.named import NamedScore

_LOOKS_LIKE_JSON = re.compile(r'(?s)|true|false|null|-?\d[\d.eE+-]*|["\[{\s].*|.*\s')


class _Mark(enum.Enum):
    EACH = "[]"  # in a path: every member of a list
    MISSING = "(missing)"

    def __str__(self) -> str:
        return self.value


Path = tuple[str | _Mark, ...]


def _paths(value: Any, path: Path = ()) -> Iterator[Path]:
    """Give the path to each field. A list of objects has one for each key, and any other list is one field."""
    if value and isinstance(value, dict):
        for key, member in value.items():
            yield from _paths(member, (*path, key))
    elif value and isinstance(value, list) and all(one and isinstance(one, dict) for one in value):
        yield from dict.fromkeys(found for one in value for found in _paths(one, (*path, _Mark.EACH)))
    elif path:
        yield path


def _at(value: Any, path: Path) -> Any:
    if not path:
        return value
    step, rest = path[0], path[1:]
    if step is _Mark.EACH and isinstance(value, list):
        return [_at(member, rest) for member in value]
    if isinstance(value, dict) and step in value:
        return _at(value[step], rest)
    return _Mark.MISSING


def _name(path: Path) -> str:
    """Spell a path as `items[].sku`. A key that could be taken for a path is quoted."""
    name = ""
    for step in path:
        if isinstance(step, _Mark):
            name += step.value
        else:
            name += "." + (step if re.fullmatch(r'[^."\[]+', step) else structured.text_of(step))
    return name.removeprefix(".")


def _shown(value: Any) -> str | None:
    """Write a value as a label: a string has no quotes, unless it could then be taken for another value."""
    if value is _Mark.MISSING:
        return None
    if isinstance(value, str) and not _LOOKS_LIKE_JSON.fullmatch(value):
        return value
    return structured.text_of(value)


def score_fields(given: Any, wanted: Any) -> dict[str, NamedScore]:
    """Score each field of `wanted`, by its path. Both values are as `structured.py` reads them."""
    scores = {}
    for path in _paths(wanted):
        ours, theirs = _at(wanted, path), _at(given, path)
        verdict = structured.compared(theirs, ours)
        scores[_name(path)] = NamedScore.of(
            verdict, _shown(ours), _shown(ours if verdict == "right" else theirs)
        )
    return scores


def _has_same_keys(given: Any, wanted: Any) -> bool:
    if isinstance(given, dict) and isinstance(wanted, dict):
        return given.keys() == wanted.keys() and all(
            _has_same_keys(given[key], wanted[key]) for key in wanted
        )
    if isinstance(given, list) and isinstance(wanted, list):
        return all(map(_has_same_keys, given, wanted))
    return True


def _is_only_json(reply: str, runs_on: bool) -> bool:
    if runs_on:  # a completer cannot stop after it
        return (
            reply.lstrip().startswith(("{", "[", "```")) and structured.value_in(reply, runs_on) is not None
        )
    return structured.value_of(reply) is not None


def score_json(reply: str, wanted: Any, runs_on: bool, others: Sequence[Any] = ()) -> dict[str, NamedScore]:
    """Score a reply as a whole, and in each field of `wanted`. `others` are answers that are right as well."""
    given = structured.value_in(reply, runs_on)
    answers = [wanted, *others]
    whole: Verdict = of_any(structured.compared(given, answer) for answer in answers)
    has_keys = any(type(given) is type(answer) and _has_same_keys(given, answer) for answer in answers)
    scores = {
        named.VALID_JSON: NamedScore(float(_is_only_json(reply, runs_on))),
        named.RIGHT_KEYS: NamedScore(float(has_keys)),
        named.WHOLE_JSON: NamedScore.of(whole),
    }
    by_answer = [score_fields(given, answer) for answer in answers]
    closest = max(by_answer, key=lambda found: sum(score.value or 0 for score in found.values()))
    for part, first in by_answer[0].items():
        score = closest.get(part, first)
        if score.value == 1 or whole == "right":
            score = NamedScore(1.0, first.wanted, first.wanted)
        scores[named.name_of(named.FIELD, part)] = NamedScore(score.value, first.wanted, score.given)
    return scores
