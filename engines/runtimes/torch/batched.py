"""Run all visitors of a plain transformers model in one pass, end to end, with our own attention and cache."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers

from engines.runtimes.base import Chunk
from engines.runtimes.torch.decoders.layers import Batch, Cache
from engines.runtimes.torch.model import Model, Setup

# In these, positions meet only in the attention function, which is told everything that the mask would say.
BATCHED = (
    "gpt2",
    "gpt_neox",
    "granite",
    "llama",
    "ministral",
    "mistral",
    "nanochat",
    "olmo",
    "olmo2",
    "olmo3",
    "phi",
    "phi3",
    "qwen2",
    "qwen3",
    "smollm3",
)
_ATTENTION = "stepscope"


def can_batch(model: Any) -> bool:
    config = model.config
    # These rotary rules depend on the longest text in the pass, which would be another visitor's.
    by_length = any(kind in str(getattr(config, "rope_parameters", "")) for kind in ("dynamic", "longrope"))
    by_length |= hasattr(model, "activated_lora")  # as does where this adapter starts to act
    return config.model_type in BATCHED and getattr(config, "is_causal", True) and not by_length


def _attention(
    layer: Any, q: Any, k: Any, v: Any, _mask: None, *, visitors: "BatchedModel", scaling: float, **more: Any
) -> tuple[torch.Tensor, None]:
    """Attend through our own cache. q, k and v are (1, heads, tokens, head width)."""
    q, k, v = (x[0].transpose(0, 1) for x in (q, k, v))
    output = visitors.attend(layer.layer_idx, q, k, v, more.get("sliding_window"), scaling)
    return output.view(1, *q.shape), None


transformers.AttentionInterface.register(_ATTENTION, _attention)


class BatchedModel(Model):
    def __init__(self, model: Any, setup: Setup) -> None:
        self.module = model
        self._setup = setup
        self._cache: Cache | None = None  # until the first keys show its shape

    def run(self, chunks: Sequence[Chunk], held: Sequence[Sequence[int]]) -> list[torch.Tensor]:
        self._batch = batch = Batch(chunks, held, self._setup.device)
        config = self.module.config
        own, config._attn_implementation = config._attn_implementation, _ATTENTION
        try:
            output = self.module(
                input_ids=batch.ids[None],
                position_ids=batch.positions[None],
                use_cache=False,
                logits_to_keep=batch.wanted,
                visitors=self,
            )
        finally:
            config._attn_implementation = own
        return list(output.logits[0].split(batch.counts))

    def attend(
        self, layer: int, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, window: int | None, scale: float
    ) -> torch.Tensor:
        if self._cache is None:
            self._cache = Cache(self.module.config.num_hidden_layers, k.shape[1], k.shape[2], self._setup)
        # transformers counts a position in its own window.
        earlier = window - 1 if window else self._setup.context
        return self._cache.attend(layer, self._batch, q, k, v, earlier, scale)
