"""The settings of a small language model whose tensor-train rank is steered by a PID controller."""

from transformers import PreTrainedConfig


class TensorTrainConfig(PreTrainedConfig):
    model_type = "tensor_train"

    vocab_size: int = 256  # one id for each byte
    hidden_size: int = 64
    num_hidden_layers: int = 2
    num_attention_heads: int = 4
    max_position_embeddings: int = 160
    # A tensor-train matrix splits each of its two axes into three factors.
    hidden_factors: tuple[int, ...] | list[int] = (4, 4, 4)
    mlp_factors: tuple[int, ...] | list[int] = (4, 8, 8)
    rank_levels: tuple[int, ...] | list[int] = (1, 2, 4, 8, 16)
    target_budget: float = 0.4  # the average rank to hold, as a share of the largest
    pid_gains: tuple[float, ...] | list[float] = (1.0, 0.6, 0.3)
