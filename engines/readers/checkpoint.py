"""What a reader finds: an architecture, tensors and a tokenizer. Nothing here computes."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from engines.readers.tensors import Tensor
from engines.spec import Facts
from engines.tokenizers.base import Tokenizer


@dataclass(frozen=True)
class Gpt2:
    """nanoGPT and its relatives. Every matrix is (out, in).

    The tensors are wte.weight, wpe.weight, h.N.{ln_1, attn.c_attn, attn.c_proj, ln_2, mlp.c_fc, mlp.c_proj}.weight and
    ln_f.weight; a .bias beside any but the first two; lm_head.weight unless it is tied; perhaps lm_head.bias.
    """

    layers: int
    heads: int
    width: int
    hidden: int  # of the MLP
    context: int
    vocab_size: int
    gelu: Literal["erf", "tanh"]
    eps: float = 1e-5


@dataclass(frozen=True)
class Nanochat:
    """A nanochat model. Tensors keep its own names, without the leading `transformer.` and without padding rows."""

    generation: int
    layers: int
    heads: int
    kv_heads: int
    width: int
    context: int
    vocab_size: int
    windows: tuple[int, ...]  # per layer: how many earlier positions a position sees
    rope_base: float
    rope_bfloat16: bool  # the rotary tables are rounded to bfloat16
    qk_factor: float
    gate_factor: float
    softcap: float = 15.0


@dataclass(frozen=True)
class OwnCode:
    """Classes in the Python files that come with a model, each spelt "module.Class"."""

    folder: Path
    model: str
    config: str | None  # None: the model's own `config_class`


@dataclass(frozen=True)
class Transformers:
    """A transformers model. Tensors keep their names in the files, and there are none if the weights are random."""

    config: Mapping[str, Any]
    code: OwnCode | None = None  # set only where the owner has opted in


@dataclass(frozen=True)
class Peft:
    """A PEFT adapter. The checkpoint's tensors are the adapter's alone."""

    config: Mapping[str, Any]
    base: "Headers | None"  # a transformers model, or another adapter; None until it is named


@dataclass(frozen=True)
class Gguf:
    path: Path  # the first shard
    metadata: Mapping[str, Any]


@dataclass(frozen=True)
class GgufLora:
    """A LoRA adapter in GGUF. The checkpoint's tensors are the adapter's alone."""

    path: Path
    metadata: Mapping[str, Any]
    base: "Headers | None"


@dataclass(frozen=True)
class Custom:
    """A model that the owner's `function` in `file` makes: it is given `weights`, and returns a module."""

    file: Path
    function: str
    weights: Path


Architecture = Gpt2 | Nanochat | Transformers | Peft | Gguf | GgufLora | Custom


@dataclass(frozen=True)
class Checkpoint:
    facts: Facts
    architecture: Architecture
    tensors: Mapping[str, Tensor]
    tokenizer: Tokenizer | None  # None for a GGUF with its own vocabulary
    files: tuple[Path, ...]  # where the weights and the configuration come from
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Headers:
    """A checkpoint before its tokenizer is loaded: all that can be learnt in milliseconds."""

    facts: Facts
    architecture: Architecture
    tensors: Mapping[str, Tensor]
    files: tuple[Path, ...]
    notes: tuple[str, ...] = ()
    tokenizer: Path | None = None  # the checkpoint's own
    template: str | None = None  # the chat template that the format implies
    lacks: str | None = None  # what the owner must still supply, as a message

    @property
    def base(self) -> "Headers | None":
        return self.architecture.base if isinstance(self.architecture, Peft | GgufLora) else None

    @property
    def whole(self) -> "Headers":
        """The whole model under any adapters."""
        return self.base.whole if self.base else self


def bottom(architecture: Architecture) -> Architecture:
    """Return the architecture of the whole model under any adapters."""
    while isinstance(architecture, Peft | GgufLora) and architecture.base:
        architecture = architecture.base.architecture
    return architecture
