"""Quantised weights, shown as the ordinary tensors that they stand for. They are unpacked as they are read.

The arithmetic is that of the library that owns each format. It needs torch, so only workers read values here.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from engines.readers.tensors import NUMPY_TYPES, Tensor, packed

_SAMPLE_BYTES = 1024


@dataclass(frozen=True, kw_only=True)
class Packed(Tensor):
    """A tensor that is worked out from others. Its `shape`, `dtype` and `nbytes` are those of the result."""

    sources: tuple[Tensor, ...]
    first: int = 0  # of the whole tensor's rows

    @classmethod
    def of(cls, sources: list[Tensor], shape: tuple[int, ...], dtype: str, **settings: Any) -> Self:
        plain = packed(sources[0].file, sources[0].offset, shape, dtype)
        return cls(plain.file, plain.offset, shape, dtype, plain.nbytes, sources=tuple(sources), **settings)

    @property
    def parts(self) -> tuple[Tensor, ...]:
        return tuple(part for source in self.sources for part in source.parts)

    def rows(self, start: int, stop: int) -> Self:
        start, stop, _ = slice(start, stop).indices(self.shape[0])
        shape = (max(stop - start, 0), *self.shape[1:])
        nbytes = math.prod(shape) * NUMPY_TYPES[self.dtype].itemsize
        return replace(self, first=self.first + start, shape=shape, nbytes=nbytes)

    def sample(self) -> bytes:
        part = self.parts[0]
        return part.file.read(part.offset, min(part.nbytes, _SAMPLE_BYTES)).tobytes()

    def stored(self) -> NDArray[Any]:
        if not self.size:
            return np.empty(self.shape, NUMPY_TYPES[self.dtype])
        return self._unpack(self.first, self.first + self.shape[0])

    def _unpack(self, start: int, stop: int) -> NDArray[Any]:
        """Return these rows of the whole tensor, as `stored` does."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class FourBit(Packed):
    """bitsandbytes' NF4 or FP4: two codes in a byte, and a scale for each block of the flattened matrix.

    The sources are the codes, and then the pieces of its quantisation state.
    """

    state_names: tuple[str, ...]  # as bitsandbytes knows those pieces

    def codes(self) -> Any:
        """Read the codes as a column of bytes, whatever type they were saved as."""
        import torch

        source = self.sources[0]
        return torch.from_numpy(source.file.read(source.offset, source.nbytes)).view(-1, 1)

    def state(self) -> dict[str, Any]:
        """Read the quantisation state, in the form that bitsandbytes takes."""
        return {
            name: _in_torch(piece) for name, piece in zip(self.state_names, self.sources[1:], strict=True)
        }

    def _unpack(self, start: int, stop: int) -> NDArray[Any]:
        import torch
        from bitsandbytes import functional

        state = functional.QuantState.from_dict(self.state(), torch.device("cpu"))
        width, block = math.prod(self.shape[1:]), state.blocksize
        # Rows need not begin or end where blocks do, so whole blocks are unpacked and then cut.
        first_block, end_block = start * width // block, math.ceil(stop * width / block)
        scales = state.absmax
        if state.nested:  # double quantisation: the scales are stored in 8 bits themselves
            scales = functional.dequantize_blockwise(scales, state.state2) + state.offset

        source, skipped = self.sources[0], first_block * block // 2
        codes = np.zeros((end_block - first_block) * block // 2, np.uint8)
        count = min(len(codes), source.nbytes - skipped)  # the matrix's last block may be short
        codes[:count] = source.file.read(source.offset + skipped, count)
        blocks = functional.QuantState(
            scales[first_block:end_block].float().contiguous(),
            torch.Size([end_block - first_block, block]),
            state.code,
            block,
            state.quant_type,
            state.dtype,
        )
        values = functional.dequantize_4bit(torch.from_numpy(codes).view(-1, 1), blocks).reshape(-1)
        offset = start * width - first_block * block
        return _in_numpy(values[offset : offset + self.size].view(self.shape))


@dataclass(frozen=True, kw_only=True)
class EightBit(Packed):
    """bitsandbytes' LLM.int8. The sources are the integers, and each row's largest magnitude."""

    def _unpack(self, start: int, stop: int) -> NDArray[Any]:
        from bitsandbytes import functional

        integers, largest = (_in_torch(source.rows(start, stop)) for source in self.sources)
        return _in_numpy(functional.int8_vectorwise_dequant(integers, largest.float()))


@dataclass(frozen=True, kw_only=True)
class Mxfp4(Packed):
    """A layer's experts in MXFP4, as gpt-oss has them. The result is (experts, in, out).

    The sources are the codes, (experts, out, in / 32, 16), and an exponent for each 32, (experts, out, in / 32).
    """

    def _unpack(self, start: int, stop: int) -> NDArray[Any]:
        from transformers.integrations.mxfp4 import convert_moe_packed_tensors

        codes, exponents = (_in_torch(source.rows(start, stop)) for source in self.sources)
        return _in_numpy(convert_moe_packed_tensors(codes, exponents))


@dataclass(frozen=True, kw_only=True)
class Float8(Packed):
    """8-bit floats. The sources are those, and a grid of scales unless the values stand as they are."""

    block: tuple[int, ...] = ()  # along each axis, how many values share a scale

    def _unpack(self, start: int, stop: int) -> NDArray[Any]:
        import torch

        values = _in_torch(self.sources[0].rows(start, stop)).view(torch.float8_e4m3fn).float().numpy()
        if not self.block:
            return values
        whole = self.sources[0].shape
        grid = [math.ceil(length / step) for length, step in zip(whole, self.block, strict=True)]
        scales = self.sources[1].read().reshape(grid)[np.arange(start, stop) // self.block[0]]
        for axis in range(1, len(whole)):
            if grid[axis] > 1:
                scales = scales.take(np.arange(whole[axis]) // self.block[axis], axis)
        values *= scales
        return values


@dataclass(frozen=True, kw_only=True)
class StackedExperts(Packed):
    """Experts that were saved one by one, (out, in), as the one tensor that gpt-oss has: (experts, in, out)."""

    def _unpack(self, start: int, stop: int) -> NDArray[Any]:
        return np.ascontiguousarray(np.stack([expert.read().T for expert in self.sources[start:stop]]))


def _in_torch(tensor: Tensor) -> Any:
    import torch

    values = torch.from_numpy(tensor.stored())
    return values.view(torch.bfloat16) if tensor.dtype == "bfloat16" else values


def _in_numpy(values: Any) -> NDArray[Any]:
    import torch

    if values.dtype == torch.bfloat16:
        values = values.view(torch.uint16)
    return np.ascontiguousarray(values.numpy())
