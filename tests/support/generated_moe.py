"""A mixture of experts in Kimi's style, as GGUF files whose bytes are computed when asked for.

Its weights are noise: it exercises the mechanism, and its text means nothing.
"""

import bisect
import functools
import math
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gguf.constants import GGML_QUANT_SIZES, GGMLQuantizationType

Shape = tuple[int, ...]  # the fastest axis first, as in the file
_BLOCKS = 16_381  # in a pattern; a prime, so that no two experts start at the same place in it


@dataclass(frozen=True)
class Design:
    layers: int = 4  # the first is dense
    experts: int = 16
    active: int = 4
    width: int = 256
    expert_width: int = 256
    dense_width: int = 256
    heads: int = 2
    query_rank: int = 256
    key_rank: int = 256
    expert_type: str = "Q8_0"
    core_type: str = "Q8_0"
    shards: int = 1
    seed: int = 0


# Kimi K2's own dimensions, with a third of its layers and a small vocabulary.
KIMI_STYLE = Design(21, 384, 8, 7168, 2048, 18432, 64, 1536, 512, "Q2_K", "Q4_K", shards=4)
_TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁"]


def _tensors(d: Design) -> Iterator[tuple[str, Shape, str]]:
    core = d.core_type
    yield "token_embd.weight", (d.width, len(_TOKENS)), core
    yield "output_norm.weight", (d.width,), "ones"
    yield "output.weight", (d.width, len(_TOKENS)), core
    for layer in range(d.layers):
        found: dict[str, tuple[Shape, str]] = {
            "attn_norm": ((d.width,), "ones"),
            "attn_q_a_norm": ((d.query_rank,), "ones"),
            "attn_kv_a_norm": ((d.key_rank,), "ones"),
            "attn_q_a": ((d.width, d.query_rank), core),
            "attn_q_b": ((d.query_rank, d.heads * 192), core),
            "attn_kv_a_mqa": ((d.width, d.key_rank + 64), core),
            "attn_k_b": ((128, d.key_rank, d.heads), "Q8_0"),
            "attn_v_b": ((d.key_rank, 128, d.heads), core),
            "attn_output": ((d.heads * 128, d.width), core),
            "ffn_norm": ((d.width,), "ones"),
        }
        inner = d.expert_width if layer else d.dense_width
        for name, shape in {
            "down": (inner, d.width),
            "gate": (d.width, inner),
            "up": (d.width, inner),
        }.items():
            found[f"ffn_{name}_shexp" if layer else f"ffn_{name}"] = shape, core
            if layer:
                found[f"ffn_{name}_exps"] = (*shape, d.experts), d.expert_type
        if layer:
            found["ffn_gate_inp"] = (d.width, d.experts), "F32"
            yield f"blk.{layer}.exp_probs_b.bias", (d.experts,), "F32"
        yield from ((f"blk.{layer}.{name}.weight", *rest) for name, rest in found.items())


def _metadata(d: Design) -> dict[str, Any]:
    own = {
        "block_count": d.layers,
        "context_length": 512,
        "embedding_length": d.width,
        "feed_forward_length": d.dense_width,
        "vocab_size": len(_TOKENS),
        "leading_dense_block_count": 1,
        "attention.head_count": d.heads,
        "attention.head_count_kv": 1,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "attention.q_lora_rank": d.query_rank,
        "attention.kv_lora_rank": d.key_rank,
        "attention.key_length": d.key_rank + 64,
        "attention.value_length": d.key_rank,
        "attention.key_length_mla": 192,
        "attention.value_length_mla": 128,
        "rope.dimension_count": 64,
        "expert_count": d.experts,
        "expert_used_count": d.active,
        "expert_shared_count": 1,
        "expert_feed_forward_length": d.expert_width,
        "expert_gating_func": 2,  # a sigmoid
        "expert_weights_norm": True,
        "expert_weights_scale": 2.5,
    }
    return {"general.architecture": "deepseek2", **{f"deepseek2.{key}": own[key] for key in own}} | {
        "general.file_type": {"Q2_K": 10, "Q4_K": 15, "Q8_0": 7}[d.expert_type],
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": _TOKENS,
        "tokenizer.ggml.token_type": [np.int32(kind) for kind in [2, 3, 3, *[6] * 256, 1]],
    }


def _packed(value: Any) -> tuple[int, bytes]:
    """A value's GGUF type and its bytes."""
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    if isinstance(value, list):
        items = [_packed(item) for item in value]
        return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(data for _, data in items)
    kinds = {bool: (7, "<?"), int: (4, "<I"), float: (6, "<f"), np.int32: (5, "<i"), np.uint16: (2, "<H")}
    kind, code = kinds[type(value)]
    return kind, struct.pack(code, value)


@functools.cache
def _pattern(kind: str, spread: float, seed: int) -> tuple[memoryview, int]:
    """Valid blocks of a type, whose values have about this standard deviation; and a block's size."""
    random = np.random.default_rng(seed)
    if kind in ("ones", "F32"):
        values = random.normal(0, spread, 16 * _BLOCKS + 3) if kind == "F32" else np.ones(_BLOCKS)
        return memoryview(values.astype(np.float32).tobytes()), 4
    size = GGML_QUANT_SIZES[GGMLQuantizationType[kind]][1]
    blocks = random.integers(0, 256, (_BLOCKS, size), np.uint8)
    at, scales = {"Q8_0": (0, [1 / 74]), "Q4_K": (0, [1 / 250, 7.5 / 250]), "Q2_K": (80, [1 / 13, 1.5 / 13])}[
        kind
    ]
    blocks[:, at : at + 2 * len(scales)] = (spread * np.array(scales)).astype(np.float16).view(np.uint8)
    return memoryview(blocks.tobytes()), size


class Shard:
    def __init__(
        self, metadata: dict[str, Any], tensors: list[tuple[str, Shape, str]], design: Design
    ) -> None:
        header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata))
        for key, value in metadata.items():
            kind, data = _packed(value)
            header += _packed(key)[1] + struct.pack("<I", kind) + data
        starts, patterns = [0], []
        for name, shape, type_name in tensors:
            stored = GGMLQuantizationType["F32" if type_name == "ones" else type_name]
            values, size = GGML_QUANT_SIZES[stored]
            header += _packed(name)[1] + struct.pack(
                f"<I{len(shape)}QIQ", len(shape), *shape, stored, starts[-1]
            )
            starts.append(starts[-1] + -(-math.prod(shape) // values * size // 32) * 32)
            pattern, block = _pattern(type_name, design.width**-0.5, design.seed)
            patterns.append((pattern, zlib.crc32(name.encode()) * block))
        header = header.ljust(-(-len(header) // 32) * 32, b"\0")
        self._starts = [0, *(len(header) + start for start in starts)]
        self._patterns = [(memoryview(header), 0), *patterns]
        self.size = self._starts[-1]

    def chunks(self, offset: int, length: int) -> Iterator[memoryview]:
        end = offset + length
        while offset < end:
            index = bisect.bisect_right(self._starts, offset) - 1
            pattern, shift = self._patterns[index]
            at = (shift + offset - self._starts[index]) % len(pattern)
            chunk = pattern[at : at + min(end, self._starts[index + 1]) - offset]
            offset += len(chunk)
            yield chunk


def shards(design: Design, stem: str = "generated") -> dict[str, Shard]:
    """By file name. As in Kimi's own files, the first of several holds metadata and no tensor."""
    tensors, count = list(_tensors(design)), design.shards
    if count == 1:
        return {f"{stem}.gguf": Shard(_metadata(design), tensors, design)}
    each, found = -(-len(tensors) // (count - 1)), {}
    for index in range(count):
        split = {"no": np.uint16(index), "count": np.uint16(count), "tensors.count": np.int32(len(tensors))}
        metadata = ({} if index else _metadata(design)) | {f"split.{key}": split[key] for key in split}
        own = tensors[(index - 1) * each : index * each] if index else []
        found[f"{stem}-{index + 1:05}-of-{count:05}.gguf"] = Shard(metadata, own, design)
    return found


def write(design: Design, folder: Path) -> Path:
    """The first shard's path."""
    folder.mkdir(parents=True, exist_ok=True)
    files = shards(design)
    for name, shard in files.items():
        with (folder / name).open("wb") as file:
            file.writelines(shard.chunks(0, shard.size))
    return folder / next(iter(files))
