"""The llama.cpp runtime, on its low-level API: one `llama_decode` for all the chunks of a step."""

from collections.abc import Sequence

import llama_cpp as llama
import numpy as np

from engines.errors import ModelError
from engines.runtime import Chunk, Instruments, Logits
from engines.runtimes.llama_model import BATCH, Opened, last_error


class LlamaRuntime:
    name = "llama.cpp"
    notes: tuple[str, ...] = ()

    def __init__(self, opened: Opened, *, slots: int, context: int) -> None:
        file_type = llama.llama_ftype_name(llama.llama_model_ftype(opened.model)).decode()
        self.precision = {"F16": "float16", "all F32": "float32", "BF16": "bfloat16"}.get(
            file_type, file_type
        )
        self.device = "cuda" if opened.gpu_layers else "cpu"
        self.instruments = Instruments()
        self.slots = slots
        self.context = context
        self.opened = opened
        self._memory = llama.llama_get_memory(opened.context)
        self._width = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(opened.model))
        self._capacity = slots * BATCH
        self._batch = llama.llama_batch_init(self._capacity, 0, 1)
        self._lengths = [0] * slots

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
            logits = np.ctypeslib.as_array(llama.llama_get_logits(self.opened.context), (rows, self._width))
        else:
            logits = np.empty((0, self._width), np.float32)
        return [logits[first_row[chunk.slot] :][: chunk.rows] for chunk in chunks]

    def rewind(self, slot: int, length: int) -> int:
        length = min(length, self._lengths[slot])
        # A recurrent state cannot be cut, and a sliding window may have lost the start.
        if not llama.llama_memory_seq_rm(self._memory, slot, length, -1) or (
            llama.llama_memory_seq_pos_min(self._memory, slot) != 0
        ):
            llama.llama_memory_seq_rm(self._memory, slot, -1, -1)
            length = 0
        self._lengths[slot] = length
        return length

    def announce(self, slot: int, text: Sequence[int]) -> None:
        """llama.cpp computes a position alike, whatever follows it."""

    def set_threads(self, count: int) -> None:
        llama.llama_set_n_threads(self.opened.context, count, count)
