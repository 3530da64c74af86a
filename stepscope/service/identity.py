"""What a checkpoint is, whatever it is called and wherever it lies, so that stored results are never another's."""

import hashlib
from dataclasses import replace

from engines import readers
from engines.readers.checkpoint import Custom, Gguf, Peft
from engines.spec import ModelSpec
from engines.tokenizer import Tokenizer
from engines.tokenizers.files import reading
from stepscope.catalog.facts import PASSED_ON
from stepscope.catalog.schema import Entry
from stepscope.service.service import Service

_PROBE = "Don't  stop:\n\t1234.5 naïve 日本語 CamelCase_words!"  # shows how a tokenizer splits and merges


def _spec(service: Service, entry: Entry) -> ModelSpec | None:
    """None where the weights cannot be read through: on another server, or fetched an expert at a time."""
    return None if entry.remote or entry.expert_cache else service.catalog.local_spec(entry)


def weights_of(service: Service, entry: Entry) -> str | None:
    spec = _spec(service, entry)
    return service.catalog.fingerprint(spec) if spec else None


def identity_of(service: Service, entry: Entry) -> str | None:
    """The weights, and all else that decides what they write. None if there is no telling."""
    spec = _spec(service, entry)
    if spec is None:
        return service.catalog.key(entry) + f"{entry.kind} {entry.template}" if entry.expert_cache else None
    checkpoint = readers.read(spec)
    architecture: object = checkpoint.architecture
    if isinstance(architecture, Custom):
        with reading(architecture.file):
            architecture = architecture.file.read_bytes(), architecture.function
    elif isinstance(architecture, Gguf):
        architecture = architecture.metadata
    elif isinstance(architecture, Peft):
        architecture = replace(architecture, base_tensors={})
    parts = (
        service.catalog.fingerprint(spec),
        architecture,
        checkpoint.tokenizer and _vocabulary(checkpoint.tokenizer),
        [getattr(entry, name) for name in ("kind", "template", *PASSED_ON) if name != "loader"],
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _vocabulary(tokenizer: Tokenizer) -> object:
    pieces = [tokenizer.piece(token_id) for token_id in range(tokenizer.size)]
    return (
        pieces,
        tokenizer.leading,
        sorted(tokenizer.end_ids),
        tokenizer.chat_template,
        tokenizer.encode(_PROBE),
    )
