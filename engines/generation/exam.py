"""One item of an evaluation, in one batch slot: its answers are scored, and then its greedy reply is written.

Scoring the expected answer shows the likeliest token at each of its positions. For as long as those are the
answer's own, they are also the greedy reply, which therefore need not be decoded a token at a time.
"""

from dataclasses import replace

from engines.events import Done, Event, Exam, Scored, Token
from engines.generation.readout import Draw, Pick, Rows
from engines.generation.reply import Decoding
from engines.generation.scoring import Scoring
from engines.generation.slot import Slot
from engines.runtimes.base import Chunk
from engines.tokenizers.base import Tokenizer


class Examination:
    is_waiting = False

    def __init__(
        self, request: Exam, tokenizer: Tokenizer, context: int, own_context: int | None = None
    ) -> None:
        self.request = request
        self._context = context
        scores = [replace(one, alternatives=2) if request.reply else one for one in request.scores]
        self._parts: list[Scoring | Decoding] = [
            Scoring(score, tokenizer, context, own_context) for score in scores
        ]
        if request.reply:
            reply = Decoding(request.reply, tokenizer, context, own_context)
            reply.wants_margin = True
            self._parts.append(reply)
        self._scores: list[Scored] = []
        self.is_reading_prompt = True
        self._margin: float | None = None
        self.ids = list(self._parts[0].ids)
        self.longest = max(part.longest for part in self._parts)

    @property
    def wants_rows(self) -> bool:
        return self._parts[0].wants_rows

    def begin(self, slot: Slot) -> list[Event]:
        self.slot = slot
        return self._parts[0].begin(slot)

    def next_chunk(self) -> Chunk:
        return self._parts[0].next_chunk()

    @property
    def draw(self) -> Draw | None:
        return self._parts[0].draw

    def take(self, pick: Pick) -> list[Event]:
        reply = self._parts[0]
        assert isinstance(reply, Decoding)
        self._note_margin(pick.margin)
        return self._ending(reply, reply.take(pick))

    def absorb(self, logits: Rows) -> list[Event]:
        part = self._parts[0]
        if len(logits):
            self.is_reading_prompt = False
        events = part.absorb(logits)
        if not events:
            return []
        assert isinstance(events[0], Scored)
        self._scores.append(events[0])
        self._parts.pop(0)
        if not self._parts:
            return [self._with_results(Done("stop"))]
        following = self._parts[0]
        drafted = self._draft(following, self._scores[-1]) if isinstance(following, Decoding) else []
        return [*following.begin(self.slot), *drafted]

    def _draft(self, reply: Decoding, scored: Scored) -> list[Event]:
        """Write the reply as far as the scored answer tells it, which is one token past where the two part."""
        events: list[Event] = []
        if tuple(reply.ids) != scored.token_ids[: scored.start] or len(scored.token_ids) > self._context:
            return events
        for own, (best, *others) in zip(scored.token_ids[scored.start :], scored.alternatives, strict=True):
            self._note_margin(best.logprob - others[0].logprob if others else float("inf"))
            events += self._ending(reply, reply.write(best.id))
            if best.id != own or (events and isinstance(events[-1], Done)):
                break
        return events

    def _ending(self, reply: Decoding, events: list[Event]) -> list[Event]:
        """End a completer's reply with its document, and add the exam's results to any Done."""
        if events and isinstance(events[-1], Token) and events[-1].end_of_text:
            events.append(reply.finish("stop"))
        return [self._with_results(event) if isinstance(event, Done) else event for event in events]

    def _note_margin(self, margin: float) -> None:
        self._margin = margin if self._margin is None else min(self._margin, margin)

    def _with_results(self, done: Done) -> Done:
        scores = (replace(one, alternatives=()) if self.request.reply else one for one in self._scores)
        return replace(done, scores=tuple(scores), margin=self._margin, tokens_per_second=None)
