"""One text being scored: each token's log-probability, in windows that fit the context.

Whole distributions can be kept in a file, so that another model, at another time, can measure its KL from them.
"""

import hashlib
import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from engines.errors import ModelError, Overflow, PromptError
from engines.events import Candidate, Event, Score, Scored
from engines.generation import prompts
from engines.generation.readout import Rows
from engines.generation.sampling import FLOOR, NOT_FINITE
from engines.generation.slot import Slot
from engines.runtimes.base import Chunk, Logits
from engines.tokenizers.base import Tokenizer

LEAD_IN = 64  # ids of context that are read in one step
_HEADER_BYTES = 32


@lru_cache(maxsize=2)
def vocabulary_digest(tokenizer: Tokenizer) -> bytes:
    return hashlib.sha256(repr([tokenizer.piece(i) for i in range(tokenizer.size)]).encode()).digest()


def _header(tokenizer: Tokenizer, ids: Sequence[int]) -> bytes:
    """Return a kept file's header, which is equal only where rows mean the same: one vocabulary, and the same ids."""
    return hashlib.sha256(vocabulary_digest(tokenizer) + repr(list(ids)).encode()).digest()


def _append(path: Path, data: bytes) -> None:
    try:
        with path.open("ab") as file:
            file.write(data)
    except OSError as error:
        raise ModelError(f"The probabilities could not be kept for comparing: {error.strerror}.") from None


def _read(path: Path, offset: int, count: int) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        file.seek(offset)
        data = file.read(count)
        if len(data) == count:
            return data
    raise ModelError("The other model's probabilities are no longer there to compare with. Try again.")


def read_kept(path: Path, positions: int, at: int) -> Logits:
    """Read one of the distributions that a `Score` kept for so many positions."""
    size = (path.stat().st_size - _HEADER_BYTES) // positions if path.is_file() else 1
    return np.frombuffer(_read(path, _HEADER_BYTES + at * size, size), np.float32)


def divergence(first: Logits, second: Logits) -> float:
    """Compute KL(first ‖ second) in nats, from log-probabilities."""
    likely = np.exp(first, dtype=np.float64)
    held = likely > 0
    return max(0.0, float(likely[held] @ (first[held] - second[held])))


class Scoring:
    is_waiting = False
    draw = None

    def __init__(
        self, request: Score, tokenizer: Tokenizer, context: int, own_context: int | None = None
    ) -> None:
        self.request = request
        self._tokenizer = tokenizer
        self._context = context
        self._logprobs: list[float] = []
        self._alternatives: list[tuple[Candidate, ...]] = []
        self._divergences: list[float] = []
        self._distributions = bytearray()
        self._experts: list[tuple[tuple[int, ...], ...]] = []
        self._lead_in: list[int] = []  # ids that a new window reads again, for context only
        self.ids, self._start, cut = prompts.for_scoring(request, tokenizer, context)
        if request.cut:
            del self.ids[context:]
        count = min(request.filler, context - len(self.ids))
        if count > 0:
            filler = random.Random(0).choices(self.ids[self._start :], k=count)
            self.ids[self._start : self._start] = filler
            self._start += count
        # The last id predicts nothing, so it is run only for its experts.
        self._end = len(self.ids) if request.routes else len(self.ids) - 1
        if self._end < self._start:
            raise PromptError("There is nothing to score: the text must be at least two tokens long.")
        if request.strict and len(self.ids) - 1 > context:  # the last id is scored, but not run
            raise prompts.too_long(len(self.ids), context)
        if self._start > context:
            cut = replace(cut, start=True)
        self._notes = cut.notes(context, own_context) + prompts.notes_on_tools(request.after, tokenizer)
        self._needed_context = max(cut.needed_context, len(self.ids) if len(self.ids) - 1 > context else 0)
        self._next = self._start - 1  # the position of the next id to run
        self.longest = min(context, len(self.ids))  # that its slot may hold

        header = _header(tokenizer, self.ids) if request.keep or request.against else b""
        comparable = request.against and _read(request.against, 0, _HEADER_BYTES) == header
        self._against = request.against if comparable else None
        if request.keep:
            _append(request.keep, header)

    @property
    def wants_rows(self) -> bool:
        """Whether the next step needs more than one row of logits."""
        return not self._lead_in

    def begin(self, slot: Slot) -> list[Event]:
        self.slot = slot
        lead_in = prompts.tail(self.ids[: self._start], self._context, self._tokenizer)
        # The choices of one question share its prompt.
        slot.open(lead_in + self.ids[self._start :], slot.reusable(lead_in))
        self._lead_in = lead_in[len(slot.ids) : -1]
        return []

    def next_chunk(self) -> Chunk:
        slot, at = self.slot, self._next
        if len(slot.ids) == self._context:
            self._lead_in = prompts.tail(slot.ids, self._context // 2, self._tokenizer)
            slot.open(self._lead_in + self.ids[at:], 0)
        if self._lead_in:
            ids, self._lead_in = self._lead_in[:LEAD_IN], self._lead_in[LEAD_IN:]
            return slot.append(ids, rows=0)
        together = max(1, self._end - at - self.request.stepwise)
        rows = min(slot.readout.most_rows, self._context - len(slot.ids), together)
        return slot.append(self.ids[at : at + rows], rows)

    def absorb(self, logits: Rows) -> list[Event]:
        first = self._start + len(self._logprobs)
        targets = self.ids[first : first + len(logits)]
        if targets:
            self._measure(logits[: len(targets), : self._tokenizer.size], targets)
        if self.request.routes and len(logits):
            self._experts += self.slot.experts()
        self._next += len(logits)
        if self._next < self._end:
            return []
        pieces = tuple(map(self._tokenizer.piece, self.ids))
        divergences = tuple(self._divergences) if self._against else None
        measured = tuple(self._alternatives), divergences, tuple(self._experts)
        return [
            Scored(
                tuple(self.ids),
                tuple(self._logprobs),
                self._start,
                pieces,
                *measured,
                self._notes,
                self._needed_context,
                bytes(self._distributions),
            )
        ]

    def _measure(self, logits: Rows, targets: Sequence[int]) -> None:
        readout = self.slot.readout
        for pick in readout.score(logits, targets, self.request.alternatives):
            if not np.isfinite(pick.logprob):
                raise Overflow(NOT_FINITE)
            self._logprobs.append(pick.logprob)
            if self.request.alternatives:
                self._alternatives.append(pick.alternatives(self._tokenizer))
        # Whole distributions leave the device only if they are wanted.
        if self._against or self.request.keep or self.request.whole:
            for row in logits:
                self._compare(readout.to_host(readout.logprobs(row)))

    def _compare(self, logprobs: Logits) -> None:
        if self._against:
            offset = _HEADER_BYTES + len(self._divergences) * logprobs.nbytes
            theirs = np.frombuffer(_read(self._against, offset, logprobs.nbytes), np.float32)
            self._divergences.append(divergence(theirs, logprobs))
        if self.request.keep:
            _append(self.request.keep, logprobs.tobytes())
        if self.request.whole:
            self._distributions += np.maximum(logprobs, FLOOR).astype(np.float16).tobytes()
