"""The path that readers are shown in turn, opened at most once, and the checks that they share."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from engines.errors import ModelError
from engines.io.safe_pickle import Inert, fields
from engines.readers.language_model import has_transformers_names
from engines.readers.packed import Float8
from engines.readers.tensors import Tensor, load_safetensors
from engines.readers.torch_file import is_torch_file, load_torch
from engines.spec import ModelSpec

MAX_LAYERS = 1024
# The names that transformers, PEFT and the trainers that we know give to a checkpoint's files.
TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer.model",
    "vocab.json",
    "vocab.txt",
    "tokenizer.pkl",
    "meta.pkl",
)
TOKENIZER_EXTRAS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt")
CHAT_TEMPLATES = ("chat_template.jinja", "chat_template.json", "additional_chat_templates/tool_use.jinja")
CONFIGS = ("config.json", "adapter_config.json")
SIDE_FILES = (*CONFIGS, "generation_config.json", *TOKENIZER_FILES, *TOKENIZER_EXTRAS, *CHAT_TEMPLATES)
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
MODEL_WEIGHTS = (  # in transformers' order of preference
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
WEIGHTS_FILES = (*MODEL_WEIGHTS, *ADAPTER_WEIGHTS)  # a whole model beside its adapter has that merged into it

_WRAPPERS = re.compile(  # of DDP, torch.compile, FSDP and activation checkpointing
    r"^(module\.|_orig_mod\.)+|(?<![^.])(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\."
)
_STATE_KEYS = ("model", "model_state_dict", "state_dict", "model_state")
_WEIGHTS_FILE = re.compile(
    r"(?!\.|optim|state_\d|token_bytes|scheduler|scaler|rng_state|training_args|.*-(?!00001)\d{5}-of-\d{5}\.gguf).*\.(pt|pth|ckpt|bin|gguf|safetensors)"
)
_NUMPY_SCALARS = ("f8", "f4", "f2", "i8", "i4")


class Source:
    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        # Never resolved: the Hub cache's files are links into a heap where they have no siblings.
        self.path = Path(os.path.abspath(spec.path))  # noqa: PTH100
        if (
            self.path.is_dir()
            and not spec.loader
            and not any((self.path / name).is_file() for name in CONFIGS)
        ):
            self.path = only_weights(self.path) or self.path
        self.folder = self.path if self.path.is_dir() else self.path.parent

    @cached_property
    def start(self) -> bytes:
        if not self.path.is_file():
            return b""
        with self.path.open("rb") as stream:
            return stream.read(64)

    @cached_property
    def saved(self) -> dict[Any, Any]:
        """The dict in a torch or safetensors file; empty for anything else."""
        if is_torch_file(self.start[:32]):
            return fields(load_torch(self.path))
        return load_safetensors(self.path) if self.start and self.path.suffix == ".safetensors" else {}

    @cached_property
    def weights(self) -> dict[str, Tensor]:
        return weights_in(self.saved, self.path)


def weights_in(saved: Mapping[Any, Any], path: Path) -> dict[str, Tensor]:
    """Return the state dict, whether it was saved bare or beside other things."""
    for state in (*(fields(saved.get(key)) for key in _STATE_KEYS), saved):
        if state is saved and _only_wraps(saved):
            break  # its own tensors are such things as a random state
        if any(isinstance(value, Tensor) and value.shape for value in state.values()):
            return _state_dict(state, path)
    # Under any other key, only transformers' names tell it from an optimizer's state or a buffer.
    wrapped = {key: _state_dict(state, path) for key, state in islice(_inner(saved), 200)}
    models = {key: state for key, state in wrapped.items() if has_transformers_names(state)}
    if len(models) > 1:
        raise ModelError(
            f"{path} holds several models, under {listed(models)}. Save the one to run by itself."
        )
    return next(iter(models.values()), {})


def _only_wraps(saved: Mapping[Any, Any]) -> bool:
    """Say whether a dict holds other dicts, and has no key that looks like a weight's name."""
    return not any(re.search(r"\.|weight", str(key)) for key in saved) and any(_inner(saved))


def _inner(saved: Mapping[Any, Any], depth: int = 2) -> Iterator[tuple[str, Mapping[Any, Any]]]:
    """Yield the dicts inside a saved one, with their dotted keys, but not an optimizer's."""
    if not depth:
        return
    for key, value in saved.items():
        state = fields(value) if isinstance(key, str) and "optim" not in key else None
        if state:
            yield key, state
            yield from ((f"{key}.{name}", inner) for name, inner in _inner(state, depth - 1))


def only_weights(folder: Path) -> Path | None:
    """Return the one checkpoint in a folder, under a name that is not transformers' own, as in nanoGPT's `out`."""
    found = [path for path in folder.iterdir() if _WEIGHTS_FILE.fullmatch(path.name) and path.is_file()]
    if len(found) > 1:
        names = listed(path.name for path in found)
        raise ModelError(f"{folder} holds several checkpoints ({names}). Name one of them.")
    return found[0] if found else None


def _state_dict(state: Mapping[Any, Any], path: Path) -> dict[str, Tensor]:
    tensors = {}
    for key, value in state.items():
        if isinstance(value, Inert) and value.origin.startswith("torch._utils."):
            raise ModelError(
                f"{path} stores {key!r} as a sparse, quantised or 8-bit tensor. Save it as floats."
            )
        if isinstance(value, Tensor):
            name = _WRAPPERS.sub("", str(key))
            if name in tensors:
                raise ModelError(f"{path} holds {name!r} twice, under different prefixes. Save one model.")
            tensors[name] = Float8.of([value], value.shape, "float32") if value.dtype == "e4m3" else value
    return tensors


def number(value: Any) -> float | None:
    """Return a finite number that was saved plain, as a tensor or as a numpy scalar."""
    if isinstance(value, Tensor) and value.size == 1:
        value = value.read().item()
    elif isinstance(value, Inert) and value.origin.endswith("multiarray.scalar"):
        kind, data = value.args
        value = np.frombuffer(data, "<" + kind.args[0]).item() if kind.args[0] in _NUMPY_SCALARS else None
    return value if isinstance(value, int | float) and math.isfinite(value) else None


def whole_number(value: Any) -> int | None:
    found = number(value)
    return int(found) if found is not None and 0 <= found < 2**63 else None


def totals(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """Return the `parameters` and `weight_bytes` of Facts. Tied weights count once."""
    distinct = set(tensors.values())
    stored = sum(part.nbytes for tensor in distinct for part in tensor.parts)
    return {"parameters": sum(tensor.size for tensor in distinct), "weight_bytes": stored}


def listed(names: Iterable[str]) -> str:
    ordered = sorted(name if name.isprintable() else repr(name) for name in (n[:200] for n in names))
    return ", ".join(ordered[:5]) + (f" and {len(ordered) - 5} more" if len(ordered) > 5 else "")


def refuse_mismatch(what: object, missing: Iterable[str], extra: Iterable[str], wrong: Iterable[str]) -> None:
    faults = {"missing": listed(missing), "left over": listed(extra), "of the wrong shape": listed(wrong)}
    found = "; ".join(f"{fault}: {names}" for fault, names in faults.items() if names)
    if found:
        raise ModelError(
            f"{what} does not match its architecture. Tensors {found}. Check that the files belong "
            "together; a model with changed code needs `loader: model.py:function`."
        )


def check_shapes(path: Path, tensors: Mapping[str, Tensor], shapes: Mapping[str, tuple[int, ...]]) -> None:
    shared = tensors.keys() & shapes.keys()
    wrong = [f"{n} is {tensors[n].shape}, not {shapes[n]}" for n in shared if tensors[n].shape != shapes[n]]
    refuse_mismatch(path, shapes.keys() - shared, tensors.keys() - shared, wrong)
    integers = [name for name, tensor in tensors.items() if "float" not in tensor.dtype]
    if integers:
        raise ModelError(f"{path} stores {listed(integers)} as integers. Use the unquantised checkpoint.")
