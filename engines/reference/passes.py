"""One pass over a whole text, as transformers and PEFT make it: no cache, no batch, and nothing merged or stacked.

The model is built anew for each pass, which reads no matrix, so no adapter can leave a trace for the next.
"""

import inspect
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from engines.readers.checkpoint import Gpt2, Headers, Nanochat, Peft, Transformers
from engines.reference.deferred import Deferred, ScratchFile
from engines.runtimes.base import Chunk
from engines.runtimes.torch.decoders.gpt2 import Gpt2Decoder
from engines.runtimes.torch.decoders.nanochat import NanochatDecoder
from engines.runtimes.torch.memory import give_back
from engines.runtimes.torch.model import Setup

READS_PER_TRIM = 32  # without which the holes that pieces leave in the heap grow to 200 MB in a pass


@dataclass(frozen=True)
class Text:
    ids: tuple[int, ...]
    rows: int  # how many of the last positions need logits


@dataclass(frozen=True)
class Passes:
    """The passes of one checkpoint. Their logits are (rows, vocabulary), and lie in a scratch file."""

    headers: Headers
    name: Path
    device: str
    scratch: Path  # a folder
    # Called often in a pass, but never while a model is built, which changes torch's settings for every thread.
    pause: Callable[[], None] = lambda: None

    def whole(self, text: Text, dtype: torch.dtype) -> Deferred:
        """Run the checkpoint, with its adapter if it has one."""
        architecture, tensors = self.headers.architecture, self.headers.tensors
        if isinstance(architecture, Gpt2 | Nanochat):
            return self._on_own_decoder(architecture, text, dtype)
        weights = ScratchFile(self.scratch)
        # Each of these libraries takes seconds to import, which our own decoders need not pay.
        if isinstance(architecture, Transformers):
            from engines.runtimes.torch.building import build

            model = build(architecture, tensors, dtype, self.name, self.device, read=weights.read)
            return self._run(model, weights, text)
        from engines.runtimes.torch.adapting import build_base, with_adapter

        assert isinstance(architecture, Peft)
        base = build_base(architecture, self.name, dtype, self.device, read=weights.read)
        rows = self.headers.facts.vocab_size
        adapted = with_adapter(base, architecture.config, tensors, rows, self.name, read=weights.read)
        # PEFT's `autocast_adapter_dtype=False`: the adapter too is in this precision.
        for name, weight in adapted.named_parameters():
            if ".lora_" in name:
                weight.data = weight.data.to(dtype)
        # PEFT has copied the adapter into memory, where it would stay beside the logits.
        for name, layer in adapted.named_modules():
            if ".lora_" in name and isinstance(layer, torch.nn.Linear):
                layer.weight = torch.nn.Parameter(weights.put(layer.weight), requires_grad=False)
        return self._run(adapted, weights, text)

    def without_adapter(self, text: Text) -> Deferred:
        """Run an adapter's base, in float32."""
        from engines.runtimes.torch.adapting import build_base

        assert isinstance(self.headers.architecture, Peft)
        weights = ScratchFile(self.scratch)
        base = build_base(self.headers.architecture, self.name, torch.float32, self.device, read=weights.read)
        known = base.get_input_embeddings().num_embeddings
        ids = tuple(n if n < known else 0 for n in text.ids)  # the adapter may add tokens
        return self._run(base, weights, Text(ids, text.rows))

    def _begin(self, weights: ScratchFile) -> None:
        """Have the pass that follows pause between its reads, and now and then return the memory that they took."""
        reads = itertools.count()

        def before_read() -> None:
            if self.device == "cpu" and next(reads) % READS_PER_TRIM == 0:
                give_back(self.device)
            self.pause()

        weights.before_read = before_read

    def _run(self, model: Any, weights: ScratchFile, text: Text) -> Deferred:
        self._begin(weights)
        ids = torch.tensor([text.ids], device=self.device)
        is_adapted = hasattr(model, "get_base_model")
        plain = model.get_base_model() if is_adapted else model
        # A loop over experts reads one at a time, and only those that were chosen.
        plain.set_experts_implementation("eager")
        options: dict[str, Any] = {"use_cache": False}
        if "logits_to_keep" in inspect.signature(plain.forward).parameters:
            options["logits_to_keep"] = text.rows
        if is_adapted and model.active_peft_config.alora_invocation_tokens:
            from peft.tuners.lora.variants import calculate_alora_offsets

            options["alora_offsets"] = calculate_alora_offsets(model.peft_config, model.active_adapter, ids)
        return self._kept(model(input_ids=ids, **options).logits[0, -text.rows :])

    def _on_own_decoder(self, architecture: Gpt2 | Nanochat, text: Text, dtype: torch.dtype) -> Deferred:
        """Run a format that transformers has no code for. The tests hold these decoders to their makers' code."""
        setup = Setup(dtype, self.device, slots=1, context=len(text.ids))
        decoder_class: Any = Gpt2Decoder if isinstance(architecture, Gpt2) else NanochatDecoder
        weights = ScratchFile(self.scratch)
        decoder = decoder_class(architecture, self.headers.tensors, setup, weights.read)
        self._begin(weights)
        (logits,) = decoder.run([Chunk(0, text.ids, text.rows)], [[]])
        return self._kept(logits)

    def _kept(self, logits: torch.Tensor) -> Deferred:
        return ScratchFile(self.scratch).put(logits.cpu())
