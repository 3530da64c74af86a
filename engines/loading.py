"""Choose the runtime for a checkpoint, and load it. Each runtime is imported only if it is the one."""

from collections.abc import Callable

from engines import readers
from engines.errors import ModelError
from engines.events import Progress, Ready
from engines.generation.batcher import Batcher
from engines.readers.checkpoint import Checkpoint, Gguf
from engines.spec import ModelSpec, context_for

OnProgress = Callable[[Progress], None]


def load(spec: ModelSpec, on_progress: OnProgress = lambda _: None) -> tuple[Batcher, Ready]:
    checkpoint = spec.supply.checkpoint(spec) if spec.supply else readers.read(spec)
    if isinstance(checkpoint.architecture, Gguf):
        batcher = _on_llama(checkpoint, checkpoint.architecture, spec, on_progress)
    else:
        batcher = _on_torch(checkpoint, spec)
    runtime = batcher.runtime
    ready = Ready(
        runtime.name,
        runtime.precision,
        runtime.device,
        runtime.context,
        batcher.tokenizer.size,
        checkpoint.notes,
    )
    return batcher, ready


def _on_llama(checkpoint: Checkpoint, gguf: Gguf, spec: ModelSpec, on_progress: OnProgress) -> Batcher:
    from engines.runtimes.llama_model import open_model
    from engines.runtimes.llama_runtime import LlamaRuntime
    from engines.runtimes.llama_vocabulary import LlamaVocabulary

    facts = checkpoint.facts
    context = context_for(spec, facts.context)

    def report(fraction: float) -> None:
        on_progress(Progress("loading", round(fraction * facts.weight_bytes), facts.weight_bytes))

    if facts.experts:
        from engines.experts.opening import open_moe

        runtime = open_moe(gguf.path, spec, facts, context, report)
    else:
        opened = open_model(gguf.path, spec, layers=facts.layers or 0, context=context, on_progress=report)
        runtime = LlamaRuntime(opened, slots=spec.slots, context=context)
    if spec.precision and runtime.precision != {"q8": "Q8_0"}.get(spec.precision, spec.precision):
        raise ModelError(
            f"{gguf.path.name} is stored as {runtime.precision}, and a GGUF runs as it is stored. "
            f"Drop the precision ({spec.precision}), or name another file."
        )
    return Batcher(runtime, checkpoint.tokenizer or LlamaVocabulary(runtime.opened.model))


def _on_torch(checkpoint: Checkpoint, spec: ModelSpec) -> Batcher:
    from engines.runtimes.torch_runtime import open_torch

    assert checkpoint.tokenizer is not None  # only a GGUF carries its own
    runtime = open_torch(checkpoint, spec)
    if checkpoint.facts.experts:
        from engines.experts.torch_routes import watch

        watch(runtime, checkpoint.facts)
    return Batcher(runtime, checkpoint.tokenizer)
