"""Step a module whose code is not ours or transformers': a loader's, or one that came with its checkpoint."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from engines.errors import ModelError
from engines.io.importing import blaming, imported
from engines.readers.checkpoint import Custom
from engines.readers.vocabulary import fits
from engines.runtimes.base import Chunk
from engines.runtimes.torch.model import Model, Setup

_LARGEST = 4096  # values; state is small, and tables are not worth copying
_CONTEXT_NAMES = ("context", "block_size", "max_seq_len", "sequence_len", "max_position_embeddings")
_CACHE_NAMES = ("cache", "past_key_values", "kv_cache")
NO_CACHE = "It has no KV cache, so it reads its whole text again for each token."


def _holders(model: torch.nn.Module) -> Iterator[dict[Any, Any] | list[Any]]:
    """Yield each module's attributes, buffers and parameters, and the lists, dicts and plain objects among them."""
    for module in model.modules():
        yield vars(module)
        for name, value in vars(module).items():
            if isinstance(value, list | dict):
                if value is not module._modules and "_hooks" not in name:
                    yield value
            elif hasattr(value, "__dict__") and not isinstance(value, torch.Tensor | ModuleType | type):
                yield vars(value)


@contextmanager
def undone(model: torch.nn.Module) -> Iterator[None]:
    """Put a module's small state back as it was, once the block ends."""
    saved = [(held, dict(held) if isinstance(held, dict) else list(held)) for held in _holders(model)]
    values = [value for _, copy in saved for value in (copy.values() if isinstance(copy, dict) else copy)]
    tensors = [(t, t.detach().clone()) for t in values if torch.is_tensor(t) and t.numel() <= _LARGEST]
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        for held, copy in saved:
            _restore(held, copy)
        with torch.inference_mode():
            for tensor, before in tensors:
                if not torch.equal(tensor, before):
                    tensor.resize_as_(before).copy_(before)


def _restore(held: Any, copy: Any) -> None:
    if isinstance(held, list):
        held[:] = copy
        return
    for key in held.keys() - copy.keys():
        del held[key]
    for key, value in copy.items():
        if key not in held or held[key] is not value:
            held[key] = value


def call_loader(loader: Custom) -> torch.nn.Module:
    function = imported(loader.file.parent, loader.file.stem, loader.function)
    with blaming(loader.file.parent):
        module = function(loader.weights)
    if not isinstance(module, torch.nn.Module):
        raise ModelError(f"{loader.function} returned a {type(module).__name__}. Return a torch.nn.Module.")
    return module.float().eval()


def _field(output: Any, *names: str) -> Any:
    found = (output.get(n) if isinstance(output, Mapping) else getattr(output, n, None) for n in names)
    return next((value for value in found if value is not None), None)


class CustomModel(Model):
    """A module that is run through its own `forward`.

    `code` is the folder of the module's Python, and `vocabulary` the tokenizer's size.
    """

    def __init__(self, module: torch.nn.Module, code: Path, vocabulary: int, setup: Setup) -> None:
        self.module = module
        self._code = code
        self._device = setup.device
        self._tolerance = 1e-3 if setup.dtype == torch.float32 else 3e-2  # of the logits' spread
        self._accepted = inspect.signature(module.forward).parameters
        self._cache_name = next((name for name in _CACHE_NAMES if name in self._accepted), None)
        self._caching = False  # until the cache has been tried
        self._caches: list[tuple[Any, int]] = [(None, 0)] * setup.slots  # each with the number of ids in it
        holders = (module, getattr(module, "config", None))
        sizes = (getattr(holder, name, None) for holder in holders for name in _CONTEXT_NAMES)
        self.context = next((size for size in sizes if type(size) is int and size > 1), None)
        with torch.inference_mode():
            self.rows, self.notes = self._try_out(vocabulary)

    def run(self, chunks: Sequence[Chunk], held: Sequence[Sequence[int]]) -> list[torch.Tensor]:
        return [self._run(chunk, held[chunk.slot]) for chunk in chunks]

    def shrink(self) -> bool:
        self._caches = [(None, 0)] * len(self._caches)
        return False

    def rewind(self, slot: int, length: int) -> int:
        self._caches[slot] = None, 0  # its form is the owner's; the next call rebuilds it from the ids
        return length

    def _run(self, chunk: Chunk, before: Sequence[int]) -> torch.Tensor:
        slot, new, rows = chunk
        if not rows:  # these ids run with the next that need logits
            return torch.empty(0, self.rows)
        ids, (cache, cached) = [*before, *new], self._caches[slot]
        # Many hand-written caches resume one id at a time only, so a longer chunk starts afresh.
        resumes = cache is not None and cached == len(ids) - 1
        logits, cache = self._call(ids, cache if resumes else None)
        self._caches[slot] = cache, len(ids)
        if len(logits) < rows:  # it gives only the last position, as nanoGPT's own class does
            ends = range(len(ids) - rows + 1, len(ids))
            logits = torch.cat([*(self._call(ids[:end], None)[0] for end in ends), logits])
        return logits[len(logits) - rows :]

    def _call(self, ids: Sequence[int], cache: Any) -> tuple[torch.Tensor, Any]:
        """Run the module, and return its logits and its cache. `cache` holds all of `ids` but the last."""
        start = 0 if cache is None else len(ids) - 1
        batch = torch.tensor([list(ids[start:])], device=self._device)
        arguments: dict[str, Any] = {"use_cache": self._caching, self._cache_name or "": cache}
        if hasattr(self.module, "prepare_inputs_for_generation"):  # it expects what `generate` passes
            arguments["attention_mask"] = torch.ones(1, len(ids), dtype=torch.long, device=self._device)
            arguments["position_ids"] = torch.arange(start, len(ids), device=self._device)[None]
        options = {key: value for key, value in arguments.items() if key in self._accepted}
        with blaming(self._code):
            output = self.module(batch, **options)

        named = _field(output, "logits")
        if named is not None:
            output = (named, _field(output, *_CACHE_NAMES))
        parts = list(output) if isinstance(output, tuple | list) else [output]
        logits, *rest = parts[1:] if len(parts) > 1 and parts[0] is None else parts  # None: a loss, first
        count = batch.shape[1]
        if not isinstance(logits, torch.Tensor) or logits.shape[:-1] not in ((1, count), (1, 1)):
            got = tuple(logits.shape) if isinstance(logits, torch.Tensor) else type(logits).__name__
            raise ModelError(
                f"{type(self.module).__name__} turned ids of shape (1, {count}) into {got}. "
                f"Return logits of shape (1, {count}, vocabulary)."
            )
        if not self._caching:
            return logits[0], None
        return logits[0], next((part for part in rest if part is not None), None)

    def _try_out(self, vocabulary: int) -> tuple[int, tuple[str, ...]]:
        """Return the module's vocabulary rows, once they suit the tokenizer; and what became of its cache."""
        with undone(self.module):
            rows = self._call([0], None)[0].shape[-1]
        if not fits(vocabulary, rows) and not (vocabulary < rows and hasattr(self.module, "save_pretrained")):
            raise ModelError(
                f"The tokenizer has {vocabulary:,} ids, but {type(self.module).__name__} has a vocabulary "
                f"of {rows:,}. Set `tokenizer` to the one that the model was trained with."
            )
        ids = [n * vocabulary // 7 for n in (3, 1, 4, 2, 6, 5)][: self.context]
        note = self._cache_fault(ids) if self._cache_name else NO_CACHE
        self._caching = note is None
        return rows, (note,) if note else ()

    def _cache_fault(self, ids: list[int]) -> str | None:
        with undone(self.module):
            whole = self._call(ids, None)[0][-1]
        self._caching = True
        try:
            cache = None
            for end in range(max(len(ids) - 2, 1), len(ids) + 1):
                with undone(self.module):
                    stepped, cache = self._call(ids[:end], cache)
                if cache is None:
                    return NO_CACHE
        except ModelError as error:
            return f"Its KV cache is not used, so replies are slow. With it: {error}"
        if (stepped[-1] - whole).abs().max() > self._tolerance * whole.std() + 1e-5:
            return "Its KV cache is not used, since it gives other logits than a full pass. Replies are slow."
        return None
