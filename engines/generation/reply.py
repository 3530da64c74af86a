"""One reply in the making: which ids to run next, the text that its tokens spell, and where it ends."""

import codecs
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

from engines.events import Called, Candidate, Chances, Done, Event, Follow, Generate, Started, Token
from engines.generation import prompts
from engines.generation.prompts import Prompt
from engines.generation.readout import Draw, Pick, Rows
from engines.generation.scoring import vocabulary_digest
from engines.generation.slot import Slot
from engines.runtimes.base import Chunk
from engines.tokenizers.base import Tokenizer
from engines.tools.forms import BROKEN

UNDECLARED = "The reply ended at {}, which is not in eos_token_id, so other programs will not stop there."


class TextStream:
    def __init__(self, stop: Iterable[str] = ()) -> None:
        self._stop = [text for text in stop if text]
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._held = ""
        self.stopped = False

    def feed(self, piece: bytes) -> str:
        """Take a token's bytes, and return the text that is now certain."""
        return self._release(self._decoder.decode(piece))

    def finish(self) -> str:
        """Return whatever was held back for bytes that never came."""
        text = self._release(self._decoder.decode(b"", final=True)) + self._held
        self._held = ""
        return text

    def _release(self, new: str) -> str:
        if self.stopped:
            return ""
        text, self._held = self._held + new, ""
        # The stop string that ends first wins, so the result does not depend on how the text was cut up.
        found = [stop for stop in self._stop if stop in text]
        if found:
            self.stopped = True
            first = min(found, key=lambda stop: (text.find(stop) + len(stop), text.find(stop)))
            return text[: text.find(first)]
        longest = max(map(len, self._stop), default=0)
        for at in range(max(0, len(text) - longest + 1), len(text)):
            if any(stop.startswith(text[at:]) for stop in self._stop):
                text, self._held = text[:at], text[at:]
                break
        return text


class TurnEnd:
    """The judge of where a chat reply ends.

    The token that closes a turn in the template ends a reply, even if the model's settings forgot it.

    But a reply may be several messages, as gpt-oss's thought and answer are, each closed by that same token.
    Such a reply shows itself by a control token of its own (`<|channel|>`). Its closer is then held back,
    until the next tokens tell whether another message of the reply opens, or the user's turn.
    """

    def __init__(self, prompt: Prompt, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._end_ids = prompt.end_ids
        separator = prompt.separator or ""
        text = separator.lstrip()
        closer = max((name for name in tokenizer.special if text.startswith(name)), key=len, default="")
        rest = text[len(closer) :].lstrip()
        opener = max((name for name in tokenizer.special if rest.startswith(name)), key=len, default="")
        self._closer = tokenizer.special.get(closer)
        self.undeclared = "" if self._closer in prompt.end_ids else closer
        self._next_turn = text.rstrip().encode()
        self._next_message = text[: len(text) - len(rest) + len(opener)].encode() if opener else None
        self._has_messages = False
        self._held = b""
        # With no token to close it, a turn ends at the separator's first line, such as "\\nUser:".
        line = separator[: len(separator) - len(text)] + text.partition("\n")[0].rstrip()
        self.stop = (line,) if text and not closer else ()

    def judge(self, token_id: int) -> Literal["write", "hold", "stop"]:
        """Say what to do with the next token. On "write", whatever was held is written too."""
        if token_id in self._end_ids:
            return "stop"
        if self._closer is None:
            return "write"
        piece = self._tokenizer.piece(token_id)
        if not self._held and token_id != self._closer:
            self._has_messages |= self._is_unpaired(piece.decode(errors="replace"), token_id)
            return "write"
        self._held += piece
        if not (self._has_messages and self._next_message) or self._held.startswith(self._next_turn):
            return "stop"
        if self._next_turn.startswith(self._held):
            return "hold"
        held, self._held = self._held, b""
        return "write" if held.startswith(self._next_message) else "stop"

    def _is_unpaired(self, text: str, token_id: int) -> bool:
        """Say whether this is a control token with no partner.

        A pair, like <think> and </think>, is within a message.
        """
        special = self._tokenizer.special
        return special.get(text) == token_id and text[1:2] != "/" and f"{text[0]}/{text[1:]}" not in special


class Decoding:
    wants_rows = False  # of logits: more than one in a step

    def __init__(
        self, request: Generate, tokenizer: Tokenizer, context: int, own_context: int | None = None
    ) -> None:
        self.request = request
        self._sampling = request.sampling
        prompts.known_ids([token_id for token_id, _ in request.sampling.logit_bias], tokenizer)
        self._tokenizer = tokenizer
        self._context = context
        self._own_context = own_context
        self._needed_context = 0
        self._prompt = prompts.build(request, tokenizer, context)
        self._forced = prompts.known_ids(request.reply_ids, tokenizer) or self._prompt.opening
        self._said = ""
        self._end = TurnEnd(self._prompt, tokenizer)
        self._text = TextStream(self._end.stop + request.sampling.stop)
        self._held: list[Token] = []  # written, but perhaps the start of the next turn
        self._is_first = True
        self._written: list[int] = []
        self._first_at = self._last_at = 0.0
        self._notes: tuple[str, ...] = ()
        self._undeclared_end = ""
        self._row: Rows | None = None  # these two wait for each other, if it is exaggerated
        self._before: Rows | None = None
        self.ids = list(self._prompt.ids)
        self.longest = min(context, len(self.ids) + request.sampling.max_tokens)  # that its slot may hold
        self.wants_margin = False

    @property
    def is_waiting(self) -> bool:
        return self._row is not None

    def begin(self, slot: Slot) -> list[Event]:
        self.slot = slot
        slot.open(self.ids, slot.reusable(self.ids))
        is_chat = self.request.kind == "chat" and self._prompt.separator is not None
        cut = self._prompt.cut
        notes = cut.notes(self._context, self._own_context) + self._prompt.notes
        marks = self._prompt.calling.marks(self.request.tools) if self._prompt.calling else ()
        started = Started(self._exact(), len(self._prompt.ids), notes, is_chat, cut.needed_context, marks)
        return [started, *self._to_follow()]

    def _exact(self) -> str:
        return b"".join(map(self._tokenizer.piece, self._prompt.ids)).decode(errors="replace")

    def _to_follow(self) -> list[Event]:
        if not self.request.exaggerate:
            return []
        return [Follow(tuple(self.ids), vocabulary_digest(self._tokenizer))]

    def next_chunk(self) -> Chunk:
        if len(self.ids) > self._context:
            # Positions change, so the kept half is read again: one pause for each half window of reply.
            self.ids = prompts.tail(self.ids, self._context // 2, self._tokenizer)
            self.slot.open(self.ids, 0)
            limit = prompts.limit_in_words(self._context, self._own_context)
            self._notes = (f"It lost sight of the start when its reply reached {limit}.",)
            self._needed_context = len(self._prompt.ids) + self._sampling.max_tokens
        return self.slot.next_chunk(self.ids)

    def absorb(self, logits: Rows) -> list[Event]:
        if len(logits):
            self._row = logits[0, : self._tokenizer.size]
            if self.request.exaggerate:  # it may have to outlast the runtime's next pass
                self._row = self.slot.readout.logprobs(self._row)
        return []

    def feed(self, before: Chances) -> list[Event]:
        self._before = before.logprobs
        return []

    @property
    def draw(self) -> Draw | None:
        """What its next token is to be chosen from, once that is all there."""
        request, position = self.request, len(self._written)
        if self._row is None or (request.exaggerate and self._before is None):
            return None
        # Forced ids are run one at a time, as they first were, so the logits repeat.
        forced = self._forced[position] if position < len(self._forced) else None
        asked = forced, request.alternatives, self._before, request.exaggerate, self.wants_margin
        return Draw(self._row, self._sampling, self._prompt.ids, self._written, *asked)

    def take(self, pick: Pick) -> list[Event]:
        """Write the token that was drawn."""
        self._row = self._before = None
        events = self.write(pick.id, pick)
        return events if events and isinstance(events[-1], Done) else [*events, *self._to_follow()]

    def write(self, token_id: int, pick: Pick | None = None) -> list[Event]:
        """Add the token that was drawn as `pick`, or that is known to be the one without a draw."""
        position = len(self._written)
        verdict = self._end.judge(token_id)
        if verdict == "stop":
            is_own = self.request.kind == "chat" and not self.request.template
            if is_own and self._end.undeclared and token_id not in self._prompt.end_ids:
                self._undeclared_end = self._end.undeclared
                self._notes += (UNDECLARED.format(self._undeclared_end),)
            return [self.finish("stop")]

        self._last_at = time.perf_counter()
        if not position:
            self._first_at = self._last_at
        self._held.append(self._measured(token_id, pick))
        self._written.append(token_id)
        self.ids.append(token_id)
        is_full = len(self._written) >= self._sampling.max_tokens
        if verdict == "hold" and not is_full:
            return []

        events: list[Event] = []
        while self._held:
            token = self._spelt(self._held.pop(0))
            self._said += token.text
            events.append(token)
            if self._text.stopped:
                return [*events, self.finish("stop")]
        return [*events, self.finish("length")] if is_full else events

    def _spelt(self, token: Token) -> Token:
        is_first, self._is_first = self._is_first, False
        if token.id in self._tokenizer.end_ids:
            return replace(token, text=self._text.finish(), end_of_text=True)
        piece = self._tokenizer.piece(token.id)
        if is_first and self._prompt.separator is not None:
            piece = piece.removeprefix(b" ")  # the space after "Assistant:" is the template's
        return replace(token, text=self._text.feed(piece))

    def _measured(self, token_id: int, pick: Pick | None) -> Token:
        if pick is None:
            return Token(token_id, "")
        token = Token(token_id, "", probes=self.slot.probes())
        if self.request.alternatives is not None:
            chosen = Candidate(token_id, self._tokenizer.piece(token_id), max(pick.logprob, -9999.0))
            token = replace(token, chosen=chosen, alternatives=pick.alternatives(self._tokenizer))
        experts = self.slot.experts() if self.request.routes else []
        if experts:
            token = replace(token, experts=experts[-1])
        return token

    def finish(self, reason: Literal["stop", "length", "cancelled"]) -> Done:
        seconds = self._last_at - self._first_at
        speed = (len(self._written) - 1) / seconds if seconds else None
        rest = self._text.finish()
        called = None if reason == "cancelled" else self._called(self._said + rest)
        is_broken = called is not None and called.is_broken
        return Done(
            reason,
            rest,
            speed,
            (*self._notes, BROKEN) if is_broken else self._notes,
            undeclared_end=self._undeclared_end,
            needed_context=self._needed_context,
            called=called,
        )

    def _called(self, reply: str) -> Called | None:
        reader = self._prompt.calling
        return reader.read(reply, self._exact(), self.request.tools) if reader else None
