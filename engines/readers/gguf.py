"""GGUF files, whole or split. llama.cpp checks the tensors against the architecture as it loads them.

The header is parsed here because the gguf package maps a whole local file, and ours may come by byte range.
"""

import math
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from engines.errors import ModelError
from engines.io.files import MAX_BYTES, reading
from engines.readers.checkpoint import Gguf, GgufLora, Headers
from engines.readers.source import Source, listed
from engines.readers.tensors import MAX_TENSORS, File, Tensor
from engines.spec import Facts, ModelSpec
from engines.thought import has_switch

MAX_SETTINGS = 4096  # real models have under 100
MAX_ITEMS = 4_000_000  # in all its lists together; the largest real vocabularies need 1,400,000
MAX_KEPT = 100_000  # of those, in lists short enough to be kept
KEPT_ARRAY = 1024  # longer arrays, such as the vocabulary, are only measured
_STRING, _ARRAY = 8, 9
_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")
_PLAIN_TYPES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16", "I32": "int32"}


class ByteStream(Protocol):
    def read(self, count: int, /) -> bytes: ...


@dataclass(frozen=True)
class LongArray:
    length: int

    def __len__(self) -> int:
        return self.length


@dataclass(frozen=True)
class TensorInfo:
    name: str
    type: str  # "F16", "Q8_0"
    shape: tuple[int, ...]  # in numpy's order, the reverse of the file's
    offset: int  # from the start of the file
    nbytes: int


@dataclass(frozen=True)
class GgufHeader:
    metadata: dict[str, Any]
    tensors: tuple[TensorInfo, ...]
    data_offset: int
    file_size: int  # the least that a complete file has


class _Cursor:
    def __init__(self, stream: ByteStream, name: str) -> None:
        self._stream = stream
        self._name = name
        self._data = bytearray()
        self._items = self._kept = 0
        self.at = 0

    def corrupt(self, cause: str) -> ModelError:
        return ModelError(f"{self._name} is a corrupt GGUF: {cause}. Download or convert it again.")

    def fill(self, end: int) -> None:
        if end > MAX_BYTES:
            raise self.corrupt(f"its header claims over {MAX_BYTES >> 20} MB")
        while len(self._data) < end:
            more = self._stream.read(max(end - len(self._data), 2**20))
            if not more:
                raise ModelError(
                    f"{self._name} is truncated inside its header. "
                    "Wait until it is fully written, or copy it again."
                )
            self._data += more

    def take(self, count: int) -> bytearray:
        self.at += count
        self.fill(self.at)
        return self._data[self.at - count : self.at]

    def number(self, code: str) -> Any:
        return struct.unpack("<" + code, self.take(struct.calcsize(code)))[0]

    def count(self, code: str, limit: int, what: str) -> int:
        count = self.number(code)
        if count > limit:
            raise self.corrupt(f"it claims {count:,} {what}, and the limit is {limit:,}")
        return count

    def value(self, kind: int) -> Any:
        if kind in _SCALARS:
            return self.number(_SCALARS[kind])
        if kind == _STRING:
            return self.take(self.number("Q")).decode(errors="replace")
        if kind != _ARRAY:
            raise self.corrupt(f"a value has the unknown type {kind}")
        kind, length = self.number("I"), self.count("Q", MAX_ITEMS, "items in one list")
        self._items += length
        self._kept += length if length <= KEPT_ARRAY else 0
        if self._items > MAX_ITEMS or self._kept > MAX_KEPT:
            raise self.corrupt(f"it has over {MAX_ITEMS:,} list items, or over {MAX_KEPT:,} in short lists")
        if kind not in _SCALARS and kind != _STRING:
            raise self.corrupt(f"a list has items of type {kind}")
        if length <= KEPT_ARRAY:
            return [self.value(kind) for _ in range(length)]
        if kind == _STRING:
            self._skip_strings(length)
        else:
            self.at += length * struct.calcsize(_SCALARS[kind])
        self.fill(self.at)
        return LongArray(length)

    def _skip_strings(self, count: int) -> None:
        # Nearly all of the time goes here, hence the local names.
        at, data, unpack = self.at, self._data, struct.Struct("<Q").unpack_from
        for _ in range(count):
            try:
                at += 8 + unpack(data, at)[0]
            except (struct.error, OverflowError):
                self.fill(at + 8)
                at += 8 + unpack(data, at)[0]
        self.at = at


def parse_header(stream: ByteStream, name: str = "The file") -> GgufHeader:
    """Parse a GGUF's header from a stream at its start, a megabyte at a time. `name` goes into errors."""
    from gguf.constants import GGML_QUANT_SIZES, GGMLQuantizationType  # slow to import

    cursor = _Cursor(stream, name)
    if cursor.take(4) != b"GGUF":
        raise ModelError(f"{name} is not a GGUF: it does not start as one. Download or convert it again.")
    version = cursor.number("I")
    if version not in (2, 3):
        raise ModelError(f"{name} has GGUF version {version}; only 2 and 3 can be run. Convert it again.")
    tensor_count = cursor.count("Q", MAX_TENSORS, "tensors")
    metadata = {}
    for _ in range(cursor.count("Q", MAX_SETTINGS, "settings")):
        key = cursor.value(_STRING)
        metadata[key] = cursor.value(cursor.number("I"))

    entries = []
    for _ in range(tensor_count):
        tensor = cursor.value(_STRING)
        axes = cursor.count("I", 4, "axes in a tensor")
        shape = tuple(reversed([cursor.number("Q") for _ in range(axes)]))
        kind, offset = cursor.number("I"), cursor.number("Q")
        if kind not in GGML_QUANT_SIZES:
            raise ModelError(
                f"{name} stores {tensor!r} in the unknown type {kind}. Use another quantisation."
            )
        values, block_bytes = GGML_QUANT_SIZES[kind]
        if shape and shape[-1] % values:
            raise cursor.corrupt(f"the rows of {tensor!r} are not whole blocks")
        nbytes = math.prod(shape) // values * block_bytes
        entries.append((tensor, GGMLQuantizationType(kind).name, shape, offset, nbytes))

    if len({entry[0] for entry in entries}) < len(entries):
        raise cursor.corrupt("two tensors have one name")
    alignment = metadata.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment <= 0:
        raise cursor.corrupt(f"its alignment is {alignment!r}")
    start = -(-cursor.at // alignment) * alignment
    tensors = tuple(TensorInfo(n, kind, shape, start + at, size) for n, kind, shape, at, size in entries)
    end = start
    for info in sorted(tensors, key=lambda info: (info.offset, info.nbytes)):
        if info.offset < end or (info.offset - start) % alignment:
            raise cursor.corrupt(f"{info.name!r} overlaps another tensor, or is not aligned")
        end = info.offset + info.nbytes
    return GgufHeader(metadata, tensors, start, end if tensors else cursor.at)


def open_gguf(source: Source) -> Headers | None:
    if not source.start.startswith(b"GGUF") and not (source.start and source.path.suffix == ".gguf"):
        return None
    paths = [source.path]
    shard = _SHARD.fullmatch(source.path.name)
    if shard:
        numbers = range(1, max(int(shard[2]), 1) + 1)
        paths = [source.path.with_name(f"{shard[1]}-{n:05}-of-{shard[2]}.gguf") for n in numbers]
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
    if kind == "adapter" and metadata.get("adapter.type") == "lora" and tensors:
        return _adapter(source, metadata, tensors)
    if kind != "model" or metadata.get("general.architecture") in (None, "clip") or not tensors:
        raise ModelError(f"{source.path} is a GGUF, but holds no language model. Name the model's own file.")
    return Headers(gguf_facts(headers), Gguf(paths[0], metadata), tensors, tuple(paths))


def _adapter(source: Source, metadata: dict[str, Any], tensors: dict[str, Tensor]) -> Headers:
    """Return a LoRA adapter's headers, if it is a plain one.

    llama.cpp would pass over whatever it cannot apply, and so run another model than was trained.
    """
    path, size = source.path, sum(tensor.nbytes for tensor in tensors.values())
    others = [name for name in tensors if not name.endswith((".lora_a", ".lora_b"))]
    if others or "adapter.alora.invocation_tokens" in metadata:
        raise ModelError(
            f"{path} is more than a plain LoRA, and llama.cpp would leave out its "
            f"{listed(others) or 'invocation tokens'}. Name the PEFT folder that it was made from."
        )
    if source.spec.base is None:
        lacks = (
            f"{path} is a LoRA adapter in GGUF. Set `base` to the GGUF that it goes on, "
            "name the PEFT folder, or merge it with llama-export-lora."
        )
        facts = Facts("gguf-lora", weight_bytes=size)
        return Headers(facts, GgufLora(path, metadata, None), tensors, (path,), lacks=lacks)
    base = open_gguf(Source(ModelSpec(source.spec.base)))
    if base is None or not isinstance(base.architecture, Gguf):
        raise ModelError(f"{source.spec.base} is not a whole model in GGUF. Set `base` to the adapter's own.")
    facts = replace(
        base.facts, format="gguf-lora", weight_bytes=base.facts.weight_bytes + size, adapter_bytes=size
    )
    return Headers(facts, GgufLora(path, metadata, base), tensors, (path, *base.files))


def gguf_facts(headers: Sequence[GgufHeader]) -> Facts:
    """Gather a model's facts from every shard's header, in order."""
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
        thinking_switch=has_switch(str(metadata.get("tokenizer.chat_template"))) or None,
    )


READER = open_gguf
