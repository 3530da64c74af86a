"""Chat templates: messages in, text out. A template is someone else's Jinja, so it runs in the sandbox."""

import io
import json
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from engines.errors import PromptError
from engines.events import Message
from engines.tokenizers.base import Tokenizer
from engines.tools.spelling import UNLISTED, message_json

MAX_SECONDS = 2.0  # of computing, for one conversation
MAX_CHARACTERS = 2_000_000

BUILT_IN = {
    "roles": (
        "{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}\n{% endfor %}"
        "{% if add_generation_prompt %}Assistant:{% endif %}"
    ),
    "alpaca": (
        "{% for m in messages %}"
        "{% if m.role == 'user' %}### Instruction:\n{% elif m.role == 'assistant' %}### Response:\n{% endif %}"
        "{{ m.content | trim }}\n\n{% endfor %}"
        "{% if add_generation_prompt %}### Response:\n{% endif %}"
    ),
    "chatml": (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    ),
    # nanochat has no system role: that text opens the first user message.
    "nanochat": (
        "{% set system = messages | selectattr('role', 'eq', 'system') | map(attribute='content') | list %}"
        "{% for m in messages if m.role != 'system' %}<|{{ m.role }}_start|>"
        "{% if loop.first %}{% for text in system %}{{ text }}\n\n{% endfor %}{% endif %}"
        "{{ m.content }}<|{{ m.role }}_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|assistant_start|>{% endif %}"
    ),
}


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    """Write JSON as transformers does. Jinja's own filter escapes HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


class _Sandbox(ImmutableSandboxedEnvironment):
    """A sandbox that refuses an enormous product or power beforehand, since a clock cannot interrupt one."""

    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        sizes = [len(side) if hasattr(side, "__len__") else abs(side) for side in (left, right)]
        numbers = isinstance(left, int | float) and isinstance(right, int | float)
        limit = 2**128 if numbers else MAX_CHARACTERS
        is_high_power = operator == "**" and sizes[1] > 64
        if sizes[0] * sizes[1] > limit or is_high_power:
            _refuse("it computes something too large")
        return super().call_binop(context, operator, left, right)


@contextmanager
def _time_limit() -> Iterator[None]:
    """Stop a template that runs too long, by looking at the clock on each line of its compiled code."""
    deadline = time.thread_time() + MAX_SECONDS

    def look(frame: Any, *_: Any) -> Any:
        if frame.f_code.co_filename != "<template>":
            return None
        if time.thread_time() > deadline:
            _refuse(f"it ran for more than {MAX_SECONDS:g} seconds")
        return look

    before = sys.gettrace()
    sys.settrace(look)
    try:
        yield
    finally:
        sys.settrace(before)


@lru_cache(maxsize=8)
def _compile(source: str) -> Template:
    """Compile a template in the dialect of transformers, for which models' templates are written."""
    environment = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    environment.globals["raise_exception"] = _refuse
    environment.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
    environment.filters["tojson"] = _to_json
    # {% generation %} only marks spans for training.
    source = re.sub(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})", r"\1with\2", source)
    return environment.from_string(source)


def _as_dict(message: Message, as_openai: bool) -> dict[str, Any]:
    """Write a message for a template, which may look for an earlier thought under either of two names."""
    written = message_json(message, parsed=not as_openai)
    if message.reasoning_content:
        written["thinking"] = message.reasoning_content
    if as_openai and message.tool_calls and not message.content:
        written["content"] = None
    return written


def render(
    template: str,
    messages: Sequence[Message],
    tokenizer: Tokenizer,
    *,
    to_answer: bool = True,
    options: str = "",
    tools: str = "",
    as_openai: bool = False,
) -> str:
    """Write the conversation as the model reads it; with `to_answer`, up to where its next answer begins.

    With `as_openai`, a call's arguments are given to the template as text, and not as an object.
    """
    try:
        parts = _compile(BUILT_IN.get(template, template)).generate(
            {**json.loads(options or "{}"), **tokenizer.variables, **_of_the_model(template, tokenizer)},
            messages=[_as_dict(message, as_openai) for message in messages],
            add_generation_prompt=to_answer,
            tools=json.loads(tools or UNLISTED) or None,
            documents=None,
        )
        text = io.StringIO()
        with _time_limit():
            for part in parts:
                if text.tell() + text.write(part) > MAX_CHARACTERS:
                    _refuse("what it writes is too large")
        return text.getvalue()
    except Exception as error:  # a template can fail in any way that Python can
        raise PromptError(f"The chat template cannot write this conversation: {error}") from error


def _of_the_model(template: str, tokenizer: Tokenizer) -> dict[str, Any]:
    """Return what a template that stands in for the model's own may use of it, beyond its named tokens."""
    own = tokenizer.chat_template if "own_template" in template else None
    return {
        "own_template": _compile(own) if own and own != template else None,
        "leading_tokens": b"".join(map(tokenizer.piece, tokenizer.leading)).decode(errors="replace"),
    }


def turn_separator(template: str, tokenizer: Tokenizer) -> str:
    """Return what the template writes between an answer and the next question: a reply ends where this begins."""
    example = [Message("user", "FIRST"), Message("assistant", "ANSWER"), Message("user", "SECOND")]
    try:
        between = re.search(r"ANSWER(.*)SECOND", render(template, example, tokenizer), re.DOTALL)
    except PromptError:  # a template for single turns
        return ""
    return between[1] if between else ""
