"""Lay a LoRA adapter out as llama.cpp's own, for the base as we convert it. A stack of them becomes one."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from engines.convert import layout_of
from engines.convert.layout import GgufTensor, Layout, Rows
from engines.readers import lora
from engines.readers.checkpoint import Headers, Peft
from engines.readers.lora import Lora, TensorChange
from engines.readers.weight import Unsupported, Values, Weight

Placed = list[tuple[int, Rows, Lora]]  # each after the row at which it starts


def _obstacle(name: str, change: TensorChange) -> str | None:
    if change.saved:
        return f"a saved module or added tokens ({name})"
    if change.tokens:
        return "trained tokens"
    if change.added:
        return "a trained bias"
    return "DoRA" if change.lora and change.lora.magnitude else None


def adapter_layout(headers: Headers) -> Layout:
    """Lay an adapter out as a GGUF. Raise Unsupported if llama.cpp cannot apply it as it runs."""
    stack, whole = [], headers
    while whole.base:
        stack.append(whole)
        whole = whole.base
    base, model = layout_of(whole.architecture, whole.tensors), lora.model_of(whole)
    assert base is not None
    waiting: dict[Weight, list[Lora]] = {}
    for adapter in stack:
        assert isinstance(adapter.architecture, Peft)
        for name, change in lora.changes(adapter.architecture, adapter.tensors, model).items():
            is_table = name == model.embedding or (name == model.head and model.is_tied)
            obstacle = _obstacle(name, change)
            if is_table and not obstacle:
                obstacle = "a change to the embedding"
            if obstacle:
                raise Unsupported(f"llama.cpp cannot apply {obstacle} as it runs")
            assert change.lora is not None
            waiting.setdefault(model.tensors[name], []).append(change.lora)

    plan = Layout(base.architecture, {}, {})
    for name, part in base.tensors.items():
        if name == "position_embd.weight":
            continue
        placed: Placed = []
        start = 0
        for rows in part.sources:
            placed += [(start, rows, one) for one in waiting.pop(rows.weight, ())]
            start += rows.number
        if placed:
            rank = sum(one.a.shape[0] for *_, one in placed)
            plan.tensors[f"{name}.lora_a"] = GgufTensor((rank, part.shape[1]), partial(_a, placed))
            plan.tensors[f"{name}.lora_b"] = GgufTensor(
                (part.shape[0], rank), partial(_b, placed, part.shape[0])
            )
    if waiting:
        raise Unsupported("llama.cpp cannot apply an adapter to all the layers that this one changes")
    return plan


def _a(placed: Placed) -> Iterator[Values]:
    yield np.concatenate([one.a.read() for *_, one in placed])


def _b(placed: Placed, height: int) -> Iterator[Values]:
    """Yield the B matrix.

    Where q, k and v are one matrix, each has its own columns, and zeros in the others' rows.
    """
    columns = []
    for start, rows, one in placed:
        column = np.zeros((height, one.b.shape[1]), np.float32)
        columns.append(column)
        column[start : start + rows.number] = rows.reorder(one.b.read()) * np.float32(one.scale)
    yield np.concatenate(columns, axis=1)
