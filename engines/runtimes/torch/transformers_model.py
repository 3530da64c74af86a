"""Step a transformers model, with one KV cache per slot."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any, Protocol

import torch
import transformers
from transformers.cache_utils import DynamicLayer

from engines.runtimes.base import Chunk
from engines.runtimes.torch.model import Model, Setup

_KEYS_AND_VALUES = {"full_attention", "sliding_attention", "chunked_attention"}


class Rule(Protocol):
    """How a model depends on its whole text. We feed it chunks, so it is told the text beforehand."""

    def mode(self, text: Sequence[int], length: int) -> Any:
        """Return the mode for an announced text, once the slot holds `length` ids.

        A cache serves only the mode that filled it.
        """

    def applied(self, mode: Any, end: int, count: int) -> AbstractContextManager[None]:
        """Apply a mode around a pass over the `count` positions before `end`."""


def rules_for(model: Any, config: Any) -> list[Rule]:
    rope = getattr(config, "rope_parameters", None) or {}
    rules: list[Rule] = []
    if rope.get("rope_type") == "longrope":
        rules.append(LongRope(model, rope["original_max_position_embeddings"]))
    adapter = getattr(model, "activated_lora", None)
    if adapter:
        rules.append(adapter)
    return rules


class LongRope:
    """The rule that a text longer than the original context has every position rotated by other factors."""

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
        """Compute the rotary tables.

        transformers chooses by the highest position that it is shown, so it is shown one more.
        """
        if not self._is_long:
            return forward(x, position_ids, *more, **named)
        far = torch.full_like(position_ids[..., :1], self._original)
        return tuple(
            table[..., :-1, :] for table in forward(x, torch.cat([position_ids, far], -1), *more, **named)
        )


class ActivatedLora:
    """The rule of PEFT's aLoRA, which acts from the last place where the prompt has its invocation tokens."""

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


def cache_keyword(model: Any) -> str:
    """Name the argument that takes a model's cache, which older transformers spell otherwise. "" if it has none."""
    accepted = inspect.signature(model.forward).parameters
    return next((name for name in ("cache", "past_key_values", "cache_params") if name in accepted), "")


class _Preallocated(DynamicLayer):
    """A cache layer with room for the whole context, where transformers' own copies all of it at each token."""

    def __init__(self, context: int) -> None:
        super().__init__()
        self._context = context

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> tuple[Any, Any]:
        start = self.get_seq_length()
        if not self.is_initialized:
            self.lazy_initialization(keys, values)
            self._room = [x.new_empty(*x.shape[:-2], self._context, x.shape[-1]) for x in (keys, values)]
        end = start + keys.shape[-2]
        for room, new in zip(self._room, (keys, values), strict=True):
            room[..., start:end, :] = new
        self.keys, self.values = (room[..., :end, :] for room in self._room)
        return self.keys, self.values


class TransformersModel(Model):
    """A model that cannot be batched: the module is called once for each chunk, with that slot's cache."""

    def __init__(self, model: Any, setup: Setup) -> None:
        self.module = model
        self._setup = setup
        self._config = config = model.config.get_text_config()
        accepted = inspect.signature(model.forward).parameters
        self._trims = "logits_to_keep" in accepted
        self._keyword = cache_keyword(model)
        self._wants_position = self._keyword == "cache_params" and "cache_position" in accepted
        kinds = set(getattr(config, "layer_types", None) or ())
        # A recurrent state cannot be rewound, and only its own model knows how to make one.
        self._rewinds = (
            bool(self._keyword) and kinds <= _KEYS_AND_VALUES and not getattr(model, "_is_stateful", False)
        )
        self._caches: list[Any] = [None] * setup.slots
        self._rules = rules_for(model, config)
        self._modes: list[list[Any]] = [[]] * setup.slots  # in which each cache was filled
        self.texts: list[Sequence[int]] = [()] * setup.slots  # as announced

    def run(self, chunks: Sequence[Chunk], held: Sequence[Sequence[int]]) -> list[torch.Tensor]:
        return [self._run(chunk, held[chunk.slot]) for chunk in chunks]

    def _run(self, chunk: Chunk, before: Sequence[int]) -> torch.Tensor:
        ids, cache = list(chunk.ids), self._caches[chunk.slot]
        if not chunk.rows and not self._rewinds:  # the next chunk would run these ids again
            self._caches[chunk.slot] = None
            return torch.empty(0, self._config.vocab_size)
        end = len(before) + len(ids)
        modes = [rule.mode(self.texts[chunk.slot], end) for rule in self._rules]
        if modes != self._modes[chunk.slot]:
            cache, self._modes[chunk.slot] = None, modes
        if cache is None or (not self._rewinds and len(ids) > 1):  # recurrent models resume one id at a time
            ids, cache = [*before, *ids], self._new_cache() if self._rewinds else None
        options: dict[str, Any] = {self._keyword: cache, "use_cache": True} if self._keyword else {}
        if self._wants_position and cache is not None:
            # An older transformers' Mamba takes any position past its convolution's width to mean "append".
            options["cache_position"] = torch.tensor([self._setup.context + end], device=self._setup.device)
        output = self._call(ids, end, chunk.rows, modes, **options)
        self._caches[chunk.slot] = output.get(self._keyword)
        return output.logits[0, output.logits.shape[1] - chunk.rows :]

    def _call(self, ids: Sequence[int], end: int, rows: int, modes: list[Any], **options: Any) -> Any:
        if self._trims:
            options["logits_to_keep"] = max(rows, 1)  # 0 would mean all
        with ExitStack() as stack:
            for rule, mode in zip(self._rules, modes, strict=True):
                stack.enter_context(rule.applied(mode, end, len(ids)))
            return self.module(input_ids=torch.tensor([ids], device=self._setup.device), **options)

    def _new_cache(self) -> Any:
        # With no config, a sliding window keeps all its keys, and can rewind.
        cache = transformers.DynamicCache()
        cache.layer_class_to_replicate = partial(_Preallocated, self._setup.context)
        return cache

    def shrink(self) -> bool:
        self._caches = [None] * len(self._caches)  # a pass that failed has filled only some of their layers
        return False

    def rewind(self, slot: int, length: int) -> int:
        cache = self._caches[slot]
        if length and self._rewinds and cache is not None:
            cache.crop(length - cache.get_seq_length())
            return length
        self._caches[slot] = None
        return 0
