"""The batch requests of a served copy's check. None of their answers is stored."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from engines.events import Event, Exam, Generate, Sampling, Score, Scored, Token
from stepscope.service.abilities import Abilities
from stepscope.service.batch import BatchRequest, Step, Steps, Target

THEIR_ALTERNATIVES = 5  # the most that every server gives which gives any
OUR_ALTERNATIVES = 20
_ANY_ID = 0  # scored after a text, to learn what the model expects there

Ids = tuple[int, ...]


class _OnOurs:
    """A request in token ids, for a checkpoint that is run here."""

    @property
    def needs(self) -> Abilities:
        return Abilities(scores=True)


def _scored(score: Score) -> Steps[Scored]:
    answer = yield Step(Exam((score,)))  # exams copy the start of their prompt from each other
    assert answer.done is not None
    return answer.done.scores[0]


@dataclass(frozen=True)
class OwnReply:
    prompt: str  # exactly as the template wrote it
    prompt_ids: Ids
    ids: Ids
    pieces: tuple[bytes, ...]  # of `ids`
    text: str
    end_id: int | None  # the token that it ended at; None if it was cut off
    is_prompt_cut: bool
    rounding: float = 0.0  # the KL from float32 at which it is run here, if that was measured


@dataclass(frozen=True)
class AskCheckpoint(_OnOurs, BatchRequest[OwnReply]):
    """Write the checkpoint's own reply, and learn the ids of its prompt and of its end."""

    question: Generate

    def steps(self, target: Target) -> Steps[OwnReply]:
        answer = yield Step(Exam((), self.question))
        assert answer.started is not None
        assert answer.done is not None
        ids = tuple(answer.token_ids)
        scored = yield from _scored(Score("", self.question, ids=(*ids, _ANY_ID), alternatives=1))
        return OwnReply(
            answer.started.prompt,
            scored.token_ids[: scored.start],
            ids,
            scored.pieces[scored.start : -1],
            answer.text,
            scored.alternatives[-1][0].id if answer.done.finish_reason == "stop" else None,
            is_prompt_cut=bool(answer.started.needed_context),
            rounding=(answer.ready and answer.ready.kl) or 0.0,
        )


@dataclass(frozen=True)
class ServedReply:
    text: str
    ended: bool  # by itself, and not at the length limit
    prompt_tokens: int  # 0 if the server does not tell
    tokens: tuple[Token, ...]  # with their probabilities, if it tells them
    heard_at: datetime = field(default_factory=lambda: datetime.now(UTC))


@dataclass(frozen=True)
class AskServer(BatchRequest[ServedReply]):
    question: Generate

    def steps(self, target: Target) -> Steps[ServedReply]:
        tokens: list[Token] = []

        def hear(event: Event) -> None:
            if isinstance(event, Token) and event.chosen:
                tokens.append(event)

        answer = yield Step(replace(self.question, remote_alternatives=THEIR_ALTERNATIVES), on_event=hear)
        assert answer.done is not None
        prompt_tokens = answer.done.usage[0] if answer.done.usage else 0
        return ServedReply(answer.text, answer.done.finish_reason == "stop", prompt_tokens, tuple(tokens))


@dataclass(frozen=True)
class Tokenize(_OnOurs, BatchRequest[Ids]):
    """Split a text into the checkpoint's tokens, as they are after the end of a prompt."""

    prompt_end: str
    text: str

    def steps(self, target: Target) -> Steps[Ids]:
        scored = yield from _scored(Score(self.text, Generate(self.prompt_end)))
        if b"".join(scored.pieces[scored.start :]) != self.text.encode():
            return ()  # a token spans the end of the prompt, or the tokenizer rewrites text
        return scored.token_ids[scored.start :]


@dataclass(frozen=True)
class Expect(_OnOurs, BatchRequest[Scored]):
    """List the tokens that a model finds likeliest at each place of a reply, and after its last."""

    prompt_ids: Ids
    ids: Ids = ()

    def steps(self, target: Target) -> Steps[Scored]:
        prompt = Generate("", prompt_ids=self.prompt_ids)
        return (yield from _scored(Score("", prompt, (*self.ids, _ANY_ID), OUR_ALTERNATIVES)))


@dataclass(frozen=True)
class ExpectFirst(_OnOurs, BatchRequest[Scored]):
    """List the tokens with which a model is likeliest to begin its reply."""

    question: Generate

    def steps(self, target: Target) -> Steps[Scored]:
        return (yield from _scored(Score("", self.question, (_ANY_ID,), OUR_ALTERNATIVES)))


@dataclass(frozen=True)
class InventPrompt(_OnOurs, BatchRequest[str]):
    """Have a model write a user's turn, by sampling straight after the template's opening."""

    opening: str
    seed: int

    def steps(self, target: Target) -> Steps[str]:
        sampling = Sampling(max_tokens=20, temperature=1, seed=self.seed)
        answer = yield Step(Exam((), Generate(self.opening, sampling)))
        return answer.text.strip().partition("\n")[0].replace("\ufffd", "").strip()
