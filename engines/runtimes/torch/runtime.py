"""The torch runtime: it picks the device, the precision and the model's code, and keeps track of the slots."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from engines.errors import ModelError, Overflow, PromptError
from engines.readers.checkpoint import Checkpoint, Custom, Gpt2, Nanochat, Peft, Transformers, bottom
from engines.runtimes.base import Chunk, Instruments, Logits
from engines.runtimes.torch.custom import CustomModel, call_loader, undone
from engines.runtimes.torch.decoders.gpt2 import Gpt2Decoder
from engines.runtimes.torch.decoders.layers import linear, refuse_overflow
from engines.runtimes.torch.decoders.nanochat import NanochatDecoder
from engines.runtimes.torch.model import Model, Setup
from engines.runtimes.torch.probes import Probes
from engines.spec import ModelSpec, context_for


def narrow(model: nn.Module, *, tables: bool) -> None:
    """Turn a model's matrices to float16 in place, and with `tables` its embeddings too."""
    # By name, so that each old layer is freed at once.
    modules = {name: type(module) for name, module in model.named_modules(remove_duplicate=False)}
    # An adapter that could not be merged reads its layer's weights itself.
    adapted = tuple(f"{name}." for name, kind in modules.items() if kind.__module__.startswith("peft."))
    for name in [name for name in modules if not name.startswith(adapted)]:
        module: Any = model.get_submodule(name)
        weight = _matrix(module) if name else None
        if weight is not None:
            model.set_submodule(name, linear(weight.half().contiguous(), module.bias))
        elif getattr(module, "has_gate", False) and not getattr(module, "has_post_expert_norm", True):
            _narrow_experts(module)
        elif tables and isinstance(module, nn.Embedding):
            # A tied head keeps its own.
            module.weight = nn.Parameter(module.weight.data.half(), requires_grad=False)
            refuse_overflow(module.weight)
            module.register_forward_hook(lambda _module, _ids, rows: rows.float())
        else:
            for parameter in module.parameters(recurse=False):
                if parameter.is_floating_point():
                    parameter.data = parameter.data.float()
            for key, buffer in module.named_buffers(recurse=False):
                if buffer.dtype == torch.float16:
                    setattr(module, key, buffer.float())


def _matrix(module: Any) -> torch.Tensor | None:
    """Return the (out, in) matrix of a layer that does nothing but multiply by it."""
    if module._forward_hooks or module._forward_pre_hooks:
        return None
    if type(module) is nn.Linear:
        return module.weight.data
    is_conv1d = (type(module).__module__, type(module).__name__) == ("transformers.pytorch_utils", "Conv1D")
    return module.weight.data.T if is_conv1d else None


def _narrow_experts(module: Any) -> None:
    """Narrow a layer's experts, which transformers stacks in two tensors.

    The module stays, for those who hook it.
    """

    def unstacked(name: str) -> list[nn.Module]:
        stack = getattr(module, name).data
        biases = getattr(module, f"{name}_bias").data if module.has_bias else [None] * len(stack)
        setattr(module, name, nn.Parameter(torch.empty(stack.shape, device="meta"), requires_grad=False))
        stack = stack.mT if module.is_transposed else stack
        return [linear(weight.half().contiguous(), bias) for weight, bias in zip(stack, biases, strict=True)]

    ups, downs = unstacked("gate_up_proj"), unstacked("down_proj")

    def forward(x: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor) -> torch.Tensor:
        result = torch.zeros_like(x)
        for expert in top_k_index.unique().tolist():
            tokens, ranks = torch.where(top_k_index == expert)
            output = downs[expert](module._apply_gate(ups[expert](x[tokens])))
            result.index_add_(0, tokens, output * top_k_weights[tokens, ranks, None])
        return result

    module.forward = forward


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

    @torch.inference_mode()
    def forward(self, chunks: Sequence[Chunk]) -> list[Logits]:
        self._check(chunks)
        results = [rows.float().cpu().numpy() for rows in self._run(chunks)]
        if any(rows.size and not np.isfinite(rows.max()) for rows in results):  # a NaN spreads to the max
            if self.precision == "float16":
                raise Overflow("The model's output is not a number in float16. Use precision float32.")
            raise ModelError("The model's output is not a number in float32. Did its training diverge?")
        for chunk in chunks:
            self._held[chunk.slot].extend(chunk.ids)
        return results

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
        if not self.readers:
            return self.model.run(chunks, self._held)
        results = []
        for chunk in chunks:  # one at a time, so that each visitor's readings are of their own pass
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


def device_for(spec: ModelSpec) -> str:
    if spec.device == "cuda" and not torch.cuda.is_available():
        raise ModelError("The device is set to cuda, but torch finds no CUDA GPU. Set it to auto or cpu.")
    return "cuda" if spec.device != "cpu" and torch.cuda.is_available() else "cpu"


def open_torch(checkpoint: Checkpoint, spec: ModelSpec) -> TorchRuntime:
    precision = spec.precision or "float32"
    if precision == "q8":
        raise ModelError(f"{spec.path} runs on torch, which has no q8. Use precision float16 or float32.")
    device = device_for(spec)
    torch.set_num_threads(1)  # the pool hands out more
    assert checkpoint.tokenizer is not None  # only a GGUF carries its own, and it runs on llama.cpp
    if spec.probes and isinstance(checkpoint.architecture, Gpt2 | Nanochat):
        raise ModelError(
            f"`probes` read a model's own attributes, but {checkpoint.facts.format} runs on Stepscope's "
            "decoder, which has none. Remove them, or give a `loader`."
        )
    setup = Setup(getattr(torch, precision), device, spec.slots, context_for(spec, checkpoint.facts.context))
    model = _model(checkpoint, spec, checkpoint.tokenizer.size, setup)
    if isinstance(model, CustomModel):
        context = min(setup.context, model.context or setup.context)
        runtime = TorchRuntime(model, replace(setup, context=context), model.rows, model.notes)
    else:
        runtime = TorchRuntime(model, setup, checkpoint.facts.vocab_size or checkpoint.tokenizer.size)
    if spec.probes:
        runtime.attach(spec.probes)
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    if trim:
        trim(0)  # glibc would keep the space in which the weights were converted, a fifth of their size
    return runtime


def _model(checkpoint: Checkpoint, spec: ModelSpec, vocabulary: int, setup: Setup) -> Model:
    architecture, tensors = checkpoint.architecture, checkpoint.tensors
    if isinstance(architecture, Gpt2):
        return Gpt2Decoder(architecture, tensors, setup)
    if isinstance(architecture, Nanochat):
        return NanochatDecoder(architecture, tensors, setup)

    code: Path | None  # the folder of the model's own Python
    if isinstance(architecture, Custom):
        torch.manual_seed(0)
        module, code = call_loader(architecture), architecture.file.parent
    elif isinstance(architecture, Peft):
        # Each of these libraries takes seconds to import, which our own decoders need not pay.
        from engines.runtimes.torch.lora import build_adapted

        module = build_adapted(architecture, tensors, checkpoint.facts.vocab_size, spec.path)
        whole = bottom(architecture)
        code = whole.code.folder if isinstance(whole, Transformers) and whole.code else None
    else:
        from engines.runtimes.torch.building import build

        assert isinstance(architecture, Transformers)
        module = build(architecture, tensors, setup.dtype, spec.path)
        code = architecture.code.folder if architecture.code else None
    module.to(setup.device)
    if setup.dtype == torch.float16:
        narrow(module, tables=not code)  # other people's code may multiply by an embedding's weight
    if code:
        return CustomModel(module, code, vocabulary, setup)

    from engines.runtimes.torch.batched import BatchedModel, can_batch
    from engines.runtimes.torch.transformers_model import TransformersModel

    return BatchedModel(module, setup) if can_batch(module) else TransformersModel(module, setup)
