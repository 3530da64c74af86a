"""A llama.cpp runtime whose KV cache grows with its longest sequence.

llama.cpp zeroes its whole cache as it makes it, so all of it takes RAM at once: 1.6 GB for SmolLM2-1.7B's four
slots, and more for a command's. Most texts are far shorter than the context.
"""

from collections.abc import Sequence
from dataclasses import replace

import llama_cpp as llama

from engines.errors import ModelError
from engines.runtimes.base import Chunk, Logits
from engines.runtimes.llama.model import Opened, last_error, open_context
from engines.runtimes.llama.runtime import LlamaRuntime
from engines.spec import Facts, ModelSpec

FIRST_CELLS = 256  # for each slot; llama.cpp takes no fewer
WORTH_GROWING = 256_000_000  # bytes. A smaller cache is made whole, which never costs a reply a pause


def should_grow(spec: ModelSpec, facts: Facts, context: int) -> bool:
    """Say whether a model's cache should start small.

    On a GPU the room must be held from the start. Someone else's GGUF may choose its rotation by the cache's size.
    """
    size = 2 * facts.kv_values_per_token * context * spec.slots
    is_ours_on_cpu = spec.converted is not None and spec.hardware.llama == "cpu"
    return is_ours_on_cpu and size > WORTH_GROWING and context > FIRST_CELLS


class GrowingRuntime(LlamaRuntime):
    def __init__(self, opened: Opened, spec: ModelSpec, context: int) -> None:
        """`opened` has a context of FIRST_CELLS for each slot."""
        super().__init__(opened, slots=spec.slots, context=context)
        self.cells = FIRST_CELLS
        self._spec = spec

    def forward(self, chunks: Sequence[Chunk]) -> list[Logits]:
        longest = max(self._lengths[chunk.slot] + len(chunk.ids) for chunk in chunks)
        if longest > self.cells:
            self._move_to(min(self.context, max(longest, 2 * self.cells)))
        return super().forward(chunks)

    def _move_to(self, cells: int) -> None:
        """Put every sequence into a new context. The old one is freed first, so that both are never held."""
        states = {slot: (self._saved(slot), length) for slot, length in enumerate(self._lengths) if length}
        threads, lora = llama.llama_n_threads(self.opened.context), self._lora
        llama.llama_free(self.opened.context)
        made = open_context(self.opened.model, self._spec, cells)
        if not made:  # no UserError, since the worker cannot go on without a context
            raise MemoryError(f"llama.cpp could not enlarge its KV cache: {last_error()}")
        self.opened, self.cells = replace(self.opened, context=made), cells
        self._memory, self._lengths, self._lora = llama.llama_get_memory(made), [0] * self.slots, None
        self.set_threads(threads)
        self.use_lora(lora)
        for slot, (saved, length) in states.items():
            if not self._restore(slot, saved, length):
                raise ModelError(f"llama.cpp could not move a sequence: {last_error()}")
