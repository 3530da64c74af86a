"""The two tokenizers that come as pickles: nanochat's tiktoken encoding and nanoGPT's characters."""

import io
from pathlib import Path
from typing import Any

from engines.errors import ModelError, PromptError
from engines.io.files import read_small
from engines.io.safe_pickle import Inert, InertUnpickler, fields
from engines.tokenizers.base import Tokenizer


class NanochatTokenizer(Tokenizer):
    def __init__(self, state: dict[str, Any]) -> None:
        import tiktoken  # only nanochat's workers pay for the import

        self.special = dict(state["special_tokens"])
        ranks = state["mergeable_ranks"]
        ids = sorted([*ranks.values(), *self.special.values()])
        # tiktoken would accept either fault, and panic at the first text that met it.
        if ids != list(range(len(ids))) or not all(bytes([byte]) in ranks for byte in range(256)):
            raise ValueError("it lacks a byte, or its ids have gaps or repeats")
        self._encoding = tiktoken.Encoding(
            "nanochat",
            pat_str=state["pat_str"],
            mergeable_ranks=ranks,
            special_tokens=dict(self.special),
        )
        self.size = self._encoding.n_vocab
        self.variables = {"bos_token": "<|bos|>", "eos_token": "<|assistant_end|>"}
        self.leading = (self.special["<|bos|>"],)
        # nanochat has no end-of-text: the next document's BOS ends the one before.
        self.end_ids = frozenset(self.special[text] for text in self.variables.values())
        self.chat_template = "nanochat"

    def encode(self, text: str, *, special: bool = False) -> list[int]:
        if special:
            return self._encoding.encode(text, allowed_special="all")
        return self._encoding.encode_ordinary(text)

    def piece(self, token_id: int) -> bytes:
        return self._encoding.decode_single_token_bytes(token_id)


class CharacterTokenizer(Tokenizer):
    def __init__(self, ids: dict[str, int]) -> None:
        self._ids = ids
        self._pieces = {n: character.encode() for character, n in ids.items()}
        self.size = max(self._pieces) + 1

    def encode(self, text: str, *, special: bool = False) -> list[int]:
        unknown = [character for character in dict.fromkeys(text) if character not in self._ids]
        if unknown:
            raise PromptError(
                f"This model knows only {len(self._ids)} characters, and not "
                f"{', '.join(map(repr, unknown[:8]))}. Write the text without them."
            )
        return [self._ids[character] for character in text]

    def piece(self, token_id: int) -> bytes:
        return self._pieces.get(token_id, b"")


def load_pickled(file: Path) -> NanochatTokenizer | CharacterTokenizer:
    value = InertUnpickler(io.BytesIO(read_small(file))).load()
    if isinstance(value, Inert) and value.origin == "tiktoken.core.Encoding":
        if isinstance(value.state, str):
            raise ModelError(
                f"{file} only names tiktoken's {value.state!r} encoding and does not hold it. "
                "Set `tokenizer` to a Hub repository or a file that does."
            )
        if not {"<|bos|>", "<|assistant_end|>"} <= set(value.state["special_tokens"]):
            raise ModelError(f"{file} lacks nanochat's control tokens. Set `tokenizer` to the run's own.")
        return NanochatTokenizer(value.state)
    ids = fields(fields(value).get("stoi"))
    if ids and all(isinstance(key, str) and len(key) == 1 for key in ids):
        if not all(type(n) is int for n in ids.values()) or sorted(ids.values()) != list(range(len(ids))):
            raise ValueError("the ids in its `stoi` have gaps or repeats")
        return CharacterTokenizer(ids)
    raise ModelError(
        f"{file} holds neither nanochat's tokenizer nor a `stoi` table of single characters. "
        "Set `tokenizer` to the one that the model was trained with."
    )
