"""Bring lazy tensors into torch, and multiply by them. Activations are float32 whatever the weights are."""

import torch
from torch import nn
from torch.nn import functional

from engines.errors import ModelError
from engines.readers.tensors import Tensor


def load(tensor: Tensor, dtype: torch.dtype, device: str = "cpu") -> torch.Tensor:
    """A block at a time, so that no second copy of a large matrix is ever held."""
    if "float" not in tensor.dtype:
        return torch.from_numpy(tensor.stored()).to(device)
    result = torch.empty(tensor.shape, dtype=dtype, device=device)
    flat, at = result.view(-1), 0
    for block in tensor.blocks():
        values = torch.from_numpy(block.stored()).view(-1)
        flat[at : at + block.size] = values.view(torch.bfloat16) if block.dtype == "bfloat16" else values
        at += block.size
    return result
