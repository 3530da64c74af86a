"""Multiply by more experts than fit in RAM at once: a few at a time, with the same result to the bit."""

import ctypes
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from engines.experts import graph

_IDS = 2  # the input of a product that names each row's experts
_NONE = -1  # an id that ggml answers with zeros


def multiply(
    context: Any, node: graph.Tensor, waves: Iterable[Sequence[int]], bring: Callable[[Sequence[int]], None]
) -> None:
    """Fill `node`'s output. Each expert meets all of its rows in one wave, as it would with no waves."""
    ids = graph.chosen(graph.Tensor.from_address(node.src[_IDS]))
    shape = (*ids.shape, node.ne[0])  # rows, active, outputs
    result = np.ctypeslib.as_array(ctypes.cast(node.data, ctypes.POINTER(ctypes.c_float)), shape)
    some_ids, some_result = np.empty(ids.shape, np.int32), np.empty(shape, np.float32)

    chooser = graph.Tensor.from_buffer_copy(graph.Tensor.from_address(node.src[_IDS]))
    chooser.data, chooser.nb[1] = some_ids.ctypes.data, some_ids.strides[0]
    product = graph.Tensor.from_buffer_copy(node)
    product.data, product.src[_IDS] = some_result.ctypes.data, ctypes.addressof(chooser)
    for wave in waves:
        bring(wave)
        these = np.isin(ids, wave)
        some_ids[:] = np.where(these, ids, _NONE)
        graph.compute(context, product)
        result[these] = some_result[these]
