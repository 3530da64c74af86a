"""The llama.cpp runtime for a model whose experts are fetched as its routers pick them."""

import ctypes
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from engines.errors import ModelError
from engines.experts.cache.ram_cache import RamCache
from engines.experts.fetch.fetch_spec import FetchSpec
from engines.experts.routing import graph
from engines.experts.routing.graph import Hook, Ids
from engines.experts.routing.llama_routes import RoutedRuntime, Routes
from engines.runtimes.base import Chunk, Logits
from engines.runtimes.llama.model import Opened

_IDS = 2  # the input of a product that names each row's experts
_NONE = -1  # an id that ggml answers with zeros


def multiply_in_chunks(
    context: Any, node: graph.Tensor, chunks: Iterable[Sequence[int]], bring: Callable[[Sequence[int]], None]
) -> None:
    """Fill `node`'s output. Each expert meets all of its rows in one chunk, so the logits do not change."""
    ids = graph.chosen(graph.Tensor.from_address(node.src[_IDS]))
    shape = (*ids.shape, node.ne[0])  # rows, active, outputs
    result = np.ctypeslib.as_array(ctypes.cast(node.data, ctypes.POINTER(ctypes.c_float)), shape)
    some_ids, some_result = np.empty(ids.shape, np.int32), np.empty(shape, np.float32)

    chooser = graph.Tensor.from_buffer_copy(graph.Tensor.from_address(node.src[_IDS]))
    chooser.data, chooser.nb[1] = some_ids.ctypes.data, some_ids.strides[0]
    product = graph.Tensor.from_buffer_copy(node)
    product.data, product.src[_IDS] = some_result.ctypes.data, ctypes.addressof(chooser)
    for chunk in chunks:
        bring(chunk)
        these = np.isin(ids, chunk)
        some_ids[:] = np.where(these, ids, _NONE)
        graph.compute(context, product)
        result[these] = some_result[these]


class _GivenUp(Exception):
    """Every request in this pass was cancelled."""


class CacheInstruments(Routes):
    def __init__(self, model: Any, layers: int, fetch: FetchSpec, room: int) -> None:
        super().__init__(model, layers)
        self.cache = RamCache(fetch, room, self._heartbeat)
        self._attend: Callable[[], bool] = lambda: True

    def while_waiting(self, attend: Callable[[], bool]) -> None:
        self._attend = attend

    def _heartbeat(self) -> None:
        if not self._attend():
            raise _GivenUp

    def gauges(self) -> Mapping[str, Any]:
        return {**super().gauges(), "expert_cache": self.cache.report()}


class OnDemandRuntime(RoutedRuntime):
    instruments: CacheInstruments
    always_stops = True

    def __init__(
        self,
        opened: Opened,
        hook: Hook,
        fetch: FetchSpec,
        room: int,
        *,
        layers: int,
        slots: int,
        context: int,
    ) -> None:
        super().__init__(opened, hook, layers=layers, slots=slots, context=context)
        self.instruments = CacheInstruments(opened.model, layers, fetch, room)
        self.cache = self.instruments.cache
        self._index = {layer.number: index for index, layer in enumerate(fetch.layout.layers)}
        self._weights = [self._move_to_arena(index) for index in self._index.values()]
        self._in_waves: tuple[int, list[int]] = (0, [])
        hook.on_product = self._multiply

    def _move_to_arena(self, index: int) -> list[int]:
        """Point a layer's tensors at the cache's memory, in place of the empty file that they were loaded from."""
        layer, addresses = self.cache.layout.layers[index], []
        for matrix in layer.matrices:
            tensor = graph.weight(self.opened.model, matrix.name)
            if tensor is None or tensor.nb[2] != matrix.size:
                raise ModelError(
                    f"llama.cpp does not run {matrix.name} as it is stored. Drop `expert_cache`."
                )
            tensor.data = self.cache.arena.address((index, 0)) + matrix.within
            tensor.nb[2] = layer.block_bytes
            tensor.nb[3] = layer.block_bytes * tensor.ne[2]
            addresses.append(ctypes.addressof(tensor))
        return addresses

    def forward(self, chunks: Sequence[Chunk]) -> list[Logits]:
        self.cache.tokens += sum(len(chunk.ids) for chunk in chunks)
        try:
            return super().forward(chunks)
        except BaseException as error:
            for chunk in chunks:  # some layers have these ids' keys and values, and some do not
                self.rewind(chunk.slot, 0)
            if not isinstance(error, _GivenUp):
                raise
            return [np.empty((0, 0), np.float32) for _ in chunks]

    def set_threads(self, count: int) -> None:
        super().set_threads(count)
        graph.set_threads(self.opened.context, count)

    def _route(self, layer: int, ids: Ids) -> None:
        super()._route(layer, ids)
        self.hook.taken.clear()
        rows, cache, index = ids.tolist(), self.cache, self._index.get(layer)
        if not rows or index is None:
            return
        experts = rows[0] if len(rows) == 1 else list(set().union(*rows))
        cache.note(index, experts, rows)
        if len(experts) > cache.fitting(index):
            self._in_waves = index, experts
            self.hook.taken.update(self._weights[index])
            return
        cache.bring(index, experts, experts)
        if len(rows) > 1:
            cache.look_ahead(index, experts)

    def _multiply(self, node: graph.Tensor) -> None:
        (index, experts), cache = self._in_waves, self.cache
        order = sorted(experts, key=lambda expert: (not cache.holds(index, expert), expert))
        size = cache.fitting(index)
        groups = (order[at : at + size] for at in range(0, len(order), size))
        multiply_in_chunks(self.opened.context, node, groups, partial(cache.bring, index, spared=experts))
