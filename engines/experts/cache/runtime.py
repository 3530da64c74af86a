"""The llama.cpp runtime for a model whose experts are fetched as its routers pick them."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from engines.errors import ModelError
from engines.experts.cache.ram_cache import RamCache
from engines.experts.fetch.fetch_spec import FetchSpec
from engines.experts.routing import graph
from engines.experts.routing.graph import Hook, Ids
from engines.experts.routing.llama_routes import RoutedRuntime
from engines.runtimes.base import Chunk, Logits
from engines.runtimes.llama.model import Opened
from engines.spec import ModelSpec

_IDS = 2  # the input of a product that names each row's experts
_NONE = -1  # an id that ggml answers with zeros


class _GivenUp(Exception):
    """Every request in this pass was cancelled."""


class OnDemandRuntime(RoutedRuntime):
    always_stops = True

    def __init__(self, opened: Opened, hook: Hook, spec: ModelSpec, layers: int, context: int) -> None:
        super().__init__(opened, hook, spec, layers, context)
        assert isinstance(spec.fetch, FetchSpec)
        self.cache = RamCache(spec.fetch, spec.fetch.ram_room(spec), self._heartbeat)
        self._is_wanted: Callable[[], bool] = lambda: True
        self._index = {layer.number: index for index, layer in enumerate(spec.fetch.layout.layers)}
        self._weights = [self._move_to_arena(index) for index in self._index.values()]
        self._too_many: tuple[int, list[int]] = (0, [])  # a layer, and experts that do not fit at once
        hook.on_product = self._multiply

    def while_waiting(self, is_wanted: Callable[[], bool]) -> None:
        self._is_wanted = is_wanted

    def _heartbeat(self) -> None:
        if not self._is_wanted():
            raise _GivenUp

    def gauges(self) -> Mapping[str, Any]:
        return {**super().gauges(), "expert_cache": self.cache.report()}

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
            self._too_many = index, experts
            self.hook.taken.update(self._weights[index])
            return
        cache.bring(index, experts, experts)
        if len(rows) > 1:
            cache.look_ahead(index, experts)

    def _multiply(self, node: graph.GgmlTensor) -> None:
        """Fill `node`'s output. Each expert meets all of its rows in one group, so the logits do not change."""
        chooser = graph.GgmlTensor.from_address(node.src[_IDS])
        ids = graph.chosen(chooser)
        shape = (*ids.shape, node.ne[0])  # rows, active, outputs
        result = np.ctypeslib.as_array(ctypes.cast(node.data, ctypes.POINTER(ctypes.c_float)), shape)
        some_ids, some_result = np.empty(ids.shape, np.int32), np.empty(shape, np.float32)

        chooser = graph.GgmlTensor.from_buffer_copy(chooser)
        chooser.data, chooser.nb[1] = some_ids.ctypes.data, some_ids.strides[0]
        product = graph.GgmlTensor.from_buffer_copy(node)
        product.data, product.src[_IDS] = some_result.ctypes.data, ctypes.addressof(chooser)

        (index, experts), cache = self._too_many, self.cache
        order = sorted(experts, key=lambda expert: (not cache.holds(index, expert), expert))
        size = cache.fitting(index)
        for group in (order[at : at + size] for at in range(0, len(order), size)):
            cache.bring(index, group, experts)
            these = np.isin(ids, group)
            some_ids[:] = np.where(these, ids, _NONE)
            graph.compute(self.opened.context, product)
            result[these] = some_result[these]
