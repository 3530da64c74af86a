"""The prompts that every review puts to a checkpoint, and a reply as the readers see it."""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from engines.events import Sampling
from stepscope.catalog import assets_folder
from stepscope.catalog.registry.schema import Entry
from stepscope.service import batch
from stepscope.service.abilities import Abilities
from stepscope.suites import grading
from stepscope.suites.grading import wording

TOKENS = 56
FACT_TOKENS = {"chat": 32, "completer": 16}
IN_A_SET = 48  # prompts: there are so many open ones, and so many facts
TO_CHOOSE = 16  # the first of each set, in whose replies phrases are looked for. The rest confirm them.


@dataclass(frozen=True)
class Reply:
    question: "Question"
    written: batch.WrittenReply
    is_right: bool = False  # of a fact

    def __hash__(self) -> int:
        """Hash only what tells most replies apart, since the readers look replies up all the time."""
        return hash((self.question.prompt, self.written.text))

    @property
    def text(self) -> str:
        """Give the reply without its thought, unless it never got past that."""
        return self.written.text or self.written.thought or ""

    @functools.cached_property
    def words(self) -> float:
        return wording.length_in_words(self.text)

    @functools.cached_property
    def repetition(self) -> float:
        return wording.repetition(self.text)

    @property
    def ended(self) -> bool:
        return self.written.ended

    @property
    def undeclared_end(self) -> str:
        return self.written.undeclared_end

    @property
    def thought(self) -> str:
        return self.written.thought or ""

    @property
    def is_thinking(self) -> bool:
        return self.written.is_thought_unclosed


@dataclass(frozen=True)
class Question(batch.BatchRequest[Reply]):
    """A request for a reply, which is graded if it asks for a fact."""

    prompt: str
    seed: int = 0
    max_tokens: int = TOKENS
    temperature: float = Sampling.temperature
    think: bool = False
    exaggerate: float = 0.0
    since: Entry | None = None
    answers: tuple[str, ...] = ()  # of a fact

    @property
    def settings(self) -> dict[str, Any]:
        """Give the settings with which Compare writes this reply again."""
        settings: dict[str, Any] = {
            "seed": self.seed,
            "max_tokens": self.max_tokens,
            "temperature": self.temperature,
        }
        if self.exaggerate:
            settings["exaggerate"] = self.exaggerate
        if self.think:
            settings["think"] = 1
        return settings

    def reply(self, written: batch.WrittenReply, entry: Entry) -> Reply:
        reply = Reply(self, written)
        if not self.answers:
            return reply
        return Reply(self, written, _is_right(reply.text, self.answers, self.prompt, entry.kind))

    @property
    def _request(self) -> batch.ReplyRequest:
        return batch.ReplyRequest(
            self.prompt, self.seed, self.max_tokens, self.temperature, self.exaggerate, self.since, self.think
        )

    @property
    def needs(self) -> Abilities:
        return self._request.needs

    @property
    def partner(self) -> Entry | None:
        return self._request.partner

    @property
    def cost(self) -> float:
        return 2 * self.max_tokens if self.exaggerate else self.max_tokens

    def steps(self, target: batch.Target) -> batch.Steps[Reply]:
        written = yield from self._request.steps(target)
        return self.reply(written, target.entry)

    def key(self, entry: Entry, keys: Mapping[str, str]) -> str | None:
        return self._request.key(entry, keys)

    def dump(self, answer: Reply) -> str:
        return self._request.dump(answer.written)

    def load(self, stored: str, entry: Entry) -> Reply | None:
        written = self._request.load(stored, entry)
        return self.reply(written, entry) if written else None


@functools.lru_cache(maxsize=4096)  # the checkpoints of a run mostly give a fact in the same words
def _is_right(reply: str, answers: tuple[str, ...], prompt: str, kind: str | None) -> bool:
    return grading.grade(reply, answers, prompt, runs_on=kind == "completer") == "right"


@functools.cache
def shipped_prompts() -> dict[str, Any]:
    return dict(json.loads((assets_folder() / "review" / "prompts.json").read_bytes()))


@functools.cache
def open_questions(kind: str) -> tuple[Question, ...]:
    """List the everyday prompts. Every checkpoint gets the same noise for the same prompt."""
    return tuple(Question(prompt, seed) for seed, prompt in enumerate(shipped_prompts()[kind], 1))


@functools.cache
def fact_questions(kind: str) -> tuple[Question, ...]:
    return tuple(
        Question(fact[kind], max_tokens=FACT_TOKENS[kind], temperature=0, answers=tuple(fact["answers"]))
        for fact in shipped_prompts()["facts"]
    )


def to_choose_from(replies: Sequence[Reply]) -> list[Reply]:
    """Pick, of the replies to one set or to both, those in which phrases are looked for."""
    return [reply for position, reply in enumerate(replies) if position % IN_A_SET < TO_CHOOSE]


def confirming(replies: Sequence[Reply]) -> list[int]:
    """List the positions of the others."""
    return [position for position in range(len(replies)) if position % IN_A_SET >= TO_CHOOSE]
