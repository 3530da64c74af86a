"""Try a model out without leaving a trace in it: a controller or a counter moves at every forward pass."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch

_LARGEST = 4096  # values; state is small, and tables are not worth copying


def _holders(model: torch.nn.Module) -> Iterator[dict[Any, Any] | list[Any]]:
    """Each module's attributes, buffers and parameters, and the lists, dicts and plain objects among them."""
    for module in model.modules():
        yield vars(module)
        for name, value in vars(module).items():
            if isinstance(value, list | dict):
                if value is not module._modules and "_hooks" not in name:
                    yield value
            elif hasattr(value, "__dict__") and not isinstance(value, torch.Tensor | ModuleType | type):
                yield vars(value)


@contextmanager
def undone(model: torch.nn.Module) -> Iterator[None]:
    saved = [(held, dict(held) if isinstance(held, dict) else list(held)) for held in _holders(model)]
    values = [value for _, copy in saved for value in (copy.values() if isinstance(copy, dict) else copy)]
    tensors = [(t, t.detach().clone()) for t in values if torch.is_tensor(t) and t.numel() <= _LARGEST]
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        for held, copy in saved:
            _restore(held, copy)
        with torch.inference_mode():
            for tensor, before in tensors:
                if not torch.equal(tensor, before):
                    tensor.resize_as_(before).copy_(before)


def _restore(held: Any, copy: Any) -> None:
    if isinstance(held, list):
        held[:] = copy
        return
    for key in held.keys() - copy.keys():
        del held[key]
    for key, value in copy.items():
        if key not in held or held[key] is not value:
            held[key] = value
