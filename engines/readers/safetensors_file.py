"""List the tensors of a safetensors file. The library's own reader maps the file and lacks bfloat16."""

import json
from pathlib import Path

from engines.errors import ModelError
from engines.readers.tensors import File, Tensor, packed, refuse_pointer
from engines.tokenizers.files import MAX_BYTES, reading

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
        if length > MAX_BYTES:
            raise ValueError("it does not start with a safetensors header")
        entries = json.loads(file.read(8, length).tobytes())
        entries.pop("__metadata__", None)
        tensors = {}
        for name, entry in entries.items():
            if entry["dtype"] not in _TYPES:
                raise ModelError(
                    f"{path} stores {name} as {entry['dtype']}, which is not supported. "
                    "Use the unquantised checkpoint, or a GGUF."
                )
            start, end = entry["data_offsets"]
            tensors[name] = packed(file, 8 + length + start, tuple(entry["shape"]), _TYPES[entry["dtype"]])
            if start < 0 or tensors[name].nbytes != end - start:
                raise ValueError(f"the bytes of {name} do not match its shape")
        file.require(max((tensor.offset + tensor.nbytes for tensor in tensors.values()), default=0))
        return tensors
