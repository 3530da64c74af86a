"""The llama.cpp runtime for a mixture of experts: it stops the graph at each router, to see its choices."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from engines.experts.fetch.layout import MATRICES
from engines.experts.routing import graph
from engines.experts.routing.graph import Hook, Ids
from engines.runtimes.base import Chunk, Instruments, Logits
from engines.runtimes.llama.model import Opened
from engines.runtimes.llama.runtime import LlamaRuntime
from engines.spec import ModelSpec


class RoutedRuntime(LlamaRuntime, Instruments):
    always_stops = False  # at the routers, even when nobody watches

    def __init__(self, opened: Opened, hook: Hook, spec: ModelSpec, layers: int, context: int) -> None:
        super().__init__(opened, slots=spec.slots, context=context)
        self.instruments = self
        self.hook = hook
        hook.on_route = self._route
        self._watching = False
        self._seen: dict[int, list[Ids]] = {}
        self._by_slot: dict[int, Ids] = {}
        sizes = {}
        for number in range(layers):
            names = (f"blk.{number}.ffn_{matrix}_exps.weight" for matrix in MATRICES)
            tensors = (graph.weight(opened.model, name) for name in names)
            sizes[number] = sum(math.prod(tensor.ne) for tensor in tensors if tensor)
        self._layers = [number for number, size in sizes.items() if size]
        self._shape = {"expert_layers": self._layers, "expert_parameters": sum(sizes.values())}

    def watch_routes(self, on: bool) -> None:
        self._watching = on

    def routes(self, slot: int) -> Ids | None:
        return self._by_slot.get(slot)

    def gauges(self) -> Mapping[str, Any]:
        return self._shape

    def forward(self, chunks: Sequence[Chunk]) -> list[Logits]:
        # A router's rows say nothing of whose they are. Their order is known for one chunk, and for chunks
        # of one id each; a mix would be interleaved by llama.cpp.
        singles = sorted(chunk for chunk in chunks if len(chunk.ids) == 1)
        groups = [singles] if singles else []
        groups += [[chunk] for chunk in chunks if len(chunk.ids) != 1]
        self._by_slot = {}
        results = {}
        for group in groups:
            for chunk, logits in zip(group, self._run(group), strict=True):
                results[chunk.slot] = logits if group is groups[-1] else logits.copy()
        return [results[chunk.slot] for chunk in chunks]

    def _run(self, group: list[Chunk]) -> list[Logits]:
        watching = self._watching and any(chunk.rows for chunk in group)
        self._seen = {number: [] for number in self._layers} if watching else {}
        self.hook.switch(self.opened.context, watching or self.always_stops)
        try:
            logits = super().forward(group)
        finally:
            self.hook.raise_failure()
        if watching:
            self._share_out(group)
        return logits

    def _route(self, layer: int, ids: Ids) -> None:
        if layer in self._seen:
            self._seen[layer].append(ids)

    def _share_out(self, group: list[Chunk]) -> None:
        wanted = [at >= len(chunk.ids) - chunk.rows for chunk in group for at in range(len(chunk.ids))]
        count, layers = sum(wanted), []
        for parts in self._seen.values():
            if not parts:
                return
            ids = parts[0] if len(parts) == 1 else np.concatenate(parts)
            if len(ids) not in (count, len(wanted)):  # the last layer routes only the rows that give logits
                return
            layers.append(ids if len(ids) == count else ids[wanted])
        if len({ids.shape for ids in layers}) == 1:
            routes = np.stack(layers, axis=1)
            for chunk in group:
                self._by_slot[chunk.slot], routes = routes[: chunk.rows], routes[chunk.rows :]
