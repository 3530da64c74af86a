"""Put a transformers model's matrices into the form in which its device multiplies them fastest.

In float16 only the matrices are narrow, and activations stay in float32, so that none can overflow. In bfloat16
everything is narrow, as it was in training.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch
from torch import nn

from engines.runtimes.torch.decoders.layers import half_product, linear, refuse_overflow
from engines.runtimes.torch.memory import give_back

GIVE_BACK_BYTES = 64 << 20


class BlockedLinear(nn.Module):
    """A bfloat16 matrix in oneDNN's own layout, into which torch would otherwise copy it at every product."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self.bias = None if bias is None else bias.detach()
        self._blocked = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 64)

    @cached_property
    def weight(self) -> torch.Tensor:
        """The plain matrix, only for a model that reaches into its layers."""
        return self._blocked.to_dense()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self._blocked, self.bias, "none", [], "")


class FourBitLinear(nn.Module):
    """A bitsandbytes layer that computes in float16, kept from overflowing as our own are."""

    def __init__(self, packed: Any) -> None:
        super().__init__()
        self.out_features, self.in_features = packed.out_features, packed.in_features
        self.bias = None if packed.bias is None else packed.bias.detach().float()
        packed.bias = None
        self._multiply = packed.forward

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        result = half_product(x, self._multiply)
        return result if self.bias is None else result + self.bias


def block(model: nn.Module) -> None:
    """Lay out a bfloat16 model's matrices for a CPU, in place. A tied head stays, as it would become a copy."""
    if not (torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        return
    uses = Counter(id(weight) for _, weight in model.named_parameters(remove_duplicate=False))
    for name in _own_modules(model):
        module: Any = model.get_submodule(name)
        weight = _matrix(module) if name else None
        if weight is not None and weight.dtype == torch.bfloat16 and uses[id(module.weight)] == 1:
            model.set_submodule(name, BlockedLinear(weight, module.bias))


def _own_modules(model: nn.Module) -> Iterator[str]:
    """Name the modules that are not within one of PEFT's, which read their layers' weights themselves.

    They are given by name, so that each old layer is freed as soon as it is replaced. Its successor seldom fits the
    gap that it leaves, so that memory is given back as the work goes on.
    """
    modules = {name: type(module) for name, module in model.named_modules(remove_duplicate=False)}
    adapted = tuple(f"{name}." for name, kind in modules.items() if kind.__module__.startswith("peft."))
    passed = 0
    for name in modules:
        if name.startswith(adapted):
            continue
        passed += sum(weight.nbytes for weight in model.get_submodule(name).parameters(recurse=False))
        yield name
        if passed > GIVE_BACK_BYTES:
            give_back("cpu")
            passed = 0


def narrow(model: nn.Module, *, tables: bool) -> None:
    """Turn a model's matrices to float16 in place, and with `tables` its embeddings too."""
    for name in _own_modules(model):
        module: Any = model.get_submodule(name)
        weight = _matrix(module) if name else None
        if weight is not None:
            model.set_submodule(name, linear(weight.half().contiguous(), module.bias))
        elif type(module).__module__.startswith("peft."):
            _widen_adapted(module)
        elif type(module).__name__ == "Linear4bit":
            model.set_submodule(name, FourBitLinear(module))
        elif getattr(module, "has_gate", False) and not getattr(module, "has_post_expert_norm", True):
            _narrow_experts(module)
        elif tables and isinstance(module, nn.Embedding):
            # A tied head keeps its own.
            module.weight = nn.Parameter(module.weight.data.half(), requires_grad=False)
            refuse_overflow(module.weight)
            module.register_forward_hook(lambda _module, _ids, rows: rows.float())
        else:
            for parameter in module.parameters(recurse=False):
                if parameter.is_floating_point():
                    parameter.data = parameter.data.float()
            for key, buffer in module.named_buffers(recurse=False):
                if buffer.dtype == torch.float16:
                    setattr(module, key, buffer.float())


def _widen_adapted(module: Any) -> None:
    """Have one of PEFT's layers compute in float32, as the activations around it are."""
    for inner in module.float().modules():
        if type(inner).__name__ == "Linear4bit":
            inner.compute_dtype = torch.float32


def _matrix(module: Any) -> torch.Tensor | None:
    """Return the (out, in) matrix of a layer that does nothing but multiply by it."""
    if module._forward_hooks or module._forward_pre_hooks:
        return None
    if type(module) is nn.Linear:
        return module.weight.data
    is_conv1d = (type(module).__module__, type(module).__name__) == ("transformers.pytorch_utils", "Conv1D")
    return module.weight.data.T if is_conv1d else None


def _narrow_experts(module: Any) -> None:
    """Narrow a layer's experts, which transformers stacks in two tensors.

    The module stays, for those who hook it.
    """

    def unstacked(name: str) -> list[nn.Module]:
        stack = getattr(module, name).data
        biases = getattr(module, f"{name}_bias").data if module.has_bias else [None] * len(stack)
        setattr(module, name, nn.Parameter(torch.empty(stack.shape, device="meta"), requires_grad=False))
        stack = stack.mT if module.is_transposed else stack
        return [linear(weight.half().contiguous(), bias) for weight, bias in zip(stack, biases, strict=True)]

    ups, downs = unstacked("gate_up_proj"), unstacked("down_proj")

    def forward(x: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor) -> torch.Tensor:
        result = torch.zeros_like(x)
        for expert in top_k_index.unique().tolist():
            tokens, ranks = torch.where(top_k_index == expert)
            output = downs[expert](module._apply_gate(ups[expert](x[tokens])))
            result.index_add_(0, tokens, output * top_k_weights[tokens, ranks, None])
        return result

    module.forward = forward
