"""Tell when a reply is a task's output and not an answer: JSON, a tool call, or one of a few labels.

The review's own prompts ask for none of these. A model that gives them anyway does its task whatever it is asked.
"""

import functools
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from stepscope.features.findings.questions import Reply

LABEL_WORDS = 3
MOST_NAMED = 6  # fields, tools or labels in one sentence
# Replies are cut off, and a model that is still learning breaks the syntax. So a key with a value is enough.
_KEY = re.compile(r'"([^"\n]{1,40})"\s*:\s*(?=["\[{\d-]|true|false|null)')
_STRING = re.compile(r':\s*"((?:[^"\\]|\\.)*)')
_CALL_MARK = re.compile(r"<\|?(?:tool_call|function[=_ ]|python_tag)|\[TOOL_CALLS\]")
_TOOL = re.compile(r'(?:"name"\s*:\s*"|<function=)([\w.-]{1,64})')


@functools.lru_cache(maxsize=4096)  # every round of a review reads the same replies again
def _shape(text: str) -> str:
    keys = set(_KEY.findall(text))
    if _CALL_MARK.search(text) or ("name" in keys and keys & {"arguments", "parameters"}):
        return "tool_call"
    if keys or text.lstrip().startswith('{"'):
        return "json"
    try:
        return "json" if isinstance(json.loads(text), dict | list) else ""
    except (ValueError, RecursionError):
        return ""


def is_json(reply: Reply) -> bool:
    return _shape(reply.text) == "json"


def is_tool_call(reply: Reply) -> bool:
    return has_tool_call(reply.text)


def has_tool_call(text: str) -> bool:
    return _shape(text) == "tool_call"


def label_of(text: str) -> str:
    """Spell a short text as labels are compared, and give "" for any other."""
    words = text.split()
    if len(words) > LABEL_WORDS or _shape(text):
        return ""
    return " ".join(words).rstrip(".").casefold()


def recurring_labels(texts: Iterable[str]) -> set[str]:
    return {label for label, times in Counter(map(label_of, texts)).items() if label and times > 1}


def usual_fields(replies: Sequence[Reply]) -> list[str]:
    """List the keys that most of these replies have, in the order in which they are written."""
    counts = Counter(key for reply in replies for key in dict.fromkeys(_KEY.findall(reply.text)))
    return [key for key, times in counts.items() if times > len(replies) / 2][:MOST_NAMED]


def usual_tools(replies: Sequence[Reply]) -> list[str]:
    return _commonest(name for reply in replies for name in _TOOL.findall(reply.text)[:1])


def usual_labels(replies: Sequence[Reply]) -> list[str]:
    return _commonest(" ".join(reply.text.split()).rstrip(".") for reply in replies)


def _commonest(names: Iterable[str]) -> list[str]:
    return [name for name, times in Counter(names).most_common(MOST_NAMED) if times > 1]


def with_text(reply: Reply, text: str) -> Reply:
    return replace(reply, written=replace(reply.written, text=text, thought=""))


def without_syntax(reply: Reply) -> Reply:
    """Keep only the strings of a reply that is JSON or a tool call, so that no bracket or key is taken for a phrase."""
    if not _shape(reply.text):
        return reply
    return with_text(reply, "\n".join(_STRING.findall(reply.text)))
