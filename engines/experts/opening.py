from collections.abc import Callable
from pathlib import Path

from engines.runtimes.llama_model import open_model
from engines.runtimes.llama_runtime import LlamaRuntime
from engines.spec import Facts, ModelSpec


def open_moe(
    path: Path, spec: ModelSpec, facts: Facts, context: int, on_progress: Callable[[float], None]
) -> LlamaRuntime:
    opened = open_model(path, spec, layers=facts.layers or 0, context=context, on_progress=on_progress)
    return LlamaRuntime(opened, slots=spec.slots, context=context)
