"""A skill, and a check of it: one generated request whose reply can be graded exactly."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from random import Random

from engines.events import Message
from engines.identity import digest
from stepscope.catalog.registry.schema import Entry
from stepscope.features.findings.questions import Question, Reply
from stepscope.service import batch

ROOM_TO_THINK = 640  # tokens


@dataclass(frozen=True, kw_only=True)
class SkillCheck(Question):
    """A request for a greedy reply, with the rule that grades it.

    Most replies are short, so it asks for few tokens. One that is cut off before it has given its answer is written
    again with `more_room`, and if that is not enough it is undecided. So no model is marked down for being wordy.
    """

    solution: str  # a reply that is right
    rule: Callable[[str], object] = field(compare=False, repr=False)  # true of a reply that is right
    earlier: tuple[Message, ...] = ()  # the turns before the prompt
    more_room: int = 0  # tokens; 0 where the start of a reply decides
    # True of a reply that has given an answer, right or wrong, although it was cut off. By default none has.
    has_answered: Callable[[str], object] = field(default=lambda _: False, compare=False, repr=False)
    temperature: float = 0

    @property
    def messages(self) -> tuple[Message, ...]:
        return (*self.earlier, Message("user", self.prompt))

    def is_undecided(self, reply: Reply) -> bool:
        """Tell whether a reply was cut off on its way to an answer."""
        if reply.ended or reply.is_right:
            return False
        return reply.is_thinking or (self.more_room > 0 and not self.has_answered(reply.written.text))

    def reply(self, written: batch.WrittenReply, entry: Entry) -> Reply:
        is_right = not written.is_thought_unclosed and bool(self.rule(written.text))
        return Reply(self, written, is_right)

    @property
    def _request(self) -> batch.ReplyRequest:
        prompt = self.messages if self.earlier else self.prompt
        return batch.ReplyRequest(prompt, self.seed, self.max_tokens, self.temperature, thinking=self.think)

    def steps(self, target: batch.Target) -> batch.Steps[Reply]:
        written = yield from self._request.steps(target)
        reply = self.reply(written, target.entry)
        room = self.more_room
        if written.thought or written.is_thought_unclosed:  # a model with no switch thinks whatever we ask
            room = ROOM_TO_THINK
        if room <= self.max_tokens or not self.is_undecided(reply):
            return reply
        longer = replace(self, max_tokens=room)
        written = yield from longer._request.steps(target)
        return longer.reply(written, target.entry)

    def key(self, entry: Entry, keys: Mapping[str, str]) -> str | None:
        return digest("check", self._request.key(entry, keys), self.more_room, self.solution)[:32]

    def dump(self, answer: Reply) -> str:
        return json.dumps({"max_tokens": answer.question.max_tokens, "reply": asdict(answer.written)})

    def load(self, stored: str, entry: Entry) -> Reply | None:
        record = json.loads(stored)
        return replace(self, max_tokens=record["max_tokens"]).reply(
            batch.WrittenReply(**record["reply"]), entry
        )


# It yields checks of one level without end, for a chat model or for a completer, and may repeat itself.
Generate = Callable[[Random, int, str], Iterator[SkillCheck]]


@dataclass(frozen=True)
class Skill:
    name: str  # of its kind of finding
    title: str
    loss: str  # what a model does that has lost it, such as "it is worse at arithmetic"
    levels: Sequence[str]  # what is asked at each, the easiest first. They are numbered from 1.
    generate: Generate
    success: str = "gets {} right"  # with a place for words such as "12 of 16"
    suits_completers: bool = False
    needs_thought: bool = False
