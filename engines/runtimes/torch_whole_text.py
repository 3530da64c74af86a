"""Models in which a position's values depend on the whole text, and not only on what came before it.

We feed a text in chunks and reuse cached prefixes, so such a model is told the text beforehand.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, Protocol

import torch


class Rule(Protocol):
    def mode(self, text: Sequence[int], length: int) -> Any:
        """For an announced text, once the slot holds `length` ids. A cache serves only the mode that filled it."""

    def applied(self, mode: Any, end: int, count: int) -> AbstractContextManager[None]:
        """Around a pass over the `count` positions before `end`."""


def rules_for(model: Any) -> list[Rule]:
    config = model.config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    rules: list[Rule] = []
    if rope.get("rope_type") == "longrope":
        rules.append(LongRope(model, rope["original_max_position_embeddings"]))
    if adapter := getattr(model, "activated_lora", None):
        rules.append(adapter)
    return rules


class LongRope:
    """A text longer than the original context has every position rotated by other factors, the first too."""

    def __init__(self, model: Any, original: int) -> None:
        self._original = original
        self._is_long = False
        for module in model.modules():
            if hasattr(module, "inv_freq"):
                module.forward = partial(self._rotations, module.forward)

    def mode(self, text: Sequence[int], length: int) -> bool:
        return max(len(text), length) > self._original

    @contextmanager
    def applied(self, mode: bool, end: int, count: int) -> Iterator[None]:
        self._is_long = mode
        yield

    def _rotations(
        self, forward: Callable[..., Any], x: Any, position_ids: Any, *more: Any, **named: Any
    ) -> Any:
        """transformers chooses by the highest position that it is shown, so it is shown one more."""
        if not self._is_long:
            return forward(x, position_ids, *more, **named)
        far = torch.full_like(position_ids[..., :1], self._original)
        return tuple(
            table[..., :-1, :] for table in forward(x, torch.cat([position_ids, far], -1), *more, **named)
        )


class ActivatedLora:
    """PEFT's aLoRA acts from the last place where the prompt has its invocation tokens."""

    def __init__(self, adapted: Any, invocation: Sequence[int]) -> None:
        self._adapted = adapted
        self._invocation = list(invocation)

    def mode(self, text: Sequence[int], length: int) -> int | None:
        size = len(self._invocation)
        return max(
            (at for at in range(len(text)) if list(text[at : at + size]) == self._invocation), default=None
        )

    def applied(self, mode: int | None, end: int, count: int) -> AbstractContextManager[None]:
        offset = min(end - mode, count) if mode is not None and mode < end else None
        hooks: AbstractContextManager[None] = self._adapted._enable_peft_forward_hooks(alora_offsets=[offset])
        return hooks
