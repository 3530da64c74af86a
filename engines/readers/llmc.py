"""llm.c's model_NNNNNNNN.bin: 256 integers, then raw tensors grouped by kind and not by layer."""

import re

from engines.errors import ModelError
from engines.io.files import OverLimit
from engines.readers.checkpoint import Headers
from engines.readers.gpt2_family import BIASED, gpt2_headers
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
    step = re.fullmatch(r"model_(\d+)", path.stem)
    return gpt2_headers(
        source,
        "llmc",
        tensors,
        {"n_head": heads},
        gelu="tanh",
        biased=BIASED,
        step=int(step[1]) if step else None,
    )


def _layout(layers: int, width: int, context: int, rows: int) -> list[tuple[str, tuple[int, ...]]]:
    layout: list[tuple[str, tuple[int, ...]]] = [
        ("wte.weight", (rows, width)),
        ("wpe.weight", (context, width)),
    ]
    for part, shape in (
        ("ln_1", (width,)),
        ("attn.c_attn", (3 * width, width)),
        ("attn.c_proj", (width, width)),
        ("ln_2", (width,)),
        ("mlp.c_fc", (4 * width, width)),
        ("mlp.c_proj", (width, 4 * width)),
    ):
        layout += [(f"h.{n}.{part}.weight", shape) for n in range(layers)]
        layout += [(f"h.{n}.{part}.bias", shape[:1]) for n in range(layers)]
    return [*layout, ("ln_f.weight", (width,)), ("ln_f.bias", (width,))]


READER = open_llmc
