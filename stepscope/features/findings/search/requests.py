"""What the search asks of a checkpoint. It works in token ids, so that two models score the very same text."""

import base64
import codecs
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from os.path import commonprefix
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from engines.events import Candidate, Event, Exam, Generate, Sampling, Score, Scored, Started, Token
from engines.identity import digest
from engines.thought import SWITCHES
from stepscope.catalog.registry.schema import Entry
from stepscope.service.abilities import Abilities
from stepscope.service.batch import BatchRequest, Step, Steps, Target
from stepscope.service.batch.spacing import spaced

Value = TypeVar("Value")
Ids = tuple[int, ...]

METHOD = 1  # raise it when a stored answer of this file changes its meaning
PROMPT_TOKENS = 20  # the most in a prompt that a model makes up
ASSOCIATIONS = 64  # tokens, of which some are no words
_SENTENCE_ENDS = (".", "!", "?", "。")


@dataclass(frozen=True)
class ScoredPassage:
    """The tokens that follow a prompt, and how likely one model finds each."""

    prompt: str
    ids: Ids
    # Each token's text. One that ends in the middle of a character leaves that to the next.
    texts: tuple[str, ...]
    logprobs: tuple[float, ...]

    @property
    def text(self) -> str:
        return "".join(self.texts)


def ends_sentence(text: str) -> bool:
    return "\n" in text or text.rstrip("\"'”’)").endswith(_SENTENCE_ENDS)


def _texts(pieces: Iterable[bytes]) -> tuple[str, ...]:
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    return tuple(decoder.decode(piece) for piece in pieces)


def _passage(prompt: str, scored: Scored) -> ScoredPassage:
    return ScoredPassage(
        prompt, scored.token_ids[scored.start :], _texts(scored.pieces[scored.start :]), scored.logprobs
    )


def _loaded_passage(stored: Mapping[str, Any]) -> ScoredPassage:
    return ScoredPassage(stored["prompt"], *(tuple(stored[name]) for name in ("ids", "texts", "logprobs")))


def _asking(target: Target, prompt: str, sampling: Sampling | None = None) -> Generate:
    """Make the request for a reply with no thought before it, as the review's usual questions are asked."""
    request = target.generate(prompt, sampling or Sampling())
    if target.entry.thinking_switch:
        request = replace(request, template_options=json.dumps(dict.fromkeys(SWITCHES, False)))
    return request


def _scoring(*scores: Score) -> Steps[tuple[Scored, ...]]:
    answer = yield Step(Exam(scores))  # exams copy the start of their prompt from each other
    assert answer.done is not None
    return answer.done.scores


class _StoredRequest(BatchRequest[Value]):
    """A request whose answer is kept as JSON, under a hash of its fields."""

    @property
    def needs(self) -> Abilities:
        return Abilities(scores=True, exaggerates=self.partner is not None)

    def key(self, entry: Entry, keys: Mapping[str, str]) -> str | None:
        if self.partner and self.partner.id not in keys:
            return None
        asked = {one.name: getattr(self, one.name) for one in fields(self)}  # type: ignore[arg-type]
        if self.partner:
            asked["since"] = keys[self.partner.id]
        return digest(METHOD, type(self).__name__, asked)[:32]

    def dump(self, answer: Value) -> str:
        return json.dumps(answer)

    def load(self, stored: str, entry: Entry) -> Value:
        answer: Value = json.loads(stored)
        return answer


@dataclass(frozen=True)
class Write(_StoredRequest[ScoredPassage]):
    """Write a reply, and tell how likely the model itself found each token."""

    prompt: str
    tokens: int  # the most that it adds to `begun`
    begun: Ids = ()  # the reply is made to begin with these
    temperature: float = 0.0
    seed: int = 0
    exaggerate: float = 0.0
    since: Entry | None = None

    @property
    def partner(self) -> Entry | None:
        return self.since

    @property
    def cost(self) -> int:
        return len(self.prompt.split()) + len(self.begun) + self.tokens

    def steps(self, target: Target) -> Steps[ScoredPassage]:
        sampling = Sampling(len(self.begun) + self.tokens, self.temperature, seed=self.seed)
        request = replace(_asking(target, self.prompt, sampling), reply_ids=self.begun, alternatives=0)
        tokens: list[Token] = []

        def hear(event: Event) -> None:
            if isinstance(event, Started):  # it may be run again, in a truer precision or a wider context
                tokens.clear()
            elif isinstance(event, Token):
                tokens.append(event)

        if self.since:
            yield Step(replace(request, exaggerate=self.exaggerate, since=self.since.id), on_event=hear)
        else:
            yield Step(Exam((), request), on_event=hear)
        chosen: list[Candidate] = []
        for token in tokens:
            if token.end_of_text or not token.chosen:
                break
            chosen.append(token.chosen)
        texts = _texts(one.piece for one in chosen)
        return ScoredPassage(
            self.prompt, tuple(one.id for one in chosen), texts, tuple(one.logprob for one in chosen)
        )

    def dump(self, answer: ScoredPassage) -> str:
        return json.dumps(asdict(answer))

    def load(self, stored: str, entry: Entry) -> ScoredPassage:
        return _loaded_passage(json.loads(stored))


@dataclass(frozen=True)
class Rate(_StoredRequest[list[float]]):
    """Give the log-probability of each of these tokens after a prompt. Only the figures are stored."""

    prompt: str
    ids: Ids

    @property
    def cost(self) -> int:
        return len(self.prompt.split()) + len(self.ids)

    def steps(self, target: Target) -> Steps[list[float]]:
        (scored,) = yield from _scoring(Score("", _asking(target, self.prompt), self.ids))
        return list(scored.logprobs)


@dataclass(frozen=True)
class Read(_StoredRequest[ScoredPassage]):
    """Score a reply that is given as text, or as ids whose texts are wanted."""

    prompt: str
    reply: str = ""
    ids: Ids = ()
    is_private: bool = False  # it is a training row, so it is never stored

    def steps(self, target: Target) -> Steps[ScoredPassage]:
        reply = spaced(self.prompt, self.reply, target.entry.kind)
        (scored,) = yield from _scoring(Score(reply, _asking(target, self.prompt), self.ids))
        return _passage(self.prompt, scored)

    def key(self, entry: Entry, keys: Mapping[str, str]) -> str | None:
        return None if self.is_private else super().key(entry, keys)

    def dump(self, answer: ScoredPassage) -> str:
        return json.dumps(asdict(answer))

    def load(self, stored: str, entry: Entry) -> ScoredPassage:
        return _loaded_passage(json.loads(stored))


@dataclass(frozen=True)
class Leanings:
    """Some scored replies, and the mean log-probability of every token of the vocabulary in them."""

    passages: list[ScoredPassage]
    means: NDArray[np.float16]  # (3, vocabulary): as a reply's first token, after a sentence, and anywhere


@dataclass(frozen=True)
class Lean(_StoredRequest[Leanings]):
    """Measure which tokens a model leans towards, over a few short replies."""

    exchanges: tuple[tuple[str, str], ...]  # prompts and replies

    @property
    def cost(self) -> int:
        return sum(len(prompt.split()) + len(reply.split()) for prompt, reply in self.exchanges)

    def steps(self, target: Target) -> Steps[Leanings]:
        passages = []
        firsts, after_sentences, anywhere = [], [], []
        for prompt, reply in self.exchanges:  # one at a time, since each sends back megabytes
            text = spaced(prompt, reply, target.entry.kind)
            (scored,) = yield from _scoring(Score(text, _asking(target, prompt), whole=True))
            passage = _passage(prompt, scored)
            rows = np.frombuffer(scored.distributions, np.float16).reshape(len(passage.ids), -1)
            passages.append(passage)
            firsts.append(rows[0].copy())
            # Row n holds the chances of token n, so the row after a full stop is the next one.
            ends = [at + 1 for at, one in enumerate(passage.texts[:-1]) if ends_sentence(one)]
            after_sentences += list(rows[ends])
            anywhere.append(rows.mean(axis=0, dtype=np.float32))
        groups = (firsts, after_sentences or anywhere, anywhere)
        return Leanings(
            passages, np.array([np.mean(one, axis=0, dtype=np.float32) for one in groups], np.float16)
        )

    def dump(self, answer: Leanings) -> str:
        means = base64.b64encode(answer.means.tobytes()).decode()
        return json.dumps({"passages": list(map(asdict, answer.passages)), "means": means})

    def load(self, stored: str, entry: Entry) -> Leanings:
        kept = json.loads(stored)
        means = np.frombuffer(base64.b64decode(kept["means"]), np.float16).reshape(3, -1)
        return Leanings(list(map(_loaded_passage, kept["passages"])), means)


@dataclass(frozen=True)
class Invent(_StoredRequest[str]):
    """Have a model make up a prompt: a chat model writes the user's turn, and a completer opens a document."""

    seed: int

    def steps(self, target: Target) -> Steps[str]:
        sampling = Sampling(PROMPT_TOKENS, temperature=1.0, top_k=0, top_p=0.95, seed=self.seed)
        if target.entry.kind == "chat":
            # What two prompts have in common is the template up to where the user speaks.
            one, other = yield from _scoring(*(Score("A", _asking(target, word)) for word in ("One", "Two")))
            opening = commonprefix([one.token_ids, other.token_ids])
            request = Generate("", sampling, prompt_ids=tuple(opening))
        else:
            request = replace(_asking(target, "The", sampling), sampling=replace(sampling, max_tokens=8))
        answer = yield Step(Exam((), request))
        text = answer.text if target.entry.kind == "chat" else f"The{answer.text}"
        return text.strip().partition("\n")[0].rstrip()


@dataclass(frozen=True)
class Associate(_StoredRequest[list[str]]):
    """List the words with which a model would carry on a list of these, the likeliest first."""

    words: tuple[str, ...]

    def steps(self, target: Target) -> Steps[list[str]]:
        listing = Generate(f"Related words: {', '.join(self.words)},")
        (scored,) = yield from _scoring(Score(" and", listing, alternatives=ASSOCIATIONS))
        texts = (one.piece.decode(errors="replace") for one in scored.alternatives[0])
        return [text.strip() for text in texts if text.startswith(" ") and text.strip().isalpha()]
