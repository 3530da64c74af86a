"""What our decoders are made of: weights brought into torch, and attention over several slots at once.

Activations are float32 throughout, whatever the weights are stored in.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import nn
from torch.nn import functional

from engines.errors import Overflow
from engines.readers.tensors import Tensor
from engines.runtimes.base import Chunk
from engines.runtimes.torch.model import Setup

_NARROW = {"bfloat16": torch.bfloat16, "float16": torch.float16}
_BLOCK = 1 << 18  # weights widened at a time: a megabyte, which stays in the core's cache

Read = Callable[[Tensor, torch.dtype, str], torch.Tensor]  # brings a tensor to a device, as `load` does


def load(tensor: Tensor, dtype: torch.dtype, device: str = "cpu") -> torch.Tensor:
    """Read a tensor into torch a block at a time, so that no second copy of a large matrix is ever held."""
    if "float" not in tensor.dtype:
        return torch.from_numpy(tensor.stored()).to(device)
    result = torch.empty(tensor.shape, dtype=dtype, device=device)
    flat, at = result.view(-1), 0
    for block in tensor.blocks():
        values = torch.from_numpy(block.stored()).view(-1)
        flat[at : at + block.size] = values.view(torch.bfloat16) if block.dtype == "bfloat16" else values
        at += block.size
    return result


class Embedding:
    """A table that stays in 16 bits where the file has it so: widening a row loses nothing."""

    def __init__(self, tensor: Tensor, dtype: torch.dtype, device: str, read: Read) -> None:
        self._table = read(tensor, _NARROW.get(tensor.dtype, dtype), device)

    def __call__(self, ids: torch.Tensor) -> torch.Tensor:
        return self._table[ids].float()


def half_product(x: torch.Tensor, multiply: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
    """Multiply float32 activations by a float16 matrix, in float16.

    Some families, Gemma above all, have activations beyond 65,504. So each row is scaled to a peak of 1 and back.
    """
    peak = x.abs().amax(dim=-1, keepdim=True).clamp(min=1e-30)
    return multiply((x / peak).half()) * peak


class Linear(nn.Module):
    """A matrix that is (out, in), in float32 or float16. What goes in and comes out is float32."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None = None) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self._weight = weight
        self.bias = None if bias is None else bias.detach().float()

    @cached_property
    def weight(self) -> torch.Tensor:
        """The matrix in float32, only for a model that reaches into its layers."""
        return self._weight.float()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        weight = self._weight
        if weight.dtype == torch.float32:
            return functional.linear(x, weight, self.bias)
        if x.is_cpu:  # rounding the activations too would move a small model's answers
            blocks = weight.split(max(1, _BLOCK // self.in_features))
            result = torch.cat([functional.linear(x, block.float()) for block in blocks], dim=-1)
        else:
            result = half_product(x, lambda half: functional.linear(half, weight))
        return result if self.bias is None else result + self.bias


class PackedLinear(nn.Module):
    """FBGEMM's float16 matrix, on x86. It widens weights in registers, so activations cannot overflow."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None = None) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self.bias = None if bias is None else bias.detach().float()
        self._packed = torch.ops.quantized.linear_prepack_fp16(weight.float(), self.bias)

    @cached_property
    def weight(self) -> torch.Tensor:
        """The matrix in float32, only for a model that reaches into its layers."""
        return torch.ops.quantized.linear_unpack_fp16(self._packed)[0].float()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.ops.quantized.linear_dynamic_fp16(x, self._packed)


def refuse_overflow(weight: torch.Tensor) -> None:
    if weight.numel() and not torch.stack(torch.aminmax(weight)).isfinite().all():
        raise Overflow("This model has weights that float16 cannot hold. Use precision float32.")


def linear(weight: torch.Tensor, bias: torch.Tensor | None = None) -> nn.Module:
    """Return the fastest multiplication that this machine has for the weight's type."""
    if weight.dtype != torch.float16:
        return Linear(weight, bias)
    refuse_overflow(weight)  # packing would clip them in silence
    if weight.is_cpu and torch.backends.quantized.engine in ("x86", "fbgemm"):
        return PackedLinear(weight, bias)
    return Linear(weight, bias)


class PackedChunks:
    """Every chunk's tokens end to end, so that each matrix is read from memory once for all visitors."""

    def __init__(self, chunks: Sequence[Chunk], held: Sequence[Sequence[int]], device: str) -> None:
        self.spans: list[tuple[int, int, slice]] = []  # slot, first position, rows of the batch
        self.counts = [chunk.rows for chunk in chunks]
        ids: list[int] = []
        positions: list[int] = []
        previous: list[int] = []
        wanted: list[int] = []
        for slot, new, rows in chunks:
            before = held[slot]
            self.spans.append((slot, len(before), slice(len(ids), len(ids) + len(new))))
            ids.extend(new)
            positions.extend(range(len(before), len(before) + len(new)))
            previous.extend([before[-1] if before else 0, *new[:-1]])
            wanted.extend(range(len(ids) - rows, len(ids)))
        # `previous` is the id before each one, and means nothing at position 0.
        self.ids, self.positions, self.previous = torch.tensor([ids, positions, previous], device=device)
        self.wanted = torch.tensor(wanted, dtype=torch.long, device=device)  # the tokens that need logits


class Cache:
    def __init__(self, layers: int, heads: int, head_width: int, setup: Setup) -> None:
        # On a CPU a page costs memory only once it is written, so an idle slot is free.
        shape = layers, setup.slots, 2, 1, heads, setup.context, head_width
        self._store = torch.empty(shape, device=setup.device)

    def attend(
        self,
        layer: int,
        batch: PackedChunks,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        window: int,
        scale: float | None = None,
    ) -> torch.Tensor:
        """Cache the new keys and values, and attend.

        q, k and v are (tokens, heads, head width). A position sees itself and `window` earlier ones.
        """
        q, k, v = (x.transpose(0, 1)[None] for x in (q, k, v))
        outputs = []
        for slot, start, rows in batch.spans:
            keys, values = self._store[layer, slot]
            count = rows.stop - rows.start
            end, first = start + count, max(0, start - window)
            keys[:, :, start:end] = k[:, :, rows]
            values[:, :, start:end] = v[:, :, rows]
            triangle = start == 0 and count <= window + 1
            mask = None
            if count > 1 and not triangle:
                back = batch.positions[rows, None] - torch.arange(first, end, device=q.device)
                mask = (back >= 0) & (back <= window)
            output = functional.scaled_dot_product_attention(
                q[:, :, rows],
                keys[:, :, first:end],
                values[:, :, first:end],
                attn_mask=mask,
                is_causal=triangle,
                scale=scale,
                enable_gqa=q.shape[1] != k.shape[1],
            )
            outputs.append(output[0].transpose(0, 1).reshape(count, -1))
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)
