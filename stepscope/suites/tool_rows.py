"""A row's tools, calls and results, in the forms that trainers take. `conversations.py` puts them in their turns."""

import re
from typing import Any

from engines.events import ToolCall
from engines.thought import parted
from engines.tools import spelling
from stepscope.suites import literals
from stepscope.suites.files import Decimal, SuiteError, first_filled

FIELDS = ("tools", "functions")
CALL_ROLES = ("function_call", "tool_call")  # LLaMA-Factory's and ms-swift's, for a turn that is all calls
RESULT_ROLES = ("tool", "function", "observation", "ipython", "function_response", "tool_response")
_EXAMPLE = '{"name": "get_time", "arguments": {"city": "Oslo"}}'
_TAGGED_CALL = re.compile(r"(?s)<tool_call>(.*?)(?:</tool_call>|\Z)")
_TAGGED_RESULT = re.compile(r"(?s)<tool_response>(.*?)(?:</tool_response>|\Z)")


def as_written(value: Any) -> Any:
    """Turn a file's decimals, which were kept as text, back into the numbers that they were."""
    if isinstance(value, dict):
        return {name: as_written(one) for name, one in value.items()}
    if isinstance(value, list):
        return [as_written(one) for one in value]
    return float(value) if isinstance(value, Decimal) else value


def _value(given: Any) -> Any:
    """Read a field that may be a cell of JSON, or of what Python prints."""
    if not isinstance(given, str):
        return as_written(given)
    try:
        return literals.parse(given)
    except ValueError:
        raise ValueError("it is not valid JSON") from None


def is_read(given: Any) -> bool:
    """Say whether a field is taken for the row's tools. Plain words, such as "hammer", are not."""
    return given in (None, "", "[]", []) or "{" in str(given)


def tools_in(fields: dict[str, Any]) -> str:
    """Give the row's tools as a request holds them."""
    given = first_filled(fields, FIELDS)
    if given is None or not is_read(given):
        return ""
    try:
        return spelling.tools_text(_value(given))
    except ValueError as error:
        raise SuiteError(
            f"has tools that cannot be used: {error}. Write them like {spelling.EXAMPLE}."
        ) from None


def lists_tools(system: str) -> bool:
    """Say whether a system prompt lists the tools itself, as Hermes' do. The template must not list them again."""
    return "<tools>" in system and "</tools>" in system


def calls_in(given: Any) -> tuple[ToolCall, ...]:
    """Read a call, or a list of them."""
    try:
        value = _value(given)
        listed = value if isinstance(value, list) else [value]
        return spelling.calls_of([_value(one) if isinstance(one, str) else one for one in listed])
    except ValueError as error:
        raise SuiteError(f"has a tool call that cannot be read: {error}. Write it like {_EXAMPLE}.") from None


def calls_after_thought(given: Any) -> tuple[str, tuple[ToolCall, ...]]:
    """Read a turn that is all calls, and give the thought before them too."""
    if not isinstance(given, str):
        return "", calls_in(given)
    thought, rest, _ = parted(given)
    _, tagged = tagged_calls(rest)
    return thought, tagged or calls_in(rest)


def tagged_calls(text: str) -> tuple[str, tuple[ToolCall, ...]]:
    """Take Hermes' calls out of an answer, and give the rest of it too. A thought may speak of such tags."""
    answer = parted(text).answer
    # Some of its data has a backslash and an n where a line should end.
    bodies = [body.removeprefix("\\n").removesuffix("\\n") for body in _TAGGED_CALL.findall(answer)]
    if not bodies:
        return text, ()
    rest = text.removesuffix(answer) + _TAGGED_CALL.sub("", answer)
    return rest.strip(), tuple(call for body in bodies for call in calls_in(body))


def results_in(text: str) -> list[str]:
    """List the results in a tool's turn. Hermes has several in one, in tags that a template would write again."""
    if not text.lstrip().startswith("<tool_response>"):
        return [text]
    return [result.strip() for result in _TAGGED_RESULT.findall(text)]


def calls_as_answer(given: Any) -> tuple[str, tuple[ToolCall, ...]]:
    """Read an answer that has a field of its own, as in xLAM. It has no calls unless it is shaped like them."""
    if isinstance(given, str) and "<tool_call>" in given:
        return tagged_calls(given)
    try:
        value = _value(given)
    except ValueError:
        return "", ()
    return "", calls_in(value) if spelling.looks_like_calls(value) else ()
