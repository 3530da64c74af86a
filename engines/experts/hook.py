"""llama.cpp's evaluation callback: it stops the graph after each router, and carries errors out of C."""

import ctypes
from collections.abc import Callable
from typing import Any

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from engines.experts import graph

Ids = NDArray[np.int32]
_ROUTER = b"ffn_moe_topk-"  # then the layer's number
_Callback = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_size_t, ctypes.c_bool)

# llama.cpp asks about each of a thousand nodes for every token. Indexing memory as words answers in
# a tenth of the time that reading a name through ctypes takes.
_WORDS = memoryview((ctypes.c_char * (1 << 62)).from_address(0)).cast("B").cast("Q")
_MARK = int.from_bytes(_ROUTER[8:12], "little")


class Hook:
    """It exists before the context does, which is given `pointer` at birth."""

    def __init__(self) -> None:
        self.on_route: Callable[[int, Ids], None] = lambda layer, ids: None
        self.on_product: Callable[[graph.Tensor], None] = lambda node: None
        self.taken: set[int] = set()  # weights whose products are left to `on_product`
        self._failure: BaseException | None = None
        self._context: Any = None
        self._on = False
        self._abort = llama.ggml_abort_callback(lambda _: True)
        self._callback = _Callback(self._answerer())
        self.pointer = ctypes.cast(self._callback, llama.ggml_backend_sched_eval_callback)

    def _answerer(self) -> Callable[[int, bool], bool]:
        words, taken, stopped = _WORDS, self.taken, self._stopped
        name, first_input = graph.Tensor.name.offset // 8, graph.Tensor.src.offset // 8
        mark, tensor = _MARK, graph.Tensor.from_address

        def answer(node: int, asking: bool) -> bool:
            if not asking:
                return stopped(tensor(node))
            if words[(node >> 3) + name + 1] & 0xFFFFFFFF == mark:
                return self._on and _is_router(tensor(node))
            if taken and words[(node >> 3) + first_input] in taken:
                tensor(node).flags &= ~graph.COMPUTE
                return True
            return False

        return answer

    def switch(self, context: Any, on: bool) -> None:
        """Off, llama.cpp runs the graph whole and never calls. It puts the callback back in a new graph."""
        self._context, self._on = context, on
        graph.set_callback(graph.scheduler(context), self._callback if on else None, None)

    def raise_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure:
            llama.llama_set_abort_callback(self._context, llama.ggml_abort_callback(), None)
            raise failure from None

    def _stopped(self, node: graph.Tensor) -> bool:
        try:
            if _is_router(node):
                if not self._failure:
                    self.on_route(int(node.name[len(_ROUTER) :]), graph.chosen(node))
            else:
                node.flags |= graph.COMPUTE
                if not self._failure:
                    self.on_product(node)
        except BaseException as error:  # ctypes would print it and carry on
            self._failure = error
            # False only skips the rest of this part of the graph, and the pass would still report success.
            llama.llama_set_abort_callback(self._context, self._abort, None)
        return not self._failure


def _is_router(node: graph.Tensor) -> bool:
    name: bytes = node.name
    return name.startswith(_ROUTER) and name[len(_ROUTER) :].isdigit()  # not "ffn_moe_topk-3 (view)"
