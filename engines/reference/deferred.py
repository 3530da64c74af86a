"""Weights that stay in their files: torch tensors that are read for each operation, and dropped after it.

transformers and PEFT build and run a model on them as on any tensors, so no family needs code here.

- What only rearranges weights, such as the stacking of a layer's experts, is itself deferred.
- A linear layer reads its matrix in pieces, and an embedding only the rows that it is asked for.
- A weight that is written to, as when an adapter is merged, moves to a scratch file.
- Any other operation reads its weights whole.
"""

import math
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional
from torch.utils import _pytree as pytree

from engines.errors import DiskError
from engines.readers.tensors import Tensor
from engines.runtimes.torch.decoders.layers import load

aten = torch.ops.aten
# Values in a piece. On a CPU it stays in the cache until it is used; a GPU wants few, large ones.
PIECE = {"cpu": 1 << 20, "gpu": 1 << 24}
_COPIES = (aten.clone.default, aten._to_copy.default)
_JOINS = (aten.cat.default, aten.stack.default)
_FLOATS = {"bfloat16": torch.bfloat16, "float16": torch.float16}


@dataclass(frozen=True)
class _Reader:
    """How a tensor's values are got. Each call returns new memory."""

    whole: Callable[[], torch.Tensor]
    rows: Callable[[int, int], torch.Tensor] | None  # a range of the first axis, where that costs less


@dataclass
class _Storage:
    """What a tensor shares with its `.data`, so that a write to either shows in both."""

    reader: _Reader
    store: "ScratchFile"
    is_view: bool = False


class ScratchFile:
    """Makes deferred tensors. Its scratch file has no name, and so goes with them or with the process."""

    def __init__(self, folder: Path) -> None:
        self.before_read: Callable[[], None] = lambda: None  # of a matrix, or of a piece of one
        self._folder = folder
        self._scratch: Any = None

    def __del__(self) -> None:
        if self._scratch:
            self._scratch.close()

    def read(self, tensor: Tensor, dtype: torch.dtype, device: str = "cpu") -> torch.Tensor:
        """Stand in for `load`: a matrix is left in its file, and anything smaller is read now."""
        if len(tensor.shape) < 2 or "int" in tensor.dtype or tensor.dtype == "bool":
            return load(tensor, dtype, device)
        # Sixteen bits cross to a GPU as they are, and are widened there.
        on_the_way = dtype if device == "cpu" else _FLOATS.get(tensor.dtype, dtype)

        def whole() -> torch.Tensor:
            return load(tensor, on_the_way, device).to(dtype)

        def rows(start: int, stop: int) -> torch.Tensor:
            return load(tensor.rows(start, stop), on_the_way, device).to(dtype)

        reader = _Reader(whole, None if tensor.is_read_whole else rows)
        return Deferred(_Storage(reader, self), tensor.shape, dtype, device)

    def put(self, values: torch.Tensor) -> "Deferred":
        """Move a tensor to the scratch file."""
        shape, dtype, device = values.shape, values.dtype, values.device
        try:
            self._scratch = self._scratch or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            offset = self._scratch.seek(0, 2)
            self._scratch.write(_bytes_of(values.detach().cpu().contiguous()))
            self._scratch.flush()
        except OSError as error:
            raise DiskError(f"its scratch file could not be written ({error.strerror})") from None

        def rows(start: int, stop: int) -> torch.Tensor:
            found = torch.empty(stop - start, *shape[1:], dtype=dtype)
            self._scratch.seek(offset + start * math.prod(shape[1:]) * dtype.itemsize)
            self._scratch.readinto(_bytes_of(found))
            return found.to(device)

        return Deferred(_Storage(_Reader(lambda: rows(0, shape[0]), rows), self), shape, dtype, device)


def _bytes_of(values: torch.Tensor) -> Any:
    return values.view(-1).view(torch.uint8).numpy()


class Deferred(torch.Tensor):
    """A tensor with a shape, a type and a device, but no memory."""

    held: _Storage

    def __new__(cls, held: _Storage, shape: Sequence[int], dtype: torch.dtype, device: Any) -> "Deferred":
        made: Deferred = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)
        made.held = held
        return made

    def __init__(self, *_: object) -> None:
        pass

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Deferred({tuple(self.shape)}, {self.dtype})"

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        copy = self.detach().clone()
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    def whole(self) -> torch.Tensor:
        self.held.store.before_read()
        return self.held.reader.whole()

    def rows(self, start: int, stop: int) -> torch.Tensor:
        self.held.store.before_read()
        return _rows(self.held.reader, start, stop)

    def pieces(self) -> Iterator[tuple[int, int]]:
        """Yield the ranges of rows in which it is best read."""
        size = PIECE["cpu" if self.device.type == "cpu" else "gpu"]
        step = max(1, size // math.prod(self.shape[1:])) if self.held.reader.rows else len(self)
        for start in range(0, len(self), step):
            yield start, min(start + step, len(self))

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, values: torch.Tensor) -> None:
        # A table that is resized stays in memory, since its new rows are written next.
        if not isinstance(values, Deferred) and values.shape == self.shape:
            values = self.held.store.put(values)
        torch.utils.swap_tensors(self, torch.nn.Parameter(values.detach(), self.requires_grad))

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        """Take the two operations that need only a part of a matrix at a time, before torch splits them up."""
        with torch._C.DisableTorchFunctionSubclass():
            if func is functional.linear and len(args) > 1 and isinstance(args[1], Deferred):
                return _linear(*args, **kwargs or {})
            if func is functional.embedding and not (kwargs or {}).get("max_norm"):
                return _look_up(args[1], args[0])
            return func(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs, first = kwargs or {}, args[0]
        if func in (aten.detach.default, aten.alias.default):
            return Deferred(first.held, first.shape, first.dtype, first.device)
        if func.is_view or func in _COPIES:
            return _rearranged(func, args, kwargs, first)
        if func in _JOINS and all(isinstance(part, Deferred) for part in first):
            return _rearranged(func, args, kwargs, first[0])
        if func._schema.is_mutable and isinstance(first, Deferred):
            return _written(func, args, kwargs)
        if func is aten.index.Tensor and len(args[1]) == 1 and args[1][0].dtype == torch.long:
            return _look_up(first, args[1][0])
        if func is aten.equal.default and all(isinstance(one, Deferred) for one in args):
            return _are_equal(*args)  # transformers asks this of a tied head that was saved too
        return func(*_read_all(args), **_read_all(kwargs))


def _read_all(arguments: Any) -> Any:
    return pytree.tree_map_only(Deferred, Deferred.whole, arguments)


def _rows(reader: _Reader, start: int, stop: int) -> torch.Tensor:
    return reader.rows(start, stop) if reader.rows else reader.whole()[start:stop]


def _linear(x: torch.Tensor, weight: Deferred, bias: torch.Tensor | None = None) -> torch.Tensor:
    result = x.new_empty(*x.shape[:-1], len(weight))
    for start, stop in weight.pieces():
        part_of_bias = None if bias is None else bias[start:stop]
        result[..., start:stop] = functional.linear(x, weight.rows(start, stop), part_of_bias)
    return result


def _look_up(table: Deferred, ids: torch.Tensor) -> torch.Tensor:
    if not table.held.reader.rows:
        return table.whole()[ids]
    distinct, places = ids.unique(return_inverse=True)
    if distinct[0] < 0 or distinct[-1] >= len(table):
        raise IndexError(f"an id is outside a table of {len(table)} rows")
    return torch.cat([table.rows(at, at + 1) for at in distinct.tolist()])[places]


def _are_equal(one: Deferred, other: Deferred) -> bool:
    if one.shape != other.shape:
        return False
    return all(torch.equal(one.rows(*piece), other.rows(*piece)) for piece in one.pieces())


def _written(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Deferred:
    """Apply an in-place operation."""
    target: Deferred = args[0]
    if target.held.is_view:
        raise NotImplementedError(f"{func} writes to a part of a weight that is still in its file")
    if func is aten.copy_.default and isinstance(args[1], Deferred) and args[1].shape == target.shape:
        result = aten._to_copy.default(args[1], dtype=target.dtype, device=target.device)
    else:
        result = target.held.store.put(func(*_read_all(args), **_read_all(kwargs)))
    target.held.reader = result.held.reader
    return target


def _rearranged(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], first: Deferred) -> Any:
    """Defer an operation that moves values about. The meta device tells the shape of each of its results."""
    # The readers as they are now, so that a copy is not changed by a later write to its original.
    readers = pytree.tree_map_only(Deferred, lambda one: one.held.reader, args)
    shapes = pytree.tree_map_only(Deferred, _on_meta, args)
    options = {name: value for name, value in kwargs.items() if name != "device"}
    outlines, device = func(*shapes, **options), kwargs.get("device") or first.device

    def apply(read: Callable[[_Reader], torch.Tensor]) -> Any:
        return func(*pytree.tree_map_only(_Reader, read, readers), **kwargs)

    def deferred(outline: torch.Tensor, reader: _Reader) -> Deferred:
        return Deferred(
            _Storage(reader, first.held.store, func.is_view), outline.shape, outline.dtype, device
        )

    def whole(index: int | None = None) -> torch.Tensor:
        results = apply(lambda reader: reader.whole())
        return (results if index is None else results[index]).contiguous()

    if not isinstance(outlines, torch.Tensor):  # the parts of a split
        return [deferred(one, _Reader(partial(whole, n), None)) for n, one in enumerate(outlines)]
    axis = args[1] if len(args) > 1 else 0
    if func is aten.select.int and axis == 0:  # one expert
        at = args[2] % len(first)
        return deferred(outlines, _Reader(lambda: _rows(readers[0], at, at + 1)[0], None))
    if func is aten.stack.default and axis == 0:
        parts = readers[0]
        return deferred(
            outlines, _Reader(whole, lambda a, b: torch.stack([one.whole() for one in parts[a:b]]))
        )

    def rows(start: int, stop: int) -> torch.Tensor:
        return apply(lambda reader: _rows(reader, start, stop)).contiguous()

    has_rows = first.held.reader.rows and _keeps_rows(func, args, outlines.ndim)
    return deferred(outlines, _Reader(whole, rows if has_rows else None))


def _on_meta(tensor: Deferred) -> torch.Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")


def _keeps_rows(func: Any, args: Sequence[Any], axes: int) -> bool:
    """Say whether each row of an operation's result comes from the same row of its arguments."""
    if func in _COPIES:
        return True
    if func is aten.cat.default:
        return len(args) > 1 and args[1] % axes != 0
    if func is aten.transpose.int:
        return args[1] % axes != 0 and args[2] % axes != 0
    return False
