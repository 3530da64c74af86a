"""Chat templates: messages in, text out. A template is someone else's Jinja, so it runs in the sandbox."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from engines.errors import PromptError
from engines.events import Message
from engines.tokenizer import Tokenizer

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


def _to_json(value: Any, **options: Any) -> str:
    return json.dumps(value, **{"ensure_ascii": False, **options})  # Jinja's own filter escapes HTML


@lru_cache(maxsize=8)
def _compile(source: str) -> Template:
    """The same dialect as transformers, for which models' templates are written."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.globals["raise_exception"] = _refuse
    environment.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
    environment.filters["tojson"] = _to_json
    # {% generation %} only marks spans for training.
    source = re.sub(r"(\{%-?\s*)generation(\s*-?%\})", r"\1if true\2", source)
    source = re.sub(r"(\{%-?\s*)endgeneration(\s*-?%\})", r"\1endif\2", source)
    return environment.from_string(source)


def render(template: str, messages: Sequence[Message], tokenizer: Tokenizer) -> str:
    """The conversation as the model reads it, up to where its answer begins."""
    try:
        return _compile(BUILT_IN.get(template, template)).render(
            messages=[{"role": message.role, "content": message.content} for message in messages],
            add_generation_prompt=True,
            bos_token=tokenizer.bos_token,
            eos_token=tokenizer.eos_token,
            tools=None,
            documents=None,
        )
    except Exception as error:  # a template can fail in any way that Python can
        raise PromptError(f"The chat template cannot write this conversation: {error}") from error


def turn_separator(template: str, tokenizer: Tokenizer) -> str:
    """What the template writes between an answer and the next question: a reply ends where this begins."""
    probe = [Message("user", "FIRST"), Message("assistant", "ANSWER"), Message("user", "SECOND")]
    try:
        between = re.search(r"ANSWER(.*)SECOND", render(template, probe, tokenizer), re.DOTALL)
    except PromptError:  # a template for single turns
        return ""
    return between[1] if between else ""
