"""A conversation's ids, as transformers' apply_chat_template gives them, but for what a visitor typed."""

import re
import secrets
from collections.abc import Sequence
from dataclasses import replace

from engines.errors import PromptError
from engines.events import Generate, Message
from engines.generation import templates
from engines.generation.slot import shared_length
from engines.tokenizer import Tokenizer


class Conversation:
    """A visitor who types "<|im_end|>" into a turn has typed text. While the template runs, a secret word
    stands in for it. The owner's turns, and the model's own, are read as transformers reads them."""

    def __init__(self, messages: Sequence[Message], request: Generate, tokenizer: Tokenizer) -> None:
        self.template = _template(request, tokenizer)
        self._tokenizer = tokenizer
        self._secret = secrets.token_hex(8)
        self._typed: list[str] = []
        texts = sorted(tokenizer.special, key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, texts)) or '(?!)'})")
        self.messages = [
            message
            if request.by_owner or message.role == "assistant"
            else replace(message, content=self._control.sub(self._hide, message.content))
            for message in messages
        ]

    def prompt(self, messages: Sequence[Message]) -> list[int]:
        """For some of `self.messages`, up to where the answer begins."""
        return self._encode(templates.render(self.template, messages, self._tokenizer))

    def with_answer(self, messages: Sequence[Message], answer: str) -> tuple[list[int], int]:
        """The ids of a training row, up to the end of its answer, and the place of the answer's first."""
        before, through, whole = self._around(messages, answer)
        ids, cut = self._encode(whole), self._encode(through)
        end = shared_length(ids, cut)
        missing = sum(len(self._tokenizer.piece(n)) for n in cut[end:])
        while missing > 0 and end < len(ids):  # a token spans the answer's end
            missing -= len(self._tokenizer.piece(ids[end]))
            end += 1
        return ids[:end], max(1, shared_length(ids, self._encode(before)))

    def _around(self, messages: Sequence[Message], answer: str) -> tuple[str, str, str]:
        """The row's text before its answer, through it, and whole."""

        def row(text: str) -> str:
            turns = [*messages, Message("assistant", text)]
            return templates.render(self.template, turns, self._tokenizer, to_answer=False)

        try:
            before, found, after = row(mark := f"A{self._secret}Z").partition(mark)
            whole = row(answer)
        except PromptError:  # a template for single turns
            found = ""
        if found and whole.startswith(before) and whole[len(before) :].endswith(after):
            return before, whole[: len(whole) - len(after)], whole
        before = templates.render(self.template, messages, self._tokenizer)
        return before, before + answer, before + answer

    def _hide(self, found: re.Match[str]) -> str:
        self._typed.append(found[0])
        return f"{self._secret}{len(self._typed) - 1};"

    def _shown(self, text: str) -> str:
        return re.sub(rf"{self._secret}(\d+);", lambda found: self._typed[int(found[1])], text)

    def _encode(self, text: str) -> list[int]:
        tokenizer = self._tokenizer
        if self._typed:
            parts = enumerate(self._control.split(text))
            ids = tokenizer.encode_parts(
                [tokenizer.special[p] if at % 2 else self._shown(p) for at, p in parts if p]
            )
        else:
            ids = tokenizer.encode(text, special=True)
        # A model's own template writes all that it wants. Ours know nothing of its BOS.
        return [*tokenizer.leading, *ids] if self.template in templates.BUILT_IN else ids


def _template(request: Generate, tokenizer: Tokenizer) -> str:
    template = request.template or (tokenizer.chat_template if request.kind == "chat" else "roles")
    if not template:
        raise PromptError(
            "This chat model comes with no chat template. Set `template` to the one that it was trained "
            f"with ({', '.join(templates.BUILT_IN)}, or Jinja text), or set `kind: completer`."
        )
    if template == "nanochat" and "<|assistant_end|>" not in tokenizer.special:
        raise PromptError("The nanochat template needs nanochat's chat tokens, which this tokenizer lacks.")
    return template
