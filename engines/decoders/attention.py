"""Several slots' chunks as one batch of tokens, and attention over a preallocated KV cache."""

from collections.abc import Sequence

import torch
from torch.nn import functional

from engines.runtime import Chunk


class Batch:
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
    def __init__(
        self, layers: int, slots: int, heads: int, context: int, head_width: int, device: str
    ) -> None:
        # On a CPU a page costs memory only once it is written, so an idle slot is free.
        self._store = torch.empty(layers, slots, 2, 1, heads, context, head_width, device=device)

    def attend(
        self,
        layer: int,
        batch: Batch,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        window: int,
        scale: float | None = None,
    ) -> torch.Tensor:
        """q, k and v are (tokens, heads, head width). A position sees itself and `window` earlier ones."""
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
