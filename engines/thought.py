"""A reasoning model's reply as its thought and its answer. It goes by the text, so it serves remote models too."""

import re
from typing import NamedTuple

_MARKS = {  # what opens a thought at the start of a reply, and what closes it
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",
    "<|channel|>final<|message|>": "",  # gpt-oss, when it does not think
}
# gpt-oss may go on from its thought to a tool call, in either of two spellings.
_BEFORE_A_CALL = ("<|end|><|start|>assistant<|channel|>commentary ", "<|end|><|start|>assistant ")
# The variables by which templates turn thinking on and off.
SWITCHES = ("enable_thinking", "thinking")
_SWITCH = re.compile(rf"\{{%[^%]*\b(?:if|elif)\b[^%]*(?<![\w.'\"])(?:{'|'.join(SWITCHES)})\b(?!['\"])")


class Parted(NamedTuple):
    thought: str
    answer: str
    is_thinking: bool = False  # the thought has not been closed


def has_switch(template: str | None) -> bool:
    return bool(_SWITCH.search(template or ""))


def parted(reply: str, prompt: str = "", *, ended: bool = True) -> Parted:
    """Split a reply into its thought and its answer.

    `prompt` is the exact one, whose template may have opened the thought. Until the reply has `ended`, whatever
    may yet turn out to be a mark is held back, so both parts only grow.
    """
    text, tail = reply.lstrip(), prompt[-64:].rstrip()
    opener = next((mark for mark in _MARKS if text.startswith(mark)), "")
    closer = _MARKS.get(opener or next(filter(tail.endswith, _MARKS), ""))
    if not (ended or opener) and any(mark.startswith(text) for mark in _MARKS):
        return Parted("", "", closer is not None)
    if closer is None:
        return Parted("", reply)
    text = text.removeprefix(opener)
    if not closer:
        return Parted("", text.lstrip())
    closers = (closer, *_BEFORE_A_CALL) if closer.startswith("<|end|>") else (closer,)
    first = min((one for one in closers if one in text), key=text.index, default=closer)
    thought, closed, answer = text.partition(first)
    if not (closed or ended):
        begun = max(n for one in closers for n in range(len(one)) if thought.endswith(one[:n]))
        thought = thought[: len(thought) - begun]
    return Parted(thought.strip(), answer.lstrip(), not closed)
