"""One text being scored: the log-probability of each token, in windows that overlap by half."""

import numpy as np

from engines.errors import Overflow, PromptError
from engines.events import Candidate, Event, Score, Scored
from engines.generation import distributions, prompts
from engines.generation.sampling import NOT_FINITE, likeliest, log_softmax
from engines.generation.slot import Slot
from engines.runtime import Chunk, Logits
from engines.tokenizer import Tokenizer

ROWS = 64  # of logits at a time, so that memory does not grow with the text


class Scoring:
    def __init__(self, request: Score, tokenizer: Tokenizer, context: int) -> None:
        self.request = request
        self._tokenizer = tokenizer
        self._context = context
        self._logprobs: list[float] = []
        self._alternatives: list[tuple[Candidate, ...]] = []
        self._divergences: list[float] = []
        self._experts: list[tuple[tuple[int, ...], ...]] = []
        self._lead_in: list[int] = []  # ids that a new window reads again, for context only
        self.ids, self._start = prompts.for_scoring(request, tokenizer, context)
        if len(self.ids) <= self._start:
            raise PromptError("There is nothing to score: the text must be at least two tokens long.")
        if request.strict and len(self.ids) - 1 > context:  # the last id is scored, but not run
            raise prompts.too_long(len(self.ids), context)

        header = distributions.header(tokenizer, self.ids) if request.keep or request.against else b""
        reference = distributions.Reference(request.against, header) if request.against else None
        self._reference = reference if reference and reference.comparable else None
        if request.keep:
            distributions.append(request.keep, header)

    def begin(self, slot: Slot) -> list[Event]:
        self._slot = slot
        lead_in = prompts.tail(self.ids[: self._start], self._context, self._tokenizer)
        slot.rewind(slot.reusable(lead_in))  # the choices of one question share its prompt
        self._lead_in = lead_in[len(slot.ids) : -1]
        return []

    def next_chunk(self, slot: Slot) -> Chunk:
        at = self._start - 1 + len(self._logprobs)  # the position of the next id to run
        if len(slot.ids) == self._context:
            self._lead_in = prompts.tail(slot.ids, self._context // 2, self._tokenizer)
            slot.rewind(0)
        if self._lead_in:
            ids, self._lead_in = self._lead_in[:ROWS], self._lead_in[ROWS:]
            return slot.append(ids, rows=0)
        rows = min(ROWS, self._context - len(slot.ids), len(self.ids) - 1 - at)
        return slot.append(self.ids[at : at + rows], rows)

    def absorb(self, logits: Logits) -> list[Event]:
        for row in logits:
            self._measure(log_softmax(row[: self._tokenizer.size]))
        if self.request.routes and len(logits):
            self._experts += self._slot.experts()
        if self._start + len(self._logprobs) < len(self.ids):
            return []
        pieces = tuple(map(self._tokenizer.piece, self.ids))
        divergences = tuple(self._divergences) if self._reference else None
        measured = tuple(self._alternatives), divergences, tuple(self._experts)
        return [Scored(tuple(self.ids), tuple(self._logprobs), self._start, pieces, *measured)]

    def _measure(self, logprobs: Logits) -> None:
        logprob = float(logprobs[self.ids[self._start + len(self._logprobs)]])
        if not np.isfinite(logprob):
            raise Overflow(NOT_FINITE)
        self._logprobs.append(logprob)
        if self.request.alternatives:
            self._alternatives.append(likeliest(logprobs, self.request.alternatives, self._tokenizer))
        if self._reference:
            self._divergences.append(self._reference.divergence(logprobs, self.request.reverse))
        if self.request.keep:
            distributions.append(self.request.keep, logprobs.tobytes())
