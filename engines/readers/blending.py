"""A checkpoint at a strength: start + share × (checkpoint − start), in every weight.

The result has the checkpoint's own format, so an adapter stays an adapter, and whatever runs, checks, compares or
saves checkpoints needs to know nothing of strengths. Its tensors are float32, and are worked out as they are read.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from engines.errors import ModelError
from engines.readers import lora
from engines.readers.checkpoint import Headers, Peft, Transformers
from engines.readers.packed import Packed
from engines.readers.source import totals
from engines.readers.tensors import Tensor
from engines.readers.weight import Unsupported, Values, Weight
from engines.strength import Strength, part_of

Tensors = dict[str, Tensor]

_HEADS = ("lm_head.weight", "embed_out.weight")
_A = ("lora_A.weight", "lora_embedding_A")  # (rank, in)
_B = ("lora_B.weight", "lora_embedding_B")  # (out, rank)
_MAGNITUDE = "lora_magnitude_vector"
_TOKENS = "token_adapter.trainable_tokens_delta"
# Settings that only PEFT can run, but under which an adapter's change is still a multiple of its B matrices.
_LINEAR = ("target_parameters", "alora_invocation_tokens")
# What decides how an adapter's tensors are applied. The adapter that a run began with must agree on these.
_LAYOUT = (
    "r",
    "lora_alpha",
    "use_rslora",
    "rank_pattern",
    "alpha_pattern",
    "use_dora",
    "trainable_token_indices",
)


@dataclass(frozen=True, kw_only=True)
class _Derived(Packed):
    @property
    def parts(self) -> tuple[Tensor, ...]:
        """Itself: what the files hold of it would not tell one strength from another."""
        return (self,)

    def sample(self) -> bytes:
        return self.rows(0, 1).stored().tobytes()


@dataclass(frozen=True, kw_only=True)
class Blend(_Derived):
    """A tensor part of the way from `start` to its one source. Rows that training added stay as they were trained."""

    start: Weight
    share: float

    @classmethod
    def between(cls, start: Weight, trained: Tensor, share: float) -> Self:
        return cls.of([trained], trained.shape, "float32", start=start, share=share)

    @property
    def is_read_whole(self) -> bool:
        return self.start.is_read_whole or self.sources[0].is_read_whole

    def stored(self) -> Values:
        if self.shape:
            return super().stored()
        return np.asarray(_mixed(self.start.read(), self.sources[0].read(), self.share))

    def _unpack(self, start: int, stop: int) -> Values:
        values = self.sources[0].rows(start, stop).read()
        shared = min(stop, self.start.shape[0]) - start
        if shared > 0:
            before = self.start.rows(start, start + shared).read()
            values[:shared] = _mixed(before, values[:shared], self.share)
        return values


@dataclass(frozen=True, kw_only=True)
class Computed(_Derived):
    """One of an adapter's small tensors, worked out whole."""

    compute: Callable[[], Values]

    @property
    def is_read_whole(self) -> bool:
        return True

    def _unpack(self, start: int, stop: int) -> Values:
        with np.errstate(all="ignore"):  # a diverged run holds infinities, which whoever reads them reports
            return np.array(self.compute()[start:stop], np.float32, order="C")


def _mixed(start: Values, trained: Values, share: float) -> Values:
    with np.errstate(all="ignore"):
        return trained if share == 1 else start + np.float32(share) * (trained - start)


def at_strength(path: Path, trained: Headers, start: Headers | None, strength: Strength) -> Headers:
    """Return the checkpoint at `path` at a strength, or raise if that cannot be done exactly.

    `start` is what its run began with. An adapter needs none where that was its base.
    """
    try:
        if isinstance(trained.architecture, Peft):
            blended = _adapter(trained, start, strength)
        elif isinstance(trained.architecture, Transformers) and trained.tensors:
            blended = _whole_model(trained, start, strength)
        else:
            raise Unsupported(
                "only a PEFT adapter or a transformers model can. Name the one that it was made from"
            )
    except Unsupported as reason:
        raise ModelError(f"{path} cannot run at a strength: {reason}.") from None
    return replace(blended, files=trained.files + (start.files if start else ()))


# A full fine-tune.


def _whole_model(trained: Headers, start: Headers | None, strength: Strength) -> Headers:
    assert isinstance(trained.architecture, Transformers)
    if start is None or not isinstance(start.architecture, Transformers):
        raise Unsupported("nothing says which whole model its run began with. Set `base` to that model")
    if trained.facts.is_quantised:
        raise Unsupported("it is quantised, so its difference from its start is partly rounding")
    starts = _starts_of(trained.tensors, start)
    shares = strength.shares(starts.keys(), trained.facts.layers)
    tensors = dict(trained.tensors)
    for name, before in starts.items():
        tensors[name] = Blend.between(before, tensors[name], shares[name])
    facts = replace(trained.facts, weight_bytes=totals(tensors)["weight_bytes"])
    return replace(trained, facts=facts, tensors=tensors)


def _plain(name: str) -> str:
    """Drop a wrapper's prefix, since one model is saved with it or without."""
    return re.sub(r"^(transformer|model)\.", "", name)


def _starts_of(trained: Mapping[str, Tensor], start: Headers) -> Tensors:
    """Find what each of a model's weights was at the start."""
    assert isinstance(start.architecture, Transformers)
    before = {_plain(name): tensor for name, tensor in start.tensors.items()}
    names = {_plain(name): name for name in trained}
    # A tied head may be saved as a second name, as a copy, or not at all.
    embedding = next((name for name in before if lora.EMBEDDING.search(f".{name}")), None)
    for head in _HEADS:
        if head in names and embedding:
            before.setdefault(head, before[embedding])
        elif head not in names and start.architecture.config.get("tie_word_embeddings", True):
            before.pop(head, None)
    alone = names.keys() ^ before.keys()
    if alone:
        raise Unsupported(f"only one of it and its start has {min(alone)}. Check `base`")
    found = {name: before[plain] for plain, name in names.items() if "float" in trained[name].dtype}
    for name, tensor in found.items():
        _refuse_other_shape(name, tensor, trained[name])
    return found


def _refuse_other_shape(name: str, start: Weight, trained: Weight) -> None:
    is_table = part_of(name) in ("embedding", "output")  # tokens may have been added
    axes = slice(1, None) if is_table else slice(None)
    if start.shape[axes] != trained.shape[axes]:
        raise Unsupported(f"{name} is {trained.shape}, but was {start.shape} at the start. Check `base`")


# An adapter.


def _adapter(trained: Headers, start: Headers | None, strength: Strength) -> Headers:
    adapter = trained.architecture
    assert isinstance(adapter, Peft) and adapter.base is not None
    _refuse_unusual(adapter.config)
    modules = _by_module(trained.tensors)
    shares = strength.shares([f"{module}.weight" for module in modules], trained.facts.layers)
    blender = _AdapterBlender(trained, _first_adapter(trained, start))
    tensors = {
        key: blender.blended(key, module, kind, shares[f"{module}.weight"])
        for module, keys in modules.items()
        for kind, key in keys.items()
    }
    config = dict(adapter.config)
    if blender.first:
        patterns = config.get("rank_pattern") or {}
        config |= {"r": 2 * config["r"], "rank_pattern": {name: 2 * rank for name, rank in patterns.items()}}
    growth = totals(tensors)["weight_bytes"] - totals(trained.tensors)["weight_bytes"]
    facts = trained.facts
    facts = replace(
        facts, weight_bytes=facts.weight_bytes + growth, adapter_bytes=facts.adapter_bytes + growth
    )
    return replace(trained, facts=facts, architecture=Peft(config, adapter.base), tensors=tensors)


def _refuse_unusual(config: Mapping[str, Any]) -> None:
    start = config.get("init_lora_weights", True)
    if start not in lora.PLAIN_STARTS:
        raise Unsupported(
            f"its start (init_lora_weights={start!r:.40}) changed its base, so less of the adapter is not less "
            "of what it learnt. Merge it with PEFT's merge_and_unload(), and set `base` on the merged model"
        )
    lora.refuse_unusual({name: value for name, value in config.items() if name not in _LINEAR})


def _by_module(tensors: Mapping[str, Tensor]) -> dict[str, dict[str, str]]:
    """Return an adapter's keys, by their module and then by their kind."""
    modules: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for key, module, kind in lora.parsed_keys(tensors):
        modules[module][kind] = key
    return modules


def _first_adapter(trained: Headers, start: Headers | None) -> Headers | None:
    """Return the adapter that training went on from, or None if it began at the base."""
    assert isinstance(trained.architecture, Peft) and trained.base is not None
    if start is None:
        return None
    if not isinstance(start.architecture, Peft):
        raise Unsupported("its run began with a whole model that is not its base. Check `base` and `start`")
    ours, theirs = trained.architecture.config, start.architecture.config
    _refuse_unusual(theirs)
    differing = [
        name for name in (*_LAYOUT, *_LINEAR) if (ours.get(name) or None) != (theirs.get(name) or None)
    ]
    shapes = [
        {(key, one.tensors[key].shape) for key, *_ in lora.parsed_keys(one.tensors)}
        for one in (trained, start)
    ]
    differing += sorted(key for key, _ in shapes[0] ^ shapes[1])
    if differing:
        raise Unsupported(f"it and the adapter that its run began with differ in {differing[0]}")
    if ours.get("target_parameters"):
        raise Unsupported("it went on from another adapter, and only PEFT can add two of stacked experts")
    return start


class _AdapterBlender:
    """Works out an adapter's tensors at a strength.

    From the base, the low-rank change B·A becomes (share × B)·A. From a `first` adapter, it becomes
    (1 − share) × B₀·A₀ + share × B·A, which is one adapter of twice the rank: the two side by side.
    """

    def __init__(self, trained: Headers, first: Headers | None) -> None:
        assert isinstance(trained.architecture, Peft) and trained.base is not None
        self.first = first
        self._trained = trained
        self._config = trained.architecture.config
        self._ends = [first, trained] if first else [trained]
        # PEFT divides by the rank, or by its root, so the B of twice the rank makes up for that.
        self._for_rank = math.sqrt(len(self._ends)) if self._config.get("use_rslora") else len(self._ends)
        # Most adapters need neither, and they are known for fewer families.
        self._base = cache(partial(lora.model_of, trained.base))
        self._changes = cache(self._find_changes)
        self._dora = cache(self._blend_dora)

    def blended(self, key: str, module: str, kind: str, share: float) -> Tensor:
        trained = self._trained.tensors[key]
        ends = [end.tensors[key] for end in self._ends]
        weights = [1 - share, share][-len(ends) :]
        shape = trained.shape
        compute: Callable[[], Values]
        if kind in _A:
            shape = (len(ends) * shape[0], *shape[1:])
            compute = partial(_joined, ends, [1] * len(ends), axis=0)
        elif kind == _MAGNITUDE or (kind in _B and self._config.get("use_dora")):
            compute = partial(self._dora_part, self._weight_under_dora(module), share, kind, shape)
        elif kind in _B:
            compute = partial(_joined, ends, [weight * self._for_rank for weight in weights], axis=1)
        elif kind == "lora_B.bias":
            compute = partial(_summed, ends, [weight * self._for_rank for weight in weights])
        elif self.first:
            return Blend.between(ends[0], trained, share)
        elif kind == _TOKENS:
            table = self._in_base(module, "weight")
            compute = partial(_token_rows, table, lora.trained_tokens(self._config, module), trained, share)
        else:  # a saved module, a trained bias, or a table with added tokens
            before = self._in_base(module, kind.rpartition(".")[2])
            _refuse_other_shape(module, before, trained)
            return Blend.between(before, trained, share)
        if kind in _B:
            shape = (shape[0], len(ends) * shape[1])
        return Computed.of([trained], shape, "float32", compute=compute)

    def _in_base(self, module: str, parameter: str) -> Weight:
        base = self._base()
        name = base.named(f"{module}.{parameter}")
        if name not in base.tensors:
            raise Unsupported(f"it replaces {name}, which its base's files do not have under that name")
        return base.tensors[name]

    def _find_changes(self) -> list[dict[str, lora.TensorChange]]:
        found = []
        for end in self._ends:
            assert isinstance(end.architecture, Peft)
            found.append(lora.changes(end.architecture, end.tensors, self._base()))
        return found

    def _weight_under_dora(self, module: str) -> str:
        name = self._base().named(f"{module}.weight")
        if self._changes()[-1][name].saved:
            raise Unsupported(f"it has DoRA on a weight that it also replaces ({name})")
        return name

    def _dora_part(self, name: str, share: float, kind: str, shape: tuple[int, ...]) -> Values:
        b, magnitude = self._dora(name, share)
        return magnitude.reshape(shape) if kind == _MAGNITUDE else b

    def _blend_dora(self, name: str, share: float) -> tuple[Values, Values]:
        """Return the B and the magnitudes of the DoRA that is exactly this blend.

        DoRA's weight is D·(W + B·A), where D stretches each output to its magnitude, and the base is the case
        D = 1, B = 0. So a blend of two is E·(W + B'·A), where E blends the two stretches, and each end's B is
        weighed by its part of E.
        """
        weight = self._base().tensors[name]
        ends = [changes[name].lora for changes in self._changes()]
        updates = [update for update in ends if update and update.magnitude]
        stretches = [
            one.magnitude.read().reshape(-1) / _lengths(weight, one) for one in updates if one.magnitude
        ]
        at_start = stretches[0] if self.first else np.ones_like(stretches[0])
        parts = [np.float32(1 - share) * at_start, np.float32(share) * stretches[-1]]  # each (out,)
        stretch = parts[0] + parts[1]
        weights = [(part / stretch)[:, None] for part in parts[-len(updates) :]]
        a = _joined([one.a for one in updates], [1] * len(updates), axis=0)
        b = _joined([one.b for one in updates], weights, axis=1)
        both = replace(updates[-1], a=_in_memory(a, self._trained), b=_in_memory(b, self._trained))
        magnitudes = (stretch * _lengths(weight, both)).astype(np.float32)
        return b * np.float32(self._for_rank), magnitudes


def _in_memory(values: Values, owner: Headers) -> Tensor:
    return Computed.of([next(iter(owner.tensors.values()))], values.shape, "float32", compute=lambda: values)


def _joined(tensors: Sequence[Weight], weights: Sequence[Any], axis: int) -> Values:
    scaled = [tensor.read() * weight for tensor, weight in zip(tensors, weights, strict=True)]
    return np.concatenate(scaled, axis, dtype=np.float32)


def _summed(tensors: Sequence[Weight], weights: Sequence[float]) -> Values:
    return np.sum([tensor.read() * weight for tensor, weight in zip(tensors, weights, strict=True)], axis=0)


def _token_rows(table: Weight, tokens: Sequence[int], trained: Tensor, share: float) -> Values:
    """Blend the rows of trained tokens. One that was added has no start, and stays as it was trained."""
    rows = trained.read()
    for at, token in enumerate(tokens):
        if token < table.shape[0]:
            rows[at] = _mixed(table.rows(token, token + 1).read()[0], rows[at], share)
    return rows


def _lengths(weight: Weight, update: lora.Lora) -> Values:
    """Return the length of each output's weights in W + B·A, reading a few megabytes of W at a time."""
    merged = lora.Merged(weight, lora.TensorChange(lora=replace(update, magnitude=None)))
    squares = [np.square(block.read()).sum(axis=0 if update.turned else 1) for block in merged.blocks()]
    return np.sqrt(np.sum(squares, axis=0) if update.turned else np.concatenate(squares))
