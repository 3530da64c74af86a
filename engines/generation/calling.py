"""How one chat template deals with tool calls, which is found out by having it write some.

Its calls are read by transformers if the checkpoint brings a response template. Importing transformers takes seconds,
so any other checkpoint's are read in the form in which its template writes them.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import groupby
from os.path import commonprefix

from engines.errors import PromptError
from engines.events import Called, Message, ToolCall
from engines.generation import templates
from engines.thought import parted
from engines.tokenizers.base import Tokenizer
from engines.tools import forms
from engines.tools.spelling import UNLISTED, calls_of, functions_in, tools_text

IGNORES_TOOLS = (
    "Its chat template ignores tools, so the model was not told of them. If it was trained with them, "
    "the owner can set `template` to the one that it was trained with."
)
WRITES_NO_CALLS = (
    "Its chat template cannot write tool calls, so the conversation's were put in <tool_call> tags."
)
UNKNOWN_FORM = (
    "Its chat template writes tool calls in a form that Stepscope cannot read, so they are left as text. "
    "The owner can save a `response_template` with its tokenizer."
)

_CALL = ToolCall("probe_tool", '{"probe_text": "two words", "probe_count": 7}', "probe0001")
_TOOLS = tools_text(
    {
        "name": _CALL.name,
        "description": "A tool.",
        "parameters": {
            "type": "object",
            "properties": {
                "probe_text": {"type": "string", "description": "Some text."},
                "probe_count": {"type": "integer", "description": "A number."},
            },
            "required": ["probe_text"],
        },
    }
)
_QUESTION = Message("user", "QUESTION")
_RESULT = Message("tool", "RESULT", tool_call_id=_CALL.id, name=_CALL.name)


class Calling:
    """One template's way with calls."""

    def __init__(self, template: str, tokenizer: Tokenizer, options: str) -> None:
        self._template = template
        self._tokenizer = tokenizer
        self._options = options
        self._declared = tokenizer.response_template
        self._as_openai = False
        self._written = self._probe()
        if not self._written:  # DeepSeek's takes the arguments only as text
            self._as_openai = True
            self._written = self._probe()

    @property
    def writes_calls(self) -> bool:
        return bool(self._written)

    def render(self, messages: Sequence[Message], tools: str, options: str, *, to_answer: bool = True) -> str:
        """Write a conversation. A template that has no place for calls or results would drop them in silence."""
        if not self.writes_calls:
            messages = self._in_tags(messages)
        return templates.render(
            self._template,
            messages,
            self._tokenizer,
            to_answer=to_answer,
            options=options,
            tools=tools,
            as_openai=self._as_openai,
        )

    def _in_tags(self, messages: Sequence[Message]) -> list[Message]:
        """Put calls and their results into the turns' text, as Hermes' training data has them."""
        written = []
        for is_result, turns in groupby(messages, key=lambda message: message.role == "tool"):
            if is_result:
                text = "\n".join(f"<tool_response>\n{turn.content}\n</tool_response>" for turn in turns)
                written.append(Message("tool" if self._has_tool_role else "user", text))
                continue
            for turn in turns:
                written.append(
                    replace(turn, content=forms.as_hermes(turn.content, turn.tool_calls), tool_calls=())
                )
        return written

    @cached_property
    def _has_tool_role(self) -> bool:
        with suppress(PromptError):
            example = [_QUESTION, Message("assistant", "ANSWER"), _RESULT]
            return _RESULT.content in templates.render(self._template, example, self._tokenizer)
        return False

    def _after_prompt(self, call: ToolCall) -> tuple[str, str]:
        """Give a prompt, and all that the template writes after it for this call, with the end of its turn."""

        def render(messages: Sequence[Message], to_answer: bool) -> str:
            return templates.render(
                self._template,
                messages,
                self._tokenizer,
                to_answer=to_answer,
                options=self._options,
                tools=_TOOLS,
                as_openai=self._as_openai,
            )

        answer = Message("assistant", "", tool_calls=(replace(call, id=_CALL.id),))
        prompt, whole = render([_QUESTION], True), render([_QUESTION, answer], False)
        shared = commonprefix([prompt, whole])
        if shared != prompt:  # it opens a call otherwise than an answer, and the two may part inside a tag
            shared = re.sub(r"<[^<>]*\Z", "", shared)
        text = whole[len(shared) :]
        if parted(text, prompt).is_thinking:  # DeepSeek's opens a thought in a prompt, and none before a call
            text = f"</think>{text}"
        return prompt, text

    def _probe(self) -> str:
        """Give the text in which the template writes our call, without any thought or the end of the turn."""
        try:
            prompt, text = self._after_prompt(_CALL)
        except PromptError:
            return ""
        text = without_turn_end(parted(text, prompt).answer, self._template, self._tokenizer)
        return text.strip() if "two words" in text else ""

    def opening(self, call: ToolCall) -> str:
        """Write the answer that makes this call, from where the prompt ends."""
        if not self.writes_calls:
            return forms.as_hermes("", [call])
        return self._after_prompt(call)[1]

    @cached_property
    def _forms(self) -> tuple[forms.CallForm, ...]:
        """Find the forms that read our call back: common ones, or else those made of the template's own tags."""
        functions = functions_in(_TOOLS)

        def reads_it(form: forms.CallForm) -> bool:
            called = form.read(self._written, functions)
            found = [(call.name, json.loads(call.arguments)) for call in called.calls]
            return found == [(_CALL.name, json.loads(_CALL.arguments))]

        return tuple(filter(reads_it, forms.COMMON)) or tuple(filter(reads_it, _derived(self._written)))[:1]

    def _is_open(self, tools: str) -> bool:
        """Say whether any common form will do, since the template did not tell the model which to use."""
        return not self.writes_calls or tools == UNLISTED

    def can_read(self, tools: str) -> bool:
        return bool(self._declared or self._forms) or self._is_open(tools)

    def marks(self, tools: str) -> tuple[str, ...]:
        """List the texts with which a call may begin."""
        marks = forms.marks_of(self._forms)
        if self._is_open(tools):
            marks += forms.ANY_MARKS
        if self._declared and not self._forms:
            marks += (self._written[:1] or "<",)
        return marks

    def read(self, reply: str, prompt: str, tools: str) -> Called | None:
        """Read the calls in a whole reply. Give None if their form is not known."""
        if not self.can_read(tools):
            return None
        answer, functions = parted(reply, prompt).answer, functions_in(tools)
        called = self._by_transformers(reply, prompt, tools) or forms.read(answer, self._forms, functions)
        if self._is_open(tools) and not called.calls:
            other = forms.read_any(answer, functions)
            return other if other.calls or other.is_broken else called
        return called

    def _by_transformers(self, reply: str, prompt: str, tools: str) -> Called | None:
        """Have transformers read the reply. Give None if there is no response template that it can use."""
        if not self._declared:
            return None
        try:
            from transformers.utils.chat_parsing import ResponseParser

            parser = ResponseParser(dict(self._declared), prefix=prompt, tools=json.loads(tools))
        except Exception as error:  # transformers is too old for it, or it is wrong in any of many ways
            if self._forms:
                return None
            raise PromptError(
                f"transformers cannot use the tokenizer's response_template: {error}"
            ) from error
        answer = parted(reply, prompt).answer
        try:
            parser.feed(reply)
            message, _ = parser.finalize()
            calls = calls_of(message.get("tool_calls") or [])
        except Exception:  # its parsers raise whatever they meet in a model's text
            return Called(answer, is_broken=True)
        return Called(str(message.get("content") or "").strip(), calls) if calls else Called(answer)


def _derived(written: str) -> list[forms.CallForm]:
    """Guess a form from one call: it is JSON, Python, or a name before JSON, between tags of the template's own."""
    guesses = []
    closer = written[max(written.rfind("}"), written.rfind(")")) + 1 :].lstrip("] \n")
    before_name, _, after_name = written.partition(_CALL.name)
    for bracket in re.finditer(r"[{\[]", before_name):
        opener = before_name[: bracket.start()].strip()
        guesses += [forms.CallForm((opener,), closer, body) for body in (forms.json_body, forms.python_body)]
    between = re.escape(after_name.partition("{")[0].strip()).replace(_CALL.id, r"\w+")
    body = forms.named_json_body(rf"\A(?P<name>[\w.-]+)\s*{between}")
    guesses.append(forms.CallForm((before_name.strip(),), closer, body))
    return [form for form in guesses if all(form.openers)]


def without_turn_end(text: str, template: str, tokenizer: Tokenizer) -> str:
    """Cut off the tokens that close a turn, at which a reply would have stopped."""
    separator = templates.turn_separator(template, tokenizer).lstrip()
    enders = [
        name
        for name, token_id in tokenizer.special.items()
        if token_id in tokenizer.end_ids or separator.startswith(name)
    ]
    trimmed = text.rstrip()
    ender = max(filter(trimmed.endswith, enders), key=len, default="")
    if not ender:
        return text
    rest = trimmed.removesuffix(ender)
    return without_turn_end(rest, template, tokenizer)


@lru_cache(maxsize=8)
def calling_of(template: str, tokenizer: Tokenizer, options: str = "") -> Calling:
    return Calling(template, tokenizer, options)
