"""Graders beside the usual metrics: a regular expression, a number, valid JSON, and the owner's own function.

They look at a reply that is already written, so changing one runs no model again.
"""

import inspect
import json
import math
import numbers
import re
import runpy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import regex

from engines.errors import UserError
from stepscope.catalog.errors import quoted
from stepscope.catalog.registry.schema import GRADERS

MATCH_SECONDS = 0.2
_NUMBER = re.compile(
    r"(?:(?<![\w)])[-−])?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?=\.\d))(?:\.\d+)?(?:[eE][-+]?\d+)?(?:/\d+)?"
)
_MARKED = re.compile(r"####|\\boxed\{|<answer>|\banswer(?: is|:)", re.IGNORECASE)
_FENCED = re.compile(r"(?s)```\w*\n(.*)```")
_REPEAT = re.compile(r"\{,?(\d+)")
_MOST_REPEATS = 100_000  # a pattern's counts, multiplied: compiling it writes them all out


@dataclass(frozen=True)
class Written:
    """What a grader is shown. The owner's function takes any of these, by name."""

    reply: str  # without its thought
    expected: str | None
    prompt: str
    messages: list[dict[str, Any]]  # all that the model was given, the prompt included
    thought: str
    category: str
    calls: Sequence[Mapping[str, Any]] = ()  # of tools, each with its name and arguments


# A score from 0 to 1, or several by name. None where it has nothing to say.
Grade = Callable[[Written], float | Mapping[str, float | None] | None]


def last_number(text: str) -> float | None:
    """Find the first number after a mark such as "####" or "The answer is", or else the last."""
    after = _MARKED.split(text)[1:]
    found = (_NUMBER.findall(after[-1])[:1] if after else []) or _NUMBER.findall(text)[-1:]
    if not found:
        return None
    top, _, bottom = found[0].replace(",", "").replace("−", "-").partition("/")
    return float(top) / float(bottom) if bottom.strip("0") else float(top)


def pattern_problem(pattern: str) -> str | None:
    if math.prod(max(1, int(count[:9])) for count in _REPEAT.findall(pattern)) > _MOST_REPEATS:
        return "has a regular expression with counts that are too large. Use + or *."
    try:
        return None if pattern and regex.compile(pattern) else "has no regular expression. Give one."
    except (regex.error, RecursionError, OverflowError) as error:
        return f"has a regular expression that cannot be read ({error}). Mend it."


def _matches(pattern: str | None, text: str) -> bool | None:
    if not pattern:
        return None
    try:
        return bool(regex.search(pattern, text, timeout=MATCH_SECONDS))
    except TimeoutError:
        raise UserError(f"The regular expression {quoted(pattern)} takes too long. Simplify it.") from None


def _is_json(text: str) -> bool:
    """Say whether it is an object or a list, alone or in a code block. Nobody means a bare word or number."""
    fenced = _FENCED.fullmatch(text.strip())
    try:
        return isinstance(json.loads(fenced[1] if fenced else text, parse_constant=int), dict | list)
    except (ValueError, RecursionError):
        return False


def _is_number(tolerance: float, written: Written) -> bool | None:
    wanted = last_number(written.expected or "")
    if wanted is None:
        return None
    given = last_number(written.reply)
    return given is not None and math.isclose(given, wanted, rel_tol=1e-9, abs_tol=tolerance)


def name_of(grader: str) -> str:
    """Give the name of a grader's metric."""
    kind = grader.partition(":")[0]
    return kind if kind in GRADERS else grader.rpartition(":")[2]


def load(grader: str) -> Grade:
    """Load a grader, named as the registry spells it. Only the owner can name a file."""
    kind, _, argument = grader.partition(":")
    if kind in ("regex", "not_regex"):
        problem = pattern_problem(argument) if argument or kind == "not_regex" else None
        if problem:
            raise UserError(f"The grader {problem}")
        if kind == "not_regex":
            return lambda one: not _matches(argument, one.reply)
        return lambda one: _matches(argument or one.expected, one.reply)
    if kind == "number":
        return lambda one: _is_number(float(argument or 0), one)
    if kind == "json":
        return lambda one: _is_json(one.reply)
    return _own(*grader.rpartition(":")[::2])


def _own(file: str, name: str) -> Grade:
    try:
        function = runpy.run_path(file)[name]
    except KeyError:
        raise UserError(f"{file} has no function called {name}. Check the grader's name.") from None
    except Exception as error:
        raise UserError(f"The grader {file} cannot be run: {type(error).__name__}: {error}") from None
    return of_function(function, name)


def of_function(function: Callable[..., Any], name: str) -> Grade:
    """Make a grader of the owner's function, which takes what it needs of `Written` by name."""
    try:
        wanted = inspect.signature(function).parameters
    except (TypeError, ValueError):
        raise UserError(
            f"The grader {name} is not a Python function. Write one that takes the reply."
        ) from None

    def grade(written: Written) -> float | Mapping[str, float | None] | None:
        known = vars(written)
        is_open = any(one.kind is one.VAR_KEYWORD for one in wanted.values())
        named = {key: value for key, value in known.items() if key in wanted or is_open}
        # Parameters under other names get the reply, and then the answer.
        unknown = [
            key
            for key, one in wanted.items()
            if key not in known and one.default is one.empty and one.kind is one.POSITIONAL_OR_KEYWORD
        ]
        named |= dict(zip(unknown, (known[key] for key in known if key not in wanted), strict=False))
        try:
            value: Any = function(**named)
        except Exception as error:
            raise UserError(
                f"The grader {name} failed on {quoted(written.prompt)}: {type(error).__name__}: {error}"
            ) from None
        if not isinstance(value, Mapping):
            return _checked(value, name)
        if not all(isinstance(key, str) and key.strip() for key in value):
            raise UserError(
                f"The grader {name} gave a score without a name. Return a dict whose keys are text."
            )
        return {key: _checked(one, f"{name}:{key}") for key, one in value.items()}

    return grade


def _checked(value: Any, name: str) -> float | None:
    if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1:  # of numpy or torch
        value = value.item()
    if value is not None and not (isinstance(value, numbers.Real) and 0 <= float(value) <= 1):
        raise UserError(
            f"The grader {name} gave {value!r:.40}. Return True, False, None, 0 to 1, or a dict of those."
        )
    return None if value is None else float(value)
