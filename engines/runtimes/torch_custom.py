"""Run the module that an owner's loader returns. This is the only place where their code runs."""

import importlib.util
import inspect
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from engines.errors import ModelError
from engines.readers.checkpoint import Custom
from engines.readers.vocabulary import fits
from engines.runtime import Chunk

_CONTEXT_NAMES = ("context", "block_size", "max_seq_len", "sequence_len", "max_position_embeddings")


class CustomModel:
    def __init__(self, loader: Custom, dtype: torch.dtype, device: str, slots: int, vocabulary: int) -> None:
        self._loader = loader
        self._device = device
        with self._blaming_the_loader():
            module = _import(loader)(loader.weights)
        if not isinstance(module, torch.nn.Module):
            raise ModelError(
                f"{loader.function} returned a {type(module).__name__}. Return a torch.nn.Module."
            )
        # `.to(dtype)` would also cast complex buffers, as rotary tables often are.
        self._module = (module.half() if dtype == torch.float16 else module.float()).to(device).eval()
        self._cached = "cache" in inspect.signature(module.forward).parameters
        self._caches: list[Any] = [None] * slots
        holders = (module, getattr(module, "config", None))
        sizes = (getattr(holder, name, None) for holder in holders for name in _CONTEXT_NAMES)
        self.context = next((size for size in sizes if isinstance(size, int)), None)
        self.rows = self._probe(vocabulary)

    def run(self, chunks: Sequence[Chunk], held: Sequence[Sequence[int]]) -> list[torch.Tensor]:
        results = []
        for slot, new, rows in chunks:
            ids, cache = [*held[slot], *new], self._caches[slot]
            if not rows and not self._cached:
                results.append(torch.empty(0, self.rows))
                continue
            # Many hand-written caches resume one id at a time only, so a longer chunk starts afresh.
            resumes = cache is not None and len(new) == 1
            logits, self._caches[slot] = self._call(new, cache) if resumes else self._call(ids, None)
            if len(logits) < rows:  # it gives only the last position, as nanoGPT's own class does
                ends = range(len(ids) - rows + 1, len(ids))
                logits = torch.cat([*(self._call(ids[:end], None)[0] for end in ends), logits])
            results.append(logits[len(logits) - rows :])
        return results

    def rewind(self, slot: int, length: int) -> int:
        self._caches[slot] = None  # its form is the owner's; the next call rebuilds it from the ids
        return length

    def _call(self, ids: Sequence[int], cache: Any) -> tuple[torch.Tensor, Any]:
        batch = torch.tensor([list(ids)], device=self._device)
        with self._blaming_the_loader():
            output = self._module(batch, cache=cache) if self._cached else self._module(batch)
        if hasattr(output, "logits"):
            output = (output.logits, getattr(output, "cache", None))
        logits, *rest = output if isinstance(output, tuple | list) else (output,)
        if not isinstance(logits, torch.Tensor) or logits.shape[:-1] not in ((1, len(ids)), (1, 1)):
            got = tuple(logits.shape) if isinstance(logits, torch.Tensor) else type(logits).__name__
            raise ModelError(
                f"The module from {self._loader.file} turned ids of shape (1, {len(ids)}) into {got}. "
                f"Return logits of shape (1, {len(ids)}, vocabulary)."
            )
        return logits[0], rest[0] if rest and self._cached else None

    @torch.inference_mode()
    def _probe(self, vocabulary: int) -> int:
        """The module's vocabulary rows, once they suit the tokenizer and its cache changes no logit."""
        rows = self._call([0], None)[0].shape[-1]
        if not fits(vocabulary, rows):
            raise ModelError(
                f"The tokenizer has {vocabulary:,} ids, but the module from {self._loader.file} has a "
                f"vocabulary of {rows:,}. Set `tokenizer` to the one that the model was trained with."
            )
        ids = [n * vocabulary // 4 for n in range(4)]
        cache = self._call(ids[:-1], None)[1] if self._cached else None
        if cache is not None:
            stepped, whole = self._call(ids[-1:], cache)[0][-1], self._call(ids, None)[0][-1]
            if (stepped - whole).abs().max() > 0.01 * whole.abs().max():
                raise ModelError(
                    f"The module from {self._loader.file} gives other logits with its cache than without. "
                    "Fix the cache, or remove the `cache` argument."
                )
        return rows

    @contextmanager
    def _blaming_the_loader(self) -> Iterator[None]:
        try:
            yield
        except ModelError:
            raise
        except (Exception, SystemExit) as error:  # a training script may parse arguments when imported
            file = self._loader.file
            lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(file)]
            where = f"{file}, line {lines[-1]}" if lines else file
            cause = " ".join(str(error).split())[:400]
            raise ModelError(f"The loader failed at {where}: {type(error).__name__}: {cause}") from error


def _import(loader: Custom) -> Any:
    spec = importlib.util.spec_from_file_location("stepscope_loader", loader.file)
    if spec is None or spec.loader is None:
        raise ModelError(f"{loader.file} is not a Python file. Check `loader`.")
    code = sys.modules[spec.name] = importlib.util.module_from_spec(spec)  # dataclasses look it up there
    sys.path.insert(0, str(loader.file.parent))  # it may import its neighbours, as a script would
    spec.loader.exec_module(code)
    if not callable(getattr(code, loader.function, None)):
        raise ModelError(f"{loader.file} has no function {loader.function}. Check `loader`.")
    return getattr(code, loader.function)
