"""Whole next-token distributions, kept in a file so that another model, in another process and perhaps
later, can measure its distance from them. One row is in memory at a time."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from engines.errors import ModelError
from engines.runtime import Logits
from engines.tokenizer import Tokenizer


@lru_cache(maxsize=1)
def _vocabulary_digest(tokenizer: Tokenizer) -> bytes:
    return hashlib.sha256(repr([tokenizer.piece(i) for i in range(tokenizer.size)]).encode()).digest()


def header(tokenizer: Tokenizer, ids: Sequence[int]) -> bytes:
    """Equal only where rows mean the same: one vocabulary, after the same ids."""
    return hashlib.sha256(_vocabulary_digest(tokenizer) + repr(list(ids)).encode()).digest()


def append(path: Path, data: bytes) -> None:
    try:
        with path.open("ab") as file:
            file.write(data)
    except OSError as error:
        raise ModelError(f"The probabilities could not be kept for comparing: {error.strerror}.") from None


class Reference:
    def __init__(self, path: Path, expected: bytes) -> None:
        self._path = path
        self._offset = 0
        self.comparable = self._read(len(expected)) == expected

    def divergence(self, logprobs: Logits, reverse: bool) -> float:
        """KL(the reference's next row ‖ this row) in nats, or the other way round."""
        reference = np.frombuffer(self._read(logprobs.nbytes), np.float32)
        if reverse:
            reference, logprobs = logprobs, reference
        likely = np.exp(reference, dtype=np.float64)
        held = likely > 0
        return max(0.0, float(likely[held] @ (reference[held] - logprobs[held])))

    def _read(self, count: int) -> bytes:
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                data = file.read(count)
        except OSError:
            data = b""
        if len(data) < count:
            raise ModelError(
                "The other model's probabilities are no longer there to compare with. Try again."
            )
        self._offset += count
        return data
