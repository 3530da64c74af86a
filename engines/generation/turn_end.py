"""Where a reply ends: at an end-of-text, or where the template's next turn would begin."""

from typing import Literal

from engines.generation.prompts import Prompt
from engines.tokenizer import Tokenizer


class TurnEnd:
    """The token that closes a turn in the template ends a reply, even if the model's settings forgot it.

    But a reply may be several messages, as gpt-oss's thought and answer are, each closed by that same token.
    Such a reply shows itself by a control token of its own (`<|channel|>`). Its closer is then held back,
    until the next tokens tell whether another message of the reply opens, or the user's turn.
    """

    def __init__(self, prompt: Prompt, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._end_ids = prompt.end_ids
        separator = prompt.separator or ""
        text = separator.lstrip()
        closer = max((name for name in tokenizer.special if text.startswith(name)), key=len, default="")
        rest = text[len(closer) :].lstrip()
        opener = max((name for name in tokenizer.special if rest.startswith(name)), key=len, default="")
        self._closer = tokenizer.special.get(closer)
        self._next_turn = text.rstrip().encode()
        self._next_message = text[: len(text) - len(rest) + len(opener)].encode() if opener else None
        self._has_messages = False
        self._held = b""
        # With no token to close it, a turn ends at the separator's first line, such as "\\nUser:".
        line = separator[: len(separator) - len(text)] + text.partition("\n")[0].rstrip()
        self.stop = (line,) if text and not closer else ()

    def judge(self, token_id: int) -> Literal["write", "hold", "stop"]:
        """On "write", whatever was held is written too."""
        if token_id in self._end_ids:
            return "stop"
        if self._closer is None:
            return "write"
        piece = self._tokenizer.piece(token_id)
        if not self._held and token_id != self._closer:
            self._has_messages |= self._is_unpaired(piece.decode(errors="replace"), token_id)
            return "write"
        self._held += piece
        if not (self._has_messages and self._next_message) or self._held.startswith(self._next_turn):
            return "stop"
        if self._next_turn.startswith(self._held):
            return "hold"
        held, self._held = self._held, b""
        return "write" if held.startswith(self._next_message) else "stop"

    def _is_unpaired(self, text: str, token_id: int) -> bool:
        """A pair, such as <think> and </think>, marks a span within one message."""
        special = self._tokenizer.special
        return special.get(text) == token_id and text[1:2] != "/" and f"{text[0]}/{text[1:]}" not in special
