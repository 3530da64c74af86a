"""Open a mixture of experts on llama.cpp: whole, or with its experts on demand."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from engines.errors import ModelError
from engines.experts.fetch.fetch_spec import FetchSpec
from engines.experts.routing.graph import Hook
from engines.experts.routing.llama_routes import RoutedRuntime
from engines.runtimes.llama.model import open_model
from engines.spec import Facts, ModelSpec


def open_moe(
    path: Path, spec: ModelSpec, facts: Facts, context: int, on_progress: Callable[[float], None]
) -> RoutedRuntime:
    hook, layers = Hook(), facts.layers or 0

    def hooked(params: Any) -> None:
        params.cb_eval = hook.pointer

    open_hooked = partial(open_model, layers=layers, context=context, adjust_context=hooked)
    if not isinstance(spec.fetch, FetchSpec):
        opened = open_hooked(path, spec, on_progress=on_progress)
        return RoutedRuntime(opened, hook, spec, layers, context)

    from engines.experts.cache.runtime import OnDemandRuntime
    from engines.experts.cache.sparse_load import parts

    if spec.device == "cuda":
        raise ModelError("Experts on demand run on the CPU. Use --device auto, or drop `expert_cache`.")
    with parts(spec.fetch, on_progress) as (first, adjust):
        opened = open_hooked(
            first, replace(spec, device="cpu"), on_progress=lambda _: None, adjust_model=adjust
        )
    return OnDemandRuntime(opened, hook, spec, layers, context)
