"""The contract of a tokenizer: text to ids, and ids to bytes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any


class Tokenizer(ABC):
    size: int  # ids below this are real; a model may have padding rows above it
    leading: tuple[int, ...] = ()  # what transformers' tokenizer call puts before a text, such as a BOS
    trailing: tuple[int, ...] = ()  # and after it
    end_ids: frozenset[int] = frozenset()  # ids that end a text or a turn
    special: Mapping[str, int] = {}  # control tokens, by their text
    variables: Mapping[str, str] = {}  # the tokens that a chat template can name, such as eos_token
    chat_template: str | None = None  # Jinja text, or a built-in template's name
    # The template named tool_use, which takes its place when there are tools.
    tool_template: str | None = None
    # By which transformers finds the tool calls in a reply.
    response_template: Mapping[str, Any] | None = None

    @abstractmethod
    def encode(self, text: str, *, special: bool = False) -> list[int]:
        """Encode `text`, with nothing added. Control tokens' text stays ordinary text unless `special`."""

    @abstractmethod
    def piece(self, token_id: int) -> bytes:
        """Return the bytes that an id adds to a text, which may be part of a character; a control token's name."""

    def encode_parts(self, parts: Sequence[str | int]) -> list[int]:
        """Encode one text that is given as ordinary text and control tokens' ids."""
        return [n for part in parts for n in (self.encode(part) if isinstance(part, str) else [part])]

    def use_template(self, template: str | None) -> None:
        self.chat_template = template
