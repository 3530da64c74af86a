"""Measure what a rounded model kept against the reference. What the figures must be is in `verdict.py`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from engines import readers
from engines.errors import ModelError
from engines.generation.sampling import log_softmax
from engines.generation.scoring import divergence, read_kept
from engines.identity import stamp_of
from engines.readers.checkpoint import Peft
from engines.reference.deferred import Deferred
from engines.reference.passes import Passes, Text
from engines.runtimes.base import Logits
from engines.runtimes.torch.memory import give_back
from engines.spec import ModelSpec
from engines.verdict import Effect, Measured

STANDARD_ERRORS = 4

Rows = Callable[[int], Logits]  # a position's logits. A large vocabulary's are 100 MB for the whole text


def compared(ours: Rows, wanted: Rows, base: Rows | None, positions: int) -> Measured:
    """Measure our logits against the wanted ones. `base` has those without the adapter, if there is one."""
    kl: list[float] = []
    noise: list[float] = []
    products = np.zeros((positions, 2))
    for at in range(positions):
        mine = log_softmax(ours(at))
        right = log_softmax(wanted(at)[: len(mine)])
        if not np.isfinite(right.max()):
            raise ModelError("The model's output is not a number in float32. Did its training diverge?")
        error = mine.astype(np.float64) - right
        kl.append(divergence(right, mine))
        noise.append(float(error.var()))
        if base:
            before = base(at)[: len(mine)]
            width = len(before)  # the adapter may add tokens
            change = right[:width].astype(np.float64) - before
            change -= change.mean()  # a shift of every logit means nothing
            products[at] = change @ error[:width] / width, change @ change / width
    return Measured(tuple(kl), tuple(noise), _effect(products) if base else None)


def _effect(products: np.ndarray) -> Effect | None:
    """Regress our error on the change that the adapter makes. None if it makes none.

    Rounding noise has nothing to do with that change, so it averages out, even where it is the larger of the
    two. An adapter that is dropped gives 0, one at half its scale 0.5, and one in the wrong rows about 0.
    `products` has, for each position, the mean of change × error and of change × change.
    """
    along, size = products.sum(axis=0)
    if size < 1e-10 * len(products):  # float32's own noise
        return None
    spread = np.linalg.norm(products[:, 0] - along / size * products[:, 1]) / size
    return Effect(float(1 + along / size), float(STANDARD_ERRORS * spread))


def _rows_of(logits: Deferred, width: int | None = None) -> Rows:
    return lambda at: logits.rows(at, at + 1)[0, :width].float().numpy()


class Reference:
    """Measures one model after another. A base is run once for all of its adapters."""

    def __init__(self) -> None:
        torch.set_num_threads(1)  # until the pool hands out more
        self._base: tuple[object, Deferred] | None = None  # which files and text, and their logits

    @torch.no_grad()
    def measure(
        self,
        spec: ModelSpec,
        ids: tuple[int, ...],
        start: int,
        kept: Path,
        pause: Callable[[], None] = lambda: None,
    ) -> Measured:
        """Compare the backend `spec` with float32. `kept` has its distribution for each id from `start` on.

        `pause` is called wherever another model in this process could safely make a step.
        """
        text = Text(ids[:-1], len(ids) - start)
        passes = Passes(readers.headers(spec), spec.path, spec.hardware.kind, kept.parent, pause)
        base = self._base_logits(passes, text)
        wanted = _rows_of(passes.whole(text, torch.float32))
        peer = passes.whole(text, torch.bfloat16) if spec.precision == "bfloat16" else None
        give_back(passes.device)

        def ours(at: int) -> Logits:
            pause()
            return read_kept(kept, text.rows, at)

        measured = compared(ours, wanted, base, text.rows)
        if peer is None:
            return measured
        return replace(measured, peer=compared(_rows_of(peer, len(ours(0))), wanted, base, text.rows))

    def _base_logits(self, passes: Passes, text: Text) -> Rows | None:
        adapter = passes.headers.architecture
        if not isinstance(adapter, Peft):
            return None
        assert adapter.base is not None
        key = adapter.base.files, stamp_of(*adapter.base.files), text
        if self._base is None or self._base[0] != key:
            self._base = key, passes.without_adapter(text)
        return _rows_of(self._base[1])
