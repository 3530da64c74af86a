"""llm.c's model_NNNNNNNN.bin: 256 integers, then raw tensors grouped by kind and not by layer."""

import re
from collections.abc import Iterator

from engines.errors import ModelError
from engines.io.files import OverLimit
from engines.readers.checkpoint import Headers
from engines.readers.gpt2_family import BIASED, block_shapes, gpt2_headers
from engines.readers.source import MAX_LAYERS, Source
from engines.readers.tensors import File, Tensor, packed

_MAGIC = 20240326
_OTHER_FILES = {
    20240327: "debugging state",
    20240328: "tokenizer",
    20240520: "training data",
    20240527: "optimizer state",
    20240803: "Llama 3 export",
}
_TYPES = {3: "float32", 5: "bfloat16"}
_HEADER_BYTES = 1024


def open_llmc(source: Source) -> Headers | None:
    path, magic = source.path, int.from_bytes(source.start[:4], "little")
    if magic in _OTHER_FILES:
        raise ModelError(f"{path} is llm.c's {_OTHER_FILES[magic]}, not a GPT-2. Name a model_*.bin file.")
    if magic != _MAGIC:
        return None
    file = File.at(path)
    version, context, vocabulary, layers, heads, width, padded = file.read(4, 28).view("<i4").tolist()
    if version not in _TYPES:
        raise ModelError(f"{path} has llm.c's version {version}, not 3 or 5. Export it with a recent llm.c.")
    if layers > MAX_LAYERS:
        raise OverLimit(f"claims over {MAX_LAYERS:,} layers")
    if min(context, vocabulary, layers, heads, width) <= 0 or padded < vocabulary:
        raise ValueError("its header has impossible sizes")

    tensors: dict[str, Tensor] = {}
    end = _HEADER_BYTES
    for name, shape in _layout(layers, width, context, padded):
        tensors[name] = packed(file, end, shape, _TYPES[version])
        end += tensors[name].nbytes
    file.require(end)
    if file.size > end:
        raise ModelError(f"{path} has {file.size - end:,} bytes left over after its tensors. Copy it again.")
    tensors["wte.weight"] = tensors["lm_head.weight"] = tensors["wte.weight"].rows(0, vocabulary)
    named = re.fullmatch(r"model_(\d+)", path.stem)
    step = int(named[1]) if named else None
    return gpt2_headers(source, "llmc", tensors, {"n_head": heads}, gelu="tanh", biased=BIASED, step=step)


def _layout(layers: int, width: int, context: int, rows: int) -> Iterator[tuple[str, tuple[int, ...]]]:
    yield "wte.weight", (rows, width)
    yield "wpe.weight", (context, width)
    for part, shape in block_shapes(width).items():
        yield from ((f"h.{n}.{part}.weight", shape) for n in range(layers))
        yield from ((f"h.{n}.{part}.bias", shape[:1]) for n in range(layers))
    yield "ln_f.weight", (width,)
    yield "ln_f.bias", (width,)


READER = open_llmc
