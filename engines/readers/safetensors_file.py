"""List the tensors of a safetensors file. The library's own reader maps the file and lacks bfloat16."""

from pathlib import Path

from engines.errors import ModelError
from engines.readers.tensors import MAX_TENSORS, File, Tensor, packed
from engines.tokenizers.files import MAX_JSON_BYTES, OverLimit, parse_json, reading, refuse_pointer

_TYPES = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "I64": "int64",
    "I32": "int32",
    "I16": "int16",
    "I8": "int8",
    "U8": "uint8",
    "BOOL": "bool",
}


def load_safetensors(path: Path) -> dict[str, Tensor]:
    with reading(path):
        file = File.at(path)
        refuse_pointer(path, file.read(0, min(file.size, 32)).tobytes())
        length = int.from_bytes(file.read(0, 8).tobytes(), "little")
        if file.read(8, 1).tobytes() != b"{":
            raise ValueError("it does not start with a safetensors header")
        if length > MAX_JSON_BYTES:
            raise OverLimit(f"claims a header of over {MAX_JSON_BYTES >> 20} MB")
        entries = parse_json(file.read(8, length).tobytes())
        entries.pop("__metadata__", None)
        if len(entries) > MAX_TENSORS:
            raise OverLimit(f"has over {MAX_TENSORS:,} tensors")
        tensors = {}
        for name, entry in entries.items():
            if entry["dtype"] not in _TYPES:
                raise ModelError(
                    f"{path} stores {name!r} as {entry['dtype']!r}, which is not supported. "
                    "Use the unquantised checkpoint, or a GGUF."
                )
            start, end = entry["data_offsets"]
            tensors[name] = packed(file, 8 + length + start, tuple(entry["shape"]), _TYPES[entry["dtype"]])
            if start < 0 or tensors[name].nbytes != end - start:
                raise ValueError(f"the bytes of {name} do not match its shape")
        end = 8 + length
        for offset, count in sorted((tensor.offset, tensor.nbytes) for tensor in tensors.values()):
            if offset != end:
                raise ValueError("its tensors overlap, or have gaps between them")
            end += count
        file.require(end)
        if file.size > end:
            raise ValueError(f"{file.size - end:,} bytes are left over after its tensors")
        return tensors
