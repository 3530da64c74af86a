"""What a LoRA adapter does to each tensor of its base, worked out without PEFT or torch.

This restates PEFT's rules for the usual options, and is tested against it. Anything else is `Unsupported`, and
left to PEFT itself on torch. No value is read until a merged tensor is.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from engines.readers.checkpoint import Headers, Peft, Transformers
from engines.readers.weight import Unsupported, Values, Weight, Weights

_KEY = re.compile(
    r"base_model\.model\.(.+?)\.(lora_[AB]\.weight|lora_B\.bias|lora_embedding_[AB]|lora_magnitude_vector"
    r"|token_adapter\.trainable_tokens_delta|(?:token_adapter\.)?(?:base_layer\.)?(?:weight|bias))(?:\.weight)?"
)
_LOW_RANK = re.compile(r"\.(lora_[AB]\.weight|lora_magnitude_vector(\.weight)?)$")
_COPY = re.compile(r"\.(modules_to_save|original_module)\.")  # older versions saved a module three times
EMBEDDING = re.compile(r"\.(embed_tokens|embed_in|wte)\.weight$")
_HEADS = ("embed_out.weight", "lm_head.weight")
_UNDERSTOOD = {
    *("r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern", "use_dora", "bias", "lora_bias"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "fan_in_fan_out"),
    *("modules_to_save", "trainable_token_indices", "ensure_weight_tying", "init_lora_weights"),
    # These change nothing once training is over.
    *("lora_dropout", "eva_config", "megatron_core", "qalora_group_size", "inference_mode", "task_type"),
    *("peft_type", "peft_version", "base_model_name_or_path", "revision", "auto_mapping"),
}
PLAIN_STARTS = (True, False, "gaussian", "orthogonal", "eva")  # any other changes the base as it is loaded


@dataclass(frozen=True)
class Lora:
    """A low-rank update, which adds `scale * b @ a` to a matrix that is (out, in)."""

    a: Weight  # (rank, in)
    b: Weight  # (out, rank)
    scale: float
    turned: bool  # the weight is stored (in, out), as embeddings and GPT-2's matrices are
    magnitude: Weight | None = None  # DoRA's: each output's row is then given this length


@dataclass(frozen=True)
class TensorChange:
    """What an adapter does to one tensor, in this order."""

    saved: Weight | None = None  # takes its place
    lora: Lora | None = None
    added: tuple[Weight, float] | None = None  # to a bias, with its scale
    tokens: tuple[tuple[int, ...], Weight] | None = None  # these rows are replaced


@dataclass(frozen=True)
class Merged:
    """A tensor with a change applied as it is read."""

    base: Weight
    change: TensorChange
    first: int = 0  # of the whole tensor's rows
    dtype: str = "float32"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.base.shape

    @property
    def is_read_whole(self) -> bool:
        lora = self.change.lora
        return self.base.is_read_whole or bool(lora and lora.turned and lora.magnitude)

    def rows(self, start: int, stop: int) -> "Merged":
        return replace(self, base=self.base.rows(start, stop), first=self.first + start)

    def blocks(self) -> Iterator["Merged"]:
        first = self.first
        for block in [self.base] if self.is_read_whole else self.base.blocks():
            yield replace(self, base=block, first=first)
            first += block.shape[0]

    def read(self) -> Values:
        values, change = self.base.read(), self.change
        rows = slice(self.first, self.first + len(values))
        with np.errstate(all="ignore"):  # a diverged run holds infinities, which whoever reads them reports
            lora = change.lora
            if lora:
                a, b = lora.a.read(), lora.b.read() * np.float32(lora.scale)
                values = values + (a.T[rows] @ b.T if lora.turned else b[rows] @ a)
                if lora.magnitude:
                    wanted = lora.magnitude.read().reshape(-1)
                    lengths = np.linalg.norm(values, axis=0 if lora.turned else 1)
                    values *= wanted / lengths if lora.turned else (wanted[rows] / lengths)[:, None]
            if change.added:
                values = values + change.added[0].read() * np.float32(change.added[1])
        if change.tokens:
            for index, row in zip(change.tokens[0], change.tokens[1].read(), strict=True):
                if rows.start <= index < rows.stop:
                    values[index - self.first] = row
        return values


@dataclass
class NamedTensors:
    """A transformers model's tensors, under the names that its modules have, with a tied head under both."""

    config: dict[str, Any]
    tensors: dict[str, Weight]
    embedding: str = field(init=False)
    head: str = field(init=False)

    def __post_init__(self) -> None:
        if self.config["model_type"] == "gpt2":  # OpenAI's own files leave the prefix out
            named = self.tensors.items()
            self.tensors = {
                n if n.startswith(("transformer.", "lm_head.")) else f"transformer.{n}": t for n, t in named
            }
        self.embedding = next(filter(EMBEDDING.search, self.tensors), "")
        self.head = next((name for name in _HEADS if name in self.tensors), _HEADS[-1])
        if not self.embedding:
            raise Unsupported("its base has no embedding under a known name")
        self.tensors.setdefault(self.head, self.tensors[self.embedding])

    @property
    def is_tied(self) -> bool:
        return self.tensors[self.head] == self.tensors[self.embedding]

    def named(self, name: str) -> str:
        """Return its own name for a tensor that an adapter names. A head may go by either of two."""
        module, _, parameter = name.rpartition(".")
        return f"{self.head.removesuffix('.weight')}.{parameter}" if f"{module}.weight" in _HEADS else name


def model_of(headers: Headers) -> NamedTensors:
    """Return a checkpoint's model, with every adapter in it merged."""
    architecture, tensors = headers.architecture, headers.tensors
    whole, merged_in = (
        merged(architecture, tensors) if isinstance(architecture, Peft) else (architecture, tensors)
    )
    assert isinstance(whole, Transformers)
    return NamedTensors(dict(whole.config), dict(merged_in))


def merged(adapter: Peft, tensors: Weights) -> tuple[Transformers, Weights]:
    assert adapter.base is not None
    model = model_of(adapter.base)
    found = dict(model.tensors)
    for name, change in changes(adapter, tensors, model).items():
        start = change.saved or found[name]
        found[name] = (
            start if change == TensorChange(change.saved) else Merged(start, replace(change, saved=None))
        )
    tied = found[model.head] == found[model.embedding]
    if tied:
        del found[model.head]
    settings = {"tie_word_embeddings": tied, "vocab_size": found[model.embedding].shape[0]}
    return Transformers(model.config | settings), found


def refuse_unusual(config: Mapping[str, Any]) -> None:
    """Raise Unsupported for an adapter's settings that only PEFT can follow."""
    odd = [name for name, value in config.items() if value and name not in _UNDERSTOOD]
    if odd:
        raise Unsupported(f"only PEFT applies its {min(odd)}")
    if config.get("init_lora_weights", True) not in PLAIN_STARTS:
        raise Unsupported(
            f"only PEFT can repeat what its start ({config['init_lora_weights']}) did to the base"
        )


def refuse_unstackable(headers: Headers) -> None:
    """Raise Unsupported unless an adapter, and any under it, does no more than add low-rank updates to matrices."""
    while isinstance(headers.architecture, Peft) and headers.base:
        refuse_unusual(headers.architecture.config)
        others = [key for key in headers.tensors if not _LOW_RANK.search(key)]
        if others:
            raise Unsupported(f"it changes {min(others).removeprefix('base_model.model.')}")
        headers = headers.base


def parsed_keys(tensors: Weights) -> Iterator[tuple[str, str, str]]:
    """Yield each of an adapter's keys with its module and its kind, such as lora_B.weight, but no spare copy."""
    for key, tensor in tensors.items():
        if _COPY.search(key) and _COPY.sub(".", key) in tensors:
            continue
        match = _KEY.fullmatch(key)
        if not match or "float" not in tensor.dtype:
            raise Unsupported(f"only PEFT knows what {key} is")
        yield key, match[1], match[2]


def trained_tokens(config: Mapping[str, Any], module: str) -> tuple[int, ...]:
    """Return the ids of the tokens whose rows an adapter replaces in this table."""
    given = config.get("trainable_token_indices") or {}
    by_module = given if isinstance(given, dict) else {module: given}
    for name, tokens in by_module.items():
        if module.endswith(name):
            return tuple(tokens)
    raise Unsupported(f"its settings do not say which tokens it trained in {module}")


def changes(adapter: Peft, tensors: Weights, model: NamedTensors) -> dict[str, TensorChange]:
    """Work out an adapter's changes, by the name of the base's tensor."""
    config = adapter.config
    refuse_unusual(config)
    modules: defaultdict[str, dict[str, Weight]] = defaultdict(dict)
    for key, module, kind in parsed_keys(tensors):
        modules[model.named(f"{module}.weight").removesuffix(".weight")][kind] = tensors[key]
    try:
        found = _by_tensor(config, modules, model)
    except (
        KeyError,
        TypeError,
        ValueError,
        AttributeError,
        ArithmeticError,
        re.error,
    ) as error:
        raise Unsupported(
            f"its settings and its tensors do not agree ({type(error).__name__}: {error})"
        ) from None
    if model.is_tied and adapter.base and adapter.base.base and {model.head, model.embedding} & found.keys():
        raise Unsupported("it changes tied tables on top of another adapter")
    return found


def _by_tensor(
    config: Mapping[str, Any], modules: Mapping[str, dict[str, Weight]], model: NamedTensors
) -> dict[str, TensorChange]:
    found: defaultdict[str, TensorChange] = defaultdict(TensorChange)
    tables = (model.embedding, model.head)

    def note(name: str, *, tied: bool = False, **what: Any) -> None:
        for each in tables if tied and model.is_tied and name in tables else [name]:
            found[each] = replace(found[each], **what)

    def is_copy(module: str) -> bool:
        """Say whether it is a module to save, which its tied twin follows only if that was asked for."""
        return any(module.endswith(name) for name in config.get("modules_to_save") or ())

    for module, parts in sorted(modules.items(), key=lambda item: is_copy(item[0])):
        weight, bias = f"{module}.weight", f"{module}.bias"
        for key in [key for key in parts if not key.startswith("lora_") and key.endswith(("weight", "bias"))]:
            tied = not is_copy(module) or bool(config.get("ensure_weight_tying"))
            note(weight if key.endswith("weight") else bias, tied=tied, saved=parts.pop(key))
        rows = parts.pop("token_adapter.trainable_tokens_delta", None)
        if rows:
            given = config["trainable_token_indices"]
            is_for_one_table = not isinstance(given, dict) or len(given) == 1
            note(weight, tied=is_for_one_table, tokens=(trained_tokens(config, module), rows))
        if parts:
            lora = _lora(config, module, parts, model)
            note(weight, lora=lora)
            added = parts.pop("lora_B.bias", None)
            if added:
                note(bias, added=(added, lora.scale))
        if parts:
            raise ValueError(f"{module}.{min(parts)} is left over")

    for name, change in found.items():
        _check_shapes(name, change, model)
    _check_complete(config, found, model)
    return dict(found)


def _check_complete(
    config: Mapping[str, Any], found: Mapping[str, TensorChange], model: NamedTensors
) -> None:
    """Raise unless the changes are those that the adapter's settings call for."""
    adapted = {name.removesuffix(".weight") for name, change in found.items() if change.lora}
    matrices = (
        name.removesuffix(".weight") for name, tensor in model.tensors.items() if len(tensor.shape) == 2
    )
    targets = {module for module in matrices if _is_target(config, module)}
    twins = {name.removesuffix(".weight") for name in (model.embedding, model.head)}
    if model.is_tied and config.get("ensure_weight_tying") and targets & twins:
        targets |= twins
    astray = adapted ^ targets
    if astray:
        raise ValueError(f"about {min(astray)}")
    for name in config.get("modules_to_save") or ():
        inside = (key for key in model.tensors if re.search(rf"(^|\.){re.escape(name)}\.(.+\.)?weight$", key))
        missing = [key for key in inside if not found.get(key, TensorChange()).saved]
        if missing:
            raise ValueError(f"{missing[0]} is missing")


def _lora(config: Mapping[str, Any], module: str, parts: dict[str, Weight], model: NamedTensors) -> Lora:
    def setting(name: str, usual: Any) -> Any:
        patterns = (config.get(name) or {}).items()
        return next((value for key, value in patterns if re.match(rf"(.*\.)?({key})$", module)), usual)

    rank, alpha = setting("rank_pattern", config["r"]), setting("alpha_pattern", config["lora_alpha"])
    is_table = "lora_embedding_A" in parts
    a, b = (parts.pop(f"lora_embedding_{side}" if is_table else f"lora_{side}.weight") for side in "AB")
    if a.shape[0] != rank:
        raise ValueError(f"{module} is not of rank {rank}")
    turned = is_table or (model.config["model_type"] == "gpt2" and f"{module}.weight" != model.head)
    magnitude = parts.pop("lora_magnitude_vector") if config.get("use_dora") else None
    return Lora(a, b, alpha / (math.sqrt(rank) if config.get("use_rslora") else rank), turned, magnitude)


def _check_shapes(name: str, change: TensorChange, model: NamedTensors) -> None:
    before = model.tensors[name].shape
    shape = change.saved.shape if change.saved else before
    fits = shape[1:] == before[1:] if name in (model.embedding, model.head) else shape == before
    lora = change.lora
    if lora:
        (rank, columns), (rows, same_rank) = lora.a.shape, lora.b.shape
        fits &= rank == same_rank and shape == ((columns, rows) if lora.turned else (rows, columns))
        fits &= not lora.magnitude or math.prod(lora.magnitude.shape) == rows
    if change.tokens:
        indices, values = change.tokens
        fits &= values.shape == (len(indices), shape[1]) and all(0 <= n < shape[0] for n in indices)
    if not fits or (change.added and change.added[0].shape != shape):
        raise ValueError(f"{name} has another shape in the base")


def _is_target(config: Mapping[str, Any], module: str) -> bool:
    def names(setting: str) -> bool:
        given = config.get(setting) or ()
        if isinstance(given, str):
            return bool(re.fullmatch(given, module))
        return any(module == name or module.endswith(f".{name}") for name in given)

    if names("exclude_modules") or names("modules_to_save") or not names("target_modules"):
        return False
    layers: Any = config.get("layers_to_transform")
    layer = re.search(r"\.(\d+)\.", module)
    if (
        layers in (None, [])
        or isinstance(config["target_modules"], str)
        or module in config["target_modules"]
    ):
        return True
    numbers = [layers] if isinstance(layers, int) else layers
    return layer is not None and int(layer[1]) in numbers
