"""What a checkpoint's tensors have in common with those that are worked out from them."""

from collections.abc import Iterator, Mapping
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float32]


class Unsupported(Exception):
    """Why our own code would not compute what this checkpoint means. torch then runs it, or says what is wrong."""


class Weight(Protocol):
    """A checkpoint's tensor, or one that is worked out as it is read."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> str: ...

    @property
    def is_read_whole(self) -> bool: ...

    def rows(self, start: int, stop: int) -> "Weight": ...

    def blocks(self) -> Iterator["Weight"]: ...

    def read(self) -> Values: ...


Weights = Mapping[str, Weight]
