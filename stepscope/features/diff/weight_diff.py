"""How far weights moved between two checkpoints: ‖after − before‖ / ‖before‖, by layer. No model is loaded."""

import math
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engines import readers
from engines.errors import ModelError, UserError
from engines.readers import lora
from engines.readers.checkpoint import Headers
from engines.readers.weight import Unsupported, Weight, Weights
from engines.strength import layer_of, part_of
from stepscope.catalog.registry.schema import Entry
from stepscope.service.abilities import abilities_of
from stepscope.service.results import Stream
from stepscope.service.service import Service
from stepscope.service.sweep import TICK, Sweep, checked_entries

BLOCK_VALUES = 2**20
# When tied, they are in some copies of a model and not in others.
_HEADS = ("lm_head.weight", "output.weight")
_reading = threading.Lock()  # one pair at a time, so that it never takes more than a core from the models


def _plainly_named(tensors: Weights) -> dict[str, Weight]:
    """Name the weights without any prefix. One model is saved with or without its wrapper's prefix."""
    return {re.sub(r"^(transformer|model)\.", "", name): tensor for name, tensor in tensors.items()}


def _paired(before: Weights, after: Weights) -> dict[str, tuple[Weight, Weight]]:
    first, second = _plainly_named(before), _plainly_named(after)
    if not first or not second:
        raise UserError("The weights cannot be compared: only the owner's own loader can read them.")
    alone = sorted((first.keys() ^ second.keys()) - set(_HEADS))
    if alone:
        raise UserError(
            f"The weights cannot be compared: only one of the two has {alone[0]}. "
            "Choose two checkpoints of one model, saved in one format."
        )
    pairs = {name: (tensor, second[name]) for name, tensor in first.items() if name in second}
    for name, (one, other) in pairs.items():
        is_table = part_of(name) in ("embedding", "output") and len(one.shape) == 2
        if is_table and one.shape[1:] == other.shape[1:] and 0.97 < one.shape[0] / other.shape[0] <= 1:
            pairs[name] = one, other.rows(0, one.shape[0])  # added tokens have no before
        elif one.shape != other.shape:
            raise UserError(
                f"The weights cannot be compared: {name} is {'×'.join(map(str, one.shape))} in one and "
                f"{'×'.join(map(str, other.shape))} in the other. Choose two checkpoints of one model."
            )
    tied = [name for name in _HEADS if name in pairs and list(pairs.values()).count(pairs[name]) > 1]
    return {name: pair for name, pair in pairs.items() if name not in tied}


def _blocks(one: Weight, other: Weight) -> Iterator[tuple[Weight, Weight]]:
    if len(one.shape) < 2 or one.is_read_whole or other.is_read_whole:
        yield one, other
        return
    step = max(1, one.shape[0] * BLOCK_VALUES // max(1, math.prod(one.shape)))
    for start in range(0, one.shape[0], step):
        yield one.rows(start, start + step), other.rows(start, start + step)


def _squares(values: NDArray[np.float32]) -> float:
    flat = values.reshape(-1)
    return float(np.einsum("i,i", flat, flat, dtype=np.float64))  # `@` would start BLAS's threads


def _ratio(sums: NDArray[np.float64]) -> float | None:
    """Give how far weights moved, for their size. Give None if they began at zero, or are not numbers."""
    moved, size = sums.tolist()
    if not size:
        return None if moved else 0.0
    ratio = math.sqrt(moved / size)
    return ratio if math.isfinite(ratio) else None


def movement(before: Weights, after: Weights, on_progress: Callable[[float], None]) -> dict[str, Any]:
    """Measure how far each layer moved. `on_progress` gets the share that is done, and may raise to stop."""
    pairs = _paired(before, after)
    total, done = sum(math.prod(one.shape) for one, _ in pairs.values()), 0
    sums: defaultdict[tuple[int | None, str], NDArray[np.float64]] = defaultdict(lambda: np.zeros(2))
    for name, pair in pairs.items():
        layer, part = layer_of(name), part_of(name)
        for one, other in _blocks(*pair):
            old = one.read()
            with np.errstate(all="ignore"):  # a diverged run holds infinities
                sums[layer, part] += _squares(other.read() - old), _squares(old)
            done += math.prod(one.shape)
            on_progress(done / max(1, total))

    def row(layer: int | None) -> dict[str, Any]:
        parts = {part: value for (at, part), value in sums.items() if at == layer}
        return {
            "moved": _ratio(sum(parts.values(), np.zeros(2))),
            "parts": {part: _ratio(value) for part, value in parts.items()},
        }

    layers = sorted({layer for layer, _ in sums if layer is not None})
    return {
        "moved": _ratio(sum(sums.values(), np.zeros(2))),
        "layers": [{"layer": layer, **row(layer)} for layer in layers],
        "outside": row(None)["parts"],
    }


@dataclass(frozen=True)
class WeightProgress:
    share: float


@dataclass(frozen=True)
class Moved:
    result: dict[str, Any]


def start(service: Service, before: str, after: str, visitor: str = "") -> Stream:
    """Start comparing two sets of weights. Its one channel has Moved before its Done, or else ends with Failed."""
    entries = checked_entries(service, [before, after])
    for entry in entries:
        if not abilities_of(entry).reads_weights or entry.init:
            raise UserError(
                f"The weights cannot be compared: those of {entry.label} are not all on this server."
            )

    def work(sweep: Sweep) -> None:
        with service.catalog.hold(entries[0]), service.catalog.hold(entries[1]):
            try:
                sweep.put(0, Moved(_measure(sweep, *_weights([_headers(sweep, entry) for entry in entries]))))
            except ModelError:  # a reader's message names the owner's files
                raise UserError(
                    "The weights could not be read. They may be being saved: try again."
                ) from None

    return Sweep(service, 1, visitor).start(work)


def _headers(sweep: Sweep, entry: Entry) -> Headers:
    spec = sweep.service.catalog.local_spec(entry)
    if spec is None:
        raise UserError(f"The weights of {entry.label} are not on this server now. Load it, and try again.")
    return readers.headers(spec)


def _weights(pair: list[Headers]) -> list[Weights]:
    """Open a checkpoint's weights.

    An adapter's are its base's with the adapter applied. Where only PEFT can do that, they are its own.
    """
    formats = {headers.facts.format for headers in pair}
    if (
        "peft" in formats
        and formats <= {"peft", "transformers"}
        and not any(headers.lacks for headers in pair)
    ):
        try:
            return [lora.model_of(headers).tensors for headers in pair]
        except Unsupported as reason:
            if len(formats) > 1:
                raise UserError(f"The weights cannot be compared: {reason}.") from None
    if formats == {"gguf", "gguf-lora"}:
        raise UserError(
            "The weights cannot be compared: an adapter in GGUF is not merged here. Name its PEFT folder."
        )
    return [headers.tensors for headers in pair]


def _measure(sweep: Sweep, before: Weights, after: Weights) -> dict[str, Any]:
    told = time.monotonic()

    def on_progress(share: float) -> None:
        nonlocal told
        sweep.check()
        if time.monotonic() - told > 0.2:
            told = time.monotonic()
            sweep.put(0, WeightProgress(share))

    while not _reading.acquire(timeout=TICK):
        sweep.check()
    try:
        return movement(before, after, on_progress)
    finally:
        _reading.release()
