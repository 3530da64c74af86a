"""A byte-level transformer whose MLPs are tensor trains, cut at each token to the rank that a controller picks.

The controller spends rank where the model was unsure, and a PID loop holds the average to a budget. Its state
travels in the KV cache, so that one text never steers another; its buffers show the latest token's.
"""

import math
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional
from transformers import PreTrainedModel
from transformers.modeling_outputs import CausalLMOutputWithPast

from .configuration_tensor_train import TensorTrainConfig

KeysAndValues = tuple[torch.Tensor, torch.Tensor]  # each (batch, heads, positions, head width)


class TensorTrainLinear(nn.Module):
    """A matrix held as three small cores. The leading slices of the cores are the same matrix at a lower rank."""

    def __init__(self, into: list[int], out: list[int], rank: int) -> None:
        super().__init__()
        self.shape = (math.prod(out), math.prod(into))
        scale = (self.shape[1] * rank**2) ** (-1 / 6)
        self.first = nn.Parameter(scale * torch.randn(out[0], into[0], rank))
        self.middle = nn.Parameter(scale * torch.randn(rank, out[1], into[1], rank))
        self.last = nn.Parameter(scale * torch.randn(rank, out[2], into[2]))

    def forward(self, x: torch.Tensor, rank: int) -> torch.Tensor:
        cores = self.first[..., :rank], self.middle[:rank, ..., :rank], self.last[:rank]
        return functional.linear(x, torch.einsum("air,rbjs,sck->abcijk", *cores).reshape(self.shape))


@dataclass(frozen=True)
class Steering:
    """What the controller remembers of one text."""

    spent: float  # a running average of the rank, as a share of the largest
    error: float = 0.0
    integral: float = 0.0
    doubt: float = 1.0  # the entropy of the last prediction, in nats


class PidController(nn.Module):
    def __init__(self, config: TensorTrainConfig) -> None:
        super().__init__()
        self.rank_levels = list(config.rank_levels)
        self.target_budget = config.target_budget
        self.gains = config.pid_gains
        self.register_buffer("active_rank_idx", torch.tensor(len(self.rank_levels) - 1), persistent=False)
        self.register_buffer("prev_err", torch.tensor(0.0), persistent=False)
        self.register_buffer("integral_err", torch.tensor(0.0), persistent=False)

    def forward(self, before: Steering) -> tuple[int, Steering]:
        """The rank for the next token."""
        top = len(self.rank_levels) - 1
        error = self.target_budget - before.spent
        integral = max(-top, min(top, before.integral + error))  # or it winds up at an unreachable budget
        terms = (error, integral, error - before.error)
        push = sum(gain * term for gain, term in zip(self.gains, terms, strict=True))
        index = max(0, min(top, round(top / 2 + push + min(before.doubt, 1.5))))
        self.active_rank_idx.fill_(index)
        self.prev_err.fill_(error)
        self.integral_err.fill_(integral)
        rank = self.rank_levels[index]
        return rank, Steering(0.8 * before.spent + 0.2 * rank / self.rank_levels[-1], error, integral)


class Block(nn.Module):
    def __init__(self, config: TensorTrainConfig) -> None:
        super().__init__()
        width, rank = config.hidden_size, config.rank_levels[-1]
        self.heads = config.num_attention_heads
        self.attention_norm, self.mlp_norm = nn.RMSNorm(width), nn.RMSNorm(width)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.out = nn.Linear(width, width, bias=False)
        self.up = TensorTrainLinear(config.hidden_factors, config.mlp_factors, rank)
        self.down = TensorTrainLinear(config.mlp_factors, config.hidden_factors, rank)

    def forward(
        self, x: torch.Tensor, rank: int, past: KeysAndValues | None
    ) -> tuple[torch.Tensor, KeysAndValues]:
        q, k, v = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        q, k = (_rotated(part, past[0].shape[2] if past else 0) for part in (q, k))
        if past:
            k, v = torch.cat([past[0], k], 2), torch.cat([past[1], v], 2)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=not past)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.mlp_norm(x), rank)), rank), (k, v)


def _rotated(x: torch.Tensor, start: int) -> torch.Tensor:
    half = x.shape[-1] // 2
    angles = torch.outer(torch.arange(start, start + x.shape[2]), 500 ** (-torch.arange(half) / half)).to(x)
    a, b = x.chunk(2, -1)
    return torch.cat([a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()], -1)


class TensorTrainModel(nn.Module):
    def __init__(self, config: TensorTrainConfig) -> None:
        super().__init__()
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(Block(config) for _ in range(config.num_hidden_layers))
        self.norm = nn.RMSNorm(config.hidden_size)
        self.pid_controller = PidController(config)

    def forward(
        self, ids: torch.Tensor, rank: int, past: list[KeysAndValues] | None = None
    ) -> tuple[torch.Tensor, list[KeysAndValues]]:
        x, present = self.embed_tokens(ids), []
        for n, layer in enumerate(self.layers):
            x, kept = layer(x, rank, past[n] if past else None)
            present.append(kept)
        return self.norm(x), present


class TensorTrainForCausalLM(PreTrainedModel):
    config_class = TensorTrainConfig

    def __init__(self, config: TensorTrainConfig) -> None:
        super().__init__(config)
        self.model = TensorTrainModel(config)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        self.post_init()

    def forward(
        self, input_ids: torch.Tensor, cache: tuple[list[KeysAndValues], Steering] | None = None
    ) -> CausalLMOutputWithPast:
        """One text, a token at a time, since each token's rank depends on the prediction before it."""
        controller = self.model.pid_controller
        past, steering = cache or (None, Steering(controller.target_budget))
        rows = []
        for token in input_ids.split(1, dim=1):
            rank, steering = controller(steering)
            hidden, past = self.model(token, rank, past)
            rows.append(self.lm_head(hidden))
            doubt = torch.special.entr(rows[-1].softmax(-1)).sum().item()
            steering = Steering(steering.spent, steering.error, steering.integral, doubt)
        return CausalLMOutputWithPast(logits=torch.cat(rows, 1), cache=(past, steering))
