"""The forms in which models write their calls, and how each is read. It goes by the text of a whole answer."""

import ast
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from engines.events import Called, ToolCall
from engines.tools.spelling import Json, call_of, calls_of, calls_text, looks_like_calls

Functions = Mapping[str, Json]  # each tool's schema, by its name
Body = Callable[[str, Functions], Sequence[ToolCall]]  # raises ValueError for a text that it cannot read

BROKEN = "The reply began a tool call that cannot be read, so it is left as text."

_DECODER = json.JSONDecoder(strict=False)  # models write line breaks inside strings
_BARE_STARTS = ("{", "[")
_BARE_CALL = re.compile(r'(?s)\s*\[?\s*\{(?=.*"name")(?=.*"(?:arguments|parameters)")')
_JSON_WORDS = {"true": True, "false": False, "null": None}


def json_body(text: str, _: Functions) -> Sequence[ToolCall]:
    """Read `{"name": ..., "arguments": ...}`, a list of those, or several one after another."""
    calls: list[ToolCall] = []
    while text:
        value, end = _DECODER.raw_decode(text)
        calls += calls_of(value)
        text = text[end:].lstrip(" \n;,")
    return calls


def _bare_json_body(text: str, functions: Functions) -> Sequence[ToolCall]:
    """Read JSON that no tag marks as a call, and so may be an ordinary answer."""
    value, _ = _DECODER.raw_decode(text)
    return json_body(text, functions) if looks_like_calls(value) else ()


def named_json_body(before_arguments: str) -> Body:
    """Make a reader of calls whose `name` is a group in this pattern, and whose arguments follow it as JSON."""
    pattern = re.compile(before_arguments + r"\s*(?=\{)")

    def read(text: str, _: Functions) -> Sequence[ToolCall]:
        calls = []
        found = pattern.match(text)
        while found:
            arguments, end = _DECODER.raw_decode(text, found.end())
            calls.append(call_of({"name": found["name"], "arguments": arguments}))
            found = pattern.search(text, end)
        return calls

    return read


def _typed(text: str, schema: Any) -> Any:
    """Read an argument that is written without quotes, so that only its schema says whether 7 is text."""
    schema = schema if isinstance(schema, dict) else {}
    if "string" in str([schema.get(key) for key in ("type", "anyOf", "oneOf")]):
        return text
    with suppress(ValueError):
        return json.loads(text.lower() if text in ("True", "False") else text)
    return None if text == "None" else text


def _tagged_body(whole: str, argument: str) -> Body:
    """Make a reader of one call whose arguments each stand in tags of their own."""
    whole_pattern, argument_pattern = (re.compile(pattern, re.DOTALL) for pattern in (whole, argument))

    def read(text: str, functions: Functions) -> Sequence[ToolCall]:
        found = whole_pattern.fullmatch(text)
        if not found or argument_pattern.sub("", found["arguments"]).strip():
            raise ValueError("its tags do not pair up")
        schemas = functions.get(found["name"], {})
        for key in ("parameters", "properties"):
            schemas = schemas[key] if isinstance(schemas.get(key), dict) else {}
        pairs = argument_pattern.findall(found["arguments"])
        arguments = {key: _typed(value.strip(), schemas.get(key)) for key, value in pairs}
        return [call_of({"name": found["name"], "arguments": arguments})]

    return read


def _gemma_body(text: str, _: Functions) -> Sequence[ToolCall]:
    """Read `call:name{key:<|"|>text<|"|>}`, which is JSON with bare keys and quotes of its own."""
    name, brace, rest = text.removeprefix("call:").partition("{")
    parts = (brace + rest).split('<|"|>')
    parts[0::2] = [re.sub(r"(?<=[{,])\s*([\w.-]+)\s*:", r'"\1":', part) for part in parts[0::2]]
    parts[1::2] = [json.dumps(part) for part in parts[1::2]]
    return [call_of({"name": name, "arguments": json.loads("".join(parts))})]


class _JsonWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_JSON_WORDS[node.id]) if node.id in _JSON_WORDS else node


def python_body(text: str, _: Functions) -> Sequence[ToolCall]:
    """Read `[name(key="text"), other()]`. It is parsed, and never run."""
    try:
        listed = _JsonWords().visit(ast.parse(text, mode="eval")).body
        calls = []
        for node in listed.elts:
            if node.args or not all(keyword.arg for keyword in node.keywords):
                raise ValueError("an argument has no name")
            arguments = {keyword.arg: ast.literal_eval(keyword.value) for keyword in node.keywords}
            calls.append(call_of({"name": ast.unparse(node.func), "arguments": arguments}))
        return calls
    except (SyntaxError, AttributeError, TypeError, MemoryError) as error:
        raise ValueError(str(error)) from None


@dataclass(frozen=True)
class CallForm:
    """One way of writing calls."""

    # Any of these opens a call; the empty one stands for an answer that is all calls.
    openers: tuple[str, ...]
    closer: str  # where there is none, or the model leaves it out, a call runs up to the next
    body: Body

    def read(self, answer: str, functions: Functions) -> Called:
        """Take the calls out of an answer. If one of them cannot be read, none is, and the answer stays whole."""
        opener = next((opener for opener in self.openers if opener in answer), None)
        if opener is None or not (opener or answer.lstrip().startswith(_BARE_STARTS)):
            return Called(answer)
        text, *parts = answer.split(opener) if opener else ("", answer)
        calls: list[ToolCall] = []
        for part in parts:
            inside, _, after = part.partition(self.closer) if self.closer else (part, "", "")
            try:
                found = self.body(inside.strip(), functions)
            except (ValueError, RecursionError):
                found = ()
            if not found:
                return Called(answer, is_broken=bool(opener or _BARE_CALL.match(answer)))
            calls += found
            text += after
        return Called(text.strip(), tuple(calls))


_NAME = r"(?P<name>[\w.-]+)"
HERMES = CallForm(("<tool_call>",), "</tool_call>", json_body)  # Qwen 2.5 and 3, SmolLM3 and Granite 4 too
COMMON = (
    HERMES,
    CallForm(  # Qwen3-Coder, Qwen 3.5, Nemotron
        ("<tool_call>",),
        "</tool_call>",
        _tagged_body(
            rf"<function={_NAME}>(?P<arguments>.*)</function>", r"<parameter=([^>\n]+)>(.*?)</parameter>"
        ),
    ),
    CallForm(  # GLM 4.5
        ("<tool_call>",),
        "</tool_call>",
        _tagged_body(
            rf"{_NAME}(?P<arguments>.*)", r"<arg_key>([^<]*)</arg_key>\s*<arg_value>(.*?)</arg_value>"
        ),
    ),
    CallForm(("<|tool_call>",), "<tool_call|>", _gemma_body),  # Gemma 4
    CallForm(("<|tool_call|>",), "<|/tool_call|>", json_body),  # Granite 3, Phi-4-mini
    CallForm(("<|tool_call_start|>",), "<|tool_call_end|>", python_body),  # LFM2
    CallForm(("[TOOL_CALLS]",), "", json_body),  # Mistral, and on the next line its later models
    CallForm(("[TOOL_CALLS]",), "", named_json_body(rf"{_NAME}(?:\[CALL_ID\]\w+)?(?:\[ARGS\])?")),
    CallForm(  # gpt-oss
        ("<|channel|>commentary to=functions.", "to=functions."),
        "<|call|>",
        named_json_body(rf"\A{_NAME}[^{{]*<\|message\|>"),
    ),
    CallForm(  # DeepSeek V3, and V3.1, which leaves out the word "function" and the code block
        ("<｜tool▁calls▁begin｜>",),
        "<｜tool▁calls▁end｜>",
        named_json_body(
            rf"<｜tool▁call▁begin｜>(?:function<｜tool▁sep｜>)?{_NAME}(?:\n```json|<｜tool▁sep｜>)"
        ),
    ),
    CallForm(("<|python_tag|>", ""), "", _bare_json_body),  # Llama 3.1 and 3.2, xLAM
    CallForm(("<|python_start|>", ""), "<|python_end|>", python_body),  # Llama 4
)
# LLaMA-Factory's default, where no template tells the form. Prose may say "Action:", so it is never called broken.
_ACTION = CallForm(("Action: ",), "", named_json_body(rf"\A{_NAME}\s*Action Input:"))


def read(answer: str, forms: Iterable[CallForm], functions: Functions) -> Called:
    """Read an answer in the first of these forms in which it has calls."""
    readings = [form.read(answer, functions) for form in forms]
    is_broken = any(reading.is_broken for reading in readings)
    return next((reading for reading in readings if reading.calls), Called(answer, is_broken=is_broken))


def read_any(answer: str, functions: Functions) -> Called:
    """Read an answer whose form nothing tells."""
    called, action = read(answer, COMMON, functions), _ACTION.read(answer, functions)
    return action if action.calls and not called.calls else called


def marks_of(forms: Iterable[CallForm]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(opener for form in forms for opener in form.openers))


ANY_MARKS = marks_of((*COMMON, _ACTION))


def before_calls(answer: str, marks: Sequence[str]) -> str:
    """Give the start of an unfinished answer that cannot turn out to be part of a call. It only grows."""
    if not marks:
        return answer
    if "" in marks and answer.lstrip().startswith(_BARE_STARTS):
        return ""
    end = len(answer)
    for mark in filter(None, marks):
        begun = max(size for size in range(len(mark)) if answer.endswith(mark[:size]))
        end = min(end, answer.index(mark) if mark in answer else len(answer) - begun)
    return answer[:end].rstrip()


def as_hermes(text: str, calls: Sequence[ToolCall]) -> str:
    """Write an answer with its calls in the commonest form, for where no template says how."""
    tagged = [f"<tool_call>\n{calls_text([call])}\n</tool_call>" for call in calls]
    return "\n".join(filter(None, [text, *tagged]))
