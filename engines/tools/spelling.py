"""Tools, calls and messages, to and from the JSON that OpenAI's API and transformers' templates take."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from engines.events import Message, ToolCall
from engines.io.files import nesting

Json = dict[str, Any]

MAX_TOOLS = 128  # OpenAI's own limit
MAX_NESTING = 32
# As a request's tools: the template gets none, and the reply's calls are read all the same.
UNLISTED = "[]"
EXAMPLE = '[{"type": "function", "function": {"name": "get_time", "parameters": {…}}}]'
_NAME = ("name", "tool_name")
_ARGUMENTS = ("arguments", "parameters", "args")


def as_text(value: Any) -> str:
    """Write JSON that any tokenizer and any client can read. Raise ValueError if it cannot be."""
    try:
        data = json.dumps(value, ensure_ascii=False, allow_nan=False).encode(errors="replace")
    except (TypeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    if nesting(data) > MAX_NESTING:
        raise ValueError(f"it is nested more than {MAX_NESTING} deep")
    return data.decode()


def _decoded(given: Any) -> Any:
    try:
        return json.loads(given) if isinstance(given, str) else given
    except (ValueError, RecursionError):
        raise ValueError("it is not valid JSON") from None


def tools_text(given: Any) -> str:
    """Spell a list of tools as a request holds it. Raise ValueError, with the cause, for anything else.

    The list and its members may be JSON text. A bare schema is wrapped as OpenAI wraps it, since templates expect that.
    """
    listed = _decoded(given)
    if isinstance(listed, dict):
        listed = [listed]
    if not isinstance(listed, list | tuple):
        raise ValueError("it is not a list")
    if len(listed) > MAX_TOOLS:
        raise ValueError(f"it has more than {MAX_TOOLS} tools")
    tools = []
    for number, tool in enumerate(map(_decoded, listed), start=1):
        is_wrapped = isinstance(tool, dict) and "function" in tool
        function = tool["function"] if is_wrapped else tool
        if not (isinstance(function, dict) and isinstance(function.get("name"), str) and function["name"]):
            raise ValueError(f"tool {number} is not a function with a name")
        tools.append(tool if is_wrapped else {"type": "function", "function": tool})
    return as_text(tools) if tools else ""


def functions_in(tools: str) -> dict[str, Json]:
    """Give each tool's schema, by its name."""
    return {tool["function"]["name"]: tool["function"] for tool in json.loads(tools or UNLISTED)}


def call_of(given: Any) -> ToolCall:
    """Read one call, bare or in OpenAI's wrapper. Raise ValueError, with the cause, for anything else."""
    function = given.get("function") if isinstance(given, dict) else None
    if not isinstance(function, dict):
        function = given
    if not isinstance(function, dict):
        raise ValueError("it is not an object")
    name = next((function[key] for key in _NAME if key in function), None)
    if not (isinstance(name, str) and name.strip()):
        raise ValueError("it has no name")
    arguments: Any = next((function[key] for key in _ARGUMENTS if function.get(key) not in (None, "")), {})
    try:
        arguments = _decoded(arguments)
    except ValueError:
        raise ValueError("its arguments are not valid JSON") from None
    if not isinstance(arguments, dict):
        raise ValueError("its arguments are not an object")
    name, call_id = json.loads(as_text([name, str(given.get("id") or "")]))
    return ToolCall(name, as_text(arguments), call_id)


def calls_of(given: Any) -> tuple[ToolCall, ...]:
    """Read one call, or a list of them."""
    return tuple(map(call_of, given if isinstance(given, list) else [given]))


def looks_like_calls(given: Any) -> bool:
    """Say whether some JSON that nothing marks as calls has their shape: a name, and arguments."""
    first = given[0] if isinstance(given, list) and given else given
    if isinstance(first, dict) and isinstance(first.get("function"), dict):
        first = first["function"]
    if not isinstance(first, Mapping):
        return False
    return any(key in first for key in _NAME) and any(key in first for key in _ARGUMENTS)


def plain_call(call: ToolCall) -> Json:
    return {"name": call.name, "arguments": json.loads(call.arguments)}


def calls_text(calls: Sequence[ToolCall]) -> str:
    """Spell calls for a reader: as one JSON object, or as a list of several."""
    plain = [plain_call(call) for call in calls]
    return as_text(plain[0] if len(plain) == 1 else plain)


def call_json(call: ToolCall, *, parsed: bool = False) -> Json:
    """Write a call as OpenAI does. Templates take its arguments `parsed`, and the API takes them as text."""
    function = plain_call(call) if parsed else {"name": call.name, "arguments": call.arguments}
    written = {"type": "function", "function": function}
    return {"id": call.id, **written} if call.id else written


def message_json(message: Message, *, parsed: bool = False) -> Json:
    """Write a message with only the fields that it fills. `parsed` is as in `call_json`."""
    optional = {
        "reasoning_content": message.reasoning_content,
        "tool_calls": [call_json(call, parsed=parsed) for call in message.tool_calls],
        "tool_call_id": message.tool_call_id,
        "name": message.name,
    }
    filled = {name: value for name, value in optional.items() if value}
    return {"role": message.role, "content": message.content, **filled}
