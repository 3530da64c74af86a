"""The forward pass of nanoGPT and its relatives. It sees only token ids."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from torch.nn import functional

from engines.readers.checkpoint import Gpt2
from engines.readers.tensors import Tensor
from engines.runtimes.base import Chunk
from engines.runtimes.torch.decoders.layers import Cache, Embedding, PackedChunks, Read, linear, load
from engines.runtimes.torch.model import Model, Setup

Layer = Callable[[torch.Tensor], torch.Tensor]


class Gpt2Decoder(Model):
    def __init__(self, model: Gpt2, tensors: Mapping[str, Tensor], setup: Setup, read: Read = load) -> None:
        dtype, device = setup.dtype, setup.device

        def vector(name: str) -> torch.Tensor | None:
            return read(tensors[name], torch.float32, device) if name in tensors else None

        def norm(name: str) -> Layer:
            weight, bias = vector(f"{name}.weight"), vector(f"{name}.bias")
            return lambda x: functional.layer_norm(x, (model.width,), weight, bias, model.eps)

        def matrix(name: str) -> Layer:
            return linear(read(tensors[f"{name}.weight"], dtype, device), vector(f"{name}.bias"))

        self._model = model
        self._device = device
        self._tokens = read(tensors["wte.weight"], dtype, device)
        self._positions = Embedding(tensors["wpe.weight"], torch.float32, device, read)
        tied = "lm_head.weight" not in tensors
        self._head = linear(self._tokens, vector("lm_head.bias")) if tied else matrix("lm_head")
        self._blocks = [
            {part: norm(f"h.{n}.{part}") for part in ("ln_1", "ln_2")}
            | {
                part: matrix(f"h.{n}.{part}")
                for part in ("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj")
            }
            for n in range(model.layers)
        ]
        self._final_norm = norm("ln_f")
        self._gelu = partial(functional.gelu, approximate="tanh" if model.gelu == "tanh" else "none")
        self._cache = Cache(model.layers, model.heads, model.width // model.heads, setup)

    def run(self, chunks: Sequence[Chunk], held: Sequence[Sequence[int]]) -> list[torch.Tensor]:
        batch, model = PackedChunks(chunks, held, self._device), self._model
        x = self._tokens[batch.ids].float() + self._positions(batch.positions)  # (tokens, width)
        for n, block in enumerate(self._blocks):
            q, k, v = block["attn.c_attn"](block["ln_1"](x)).view(len(x), 3, model.heads, -1).unbind(1)
            x += block["attn.c_proj"](self._cache.attend(n, batch, q, k, v, model.context))
            x += block["mlp.c_proj"](self._gelu(block["mlp.c_fc"](block["ln_2"](x))))
        return list(self._head(self._final_norm(x[batch.wanted])).split(batch.counts))
