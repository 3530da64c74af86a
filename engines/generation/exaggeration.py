"""Sample from what a model has learnt since another: `after + α (after − before)`, on log-probabilities.

This is model diff amplification (Aranguri and McGrath, Goodfire, 2025). The reply runs on the later model, and
the earlier one follows its text, in the same worker or another. Each waits for the other at every token.
"""

import math

from engines.errors import Overflow, PromptError
from engines.events import Chances, Event, Follow
from engines.generation import prompts
from engines.generation.readout import Rows
from engines.generation.sampling import NOT_FINITE
from engines.generation.scoring import vocabulary_digest
from engines.generation.slot import Slot, shared_length
from engines.runtimes.base import Chunk
from engines.tokenizers.base import Tokenizer


class Following:
    """The earlier model's side. It ends only when it is cancelled."""

    wants_rows = False
    draw = None

    def __init__(self, request: Follow, tokenizer: Tokenizer, context: int) -> None:
        if request.vocabulary != vocabulary_digest(tokenizer):
            raise PromptError("they have different tokenizers. Choose two checkpoints of one run.")
        self.request, self._tokenizer, self._context = request, tokenizer, context
        self.ids = prompts.tail(list(request.ids), context, tokenizer)
        self.is_waiting = False

    @property
    def longest(self) -> int:
        return len(self.ids)

    def begin(self, slot: Slot) -> list[Event]:
        self.slot = slot
        slot.open(self.ids, slot.reusable(self.ids))
        return []

    def feed(self, text: Follow) -> list[Event]:
        self.ids, self.is_waiting = prompts.tail(list(text.ids), self._context, self._tokenizer), False
        kept = shared_length(self.slot.ids, self.ids[:-1])
        if kept < len(self.slot.ids):
            self.slot.open(self.ids, kept)
        return []

    def next_chunk(self) -> Chunk:
        return self.slot.next_chunk(self.ids)

    def absorb(self, logits: Rows) -> list[Event]:
        if not len(logits):
            return []
        logprobs = self.slot.readout.logprobs(logits[0, : self._tokenizer.size])
        if math.isnan(logprobs[0]):  # one NaN among the logits spreads to all
            raise Overflow(NOT_FINITE)
        self.is_waiting = True
        return [Chances(logprobs)]
