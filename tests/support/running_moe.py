"""Load a model as a worker would, but in this process, where its logits can be read."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from engines import loading
from engines.generation.batcher import Batcher
from engines.runtimes.base import Chunk, Logits
from engines.spec import ModelSpec
from stepscope.catalog import Catalog, on_demand

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"


def on_demand_spec(source: object, home: Path, **options: object) -> ModelSpec:
    catalog = Catalog(None, [str(source)], home=home, options={k: str(v) for k, v in options.items()})
    entry = catalog.get(catalog.registry.runs[0].checkpoints[0].id)
    return on_demand.prepare(catalog, entry, lambda _: None, threading.Event())[0]


@contextmanager
def loaded(spec: ModelSpec, threads: int = 1, **changes: Any) -> Iterator[Batcher]:
    import llama_cpp as llama

    batcher, _ = loading.load(replace(spec, **changes))
    runtime: Any = batcher.runtime
    runtime.set_threads(threads)
    try:
        yield batcher
    finally:
        llama.llama_free(runtime.opened.context)
        llama.llama_model_free(runtime.opened.model)
        for part in (runtime.instruments, runtime):  # their cache's memory, and its hold on the disk cache
            vars(part).clear()


def logits_of(batcher: Batcher, prompt: Sequence[int], more: Sequence[int]) -> Logits:
    """Of every id of a prompt that is read at once, then of ids that follow one at a time."""
    runtime = batcher.runtime
    runtime.rewind(0, 0)
    chunks = [Chunk(0, prompt, len(prompt)), *(Chunk(0, [one], 1) for one in more)]
    return np.concatenate([runtime.forward([chunk])[0].copy() for chunk in chunks])


def cache_report(batcher: Batcher) -> dict[str, Any]:
    return dict((batcher.runtime.instruments.gauges() or {})["expert_cache"])
