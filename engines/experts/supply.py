from dataclasses import dataclass

from engines.readers import Checkpoint
from engines.spec import ModelSpec


@dataclass(frozen=True)
class Supply:
    def checkpoint(self, spec: ModelSpec) -> Checkpoint:
        raise NotImplementedError

    def resident_bytes(self, spec: ModelSpec) -> int:
        raise NotImplementedError
