"""What a feature can ask of a checkpoint in a batch, and the plain data that it gets back.

A request says which engine requests answer it, and how its answer is stored. It knows of no back end and no store,
so a feature may define a kind of its own, as a suite's item is.
"""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import accumulate
from typing import Generic, TypeVar

from engines.events import Event, Exam, Generate, Request, Sampling, Score, ToolCall
from engines.identity import digest
from engines.thought import SWITCHES
from stepscope.catalog.registry.schema import Entry
from stepscope.service.abilities import Abilities
from stepscope.service.batch.spacing import Prompt, spaced, trimmed
from stepscope.service.requests import Ask, to_generate
from stepscope.service.results import Answer

Value = TypeVar("Value")

REPLY_METHOD = 1  # raise it when a stored reply changes its meaning


@dataclass(frozen=True)
class Target:
    """The checkpoint that a request is being put to."""

    entry: Entry
    abilities: Abilities

    def generate(
        self, prompt: Prompt, sampling: Sampling, *, by_owner: bool = False, tools: str = ""
    ) -> Generate:
        """Make the engine's request for a reply, with the checkpoint's template, system prompt and tools."""
        ask = Ask(self.entry.id, prompt, sampling, routes=False, by_owner=by_owner, tools=tools or None)
        return to_generate(self.entry, ask)


@dataclass(frozen=True)
class Step:
    """One engine request on the way to an answer."""

    request: Request
    alone: bool = False  # nothing else of the batch runs beside it, so its figures repeat exactly
    on_event: Callable[[Event], None] | None = None  # hears each event but progress, at once, in any thread


# It yields steps and is sent the answer to each. A step that failed raises its `UserError` at the `yield`.
Steps = Generator[Step, Answer, Value]


class BatchRequest(ABC, Generic[Value]):
    """A question for a checkpoint. Subclasses are frozen dataclasses, and equal ones are asked only once."""

    @abstractmethod
    def steps(self, target: Target) -> Steps[Value]:
        """Yield the engine requests that answer it, one after another, and return the answer."""

    @property
    def needs(self) -> Abilities:
        return Abilities()

    @property
    def partner(self) -> Entry | None:
        """Another checkpoint that has a part in its answer."""
        return None

    @property
    def cost(self) -> float:
        """About how many tokens could be decoded in the time that it takes. It only tells how long is left."""
        return 16

    def key(self, entry: Entry, keys: Mapping[str, str]) -> str | None:
        """Name its answer in the store, or give None if that is never stored. `keys` has its partner's, by id."""
        return None

    def dump(self, answer: Value) -> str | None:
        """Spell an answer for the store, or give None if this one is not to be kept."""
        return None

    def load(self, stored: str, entry: Entry) -> Value | None:
        """Read a stored answer, or give None if it will not do, and the request must be run."""
        return None


@dataclass(frozen=True)
class WrittenReply:
    text: str  # without its thought. An old record has the thought here if the reply never got past it.
    ended: bool  # by itself, and not at the length limit
    undeclared_end: str = ""  # the token that it stopped at, if the model's settings do not name it as an end
    thought: str | None = ""  # None: unknown, since the release that stored this reply did not keep it
    is_thought_unclosed: bool = False


@dataclass(frozen=True)
class ReplyRequest(BatchRequest[WrittenReply]):
    """Write a reply. It is stored, and every back end can do it."""

    prompt: Prompt
    seed: int = 0
    max_tokens: int = Sampling.max_tokens
    temperature: float = Sampling.temperature
    exaggerate: float = 0.0
    since: Entry | None = None  # what it has learnt since this checkpoint is what is exaggerated
    thinking: bool | None = None  # None leaves it to the template. A template with no switch ignores it.
    tools: str = ""
    is_private: bool = False  # its prompt is drawn from training rows, so the reply is never stored

    @property
    def needs(self) -> Abilities:
        return Abilities(exaggerates=bool(self.exaggerate))

    @property
    def partner(self) -> Entry | None:
        return self.since if self.exaggerate else None

    def steps(self, target: Target) -> Steps[WrittenReply]:
        sampling = Sampling(self.max_tokens, self.temperature, seed=self.seed)
        request = target.generate(self.prompt, sampling, by_owner=self.is_private, tools=self.tools)
        if self.thinking is not None and target.entry.thinking_switch:
            request = replace(request, template_options=json.dumps(dict.fromkeys(SWITCHES, self.thinking)))
        if self.partner:
            answer = yield Step(replace(request, exaggerate=self.exaggerate, since=self.partner.id))
        elif target.abilities.scores:
            answer = yield Step(Exam((), request))  # exams copy the start of their prompt from each other
        else:
            answer = yield Step(request)
        assert answer.done is not None
        parts = answer.parts
        ended = answer.done.finish_reason == "stop"
        return WrittenReply(
            answer.said_and_called, ended, answer.done.undeclared_end, parts.thought, parts.is_thinking
        )

    def key(self, entry: Entry, keys: Mapping[str, str]) -> str | None:
        if self.is_private or (self.partner and self.partner.id not in keys):
            return None
        # The names, their order and the spelling of the numbers are those of replies that are already stored.
        asked: dict[str, object] = {
            "prompt": self.prompt,
            "seed": self.seed,
            "max_tokens": self.max_tokens,
            "temperature": float(self.temperature) or 0,
            "exaggerate": float(self.exaggerate),
            "answers": (),
        }
        if self.tools:
            asked["tools"] = self.tools
        if entry.thinking_switch and self.thinking is not False:
            asked["thinking"] = self.thinking
        return digest(REPLY_METHOD, asked, keys[self.partner.id] if self.partner else None)[:32]

    def dump(self, answer: WrittenReply) -> str:
        return json.dumps(asdict(answer))

    def load(self, stored: str, entry: Entry) -> WrittenReply | None:
        reply = WrittenReply(**json.loads(stored))
        if reply.thought is None and entry.kind == "completer":
            return replace(reply, thought="")
        if reply.thought is None and self.thinking is not False:
            return None  # a model with no switch may have thought, and whoever asks wants to know
        return reply


@dataclass(frozen=True)
class Likelihood:
    logprob: float  # of the whole continuation, in nats
    tokens: int  # in the continuation
    is_greedy: bool  # a reply that always takes the likeliest token would begin with exactly this

    @property
    def bits(self) -> float:
        return -self.logprob / math.log(2)


@dataclass(frozen=True)
class ScoreRequest(BatchRequest[Likelihood]):
    """Score a continuation after the owner's prompt. It is never stored, since it may be a training row."""

    prompt: Prompt
    continuation: str
    as_text: bool = False  # even a chat model reads the two as one plain text, with no template
    tools: str = ""
    calls: tuple[ToolCall, ...] = ()  # that follow the continuation
    ending: str = ""  # of the continuation. If it is given, only the tokens that spell it are counted.

    @property
    def needs(self) -> Abilities:
        return Abilities(scores=True)

    def steps(self, target: Target) -> Steps[Likelihood]:
        kind = "completer" if self.as_text else target.entry.kind
        prompt = trimmed(self.prompt, kind)
        after = target.generate(prompt, Sampling(), by_owner=True, tools=self.tools)
        if self.as_text:
            after = replace(after, prompt=prompt, kind="completer", tools="")
        score = Score(spaced(self.prompt, self.continuation, kind), after, alternatives=1, calls=self.calls)
        answer = yield Step(Exam((score,)))
        assert answer.done is not None
        (scored,) = answer.done.scores
        likeliest = tuple(candidates[0].id for candidates in scored.alternatives)
        is_greedy = likeliest == scored.token_ids[scored.start :]
        counted = scored.logprobs
        if self.ending:
            counted = counted[-_tokens_in(self.ending, scored.pieces) :]
        return Likelihood(math.fsum(counted), len(counted), is_greedy)


def _tokens_in(ending: str, pieces: Sequence[bytes]) -> int:
    """Count the last tokens of a text that it takes to spell its ending."""
    size = len(ending.encode())
    spelt = accumulate(map(len, reversed(pieces)))
    return next((count for count, length in enumerate(spelt, 1) if length >= size), len(pieces))


@dataclass(frozen=True)
class RawRequest(BatchRequest[Answer]):
    """Run one engine request as it is, and give all that came of it. It is never stored."""

    request: Request
    on_event: Callable[[Event], None] | None = field(default=None, compare=False)  # as in Step

    @property
    def needs(self) -> Abilities:
        if isinstance(self.request, Generate):
            return Abilities()
        has_file = isinstance(self.request, Score) and bool(self.request.keep or self.request.against)
        return Abilities(scores=True, shares_files=has_file)

    def steps(self, target: Target) -> Steps[Answer]:
        return (yield Step(self.request, on_event=self.on_event))
