"""Load a checkpoint on the runtime that its spec names. Each runtime is imported only if it is the one."""

import importlib
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

from engines import memory_estimate, readers
from engines.convert.adapter import adapter_layout
from engines.errors import DiskError, ModelError, Unstackable, UserError
from engines.events import Progress, Ready
from engines.experts.fetch.fetch_spec import FetchSpec
from engines.generation.batcher import Adapter, Batcher
from engines.generation.mixed_batcher import MixedBatcher
from engines.io import huge_pages
from engines.precision_plan import PrecisionPlan
from engines.readers.checkpoint import Checkpoint, Gguf, GgufLora, Peft
from engines.readers.vocabulary import Tokenizers
from engines.readers.weight import Unsupported
from engines.spec import ModelSpec, context_for
from engines.tokenizers import find_tokenizer
from engines.tokenizers.hub_format import parse_ahead

if TYPE_CHECKING:
    from engines.runtimes.torch.runtime import TorchRuntime

OnProgress = Callable[[Progress], None]


def warm_up(likely: ModelSpec | None = None) -> None:
    """Import llama.cpp, and parse a tokenizer ahead of need.

    `likely` is a checkpoint whose tokenizer the next may well share, as those of one run do.
    """
    huge_pages.allow(False)
    importlib.import_module("engines.runtimes.llama.runtime")
    with suppress(UserError):  # it may have been deleted since
        path = likely and (likely.tokenizer or readers.headers(likely).tokenizer)
        file = path and (find_tokenizer(path) or path)
        if file and file.name == "tokenizer.json":
            parse_ahead(file)


def prepare(spec: ModelSpec, folder: Path, declined: str | None, on_progress: OnProgress) -> None:
    """Fingerprint and convert, for the precision plan."""
    readers.read(spec)  # a wrong tokenizer should not wait for a conversion to be found
    plan = PrecisionPlan(spec, folder)
    if declined and not plan.declined:
        plan.decline(declined)
    try:
        plan.prepare(on_progress)
    except OSError as error:
        raise DiskError(f"its files could not be written ({error.strerror})") from None


def load(
    spec: ModelSpec, on_progress: OnProgress = lambda _: None, tokenizers: Tokenizers | None = None
) -> tuple[Batcher, Ready]:
    fetch = spec.fetch
    checkpoint = fetch.checkpoint(spec) if isinstance(fetch, FetchSpec) else readers.read(spec, tokenizers)
    gguf = checkpoint.architecture.path if isinstance(checkpoint.architecture, Gguf) else spec.converted
    batcher = _on_llama(checkpoint, gguf, spec, on_progress) if gguf else _on_torch(checkpoint, spec)
    runtime = batcher.runtime
    # The owner's own code may tell its context only once it is loaded.
    has_lowered = runtime.context < context_for(spec, checkpoint.facts.context)
    batcher.own_context = runtime.context if has_lowered else checkpoint.facts.context
    size, notes = batcher.tokenizer.size, checkpoint.notes + runtime.notes
    return batcher, Ready(runtime.name, runtime.precision, runtime.device, runtime.context, size, notes)


def attach(base: Batcher, spec: ModelSpec, tokenizers: Tokenizers | None = None) -> tuple[Adapter, Ready]:
    """Put a checkpoint that `shares_base` on its loaded base. Converting it is too quick to be worth keeping."""
    checkpoint, runtime = readers.read(spec, tokenizers), base.lora_runtime
    lora: object = None
    if isinstance(checkpoint.architecture, Peft) and runtime.name == "torch":
        try:
            lora = cast("TorchRuntime", runtime).stack_lora(readers.headers(spec), spec.gpu_memory)
        except Unsupported as reason:
            raise Unstackable(str(reason)) from None
    elif isinstance(checkpoint.architecture, GgufLora):
        lora = runtime.load_lora(checkpoint.architecture.path)
    elif isinstance(checkpoint.architecture, Peft):
        from engines.convert.writing import write_adapter

        try:
            with tempfile.TemporaryDirectory(prefix="stepscope-") as folder:
                path = Path(folder, "adapter.gguf")
                write_adapter(adapter_layout(readers.headers(spec)), path)
                lora = runtime.load_lora(path)
        except OSError as error:
            raise DiskError(f"its converted adapter could not be written ({error.strerror})") from None
    adapter = Adapter(checkpoint.tokenizer or base.tokenizer, lora)
    size = adapter.tokenizer.size
    return adapter, Ready(
        runtime.name, runtime.precision, runtime.device, runtime.context, size, checkpoint.notes
    )


def _on_llama(checkpoint: Checkpoint, path: Path, spec: ModelSpec, on_progress: OnProgress) -> Batcher:
    from engines.runtimes.llama.growing import FIRST_CELLS, GrowingRuntime, should_grow
    from engines.runtimes.llama.model import open_model
    from engines.runtimes.llama.runtime import LlamaRuntime, LlamaVocabulary

    facts = checkpoint.facts
    context, size = context_for(spec, facts.context), memory_estimate.weights(spec, facts)

    def report(fraction: float) -> None:
        on_progress(Progress("loading", round(fraction * size), size))

    runtime: LlamaRuntime
    if facts.experts:
        from engines.experts.loading import open_moe

        runtime = open_moe(path, spec, facts, context, report)
    elif should_grow(spec, facts, context):
        opened = open_model(path, spec, layers=facts.layers or 0, context=FIRST_CELLS, on_progress=report)
        runtime = GrowingRuntime(opened, spec, context)
    else:
        opened = open_model(path, spec, layers=facts.layers or 0, context=context, on_progress=report)
        runtime = LlamaRuntime(opened, slots=spec.slots, context=context)
    if spec.precision and runtime.precision != {"q8": "Q8_0"}.get(spec.precision, spec.precision):
        raise ModelError(
            f"{path.name} is stored as {runtime.precision}, and a GGUF runs as it is stored. "
            f"Drop the precision ({spec.precision}), or name another file."
        )
    if checkpoint.tokenizer:
        return Batcher(runtime, checkpoint.tokenizer)
    assert isinstance(checkpoint.architecture, Gguf)  # nothing else carries its own
    return Batcher(runtime, LlamaVocabulary(runtime.opened.model, checkpoint.architecture.metadata))


def _on_torch(checkpoint: Checkpoint, spec: ModelSpec) -> Batcher:
    from engines.generation.device_readout import DeviceReadout
    from engines.runtimes.torch.runtime import open_torch

    assert checkpoint.tokenizer is not None  # only a GGUF carries its own
    runtime = open_torch(checkpoint, spec)
    if checkpoint.facts.experts:
        from engines.experts.routing.torch_routes import watch

        watch(runtime)
    return MixedBatcher(runtime, checkpoint.tokenizer, DeviceReadout(runtime))
