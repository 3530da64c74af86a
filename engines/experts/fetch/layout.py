"""Where a GGUF keeps each expert, and what else it holds. Only headers are read here."""

import math
import mmap
import re
from collections.abc import Sequence
from dataclasses import dataclass

from engines.errors import ModelError
from engines.readers.gguf import GgufHeader, TensorInfo

MATRICES = ("gate", "up", "gate_up", "down")
_EXPERTS = re.compile(rf"blk\.(\d+)\.ffn_(?:{'|'.join(MATRICES)})_exps\.weight")


def aligned(size: int, to: int) -> int:
    return -(-size // to) * to


@dataclass(frozen=True)
class Placed:
    shard: int
    tensor: TensorInfo


@dataclass(frozen=True)
class Matrix:
    """One tensor of a layer's experts. Expert e's slice starts at `offset + e * size` in its shard."""

    name: str
    shard: int
    offset: int
    size: int
    within: int  # where the slice sits in the expert's block


@dataclass(frozen=True)
class Layer:
    number: int  # in the model, whose first layers may be dense
    matrices: tuple[Matrix, ...]

    @property
    def expert_bytes(self) -> int:
        return sum(matrix.size for matrix in self.matrices)

    @property
    def used_bytes(self) -> int:
        """The bytes in use of a block, which holds one expert's slices side by side, in RAM and on disk alike."""
        return self.matrices[-1].within + self.matrices[-1].size

    @property
    def block_bytes(self) -> int:
        return aligned(self.used_bytes + 64, mmap.PAGESIZE)  # a wide load may read past the last row

    @property
    def disk_bytes(self) -> int:
        """What an expert's file takes: whole disk blocks, and its entry in the folder."""
        return aligned(self.used_bytes + 4, 4096) + 64


@dataclass(frozen=True)
class ExpertLayout:
    experts: int  # in each layer
    active: int
    layers: tuple[Layer, ...]
    core: tuple[Placed, ...]  # what every token needs: attention, embeddings, routers, shared experts
    routed: tuple[Placed, ...]

    @property
    def core_bytes(self) -> int:
        return sum(placed.tensor.nbytes for placed in self.core)

    @property
    def expert_bytes(self) -> int:
        return self.experts * sum(layer.expert_bytes for layer in self.layers)

    @property
    def block_bytes(self) -> int:
        """The RAM that holds every expert."""
        return self.experts * sum(layer.block_bytes for layer in self.layers)

    @property
    def token_bytes(self) -> int:
        """The experts that one token passes through."""
        return self.active * sum(layer.expert_bytes for layer in self.layers)

    @property
    def expert_parameters(self) -> int:
        return sum(math.prod(placed.tensor.shape) for placed in self.routed)


def layout_of(headers: Sequence[GgufHeader], name: str) -> ExpertLayout:
    metadata = headers[0].metadata
    prefix = metadata.get("general.architecture")
    experts, active = (metadata.get(f"{prefix}.expert_{key}", 0) for key in ("count", "used_count"))
    # Layers that only guess further tokens ahead are stored, but never run.
    running = metadata.get(f"{prefix}.block_count", 0) - metadata.get(f"{prefix}.nextn_predict_layers", 0)

    core, routed = [], []
    found: dict[int, list[Matrix]] = {}
    for shard, header in enumerate(headers):
        for tensor in header.tensors:
            match = _EXPERTS.fullmatch(tensor.name)
            if not match:
                core.append(Placed(shard, tensor))
                continue
            if len(tensor.shape) != 3 or tensor.shape[0] != experts or not tensor.nbytes:
                raise ModelError(f"{name} is a corrupt GGUF: {tensor.name} does not hold {experts} experts.")
            routed.append(Placed(shard, tensor))
            if int(match[1]) < running:
                before = found.setdefault(int(match[1]), [])
                within = aligned(before[-1].within + before[-1].size, 64) if before else 0
                before.append(Matrix(tensor.name, shard, tensor.offset, tensor.nbytes // experts, within))
    if not found or not active:
        raise ModelError(
            f"{name} is a dense model: it has no experts to fetch on demand. Drop `expert_cache`."
        )
    layers = tuple(Layer(number, tuple(found[number])) for number in sorted(found))
    most_active = max(active) if isinstance(active, list) else active
    return ExpertLayout(experts, most_active, layers, tuple(core), tuple(routed))
