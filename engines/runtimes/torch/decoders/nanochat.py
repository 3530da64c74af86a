"""The forward pass of every generation of nanochat. It sees only token ids."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

from engines.readers.checkpoint import Nanochat
from engines.readers.tensors import Tensor
from engines.runtimes.base import Chunk
from engines.runtimes.torch.decoders.layers import Cache, Embedding, PackedChunks, Read, linear, load
from engines.runtimes.torch.model import Model, Setup


@dataclass(frozen=True)
class _Block:
    qkv: nn.Module  # the three matrices stacked, to be one multiplication
    projection: nn.Module
    up: nn.Module
    down: nn.Module
    values: Embedding | None  # from generation 3, on every other layer
    gate: torch.Tensor | None  # (key/value heads, 32 or 12)


def _norm(x: torch.Tensor) -> torch.Tensor:
    return functional.rms_norm(x, x.shape[-1:])


def _rotary_tables(model: Nanochat, context: int) -> torch.Tensor:
    """Return the factors of a head, and of that head with its halves swapped: (2, positions, 1, head width)."""
    width = model.width // model.heads
    frequencies = 1.0 / model.rope_base ** (torch.arange(0, width, 2, dtype=torch.float32) / width)
    angles = torch.outer(torch.arange(context, dtype=torch.float32), frequencies)
    cos, sin = angles.cos(), angles.sin()
    tables = torch.stack([torch.cat([cos, cos], -1), torch.cat([sin, -sin], -1)])  # opposite to Llama's turn
    return (tables.bfloat16().float() if model.rope_bfloat16 else tables)[:, :, None]


class NanochatDecoder(Model):
    def __init__(
        self, model: Nanochat, tensors: Mapping[str, Tensor], setup: Setup, read: Read = load
    ) -> None:
        dtype, device = setup.dtype, setup.device

        def matrix(*names: str) -> nn.Module:
            parts = [read(tensors[f"{name}.weight"], dtype, device) for name in names]
            return linear(torch.cat(parts) if len(parts) > 1 else parts[0])

        def small(name: str) -> torch.Tensor | None:
            return read(tensors[name], torch.float32, device) if name in tensors else None

        def scalars(name: str) -> list[float]:
            return tensors[name].read().tolist() if name in tensors else []

        def block(n: int) -> _Block:
            values = tensors.get(f"value_embeds.{n}.weight")
            return _Block(
                qkv=matrix(f"h.{n}.attn.c_q", f"h.{n}.attn.c_k", f"h.{n}.attn.c_v"),
                projection=matrix(f"h.{n}.attn.c_proj"),
                up=matrix(f"h.{n}.mlp.c_fc"),
                down=matrix(f"h.{n}.mlp.c_proj"),
                values=Embedding(values, dtype, device, read) if values else None,
                gate=small(f"h.{n}.attn.ve_gate.weight"),
            )

        self._model = model
        self._device = device
        self._head = matrix("lm_head")  # first: packing it needs the most scratch memory
        self._tokens = Embedding(tensors["wte.weight"], dtype, device, read)
        self._blocks = [block(n) for n in range(model.layers)]
        self._lambdas = list(zip(scalars("resid_lambdas"), scalars("x0_lambdas"), strict=True))
        self._smear_gate = small("smear_gate.weight")
        self._smear = scalars("smear_lambda")
        self._backout = scalars("backout_lambda")
        self._rotary = _rotary_tables(model, setup.context).to(device)
        self._cache = Cache(model.layers, model.kv_heads, model.width // model.heads, setup)

    def run(self, chunks: Sequence[Chunk], held: Sequence[Sequence[int]]) -> list[torch.Tensor]:
        batch, model = PackedChunks(chunks, held, self._device), self._model
        x = first = middle = self._embed(batch)  # (tokens, width)
        rotary = self._rotary[:, batch.positions]
        for n, block in enumerate(self._blocks):
            if self._lambdas:
                x = torch.add(x * self._lambdas[n][0], first, alpha=self._lambdas[n][1])
            x = x + self._attention(n, batch, _norm(x), rotary)
            x = x + block.down(block.up(_norm(x)).relu_().square_())
            if n == model.layers // 2:
                middle = x
        x = x[batch.wanted]
        if self._backout:
            x = x - self._backout[0] * middle[batch.wanted]
        logits = self._head(_norm(x)).div_(model.softcap).tanh_().mul_(model.softcap)
        return list(logits.split(batch.counts))

    def _embed(self, batch: PackedChunks) -> torch.Tensor:
        x = _norm(self._tokens(batch.ids))
        if self._smear_gate is None:
            return x
        # Looking the previous token up again is cheaper than caching it, and survives a rewind.
        gate = self._smear[0] * torch.sigmoid(x[:, : self._smear_gate.shape[1]] @ self._smear_gate.T)
        after_first = batch.positions[:, None] > 0  # a mask, since position 0 has no previous token
        return x + gate * after_first * _norm(self._tokens(batch.previous))

    def _attention(self, n: int, batch: PackedChunks, x: torch.Tensor, rotary: torch.Tensor) -> torch.Tensor:
        model, block = self._model, self._blocks[n]
        width = model.width // model.heads
        qk, v = block.qkv(x).view(len(x), -1, width).split([model.heads + model.kv_heads, model.kv_heads], 1)
        qk = _norm(torch.addcmul(qk * rotary[0], qk.roll(width // 2, -1), rotary[1]))
        if model.qk_factor != 1:
            qk *= model.qk_factor
        if block.values is not None and block.gate is not None:
            gate = model.gate_factor * torch.sigmoid(x[:, : block.gate.shape[1]] @ block.gate.T)
            v = v + gate[:, :, None] * block.values(batch.ids).view(v.shape)
        q, k = qk.split([model.heads, model.kv_heads], 1)
        return block.projection(self._cache.attend(n, batch, q, k, v, model.windows[n]))
