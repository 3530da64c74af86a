"""Tools on another server: what its request needs, and the calls that come back in pieces."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from engines.events import Called, Generate, Message
from engines.tools import forms
from engines.tools.spelling import UNLISTED, Json, call_of, functions_in, message_json

NOT_SENT = "nanochat's protocol has no tools, so the model was not told of them."
LEFT_AS_TEXT = (
    "The reply has a call in its text, which the server did not return as a call. A program would not see it."
)
MAX_CHARACTERS = 1_000_000  # in one reply's calls: a bound on a server that never stops


def fields(request: Generate) -> Json:
    """Give the fields that a request's tools add to its body."""
    if request.tools in ("", UNLISTED):
        return {}
    tools, names = json.loads(request.tools), request.must_call
    if not names:
        return {"tools": tools}
    # Not every server takes a named choice, but "required" among only these tools is the same.
    return {"tools": [tool for tool in tools if tool["function"]["name"] in names], "tool_choice": "required"}


def marks(request: Generate) -> tuple[str, ...]:
    """List the texts with which a call may begin in the reply."""
    if request.tools == UNLISTED:
        return forms.ANY_MARKS
    return forms.HERMES.openers if request.tools else ()


def messages_json(messages: Sequence[Message]) -> list[Json]:
    """Write messages without their thoughts. Servers want an id on each call and result, which rows often lack."""
    written: list[Json] = []
    unanswered: list[str] = []
    for place, message in enumerate(messages):
        calls = tuple(
            replace(call, id=call.id or f"c{place:04}{number:04}")  # Mistral takes nine letters or digits
            for number, call in enumerate(message.tool_calls)
        )
        answers = message.tool_call_id
        if calls:
            unanswered = [call.id for call in calls]
        elif message.role == "tool" and unanswered and not answers:
            answers = unanswered.pop(0)
        sent = replace(message, reasoning_content="", tool_calls=calls, tool_call_id=answers)
        written.append(message_json(sent))
    return written


class StreamedCalls:
    """The calls of one reply, gathered from the `tool_calls` of its chunks."""

    def __init__(self, tools: str) -> None:
        self._tools = tools
        self._calls: defaultdict[object, Json] = defaultdict(lambda: {"name": "", "arguments": ""})
        self._characters = 0
        self.notes: tuple[str, ...] = ()

    def hear(self, deltas: Sequence[Json]) -> None:
        for delta in deltas:
            function = delta.get("function") or {}
            # A server that does not stream numbers nothing, and Ollama numbers every call 0.
            call = self._calls[delta.get("index", len(self._calls))]
            if function.get("name") and call["arguments"] and delta.get("id") != call.get("id"):
                call = self._calls[len(self._calls), "repeated"]
            arguments = function.get("arguments") or ""
            call["name"] = call["name"] or function.get("name") or ""
            call["arguments"] = call["arguments"] + arguments if isinstance(arguments, str) else arguments
            call.setdefault("id", delta.get("id"))
            self._characters += len(str(delta))
        if self._characters > MAX_CHARACTERS:
            raise ValueError("its calls do not end")

    def finish(self, answer: str) -> tuple[str, Called | None]:
        """Give the text that spells the calls as a local model might, and what the whole `answer` did with tools."""
        if not self._calls:
            return "", self._without_calls(answer)
        try:
            calls = tuple(map(call_of, self._calls.values()))
        except ValueError:
            broken = "".join(f"<tool_call>{one['name']} {one['arguments']}" for one in self._calls.values())
            broken = broken.encode(errors="replace").decode()
            self.notes = (forms.BROKEN,)
            return broken, Called(answer + broken, is_broken=True)
        return forms.as_hermes(answer, calls)[len(answer) :], Called(answer.strip(), calls)

    def _without_calls(self, answer: str) -> Called | None:
        if not self._tools:
            return None
        in_text = forms.read_any(answer, functions_in(self._tools))
        if self._tools == UNLISTED:  # the server knew of no tools, so it had no calls to look for
            return in_text
        if in_text.calls:
            self.notes = (LEFT_AS_TEXT,)
        return Called(answer, is_broken=in_text.is_broken or bool(in_text.calls))
