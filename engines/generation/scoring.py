"""One text being scored: the log-probability of each token, in windows that overlap by half."""

import numpy as np

from engines.errors import ModelError, PromptError
from engines.events import Event, Score, Scored
from engines.generation import prompts
from engines.generation.sampling import NOT_FINITE, log_softmax
from engines.generation.slot import Slot
from engines.runtime import Chunk, Logits
from engines.tokenizer import Tokenizer

ROWS = 64  # of logits at a time, so that memory does not grow with the text


class Scoring:
    def __init__(self, request: Score, tokenizer: Tokenizer, context: int) -> None:
        self._tokenizer = tokenizer
        self._context = context
        self._logprobs: list[float] = []
        self._lead_in: list[int] = []  # ids that a new window reads again, for context only
        self.ids = prompts.encode_text(request.text, tokenizer)
        if len(self.ids) < 2:
            raise PromptError("There is nothing to score: the text must be at least two tokens long.")

    def begin(self, slot: Slot) -> list[Event]:
        slot.rewind(0)
        return []

    def next_chunk(self, slot: Slot) -> Chunk:
        done = len(self._logprobs)  # also the position of the next id to run
        if len(slot.ids) == self._context:
            self._lead_in = prompts.tail(slot.ids, self._context // 2, self._tokenizer)
            slot.rewind(0)
        if self._lead_in:
            ids, self._lead_in = self._lead_in[:ROWS], self._lead_in[ROWS:]
            return slot.append(ids, rows=0)
        rows = min(ROWS, self._context - len(slot.ids), len(self.ids) - 1 - done)
        return slot.append(self.ids[done : done + rows], rows)

    def absorb(self, logits: Logits) -> list[Event]:
        for row in logits:
            target = self.ids[len(self._logprobs) + 1]
            logprob = float(log_softmax(row[: self._tokenizer.size])[target])
            if not np.isfinite(logprob):
                raise ModelError(NOT_FINITE)
            self._logprobs.append(logprob)
        if len(self._logprobs) < len(self.ids) - 1:
            return []
        return [Scored(tuple(self.ids), tuple(self._logprobs))]
