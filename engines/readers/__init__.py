"""Turn a checkpoint's files into tensors, an architecture and a tokenizer, with no framework imported."""

import hashlib
from collections.abc import Callable

from engines.errors import ModelError
from engines.readers.checkpoint import Checkpoint, Headers, Peft
from engines.readers.gguf_model import open_gguf
from engines.readers.source import Source, listed
from engines.readers.transformers_folder import open_transformers
from engines.readers.vocabulary import tokenizer_facts, tokenizer_for
from engines.spec import Facts, ModelSpec
from engines.tokenizers.files import reading

__all__ = ["Checkpoint", "fingerprint", "inspect", "read"]

# Asked in this order. Each answers None for a format that is not its own.
READERS: tuple[Callable[[Source], Headers | None], ...] = (
    open_gguf,
    open_transformers,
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
    groups = [headers.tensors]
    if isinstance(headers.architecture, Peft):
        groups.append(headers.architecture.base_tensors)
    digest = hashlib.sha256()
    for tensors in groups:
        for name, tensor in sorted(tensors.items()):
            digest.update(f"{name} {tensor.dtype} {tensor.shape}\n".encode())
            for block in tensor.blocks():
                digest.update(block.stored().reshape(-1).data)
    return digest.hexdigest()


def _headers(source: Source) -> Headers:
    path = source.path
    if path.stat().st_size == 0 and path.is_file():
        raise ModelError(f"{path} is empty. Wait until it is written, or copy it again.")
    if source.start.startswith(b"version https://git-lfs"):
        raise ModelError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull`.")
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
