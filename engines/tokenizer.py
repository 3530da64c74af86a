"""The contract of a tokenizer: text to ids, and ids to bytes."""

from collections.abc import Mapping
from typing import Protocol


class Tokenizer(Protocol):
    size: int  # ids below this are real; a model may have padding rows above it
    bos_id: int | None  # the id that this model expects before every text, if any
    end_ids: frozenset[int]  # ids that end a text or a turn
    special: Mapping[str, int]  # control tokens, by their text
    bos_token: str  # as chat templates spell them; empty where there is none
    eos_token: str
    chat_template: str | None  # Jinja text, or a built-in template's name

    def __hash__(self) -> int: ...

    def encode(self, text: str, *, special: bool = False) -> list[int]:
        """Ids for `text`, with no BOS added. Control tokens' text stays ordinary text unless `special`."""

    def piece(self, token_id: int) -> bytes:
        """The bytes that an id adds to a text, which may be part of a character; a control token's name."""
