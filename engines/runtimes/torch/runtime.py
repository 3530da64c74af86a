"""The torch runtime: it picks the model's code, keeps the slots and their adapters, and outlasts a lack of memory."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from engines.errors import ModelError, Overflow, PromptError
from engines.readers.checkpoint import Checkpoint, Custom, Gpt2, Headers, Nanochat, Peft, Transformers, bottom
from engines.readers.weight import Unsupported
from engines.runtimes.base import Chunk, Instruments, Logits
from engines.runtimes.torch import memory
from engines.runtimes.torch.custom import CustomModel, call_loader, undone
from engines.runtimes.torch.decoders.gpt2 import Gpt2Decoder
from engines.runtimes.torch.decoders.nanochat import NanochatDecoder
from engines.runtimes.torch.lora_stack import LoraStack, StackedLora
from engines.runtimes.torch.model import Model, Setup
from engines.runtimes.torch.narrowing import block, narrow
from engines.runtimes.torch.probes import Probes
from engines.spec import ModelSpec, context_for

Result = TypeVar("Result")

MOST_ROWS = 512  # sequences in a batched model's batch, if there is memory for them
# The arithmetic of one step on a CPU: some seconds of two cores for a command, and less where a visitor may wait.
STEP_OPERATIONS = {True: 2e12, False: 2e11}
PATIENCE_SECONDS = 20.0  # for another program to give memory back, once the batch is as small as can be
NO_MEMORY = (
    "There is no memory left on the {} for even one reply. Free some, or lower `context`, and run again."
)


class TorchRuntime:
    name = "torch"

    def __init__(self, model: Model, setup: Setup, rows: int, notes: tuple[str, ...] = ()) -> None:
        self.instruments = Instruments()
        self.precision = str(setup.dtype).removeprefix("torch.")
        self.device = setup.device
        self.slots = setup.slots
        self.context = setup.context
        self.model = model
        self.notes = notes  # what was found only by running the model
        self.readers: set[Callable[[Chunk], None]] = set()  # called after each chunk's pass
        self.step_tokens = 1 << 14
        self.stack: LoraStack | None = None  # of a transformers model
        self.is_batched = False  # one pass can hold several adapters
        self._rows = rows
        self._held: list[list[int]] = [[] for _ in range(setup.slots)]

    def attach(self, paths: Sequence[tuple[str, str]]) -> None:
        """Read these probes after each chunk from now on. A wrong path is refused here."""
        module = self.model.module  # type: ignore[attr-defined]
        probes = Probes(paths, module)
        with undone(module):
            self.forward([Chunk(0, [0, self._rows // 2], 1)])
            probes.check()
        self.rewind(0, 0)
        probes.read()
        self.instruments = probes
        self.readers.add(lambda chunk: probes.read(chunk.slot))

    def forward(self, chunks: Sequence[Chunk]) -> list[Logits]:
        results = [rows.float().cpu().numpy() for rows in self.run(chunks)]
        if any(rows.size and not np.isfinite(rows.max()) for rows in results):  # a NaN spreads to the max
            if self.precision == "float16":
                raise Overflow("The model's output is not a number in float16. Use precision float32.")
            raise ModelError(
                f"The model's output is not a number in {self.precision}. Did its training diverge?"
            )
        return results

    @torch.inference_mode()
    def run(self, chunks: Sequence[Chunk]) -> list[torch.Tensor]:
        """Do as `forward` does, but leave the logits on the device, and wait for nothing."""
        self._check(chunks)
        results = self.with_room(lambda: self._run(chunks))
        for chunk in chunks:
            self._held[chunk.slot].extend(chunk.ids)
        return results

    @torch.inference_mode()
    def with_room(self, work: Callable[[], Result]) -> Result:
        """Do some work. Each time that memory runs out, drop the cache, halve the batch and do it again."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                return work()
            except (RuntimeError, MemoryError) as error:
                if not memory.has_run_out(error):
                    raise
            could_shrink = self.model.shrink()  # out here, the traceback no longer holds the pass's tensors
            memory.give_back(self.device)
            if not could_shrink:
                if time.monotonic() > deadline:
                    raise ModelError(NO_MEMORY.format("machine" if self.device == "cpu" else "GPU"))
                time.sleep(PATIENCE_SECONDS / 20)

    def stack_lora(self, headers: Headers, gpu_memory: int | None = None) -> StackedLora:
        """Put an adapter beside the weights. Raise Unsupported if it needs a copy of them.

        `gpu_memory` is the worker's new share of the GPU, which has grown by the adapter's size.
        """
        memory.keep_to_cap(self.device, gpu_memory)
        stack = self.stack
        if stack is None:
            raise Unsupported("its base is not a plain transformers model")
        return self.with_room(lambda: stack.add(headers))

    def free_lora(self, lora: Any) -> None:
        stack = self.stack
        assert stack is not None
        self.with_room(lambda: stack.remove(lora))

    def assign(self, slot: int, lora: Any) -> None:
        if self.stack:
            self.stack.of_slot[slot] = lora

    def capacity(self, longest: int) -> int:
        return min(self.slots, self.model.capacity(longest))

    def release(self, slot: int) -> None:
        self.model.release(slot)

    def gpu_bytes(self) -> int:
        return memory.gpu_bytes(self.device)

    @torch.inference_mode()
    def rewind(self, slot: int, length: int) -> int:
        held = self._held[slot]
        if length < len(held):
            del held[self.model.rewind(slot, max(length, 0)) :]
        return len(held)

    def announce(self, slot: int, text: Sequence[int]) -> None:
        if hasattr(self.model, "texts"):
            self.model.texts[slot] = text

    def set_threads(self, count: int) -> None:
        if count != torch.get_num_threads():
            torch.set_num_threads(count)

    def _run(self, chunks: Sequence[Chunk]) -> list[torch.Tensor]:
        if not self.readers and (self.is_batched or not self.stack):
            return self.model.run(chunks, self._held)
        results = []
        for chunk in chunks:  # one at a time, so that each has its own adapter, and its own readings
            if self.stack:
                self.stack.use([chunk.slot])
            results += self.model.run([chunk], self._held)
            for read in self.readers:
                read(chunk)
        return results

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
    _refuse_settings(checkpoint, spec)
    torch.set_num_threads(1)  # the pool hands out more
    dtype, context = getattr(torch, spec.precision or "float32"), context_for(spec, checkpoint.facts.context)
    setup = Setup(dtype, spec.hardware.kind, spec.slots, context)
    memory.keep_to_cap(setup.device, spec.gpu_memory)
    try:
        runtime = _runtime(checkpoint, spec, setup)
    except RuntimeError as error:
        if not memory.has_run_out(error):
            raise
        raise ModelError(
            f"Memory ran out while {spec.path} was being loaded on {setup.device}. Free some."
        ) from None
    if setup.device == "cpu" and checkpoint.facts.parameters:
        runtime.step_tokens = max(
            256, int(STEP_OPERATIONS[spec.is_for_batches] / (2 * checkpoint.facts.parameters))
        )
    if spec.probes:
        runtime.attach(spec.probes)
    memory.give_back(setup.device)  # the space in which the weights were converted is a fifth of their size
    return runtime


def _refuse_settings(checkpoint: Checkpoint, spec: ModelSpec) -> None:
    if spec.precision == "q8":
        raise ModelError(f"{spec.path} runs on torch, which has no q8. Use precision float16 or float32.")
    whole = bottom(checkpoint.architecture)
    if spec.precision == "bfloat16" and (not isinstance(whole, Transformers) or whole.code):
        raise ModelError(
            f"Only transformers' own models run in bfloat16, and {spec.path} is not one. Drop the precision."
        )
    if spec.probes and isinstance(checkpoint.architecture, Gpt2 | Nanochat):
        raise ModelError(
            f"`probes` read a model's own attributes, but {checkpoint.facts.format} runs on Stepscope's "
            "decoder, which has none. Remove them, or give a `loader`."
        )


def _runtime(checkpoint: Checkpoint, spec: ModelSpec, setup: Setup) -> TorchRuntime:
    assert checkpoint.tokenizer is not None  # only a GGUF carries its own, and it runs on llama.cpp
    architecture, tensors = checkpoint.architecture, checkpoint.tensors
    rows = checkpoint.facts.vocab_size or checkpoint.tokenizer.size
    if isinstance(architecture, Gpt2):
        return TorchRuntime(Gpt2Decoder(architecture, tensors, setup), setup, rows)
    if isinstance(architecture, Nanochat):
        return TorchRuntime(NanochatDecoder(architecture, tensors, setup), setup, rows)
    module, code = _module(checkpoint, spec, setup)
    if not code:
        return transformers_runtime(module, setup, rows)
    model = CustomModel(module, code, checkpoint.tokenizer.size, setup)
    context = min(setup.context, model.context or setup.context)
    return TorchRuntime(model, replace(setup, context=context), model.rows, model.notes)


def transformers_runtime(module: Any, setup: Setup, rows: int) -> TorchRuntime:
    """Run a module of transformers' own: batched if it can be, and otherwise one sequence at a time."""
    from engines.runtimes.torch.batched import try_batched
    from engines.runtimes.torch.transformers_model import TransformersModel

    # Given a slice of its input, torch on a CPU would copy the whole head once for each row. `contiguous` would
    # leave a single row's strides as they are.
    head = module.get_output_embeddings()
    if head is not None:
        head.register_forward_pre_hook(lambda _, x: x[0].clone(memory_format=torch.contiguous_format))
    activations = torch.float32 if setup.dtype == torch.float16 else setup.dtype
    stack = LoraStack(module, activations, setup.device)
    batched = try_batched(module, setup, stack)
    if batched:
        runtime = TorchRuntime(batched, replace(setup, slots=max(setup.slots, MOST_ROWS)), rows)
    else:
        runtime = TorchRuntime(TransformersModel(module, setup), setup, rows)
    runtime.stack, runtime.is_batched = stack, bool(batched)
    return runtime


def _module(checkpoint: Checkpoint, spec: ModelSpec, setup: Setup) -> tuple[Any, Path | None]:
    """Build the module, and return it with the folder of its own Python, if it has any."""
    architecture, tensors = checkpoint.architecture, checkpoint.tensors
    whole = bottom(architecture)
    code = whole.code.folder if isinstance(whole, Transformers) and whole.code else None
    if isinstance(architecture, Custom):
        torch.manual_seed(0)
        module, code = call_loader(architecture), architecture.file.parent
    elif isinstance(architecture, Peft):
        # Each of these libraries takes seconds to import, which our own decoders need not pay.
        from engines.runtimes.torch.lora import build_adapted

        module = build_adapted(architecture, tensors, checkpoint.facts.vocab_size, spec.path, setup)
    else:
        from engines.runtimes.torch.building import build

        assert isinstance(architecture, Transformers)
        module = build(
            architecture, tensors, setup.dtype, spec.path, setup.device, four_bit=setup.keeps_four_bits
        )
    module.to(setup.device)
    if setup.dtype == torch.float16:
        narrow(module, tables=not code)  # other people's code may multiply by an embedding's weight
    elif setup.dtype == torch.bfloat16 and setup.device == "cpu":
        block(module)
    return module, code
