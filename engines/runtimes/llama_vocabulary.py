"""The tokenizer that a GGUF carries, run by llama.cpp."""

import ctypes
from collections.abc import Mapping
from typing import Any

import llama_cpp as llama

from engines.errors import ModelError
from engines.tokenizer import Tokenizer

_ROLES = {"unk": "unknown", "pad": "padding", "sep": "seperator", "mask": "mask"}  # as GGUF spells them


class LlamaVocabulary(Tokenizer):
    def __init__(self, model: Any, metadata: Mapping[str, Any]) -> None:
        self._vocab = vocab = llama.llama_model_get_vocab(model)
        if llama.llama_vocab_type(vocab) == llama.LLAMA_VOCAB_TYPE_NONE:
            raise ModelError("This GGUF has no vocabulary. Name its tokenizer with the `tokenizer` option.")
        self._buffer = ctypes.create_string_buffer(256)
        attributes = [llama.llama_vocab_get_attr(vocab, i) for i in range(llama.llama_vocab_n_tokens(vocab))]
        while attributes[-1] & llama.LLAMA_TOKEN_ATTR_UNUSED:  # the converter's padding
            attributes.pop()
        control = [i for i, attribute in enumerate(attributes) if attribute & llama.LLAMA_TOKEN_ATTR_CONTROL]
        bos, eos = llama.llama_vocab_bos(vocab), llama.llama_vocab_eos(vocab)
        template = llama.llama_model_chat_template(model, None)

        self.size = len(attributes)
        self.leading = (bos,) if bos >= 0 and llama.llama_vocab_get_add_bos(vocab) else ()
        self.trailing = (eos,) if eos >= 0 and llama.llama_vocab_get_add_eos(vocab) else ()
        self.end_ids = frozenset(i for i in (*control, eos) if i >= 0 and llama.llama_vocab_is_eog(vocab, i))
        self.special = {text: i for i in control if (text := self._text(i))}
        named = {"bos_token": bos, "eos_token": eos} | {
            f"{role}_token": int(metadata.get(f"tokenizer.ggml.{key}_token_id", -1))
            for role, key in _ROLES.items()
        }
        self.variables = {name: self._text(n) for name, n in named.items() if 0 <= n < self.size}
        self.chat_template = template.decode() if template else None

    def encode(self, text: str, *, special: bool = False) -> list[int]:
        data = text.encode()
        ids = (llama.llama_token * (3 * len(data) + 4))()  # at worst, a space is three byte tokens
        return list(ids[: llama.llama_tokenize(self._vocab, data, len(data), ids, len(ids), False, special)])

    def piece(self, token_id: int) -> bytes:
        length = llama.llama_token_to_piece(self._vocab, token_id, self._buffer, len(self._buffer), 0, True)
        if length < 0:  # the size that it needs
            self._buffer = ctypes.create_string_buffer(-length)
            return self.piece(token_id)
        return self._buffer.raw[:length]

    def _text(self, token_id: int) -> str:
        return self.piece(token_id).decode(errors="replace") if token_id >= 0 else ""
