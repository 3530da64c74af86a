"""Turn a checkpoint's files into tensors, an architecture and a tokenizer, with no framework imported."""

import hashlib
from collections.abc import Callable

from engines.errors import ModelError
from engines.readers.build_nanogpt import open_build_nanogpt
from engines.readers.checkpoint import Checkpoint, Headers, Peft
from engines.readers.custom import open_custom
from engines.readers.gguf_model import open_gguf
from engines.readers.llmc import open_llmc
from engines.readers.nanochat import open_nanochat
from engines.readers.nanogpt import open_nanogpt
from engines.readers.peft_adapter import open_peft
from engines.readers.small_finest_web import open_small_finest_web
from engines.readers.source import Source, listed
from engines.readers.tensors import File, Tensor, packed, refuse_pointer
from engines.readers.transformers_folder import open_transformers
from engines.readers.vocabulary import tokenizer_facts, tokenizer_for
from engines.spec import Facts, ModelSpec
from engines.tokenizers.files import reading

__all__ = ["Checkpoint", "fingerprint", "inspect", "read"]

# Asked in this order. Each answers None for a format that is not its own.
READERS: tuple[Callable[[Source], Headers | None], ...] = (
    open_custom,
    open_gguf,
    open_peft,
    open_transformers,
    open_llmc,
    open_nanochat,
    open_small_finest_web,
    open_build_nanogpt,
    open_nanogpt,
)


def inspect(spec: ModelSpec) -> Facts:
    """What the headers say. It needs no tokenizer, base model or head count yet."""
    with reading(spec.path):
        source = Source(spec)
        return tokenizer_facts(source, _headers(source))


def read(spec: ModelSpec) -> Checkpoint:
    """Everything that a runtime needs. The tensors' values stay on disk until they are asked for."""
    with reading(spec.path):
        source = Source(spec)
        headers = _headers(source)
        if headers.lacks:
            raise ModelError(headers.lacks)
        tokenizer, notes = tokenizer_for(source, headers)
        facts = tokenizer_facts(source, headers)
    return Checkpoint(
        facts, headers.architecture, headers.tensors, tokenizer, headers.files, headers.notes + notes
    )


def fingerprint(spec: ModelSpec) -> str:
    """A hash of every weight, with its name, type and shape, and of nothing else that the files hold."""
    with reading(spec.path):
        headers = _headers(Source(spec))
        tensors = dict(headers.tensors)
        if isinstance(headers.architecture, Peft):
            if headers.lacks:
                raise ModelError(headers.lacks)
            tensors |= headers.architecture.base_tensors
        if not tensors:  # a format that only the owner's loader knows
            files = [File.at(path) for path in headers.files]
            tensors = {str(n): packed(file, 0, (file.size,), "uint8") for n, file in enumerate(files)}
    hashes = {tensor: _hash(tensor) for tensor in dict.fromkeys(tensors.values())}
    named = {name: hashes[tensor] for name, tensor in tensors.items()}
    # A tied head may be saved as a second name, as a copy, or not at all.
    if list(named.values()).count(named.get("lm_head.weight", "")) > 1:
        del named["lm_head.weight"]
    return hashlib.sha256(repr(sorted(named.items())).encode()).hexdigest()


def _hash(tensor: Tensor) -> str:
    digest = hashlib.sha256(f"{tensor.dtype} {tensor.shape}".encode())
    for block in tensor.blocks():
        digest.update(block.stored().reshape(-1).data)
    return digest.hexdigest()


def _headers(source: Source) -> Headers:
    path = source.path
    if path.stat().st_size == 0 and path.is_file():
        raise ModelError(f"{path} is empty. Wait until it is written, or copy it again.")
    refuse_pointer(path, source.start)
    for reader in READERS:
        if headers := reader(source):
            return headers
    if path.is_dir():
        raise ModelError(
            f"{path} is not a checkpoint: it has no transformers config.json. Name a weights file."
        )
    if source.weights:
        raise ModelError(
            f"{path} holds tensors in no known layout ({listed(source.weights)}). Put its config.json "
            "beside it, or run it with your own code: `loader: model.py:function`."
        )
    raise ModelError(f"{path} is not a checkpoint: it holds no model's weights. Name the weights file.")
