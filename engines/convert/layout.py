"""The plan of one GGUF: its settings, and where each tensor's values come from."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from engines.readers.weight import Unsupported, Values, Weight, Weights

Setting = int | float | bool | str | list[bool]


class Rows(NamedTuple):
    """Some of a part's rows, and the weight that they come from. An adapter's must be laid out likewise."""

    weight: Weight
    number: int
    reorder: Callable[[Values], Values] = np.asarray


@dataclass(frozen=True)
class GgufTensor:
    shape: tuple[int, ...]
    blocks: Callable[[], Iterator[Values]]  # consecutive rows
    sources: tuple[Rows, ...] = ()

    def changed(
        self, change: Callable[[Values], Values], shape: tuple[int, ...] | None = None
    ) -> "GgufTensor":
        """Return the part with `change` applied.

        That is given the whole tensor, so this is not for an embedding.
        """
        return GgufTensor(shape or self.shape, lambda: iter([change(np.concatenate(list(self.blocks())))]))

    def reordered(self, reorder: Callable[[Values], Values]) -> "GgufTensor":
        """Return the part with its rows in another order."""
        return replace(self.changed(reorder), sources=(self.sources[0]._replace(reorder=reorder),))

    def transposed(self) -> "GgufTensor":
        turned = self.changed(np.transpose, self.shape[::-1])
        return replace(turned, sources=(self.sources[0]._replace(number=self.shape[1]),))


def constant(values: NDArray[Any]) -> GgufTensor:
    return GgufTensor(values.shape, lambda: iter([values.astype(np.float32)]))


def stacked(*parts: GgufTensor) -> GgufTensor:
    shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
    return GgufTensor(
        shape,
        lambda: (block for part in parts for block in part.blocks()),
        sum((p.sources for p in parts), ()),
    )


class Layout:
    """A GGUF's settings and tensors, made by taking those of a checkpoint.

    Every tensor of the checkpoint must be taken exactly once, in the shape that its settings imply.
    """

    def __init__(self, architecture: str, tensors: Weights, settings: dict[str, Setting]) -> None:
        self.architecture = architecture
        self.settings = settings  # keys without the architecture's prefix
        self.tensors: dict[str, GgufTensor] = {}
        self.wide_keys = False
        self.limit = "sliding window"  # what llama.cpp cannot follow past `context_length`
        self._left = dict(tensors)

    @property
    def context(self) -> int:
        return cast(int, self.settings["context_length"])

    def has(self, name: str) -> bool:
        return name in self._left

    def take(self, name: str, *shape: int) -> GgufTensor:
        tensor = self._left.pop(name, None)
        if tensor is None or tensor.shape != shape or "float" not in tensor.dtype:
            raise Unsupported(f"{name} is missing, or is not what its settings imply")
        return GgufTensor(
            shape, lambda: (block.read() for block in tensor.blocks()), (Rows(tensor, shape[0]),)
        )

    def take_tables(self, embedding: str, head: str, shape: tuple[int, int], *, tied: bool) -> None:
        if head in self._left and tied:  # files keep either name of a tied pair, or both
            self._left.setdefault(embedding, self._left[head])
            if self._left[head] == self._left[embedding]:
                del self._left[head]
        self.tensors["token_embd.weight"] = self.take(embedding, *shape)
        if head in self._left or not tied:
            self.tensors["output.weight"] = self.take(head, *shape)

    def finished(self) -> "Layout":
        if self._left:
            raise Unsupported(f"llama.cpp has no place for {min(self._left)}")
        return self


def require(config: Mapping[str, Any], key: str, *allowed: Any) -> None:
    """Raise Unsupported unless a setting is one of `allowed`, whose first is also what a silent config means."""
    if config.get(key, allowed[0]) not in allowed:
        raise Unsupported(f"llama.cpp does not follow its {key} ({config[key]})")


def rope_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the rotary settings, from the places where any version of transformers keeps them."""
    rope = dict(config.get("rope_scaling") or config.get("rope_parameters") or {})
    rope.setdefault("rope_type", rope.get("type", "default"))
    rope.setdefault("rope_theta", config.get("rope_theta") or config.get("rotary_emb_base") or 10_000)
    share = config.get("partial_rotary_factor") or config.get("rotary_pct")
    if share:
        rope.setdefault("partial_rotary_factor", share)
    return rope


# llama.cpp has one GELU for these models, the tanh form. The check measures what that costs.
GELUS = ("gelu", "gelu_new", "gelu_pytorch_tanh", "gelu_fast")
