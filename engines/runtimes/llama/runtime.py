"""The llama.cpp runtime, on its low-level API: one `llama_decode` for all slots, and a GGUF's own tokenizer."""

import ctypes
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import llama_cpp as llama
import numpy as np

from engines.errors import ModelError
from engines.runtimes.base import Chunk, Instruments, Logits
from engines.runtimes.llama.model import BATCH, Opened, last_error
from engines.tokenizers.base import Tokenizer

_ROLES = {"unk": "unknown", "pad": "padding", "sep": "seperator", "mask": "mask"}  # as GGUF spells them


def gpu_of(system_info: str) -> str:
    """Name the GPU backend in llama.cpp's system info, such as "MTL : EMBED_LIBRARY = 1 | CPU : NEON = 1"."""
    names = {"CUDA": "cuda", "MTL": "metal", "Metal": "metal", "ROCm": "rocm"}
    return next((names[word] for word in system_info.split() if word in names), "gpu")


@lru_cache(maxsize=8)
def _rows_at(address: int, rows: int, width: int) -> Logits:
    """Return a view of llama.cpp's own buffer, which seldom moves."""
    return np.ctypeslib.as_array((ctypes.c_float * width * rows).from_address(address))


@dataclass(frozen=True, eq=False)
class LlamaLora:
    """A loaded adapter.

    It is compared as an object, since llama.cpp may reuse the address of one that was freed.
    """

    pointer: Any


class LlamaRuntime:
    name = "llama.cpp"
    notes: tuple[str, ...] = ()

    def __init__(self, opened: Opened, *, slots: int, context: int) -> None:
        file_type = llama.llama_ftype_name(llama.llama_model_ftype(opened.model)).decode()
        file_type = file_type.replace("(guessed)", "").strip()  # where the file does not state it
        self.precision = {"F16": "float16", "all F32": "float32", "BF16": "bfloat16"}.get(
            file_type, file_type
        )
        self.device = gpu_of(llama.llama_print_system_info().decode()) if opened.gpu_layers else "cpu"
        self.instruments = Instruments()
        self.slots = slots
        self.context = context
        self.opened = opened
        self._memory = llama.llama_get_memory(opened.context)
        self._width = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(opened.model))
        self._capacity = slots * BATCH
        self._batch = llama.llama_batch_init(self._capacity, 0, 1)
        self._lengths = [0] * slots
        self._lora: LlamaLora | None = None

    def load_lora(self, path: Path) -> LlamaLora:
        pointer = llama.llama_adapter_lora_init(self.opened.model, os.fsencode(path))
        if not pointer:
            raise ModelError(f"llama.cpp cannot put the adapter on its base: {last_error()}. Check `base`.")
        return LlamaLora(pointer)

    def use_lora(self, lora: Any) -> None:
        if lora is not self._lora:
            pointers = (llama.llama_adapter_lora_p_ctypes * 1)(lora and lora.pointer)
            llama.llama_set_adapters_lora(self.opened.context, pointers, bool(lora), (ctypes.c_float * 1)(1))
            self._lora = lora

    def free_lora(self, lora: Any) -> None:
        if lora is self._lora:
            self.use_lora(None)
        llama.llama_adapter_lora_free(lora.pointer)

    def wipe(self) -> None:
        llama.llama_memory_clear(self._memory, True)
        self._lengths = [0] * self.slots

    def forward(self, chunks: Sequence[Chunk]) -> list[Logits]:
        if sum(len(chunk.ids) for chunk in chunks) > self._capacity:
            raise ValueError(f"A step holds at most {self._capacity} ids.")
        batch, count, rows = self._batch, 0, 0
        first_row = {}
        for chunk in sorted(chunks):  # llama.cpp batches sequences only in rising order
            first_row[chunk.slot] = rows
            rows += chunk.rows
            for offset, token_id in enumerate(chunk.ids):
                batch.token[count] = token_id
                batch.pos[count] = self._lengths[chunk.slot] + offset
                batch.n_seq_id[count] = 1
                batch.seq_id[count][0] = chunk.slot
                batch.logits[count] = offset >= len(chunk.ids) - chunk.rows
                count += 1
            self._lengths[chunk.slot] += len(chunk.ids)
        batch.n_tokens = count
        if llama.llama_decode(self.opened.context, batch):
            raise ModelError(f"llama.cpp could not run the model: {last_error()}")

        if rows:
            logits = _rows_at(
                ctypes.addressof(llama.llama_get_logits(self.opened.context).contents), rows, self._width
            )
        else:
            logits = np.empty((0, self._width), np.float32)
        return [logits[first_row[chunk.slot] :][: chunk.rows] for chunk in chunks]

    def rewind(self, slot: int, length: int) -> int:
        length = min(length, self._lengths[slot])
        # A recurrent state cannot be cut, and a sliding window may have lost the start.
        was_cut = llama.llama_memory_seq_rm(self._memory, slot, length, -1)
        if not was_cut or llama.llama_memory_seq_pos_min(self._memory, slot) != 0:
            llama.llama_memory_seq_rm(self._memory, slot, -1, -1)
            length = 0
        self._lengths[slot] = length
        return length

    def copy_slot(self, source: int, target: int) -> bool:
        return self._restore(target, self._saved(source), self._lengths[source])

    def swap_slots(self, first: int, second: int) -> None:
        states = [(self._saved(slot), self._lengths[slot]) for slot in (second, first)]
        for slot, (saved, length) in zip((first, second), states, strict=True):
            if not self._restore(slot, saved, length) and length:
                raise ModelError(f"llama.cpp could not move a sequence: {last_error()}")

    def _saved(self, slot: int) -> Any:
        """Return llama.cpp's state of a sequence, which has only the cells in use."""
        saved = (ctypes.c_uint8 * llama.llama_state_seq_get_size(self.opened.context, slot))()
        llama.llama_state_seq_get_data(self.opened.context, saved, len(saved), slot)
        return saved

    def _restore(self, slot: int, saved: Any, length: int) -> bool:
        self.rewind(slot, 0)
        if length and llama.llama_state_seq_set_data(self.opened.context, saved, len(saved), slot):
            self._lengths[slot] = length
        return self._lengths[slot] > 0

    def announce(self, slot: int, text: Sequence[int]) -> None:
        """Do nothing: llama.cpp computes a position alike, whatever follows it."""

    def set_threads(self, count: int) -> None:
        llama.llama_set_n_threads(self.opened.context, count, count)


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
        control_texts = {self._text(i): i for i in control}
        self.special = {text: i for text, i in control_texts.items() if text}
        named = {"bos_token": bos, "eos_token": eos} | {
            f"{role}_token": int(metadata.get(f"tokenizer.ggml.{key}_token_id", -1))
            for role, key in _ROLES.items()
        }
        self.variables = {name: self._text(n) for name, n in named.items() if 0 <= n < self.size}
        self.chat_template = template.decode() if template else None
        self.tool_template = metadata.get("tokenizer.chat_template.tool_use")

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
