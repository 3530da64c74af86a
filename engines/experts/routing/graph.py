"""llama.cpp's evaluation callback, which stops the graph after each router, and the parts of ggml that it needs.

llama-cpp-python does not bind those, so they are tied to the version that is pinned.
"""

import ctypes
from collections.abc import Callable
from ctypes import c_bool, c_char, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p
from typing import Any

import llama_cpp as llama
import llama_cpp.llama_cpp as binding
import numpy as np
from numpy.typing import NDArray

from engines.errors import ModelError

COMPUTE = 16  # a node without this flag is passed over
Ids = NDArray[np.int32]
_ROUTER = b"ffn_moe_topk-"  # then the layer's number
_Callback = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_size_t, ctypes.c_bool)

# llama.cpp asks about each of a thousand nodes for every token. Indexing memory as words answers in
# a tenth of the time that reading a name through ctypes takes.
_WORDS = memoryview((ctypes.c_char * (1 << 62)).from_address(0)).cast("B").cast("Q")
_MARK = int.from_bytes(_ROUTER[8:12], "little")


class GgmlTensor(ctypes.Structure):
    _fields_ = (
        ("type", c_int),
        ("buffer", c_void_p),
        ("ne", c_int64 * 4),  # elements along each axis, the fastest first
        ("nb", c_size_t * 4),  # strides in bytes
        ("op", c_int),
        ("op_params", c_int32 * 16),
        ("flags", c_int32),
        ("src", c_void_p * 10),
        ("view_src", c_void_p),
        ("view_offs", c_size_t),
        ("data", c_void_p),
        ("name", c_char * 64),
        ("extra", c_void_p),
        ("padding", c_char * 8),
    )


class _Room(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


def _unsupported() -> ModelError:
    return ModelError(
        "This build of llama.cpp lacks what a mixture of experts needs here. "
        "Install the llama-cpp-python version that requirements.txt names."
    )


def _bind(name: str, result: Any, *arguments: Any) -> Any:
    try:
        return ctypes.CFUNCTYPE(result, *arguments)((name, binding._lib))
    except AttributeError:
        raise _unsupported() from None


# Two C++ methods, by their mangled names: the C API reaches neither the weights nor the scheduler.
_get_tensor = _bind("_ZNK11llama_model10get_tensorEPKc", c_void_p, c_void_p, c_char_p)
scheduler = _bind("_ZNK13llama_context9get_schedEv", c_void_p, c_void_p)

set_callback = _bind("ggml_backend_sched_set_eval_callback", None, c_void_p, c_void_p, c_void_p)
_backends = _bind("ggml_backend_sched_get_n_backends", c_int, c_void_p)
_backend = _bind("ggml_backend_sched_get_backend", c_void_p, c_void_p, c_int)
_set_threads = _bind("ggml_backend_cpu_set_n_threads", None, c_void_p, c_int)
_read = _bind("ggml_backend_tensor_get", None, c_void_p, c_void_p, c_size_t, c_size_t)
_init = _bind("ggml_init", c_void_p, _Room)
_free = _bind("ggml_free", None, c_void_p)
_new_graph = _bind("ggml_new_graph_custom", c_void_p, c_void_p, c_size_t, c_bool)
_add_node = _bind("ggml_graph_add_node", None, c_void_p, c_void_p)
_compute = _bind("ggml_backend_graph_compute", c_int, c_void_p, c_void_p)


def weight(model: Any, name: str) -> GgmlTensor | None:
    address = _get_tensor(model, name.encode())
    if not address:
        return None
    tensor = GgmlTensor.from_address(address)
    if tensor.name != name.encode():  # the struct has another layout
        raise _unsupported()
    return tensor


def chosen(ids: GgmlTensor) -> NDArray[np.int32]:
    """Return a router's choices, as (rows, active). They are a view into the rows of a full ranking."""
    (active, rows), stride = ids.ne[:2], ids.nb[1]
    values = np.empty((rows, stride // 4), np.int32)
    if rows:
        _read(ctypes.addressof(ids), values.ctypes.data, 0, (rows - 1) * stride + 4 * active)
    return values[:, :active]


def _cpu(context: Any) -> int:
    schedule = scheduler(context)
    return int(_backend(schedule, _backends(schedule) - 1))


def set_threads(context: Any, count: int) -> None:
    """Set the threads. Unlike llama.cpp's own setting, this holds for the rest of a pass that has begun."""
    _set_threads(_cpu(context), count)


def compute(context: Any, node: GgmlTensor) -> None:
    """Run one node, whose inputs are ready, outside its graph."""
    room = _init(_Room(1 << 16, None, True))
    try:
        graph = _new_graph(room, 1, False)
        _add_node(graph, ctypes.addressof(node))
        if _compute(_cpu(context), graph):
            raise ModelError("llama.cpp could not multiply by the experts. Raise `expert_cache`.")
    finally:
        _free(room)


class Hook:
    """llama.cpp's evaluation callback. It exists before the context does, which is made with its `pointer`."""

    def __init__(self) -> None:
        self.on_route: Callable[[int, Ids], None] = lambda layer, ids: None
        self.on_product: Callable[[GgmlTensor], None] = lambda node: None
        self.taken: set[int] = set()  # weights whose products are left to `on_product`
        self._failure: BaseException | None = None
        self._context: Any = None
        self._on = False
        self._abort = llama.ggml_abort_callback(lambda _: True)
        self._callback = _Callback(self._answerer())
        self.pointer = ctypes.cast(self._callback, llama.ggml_backend_sched_eval_callback)

    def _answerer(self) -> Callable[[int, bool], bool]:
        words, taken, stopped = _WORDS, self.taken, self._stopped
        name, first_input = GgmlTensor.name.offset // 8, GgmlTensor.src.offset // 8
        mark, tensor = _MARK, GgmlTensor.from_address

        def answer(node: int, asking: bool) -> bool:
            if not asking:
                return stopped(tensor(node))
            if words[(node >> 3) + name + 1] & 0xFFFFFFFF == mark:
                return self._on and _is_router(tensor(node))
            if taken and words[(node >> 3) + first_input] in taken:
                tensor(node).flags &= ~COMPUTE
                return True
            return False

        return answer

    def switch(self, context: Any, on: bool) -> None:
        """Turn the callback on or off.

        Off, llama.cpp runs the graph whole and never calls. It puts the callback back in a new graph.
        """
        self._context, self._on = context, on
        set_callback(scheduler(context), self._callback if on else None, None)

    def raise_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure:
            llama.llama_set_abort_callback(self._context, llama.ggml_abort_callback(), None)
            raise failure from None

    def _stopped(self, node: GgmlTensor) -> bool:
        try:
            if _is_router(node):
                if not self._failure:
                    self.on_route(int(node.name[len(_ROUTER) :]), chosen(node))
            else:
                node.flags |= COMPUTE
                if not self._failure:
                    self.on_product(node)
        except BaseException as error:  # ctypes would print it and carry on
            self._failure = error
            # False only skips the rest of this part of the graph, and the pass would still report success.
            llama.llama_set_abort_callback(self._context, self._abort, None)
        return not self._failure


def _is_router(node: GgmlTensor) -> bool:
    name: bytes = node.name
    return name.startswith(_ROUTER) and name[len(_ROUTER) :].isdigit()  # not "ffn_moe_topk-3 (view)"
