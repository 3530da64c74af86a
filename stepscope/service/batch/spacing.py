"""The one rule for the space between a prompt and the answer that is scored after it."""

import unicodedata
from dataclasses import replace

from engines.events import Message
from engines.spec import Kind

_CLINGS_LEFT = ".,;:!?)]}%'’”"
_CLINGS_RIGHT = "([{“‘"
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")

Prompt = str | tuple[Message, ...]


def trimmed(prompt: Prompt, kind: Kind) -> Prompt:
    """Drop the spaces that end a completer's prompt: a space belongs to the token after it."""
    if kind == "chat":
        return prompt
    if isinstance(prompt, str):
        return prompt.rstrip(" ")
    *history, last = prompt
    return (*history, replace(last, content=last.content.rstrip(" ")))


def spaced(prompt: Prompt, answer: str, kind: Kind) -> str:
    """Spell an answer as it follows the `trimmed` prompt: "is" and "Paris" need a space, which files rarely hold."""
    if kind == "chat" or not isinstance(prompt, str):
        return answer.strip()  # the template writes what stands between two turns
    if prompt.endswith(" "):
        return prompt[len(prompt.rstrip(" ")) :] + answer.lstrip(" ")
    if prompt and answer and _needs_space(prompt[-1], answer[0]):
        return " " + answer
    return answer


def _needs_space(before: str, after: str) -> bool:
    if before.isspace() or after.isspace() or before in _CLINGS_RIGHT or after in _CLINGS_LEFT:
        return False
    return not any(unicodedata.name(one, "").startswith(_UNSPACED_SCRIPTS) for one in (before, after))
