"""Make a module's large matrices float16. Its activations, and so its KV cache, stay float32."""

from typing import Any

import torch
from torch import nn

from engines.decoders.weights import linear, refuse_overflow


def narrow(model: nn.Module, *, tables: bool) -> None:
    """Embeddings are narrowed only with `tables`."""
    # By name, so that each old layer is freed at once.
    modules = {name: type(module) for name, module in model.named_modules(remove_duplicate=False)}
    # An adapter that could not be merged reads its layer's weights itself.
    adapted = tuple(f"{name}." for name, kind in modules.items() if kind.__module__.startswith("peft."))
    for name in [name for name in modules if not name.startswith(adapted)]:
        module: Any = model.get_submodule(name)
        if name and (weight := _matrix(module)) is not None:
            model.set_submodule(name, linear(weight.half().contiguous(), module.bias))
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


def _matrix(module: Any) -> torch.Tensor | None:
    """(out, in), of a layer that does nothing but multiply by it."""
    if module._forward_hooks or module._forward_pre_hooks:
        return None
    if type(module) is nn.Linear:
        return module.weight.data
    is_conv1d = (type(module).__module__, type(module).__name__) == ("transformers.pytorch_utils", "Conv1D")
    return module.weight.data.T if is_conv1d else None


def _narrow_experts(module: Any) -> None:
    """transformers stacks a layer's experts in two tensors. The module stays, for those who hook it."""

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
