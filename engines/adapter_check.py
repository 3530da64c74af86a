"""The float32 side of a check: transformers and PEFT in their plainest way, against what a rounded model kept.

A base stays loaded from one of its adapters to the next.
"""

import copy
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from engines import readers
from engines.convert.lora import PLAIN_STARTS
from engines.errors import ModelError
from engines.generation.sampling import log_softmax
from engines.generation.scoring import divergence, read_kept
from engines.identity import stamp_of
from engines.readers.checkpoint import Headers, Peft, Transformers
from engines.runtimes.base import Chunk, Logits
from engines.runtimes.torch.runtime import device_for, open_torch
from engines.spec import ModelSpec
from engines.verdict import Effect, Measured

STANDARD_ERRORS = 4
_LORA = re.compile(r"\.lora_(A|B|embedding_[AB]|magnitude_vector)\b")


def effect_of(ours: Logits, adapted: Logits, base: Logits) -> Effect | None:
    """Regress our error on the change that the adapter makes. None if it makes none.

    Rounding noise has nothing to do with that change, so it averages out, even where it is the larger of the
    two. An adapter that is dropped gives 0, one at half its scale 0.5, and one in the wrong rows about 0.
    """
    width = min(ours.shape[1], base.shape[1])
    products = np.zeros((len(ours), 2))
    for at, rows in enumerate(zip(ours, adapted, base, strict=True)):
        mine, wanted, before = (row[:width].astype(np.float64) for row in rows)
        change, error = wanted - before, mine - wanted
        change -= change.mean()  # a shift of every logit means nothing
        products[at] = change @ error, change @ change
    along, size = products.sum(axis=0)
    if size < 1e-10 * products.shape[0] * width:  # float32's own noise
        return None
    spread = np.linalg.norm(products[:, 0] - along / size * products[:, 1]) / size
    return Effect(float(1 + along / size), float(STANDARD_ERRORS * spread))


def _borrowed(model: Any, tensors: Mapping[str, object]) -> Any:
    """Copy a model for an adapter to change, sharing the weights that loading this adapter does not write over."""
    saved = [key.replace(".base_layer", "") for key in tensors if not _LORA.search(key)]

    def is_untouched(name: str, weight: torch.Tensor) -> bool:
        is_layer_matrix = weight.ndim > 1 and re.search(r"\.\d+\.", name) is not None
        return is_layer_matrix and not any(name.partition(".")[2] in key for key in saved)

    shared = {
        id(weight): torch.nn.Parameter(weight.data, requires_grad=False)
        for name, weight in model.named_parameters()
        if not saved or is_untouched(name, weight)
    }
    return copy.deepcopy(model, shared)


class Reference:
    def __init__(self) -> None:
        self._files: object = None  # the files that the next two came from
        self._model: Any = None
        self._logits: dict[tuple[int, ...], Logits] = {}

    @torch.no_grad()
    def measure(self, spec: ModelSpec, ids: tuple[int, ...], start: int, kept: Path) -> Measured:
        """Compare a rounded model with float32.

        `kept` has the rounded model's distribution for each id from `start` on.
        """
        torch.set_num_threads(1)
        rows, headers = len(ids) - start, readers.headers(spec)
        ours, base = read_kept(kept, rows), None
        if isinstance(headers.architecture, Peft):
            wanted, base = self._adapted(spec, headers, ids[:-1], rows)
        elif isinstance(headers.architecture, Transformers):
            wanted = self._whole(spec, headers, ids[:-1], rows)
        else:
            wanted = open_torch(readers.read(spec), spec).forward([Chunk(0, ids[:-1], rows)])[0]
        if not np.isfinite(wanted.max()):
            raise ModelError("The model's output is not a number in float32. Did its training diverge?")
        wanted = log_softmax(wanted[:, : ours.shape[1]])
        kl = tuple(divergence(*pair) for pair in zip(wanted, ours, strict=True))
        return Measured(kl, None if base is None else effect_of(ours, wanted, base))

    def _whole(
        self, spec: ModelSpec, headers: Headers, ids: Sequence[int], rows: int, top: Peft | None = None
    ) -> Logits:
        """Return the logits of a whole model, or of the base of the adapter `top`."""
        from engines.runtimes.torch.building import build
        from engines.runtimes.torch.transformers_model import plain_logits

        files = (headers.files, stamp_of(*headers.files))
        if self._files != files:
            self._files, self._model, self._logits = None, None, {}
            if top:
                from engines.runtimes.torch.adapting import build_base

                model = build_base(top, spec.path)
            else:
                assert isinstance(headers.architecture, Transformers)
                model = build(headers.architecture, headers.tensors, torch.float32, spec.path)
            self._files, self._model = files, model.to(device_for(spec))
        known = self._model.get_input_embeddings().num_embeddings
        text = tuple(n if n < known else 0 for n in ids)  # an adapter may add tokens
        if text not in self._logits:
            logits = plain_logits(_borrowed(self._model, {}), text, rows, device_for(spec))
            self._logits = {text: logits.cpu().numpy()}
        return self._logits[text]

    def _adapted(
        self, spec: ModelSpec, headers: Headers, ids: Sequence[int], rows: int
    ) -> tuple[Logits, Logits]:
        """Return the logits with the adapter, and without."""
        from engines.runtimes.torch.adapting import with_adapter
        from engines.runtimes.torch.transformers_model import plain_logits

        adapter = headers.architecture
        assert isinstance(adapter, Peft) and adapter.base is not None
        without = self._whole(spec, adapter.base, ids, rows, adapter)
        if adapter.config.get("init_lora_weights", True) in PLAIN_STARTS:
            model = _borrowed(self._model, headers.tensors)
        else:
            model, self._files, self._model = self._model, None, None
        adapted = with_adapter(model, adapter.config, headers.tensors, headers.facts.vocab_size, spec.path)
        return plain_logits(adapted.get_base_model(), ids, rows, device_for(spec)).cpu().numpy(), without
