"""Turn a checkpoint's files into tensors, an architecture and a tokenizer, with no framework imported."""

import hashlib
import importlib
import pkgutil
from collections.abc import Callable
from functools import cache

from engines.errors import ModelError
from engines.io.files import reading, refuse_pointer
from engines.readers import foreign
from engines.readers.blending import at_strength
from engines.readers.checkpoint import Checkpoint, Custom, Headers, Transformers
from engines.readers.language_model import has_transformers_names
from engines.readers.source import Source, listed
from engines.readers.tensors import File, Tensor, packed
from engines.readers.vocabulary import Tokenizers, tokenizer_facts, tokenizer_for
from engines.spec import ADAPTERS, Facts, ModelSpec
from engines.strength import Strength

UNTRAINED = "Untrained: its weights are random numbers, so what it writes means nothing."

Hashes = dict[str, str]  # by tensor

# The owner's word and a folder's settings outrank tensors' names; nanoGPT takes whatever is left with its own.
_ORDER = {"own_code": -4, "gguf": -3, "peft_adapter": -2, "transformers_folder": -1, "nanogpt": 1}


@cache
def _readers() -> list[Callable[[Source], Headers | None]]:
    """Return the `READER` of each module here that has one. It answers None for a format that is not its own."""
    order = {module.name: 0 for module in pkgutil.iter_modules(__path__)} | _ORDER
    modules = [importlib.import_module(f"{__name__}.{name}") for name in sorted(order, key=order.__getitem__)]
    return [module.READER for module in modules if hasattr(module, "READER")]


def headers(spec: ModelSpec) -> Headers:
    """Return the architecture and the tensors, with no tokenizer loaded."""
    with reading(spec.path):
        return _headers(Source(spec))


def inspect(spec: ModelSpec) -> Facts:
    """Return what the headers say. It needs no tokenizer, base model or head count yet."""
    with reading(spec.path):
        source = Source(spec)
        return tokenizer_facts(source, _headers(source))


def read(spec: ModelSpec, tokenizers: Tokenizers | None = None) -> Checkpoint:
    """Return everything that a runtime needs. The tensors' values stay on disk until they are asked for."""
    with reading(spec.path):
        source = Source(spec)
        found = _headers(source)
        if found.lacks:
            raise ModelError(found.lacks)
        tokenizer, notes = tokenizer_for(source, found, tokenizers)
        facts = tokenizer_facts(source, found)
    notes = found.notes + notes
    if spec.init:
        notes = (UNTRAINED, *notes)
    return Checkpoint(facts, found.architecture, found.tensors, tokenizer, found.files, notes)


def fingerprint(spec: ModelSpec) -> str:
    """Return a hash of every weight, with its name, type and shape, and of nothing else that the files hold."""
    return fingerprint_of(tensor_hashes(spec))


def tensor_hashes(spec: ModelSpec, of_base: Callable[[ModelSpec], Hashes] | None = None) -> Hashes:
    """Hash each tensor. An adapter's hashes include its base's, which `of_base` may remember."""
    found = headers(spec)
    tensors, below = dict(found.tensors), {}
    if found.facts.format in ADAPTERS:
        if found.lacks:
            raise ModelError(found.lacks)
        below = (of_base or tensor_hashes)(spec.of_base())
    if not tensors:  # a format that only the owner's loader knows, or weights that are drawn at load
        with reading(spec.path):
            files = [File.at(path) for path in found.files]
            tensors = {str(n): packed(file, 0, (file.size,), "uint8") for n, file in enumerate(files)}
    hashes = {tensor: hash_of(tensor) for tensor in dict.fromkeys(tensors.values())}
    level = "+" * len(spec.deeper)  # stacked adapters have the same names
    return {level + name: hashes[tensor] for name, tensor in tensors.items()} | below


def fingerprint_of(hashes: Hashes) -> str:
    named = dict(hashes)
    # A tied head may be saved as a second name, as a copy, or not at all.
    if list(named.values()).count(named.get("lm_head.weight", "")) > 1:
        del named["lm_head.weight"]
    return hashlib.sha256(repr(sorted(named.items())).encode()).hexdigest()


def hash_of(tensor: Tensor) -> str:
    """Hash a tensor as the files hold it, so that a packed one need not be unpacked."""
    digest = hashlib.sha256(f"{tensor.dtype} {tensor.shape}".encode())
    for part in tensor.parts:
        for block in part.blocks():
            digest.update(block.stored().reshape(-1).data)
    return digest.hexdigest()


def _headers(source: Source) -> Headers:
    spec, trained = source.spec, _as_saved(source)
    if not spec.strength or trained.lacks:
        return trained
    start = headers(spec.of_start()) if spec.start else None
    return at_strength(source.path, trained, start, Strength.parse(spec.strength))


def _as_saved(source: Source) -> Headers:
    path = source.path
    if path.stat().st_size == 0 and path.is_file():
        raise ModelError(f"{path} is empty. Wait until it is written, or copy it again.")
    refuse_pointer(path, source.start)
    for reader in _readers():
        found = reader(source)
        if found:
            if source.spec.init and not isinstance(found.architecture, Transformers | Custom):
                raise ModelError(
                    f"`init: random` needs a config.json or a `loader`, unlike {path}. Remove it."
                )
            return found
    if path.is_dir():
        raise ModelError(
            f"{path} is not a checkpoint: it has no transformers config.json. Name a weights file."
        )
    if source.weights:
        foreign.refuse_layout(path, source.weights)
        cure = "Run it with your own code: `loader: model.py:function`."
        if has_transformers_names(source.weights):
            raise ModelError(
                f"{path} has the tensors of a transformers model, but no config.json with a model_type. "
                "Put its config.json beside it."
            )
        raise ModelError(f"{path} holds tensors in no known layout ({listed(source.weights)}). {cure}")
    raise ModelError(f"{path} is not a checkpoint: it holds no model's weights. Name the weights file.")
