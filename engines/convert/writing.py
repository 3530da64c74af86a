"""Write a layout as a GGUF, a few megabytes at a time."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from engines.convert.layout import GgufTensor, Layout
from engines.errors import Overflow
from engines.io import huge_pages
from engines.readers.weight import Values

_FLOAT16_MAX = 65504


def _type_of(name: str, part: GgufTensor, quantised: bool) -> Type:
    # Small tensors stay exact. llama.cpp requires that of most; for the router, rounding would change routes.
    if len(part.shape) == 1 or name.endswith(("position_embd.weight", "ffn_gate_inp.weight")):
        return Type.F32
    return Type.Q8_0 if quantised and part.shape[-1] % 32 == 0 else Type.F16


def _stored(name: str, values: Values, kind: Type) -> NDArray[Any]:
    if kind != Type.F32 and not -_FLOAT16_MAX <= values.min() <= values.max() <= _FLOAT16_MAX:
        raise Overflow(f"{name} has values that float16 cannot hold")
    return np.ascontiguousarray(gguf.quantize(values, kind))


def write_adapter(layout: Layout, path: Path) -> None:
    """Write an adapter's GGUF. Its scales are in its matrices already, which an alpha of 0 tells llama.cpp."""
    with closing(gguf.GGUFWriter(path, layout.architecture)) as writer:
        writer.add_type(gguf.GGUFType.ADAPTER)
        writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
        writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, 0)
        for name, part in layout.tensors.items():
            writer.add_tensor(name, _stored(name, np.concatenate(list(part.blocks())), Type.F16))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()


def write(layout: Layout, path: Path, *, quantised: bool, on_progress: Callable[[int, int], None]) -> None:
    kinds = {name: _type_of(name, part, quantised) for name, part in layout.tensors.items()}
    writer = gguf.GGUFWriter(path, layout.architecture)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0 if quantised else gguf.LlamaFileType.MOSTLY_F16)
    writer.add_tokenizer_model("none")
    for key, value in layout.settings.items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(f"{layout.architecture}.{key}", value, kind)
    sizes = {}
    for name, part in layout.tensors.items():
        sizes[name] = math.prod(gguf.quant_shape_to_byte_shape(part.shape, kinds[name]))
        writer.add_tensor_info(name, part.shape, np.dtype(np.float32), sizes[name], kinds[name])
    with closing(writer):
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()

    def pieces() -> Iterator[Any]:  # the writer itself would want each tensor whole
        done, total = 0, sum(sizes.values())
        yield bytes(-path.stat().st_size % writer.data_alignment)
        for name, part in layout.tensors.items():
            for block in part.blocks():
                stored = _stored(name, block, kinds[name])
                yield stored.data
                done += stored.nbytes
                on_progress(done, total)
            yield bytes(-sizes[name] % writer.data_alignment)

    with path.open("ab") as file:
        huge_pages.write(file, pieces())
        file.flush()
        os.fsync(file.fileno())
