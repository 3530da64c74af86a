"""GGUF files, whole or split. llama.cpp checks the tensors against the architecture when it loads them."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from engines.errors import ModelError
from engines.readers.checkpoint import Gguf, Headers
from engines.readers.gguf_header import GgufHeader, parse_header
from engines.readers.source import Source
from engines.readers.tensors import File, Tensor
from engines.spec import Facts
from engines.tokenizers.files import reading

_SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")
_PLAIN_TYPES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16", "I32": "int32"}


def shards_of(path: Path) -> list[Path]:
    match = _SHARD.fullmatch(path.name)
    if not match:
        return [path]
    numbers = range(1, max(int(match[2]), 1) + 1)
    return [path.with_name(f"{match[1]}-{n:05}-of-{match[2]}.gguf") for n in numbers]


def open_gguf(source: Source) -> Headers | None:
    if not source.start.startswith(b"GGUF") and not (source.start and source.path.suffix == ".gguf"):
        return None
    paths = shards_of(source.path)
    headers, tensors = [], {}
    for path in paths:
        if not path.is_file():
            raise ModelError(f"{path} is missing: this GGUF has {len(paths)} parts. Put them in one folder.")
        with reading(path), path.open("rb") as stream:
            file = File.at(path)
            headers.append(parse_header(stream, str(path)))
        file.require(headers[-1].file_size)
        for t in headers[-1].tensors:
            tensors[t.name] = Tensor(file, t.offset, t.shape, _PLAIN_TYPES.get(t.type, t.type), t.nbytes)

    metadata = headers[0].metadata
    parts = metadata.get("split.count") or 1
    if parts != len(paths) or metadata.get("split.tensors.count", len(tensors)) != len(tensors):
        raise ModelError(
            f"{source.path} belongs to a GGUF in {parts} parts that do not all match. "
            "Keep them together, under their names ending in -00001-of-0000N.gguf."
        )
    kind = metadata.get("general.type", "model")
    if kind != "model" or metadata.get("general.architecture") in (None, "clip") or not tensors:
        raise ModelError(f"{source.path} is a GGUF, but holds no language model. Name the model's own file.")
    return Headers(gguf_facts(headers), Gguf(paths[0], metadata), tensors, tuple(paths))


def has_vocabulary(architecture: Gguf) -> bool:
    return architecture.metadata.get("tokenizer.ggml.model", "none") not in ("none", "no_vocab")


def gguf_facts(headers: Sequence[GgufHeader]) -> Facts:
    """From every shard's header, in order."""
    metadata = headers[0].metadata
    tensors = {tensor.name: tensor for header in headers for tensor in header.tensors}

    def setting(key: str, default: Any = None) -> Any:
        value = metadata.get(f"{metadata.get('general.architecture')}.{key}", default)
        counts = value if isinstance(value, list) and key.startswith("attention.head_count") else [value]
        if value is not None and not all(type(count) is int and count >= 0 for count in counts):
            raise ModelError(f"The GGUF is corrupt: its {key} is not a count. Download or convert it again.")
        return value

    def per_layer(value: Any) -> list[int]:
        return value if isinstance(value, list) else [value] * min(layers or 0, len(tensors))

    layers = setting("block_count")
    heads = setting("attention.head_count", 0)
    head_width = setting("embedding_length", 0) // max([*per_layer(heads), 1])
    pair = setting("attention.key_length", head_width) + setting("attention.value_length", head_width)
    embedding = tensors.get("token_embd.weight")
    return Facts(
        "gguf",
        parameters=sum(math.prod(tensor.shape) for tensor in tensors.values()),
        weight_bytes=sum(tensor.nbytes for tensor in tensors.values()),
        layers=layers,
        vocab_size=embedding.shape[0] if embedding and embedding.shape else setting("vocab_size"),
        context=setting("context_length"),
        kv_values_per_token=sum(per_layer(setting("attention.head_count_kv", heads))) * pair,
        experts=setting("expert_count", 0),
        active_experts=setting("expert_used_count", 0),
        kind="chat" if metadata.get("tokenizer.chat_template") else None,
    )


READER = open_gguf
