"""The torch runtime: it picks the device and the model's code, and keeps account of what each slot holds."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch

from engines.decoders.gpt2 import Gpt2Decoder
from engines.decoders.nanochat import NanochatDecoder
from engines.errors import ModelError, PromptError
from engines.readers.checkpoint import Checkpoint, Custom, Gguf, Gpt2, Nanochat, Peft, Transformers
from engines.runtime import Chunk, Instruments, Logits
from engines.runtimes.torch_custom import CustomModel
from engines.spec import ModelSpec, context_for


class Model(Protocol):
    def run(self, chunks: Sequence[Chunk], held: Sequence[Sequence[int]]) -> list[torch.Tensor]:
        """Each chunk's logits. `held` has the ids that each slot had before."""

    def rewind(self, slot: int, length: int) -> int:
        """Forget all but the first `length` ids, or more if it must; return how many are left."""


class TorchRuntime:
    name = "torch"

    def __init__(
        self, model: Model, precision: str, device: str, slots: int, context: int, rows: int
    ) -> None:
        self.instruments = Instruments()
        self.precision = precision
        self.device = device
        self.slots = slots
        self.context = context
        self.model = model
        self._rows = rows
        self._held: list[list[int]] = [[] for _ in range(slots)]

    @torch.inference_mode()
    def forward(self, chunks: Sequence[Chunk]) -> list[Logits]:
        self._check(chunks)
        if not chunks:
            return []
        try:
            results = [rows.float().cpu().numpy() for rows in self.model.run(chunks, self._held)]
            if any(rows.size and not np.isfinite(rows.max()) for rows in results):  # a NaN spreads to the max
                cure = (
                    "Use precision float32." if self.precision == "float16" else "Did its training diverge?"
                )
                raise ModelError(f"The model's output is not a number in {self.precision}. {cure}")
        except BaseException:
            for chunk in chunks:  # some layers' caches may be ahead of others
                self.model.rewind(chunk.slot, 0)
                self._held[chunk.slot].clear()
            raise
        for chunk in chunks:
            self._held[chunk.slot].extend(chunk.ids)
        return results

    @torch.inference_mode()
    def rewind(self, slot: int, length: int) -> int:
        held = self._held[slot]
        if length < len(held):
            del held[self.model.rewind(slot, max(length, 0)) :]
        return len(held)

    def set_threads(self, count: int) -> None:
        if count != torch.get_num_threads():
            torch.set_num_threads(count)

    def _check(self, chunks: Sequence[Chunk]) -> None:
        if len({chunk.slot for chunk in chunks}) < len(chunks):
            raise ValueError("a slot was given two chunks at once")
        for slot, ids, rows in chunks:
            if not (0 <= slot < self.slots and 0 <= rows <= len(ids) and len(ids)):
                raise ValueError(f"slot {slot} cannot give {rows} rows for {len(ids)} ids")
            if len(self._held[slot]) + len(ids) > self.context:
                raise ValueError(f"slot {slot} would hold more than {self.context} ids")
            if min(ids) < 0 or max(ids) >= self._rows:
                raise PromptError(f"The text has a token outside this model's {self._rows:,}. Leave it out.")


def open_torch(checkpoint: Checkpoint, spec: ModelSpec) -> TorchRuntime:
    precision = spec.precision or "float32"
    if precision == "q8":
        raise ModelError(f"{spec.path} runs on torch, which has no q8. Use precision float16 or float32.")
    if spec.device == "cuda" and not torch.cuda.is_available():
        raise ModelError("The device is set to cuda, but torch finds no CUDA GPU. Set it to auto or cpu.")
    device = "cuda" if spec.device != "cpu" and torch.cuda.is_available() else "cpu"
    torch.set_num_threads(1)  # the pool hands out more
    dtype, architecture = getattr(torch, precision), checkpoint.architecture
    if isinstance(architecture, Gguf) or checkpoint.tokenizer is None:
        raise ModelError(f"{spec.path} is a GGUF, which runs on llama.cpp and not on torch.")
    context = context_for(spec, checkpoint.facts.context)
    rows = checkpoint.facts.vocab_size or checkpoint.tokenizer.size

    model: Model
    if isinstance(architecture, Gpt2):
        model = Gpt2Decoder(architecture, checkpoint.tensors, dtype, device, spec.slots, context)
    elif isinstance(architecture, Nanochat):
        model = NanochatDecoder(architecture, checkpoint.tensors, dtype, device, spec.slots, context)
    elif isinstance(architecture, Custom):
        model = custom = CustomModel(architecture, dtype, device, spec.slots, checkpoint.tokenizer.size)
        context, rows = context_for(spec, custom.context), custom.rows
    else:
        model = _transformers(checkpoint, architecture, spec, dtype, device)
    return TorchRuntime(model, precision, device, spec.slots, context, rows)


def _transformers(
    checkpoint: Checkpoint,
    architecture: Transformers | Peft,
    spec: ModelSpec,
    dtype: torch.dtype,
    device: str,
) -> Model:
    # Each of these libraries takes seconds to import, which our own decoders need not pay.
    from engines.runtimes.torch_transformers import TransformersModel, build, narrow

    if isinstance(architecture, Peft):
        from engines.runtimes.torch_peft import build_adapted

        model = build_adapted(architecture, checkpoint.tensors, checkpoint.facts.vocab_size, spec.path)
    else:
        model = build(architecture, checkpoint.tensors, dtype, spec.path)
    model.to(device)
    if dtype == torch.float16:
        narrow(model)
    return TransformersModel(model, spec.slots, device)
