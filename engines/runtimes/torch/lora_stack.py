"""Keep many LoRA adapters beside one base, and give each row of a pass its own.

A layer's adapters lie side by side along the rank. One product takes every row through all of their A matrices,
each row keeps its own adapter's columns, and a second product adds them through the B matrices. So rows come in any
order, ranks may differ, and the base layer may be of any kind, a 4-bit one included.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from engines.errors import ModelError
from engines.readers import lora
from engines.readers.checkpoint import Headers, Peft
from engines.readers.weight import Unsupported
from engines.runtimes.torch.decoders.layers import load

_ONE_EXPERT = re.compile(r"\.experts\.(expert_)?\d+\.")  # it sees only the tokens that were routed to it


class StackedLora:
    """One adapter in the stack. It is known by its identity alone."""


class _Update(NamedTuple):
    """What an adapter does to one layer."""

    a: Tensor  # (rank, in)
    b: Tensor  # (rank, out), with the scale in it
    stretch: Tensor | None = None  # (out,): DoRA's factor on each output, less 1


class _Choice(NamedTuple):
    """The part of a layer's stack that a pass needs."""

    columns: slice
    own: Tensor | None  # (rows, 1, columns), true where the column is of the row's adapter; None if all are
    adapters: Tensor  # (rows,): each row's place among the layer's adapters, counted from 1


Ranks = tuple[tuple[StackedLora, int], ...]  # a layer's adapters, in the order of their columns


@dataclass(eq=False)
class _Shape:
    """Stands for a weight, to the rules that read only its shape."""

    shape: tuple[int, ...]


class _Layer:
    def __init__(self, stack: "LoraStack", module: nn.Module) -> None:
        self._stack = stack
        self.updates: dict[StackedLora, _Update] = {}
        self._ranks: Ranks = ()
        module.register_forward_hook(self._add)

    def restack(self, updates: dict[StackedLora, _Update]) -> None:
        """Put these adapters side by side. If memory runs out, it stays as it was."""
        if not updates:
            self.updates, self._ranks, self._a, self._b = {}, (), torch.empty(0), torch.empty(0)
            return
        ranks = [len(update.a) for update in updates.values()]
        a, b = (torch.cat(parts) for parts in list(zip(*updates.values(), strict=True))[:2])
        stretches = None
        if any(update.stretch is not None for update in updates.values()):
            none = b.new_zeros(b.shape[1], dtype=torch.float32)
            stretches = torch.stack([none, *(none if s is None else s for *_, s in updates.values())])
        views = zip(updates.items(), a.split(ranks), b.split(ranks), strict=True)
        self.updates = {one: _Update(own_a, own_b, update.stretch) for (one, update), own_a, own_b in views}
        self._a, self._b, self._stretches = a, b, stretches
        self._ranks = tuple(zip(updates, ranks, strict=True))

    def _add(self, module: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        choice = self._stack.choice(self._ranks)
        if choice is None:
            return output
        rows = len(choice.adapters)
        low = functional.linear(inputs[0], self._a[choice.columns])
        rank = low.shape[-1]
        if choice.own is not None:  # not a product, since another adapter's column may have overflowed
            low = torch.where(choice.own, low.view(rows, -1, rank), 0)
        total = output.reshape(-1, output.shape[-1]).addmm_(low.view(-1, rank), self._b[choice.columns])
        if self._stretches is not None:
            total = total.view(rows, -1, total.shape[-1])
            unbiased = total if module.bias is None else total - module.bias
            total = total.add_(unbiased * self._stretches[choice.adapters, None])
        return total.view(output.shape)


class LoraStack:
    def __init__(self, module: nn.Module, dtype: torch.dtype, device: str) -> None:
        """`dtype` is that of the module's activations."""
        self.of_slot: dict[int, StackedLora | None] = {}
        self._module = module
        self._dtype, self._device = dtype, device
        self._layers: dict[str, _Layer] = {}
        self._in_pass: list[StackedLora | None] = []  # by row
        self._choices: dict[Ranks, _Choice | None] = {}  # most layers have the same adapters

    def add(self, headers: Headers) -> StackedLora:
        """Load an adapter, with any that it was trained on top of. Raise Unsupported if it cannot be stacked."""
        parts: dict[str, list[lora.Lora]] = defaultdict(list)
        shapes, whole = self._shapes(), headers
        while isinstance(whole.architecture, Peft) and whole.base:
            for name, change in lora.changes(whole.architecture, whole.tensors, shapes).items():
                if (
                    change.lora is None
                    or change != lora.TensorChange(lora=change.lora)
                    or not self._is_matrix(name)
                ):
                    raise Unsupported(f"only PEFT applies what it does to {name}")
                parts[name].append(change.lora)
            whole = whole.base
        added = StackedLora()
        try:
            for name, loras in parts.items():
                if name not in self._layers:
                    self._layers[name] = _Layer(
                        self, self._module.get_submodule(name.removesuffix(".weight"))
                    )
                layer = self._layers[name]
                layer.restack(layer.updates | {added: self._update(loras, whole, name)})
        except BaseException:
            self.remove(added)
            raise
        return added

    def remove(self, removed: StackedLora) -> None:
        for layer in self._layers.values():
            if removed in layer.updates:
                layer.restack({one: update for one, update in layer.updates.items() if one is not removed})

    def use(self, slots: Sequence[int]) -> None:
        """Apply, in the next pass, the adapter of each row's slot."""
        in_pass = [self.of_slot.get(slot) for slot in slots]
        if in_pass != self._in_pass:
            self._in_pass, self._choices = in_pass, {}

    def choice(self, ranks: Ranks) -> _Choice | None:
        """Return what the pass needs of a layer with these adapters, or None if that is nothing."""
        if ranks not in self._choices:
            self._choices[ranks] = self._choose(ranks)
        return self._choices[ranks]

    def _choose(self, ranks: Ranks) -> _Choice | None:
        numbers = {one: number for number, (one, _) in enumerate(ranks, 1)}
        by_row = [numbers[one] if one in numbers else 0 for one in self._in_pass]  # noqa: SIM401
        by_column = [numbers[one] for one, rank in ranks for _ in range(rank)]
        used = set(by_row)
        needed = [column for column, number in enumerate(by_column) if number in used]
        if not needed:
            return None
        columns = slice(needed[0], needed[-1] + 1)
        adapters = torch.tensor(by_row, device=self._device)
        if len(used) == 1:
            return _Choice(columns, None, adapters)
        own = adapters[:, None, None] == torch.tensor(by_column[columns], device=self._device)
        return _Choice(columns, own, adapters)

    def _shapes(self) -> lora.NamedTensors:
        """Describe the module as it was built, whose names may not be those of its files. Matrices are (out, in)."""
        named = self._module.named_parameters(remove_duplicate=False)
        shapes: dict[str, Any] = {name: _Shape(tuple(weight.shape)) for name, weight in named}
        for name, module in self._module.named_modules():
            shape = _matrix_shape(module)
            if shape:
                shapes[f"{name}.weight"] = _Shape(shape)
        return lora.NamedTensors({"model_type": ""}, shapes)

    def _is_matrix(self, name: str) -> bool:
        module = self._module.get_submodule(name.rpartition(".")[0])
        return bool(_matrix_shape(module)) and not _ONE_EXPERT.search(name)

    def _update(self, loras: Sequence[lora.Lora], base: Headers, name: str) -> _Update:
        a = torch.cat([torch.from_numpy(one.a.read()) for one in loras])
        b = torch.cat([torch.from_numpy(one.b.read()).T * one.scale for one in loras])
        if not (a.sum() + b.sum()).isfinite():  # in the stack, it would spoil every other adapter's rows
            raise ModelError("The adapter has weights that are not numbers. Did its training diverge?")
        stretch = None
        if any(one.magnitude for one in loras):
            stretch = self._stretch(loras, base, name, b.T.to(self._device) @ a.to(self._device))
        return _Update(a.to(self._device, self._dtype), b.to(self._device, self._dtype), stretch)

    def _stretch(self, loras: Sequence[lora.Lora], base: Headers, name: str, change: Tensor) -> Tensor:
        """Work out DoRA's factors. The base's weight is read from its file, as the layer's own may be packed."""
        stored, magnitude = base.tensors.get(name), loras[0].magnitude
        is_turned = base.architecture.config["model_type"] == "gpt2"  # type: ignore[union-attr]
        if len(loras) > 1 or not magnitude or not stored or stored.shape != change.shape or is_turned:
            raise Unsupported("only PEFT applies its DoRA")
        lengths = change.add_(load(stored, torch.float32, self._device)).norm(dim=1)
        return torch.from_numpy(magnitude.read()).to(self._device).view(-1) / lengths - 1


def _matrix_shape(module: Any) -> tuple[int, int] | None:
    """Return (out, in) for a layer that multiplies by a matrix, however it keeps that."""
    if hasattr(module, "in_features") and hasattr(module, "out_features"):
        return module.out_features, module.in_features
    return (module.nf, module.nx) if type(module).__name__ == "Conv1D" else None
