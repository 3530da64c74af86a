"""Watch the routers of a mixture of experts that runs on torch, by hooks that exist only while it is watched."""

import math
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from engines.runtimes.base import Chunk, Instruments
from engines.runtimes.torch.runtime import TorchRuntime

# These routers return no ids, but take the top k of the logits that they return last.
_BY_LOGITS = ("Llama4Router", "JetMoeTopKGating")
_ROUTERS = ("router", "gate")


def _expert_blocks(model: torch.nn.Module) -> Iterator[tuple[int, torch.nn.Module]]:
    """Yield each module that holds routed experts, after the number of its layer."""
    for name, module in model.named_modules():
        children = dict(module.named_children())
        stacked = "input_linear" in children and "router" in children
        number = re.search(r"\.(\d+)(\.|$)", name)
        # JetMoE routes its attention too.
        if ("experts" in children or stacked) and number and "attention" not in name:
            yield int(number[1]), module


def _expert_parameters(block: torch.nn.Module) -> int:
    own = dict(block.named_children())
    holders = [own["experts"]] if "experts" in own else [own["input_linear"], own["output_linear"]]
    return sum(math.prod(tensor.shape) for holder in holders for tensor in holder.state_dict().values())


def _ids_among(values: Any) -> torch.Tensor | None:
    values = values if isinstance(values, tuple | list) else [values]
    ids = (v for v in values if isinstance(v, torch.Tensor) and v.dim() > 1 and not v.is_floating_point())
    return next((v.reshape(-1, v.shape[-1]) for v in ids if v.dtype != torch.bool), None)


class TorchRoutes(Instruments):
    def __init__(self, runtime: TorchRuntime) -> None:
        self._others = runtime.instruments
        self._readers = runtime.readers
        self._blocks = dict(_expert_blocks(runtime.model.module))  # type: ignore[attr-defined]
        self._hooks: list[Any] = []
        self._chosen: dict[int, torch.Tensor] = {}
        self._by_slot: dict[int, NDArray[np.int32]] = {}
        parameters = sum(map(_expert_parameters, self._blocks.values()))
        self._shape = {"expert_layers": list(self._blocks), "expert_parameters": parameters}

    def watch_routes(self, on: bool) -> None:
        self._by_slot = {}
        if on and not self._hooks:
            self._readers.add(self._read)
            self._hooks = [hook for item in self._blocks.items() for hook in self._hook(*item)]
        elif not on:
            self._readers.discard(self._read)
            while self._hooks:
                self._hooks.pop().remove()

    def _hook(self, layer: int, block: torch.nn.Module) -> Iterator[Any]:
        """Hook a layer's experts and its router.

        What the experts are handed is the last word; a router's own answer serves where they get no ids.
        """
        for name, child in block.named_children():
            if name == "experts":
                yield child.register_forward_pre_hook(partial(self._handed, layer), with_kwargs=True)
            elif name in _ROUTERS:
                yield child.register_forward_hook(partial(self._answered, layer))

    def _handed(self, layer: int, _: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
        ids = _ids_among([*arguments, *named.values()])
        if ids is not None:
            self._chosen[layer] = ids

    def _answered(self, layer: int, router: Any, _: Any, output: Any) -> None:
        if type(router).__name__ in _BY_LOGITS:
            ids = output[-1].topk(router.top_k, dim=-1).indices
        else:
            ids = _ids_among(output)
        if ids is not None:
            self._chosen[layer] = ids

    def _read(self, chunk: Chunk) -> None:
        chosen, self._chosen = self._chosen, {}
        shapes = {ids.shape for ids in chosen.values()}
        whole = len(chosen) == len(self._blocks) and len(shapes) == 1
        if whole and 0 < chunk.rows <= shapes.pop()[0]:
            layers = [chosen[layer][-chunk.rows :] for layer in self._blocks]
            self._by_slot[chunk.slot] = torch.stack(layers, dim=1).to("cpu", torch.int32).numpy()

    def routes(self, slot: int) -> NDArray[np.int32] | None:
        return self._by_slot.get(slot)

    def probes(self, slot: int) -> Mapping[str, Any] | None:
        return self._others.probes(slot)

    def gauges(self) -> Mapping[str, Any]:
        return {**(self._others.gauges() or {}), **self._shape}


def watch(runtime: TorchRuntime) -> None:
    runtime.instruments = TorchRoutes(runtime)
