"""Open a mixture of experts on llama.cpp."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from engines.experts.hook import Hook
from engines.experts.routed import RoutedRuntime
from engines.runtimes.llama_model import open_model
from engines.spec import Facts, ModelSpec


def open_moe(
    path: Path, spec: ModelSpec, facts: Facts, context: int, on_progress: Callable[[float], None]
) -> RoutedRuntime:
    hook, layers = Hook(), facts.layers or 0

    def hooked(params: Any) -> None:
        params.cb_eval = hook.pointer

    opened = open_model(
        path, spec, layers=layers, context=context, on_progress=on_progress, adjust_context=hooked
    )
    return RoutedRuntime(opened, hook, layers=layers, slots=spec.slots, context=context)
