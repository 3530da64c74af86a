"""A server's replies, lined up with the checkpoint's tokens so that any model here can score them."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from engines.events import Generate, Scored, Token
from stepscope.features.findings.copies import CannotTell, need
from stepscope.features.findings.reading import Reading
from stepscope.features.findings.series import Copy
from stepscope.features.findings.served.probes import (
    AskCheckpoint,
    AskServer,
    Expect,
    OwnReply,
    ServedReply,
    Tokenize,
)

# What servers drop or rewrite at the start of a reply: white space, and the mark that opens a thought.
_LEAD = re.compile(rb"\s*(?:<think>\s*)?")
# From here on, a server's text no longer tells its tokens: part of a character, or a thought that it has set apart.
_UNREADABLE = re.compile("\ufffd|</think>")
_PROMPT_END = 40  # characters, which is enough to tokenize what follows


@dataclass(frozen=True)
class ServedExchange:
    """One prompt, with the checkpoint's reply and the server's."""

    prompt: str
    question: Generate
    own: OwnReply
    served: ServedReply

    @property
    def is_same(self) -> bool:
        return _without_marks(self.own.text) == _without_marks(self.served.text)

    @property
    def extra_tokens(self) -> int | None:
        """Count by how many tokens the server's prompt is longer than the checkpoint's, if it tells."""
        return self.served.prompt_tokens - len(self.own.prompt_ids) if self.served.prompt_tokens else None


@dataclass(frozen=True)
class Choice:
    """One token that the server chose."""

    place: int  # in its reply
    id: int
    served: Token | None  # with the server's own probabilities


@dataclass(frozen=True)
class ServedTokens:
    """A served reply in the checkpoint's tokens."""

    exchange: ServedExchange
    request: Expect  # with which a model scores it
    expected: Scored  # by the checkpoint
    is_whole: bool  # the tokens spell all of the reply
    choices: Sequence[Choice]  # those that are surely the server's own, up to where the checkpoint would end


def _without_marks(text: str) -> str:
    return re.sub(r"\s+|</?think>", "", text)


def exchanges(reading: Reading, pair: Copy, questions: dict[str, Generate]) -> list[ServedExchange]:
    """Put questions, which are by their prompts, to the checkpoint and then to the server."""
    owns = need(reading, pair.original, [AskCheckpoint(one) for one in questions.values()])
    fitting = {prompt: own for prompt, own in zip(questions, owns, strict=True) if not own.is_prompt_cut}
    if not fitting:
        raise CannotTell(f"no prompt fits the context of {pair.original.entry.label}")
    replies = need(reading, pair.copy, [AskServer(questions[prompt]) for prompt in fitting])
    return [
        ServedExchange(prompt, questions[prompt], own, served)
        for (prompt, own), served in zip(fitting.items(), replies, strict=True)
    ]


def lines(reading: Reading, pair: Copy, heard: Sequence[ServedExchange]) -> list[ServedTokens]:
    """Line the server's replies up, with its probabilities if most of them came with any that can be used."""
    texts = [_readable_text(one) for one in heard]
    tokenizing = {
        one: Tokenize(one.own.prompt[-_PROMPT_END:], text)
        for one, text in zip(heard, texts, strict=True)
        if text.strip() and text.encode() != b"".join(one.own.pieces)
    }
    tokenized = dict(zip(tokenizing, need(reading, pair.original, list(tokenizing.values())), strict=True))
    requests = [
        Expect(one.own.prompt_ids, tokenized.get(one, one.own.ids if text.strip() else ()))
        for one, text in zip(heard, texts, strict=True)
    ]
    scores: list[Scored] = need(reading, pair.original, requests)

    choices = [_measured_choices(one.served, scored) for one, scored in zip(heard, scores, strict=True)]
    if not _are_usable(choices):
        choices = [_spelt_choices(scored) for scored in scores]
    ends = end_ids(heard)
    found = []
    for one, request, scored, chosen in zip(heard, requests, scores, choices, strict=True):
        is_whole = not _UNREADABLE.search(one.served.text) and bool(
            request.ids or not one.served.text.strip()
        )
        end = place_of_end(scored, ends)
        kept = [choice for choice in chosen if end is None or choice.place < end]
        found.append(ServedTokens(one, request, scored, is_whole, kept))
    return found


def end_ids(heard: Sequence[ServedExchange]) -> set[int]:
    return {one.own.end_id for one in heard if one.own.end_id is not None}


def place_of_end(scored: Scored, ends: set[int]) -> int | None:
    """Find the first place in a served reply at which the checkpoint would have ended it."""
    return next(
        (place for place, likeliest in enumerate(scored.alternatives) if likeliest[0].id in ends), None
    )


def _lead(text: bytes) -> bytes:
    found = _LEAD.match(text)
    return found[0] if found else b""


def _readable_text(exchange: ServedExchange) -> str:
    """Give the server's text as its model most likely wrote it, as far as that can be told."""
    text = _UNREADABLE.split(exchange.served.text)[0].encode(errors="replace")
    if exchange.question.kind == "completer":
        return text.decode()
    own_lead, served_lead = _lead(b"".join(exchange.own.pieces)), _lead(text)
    if b"<think>" in own_lead and b"<think>" not in served_lead:
        return text.decode()  # it did not think
    if b"<think>" in served_lead and b"<think>" not in own_lead + exchange.own.prompt[-_PROMPT_END:].encode():
        return text.decode()  # only it did
    return (own_lead + text[len(served_lead) :]).decode()


def _after_lead(pieces: Sequence[bytes]) -> list[tuple[int, bytes]]:
    """List the place of each piece that ends after the lead, with what it has after that."""
    start = len(_lead(b"".join(pieces)))
    ends = accumulate(map(len, pieces))
    return [
        (place, piece[max(0, start - (end - len(piece))) :])
        for place, (piece, end) in enumerate(zip(pieces, ends, strict=True))
        if end > start
    ]


def _measured_choices(served: ServedReply, scored: Scored) -> list[Choice]:
    """Pair our tokens with those that the server reported, for as long as they are the same."""
    reported = [token.chosen.piece for token in served.tokens if token.chosen]
    ours, theirs = _after_lead(scored.pieces[scored.start : -1]), _after_lead(reported)
    choices = []
    for (place, piece), (their_place, their_piece) in zip(ours, theirs, strict=False):
        if piece != their_piece:
            break
        choices.append(Choice(place, scored.token_ids[scored.start + place], served.tokens[their_place]))
    return choices


def _are_usable(measured: Sequence[Sequence[Choice]]) -> bool:
    """Tell whether the server gives its model's own probabilities, for tokens that it spells as we do."""
    long_enough = [choices for choices in measured if len(choices) > 2]
    started = [choices for choices in measured if choices]
    tokens = [choice.served for choices in measured for choice in choices]
    # Probabilities that were taken after the temperature of 0 are all 1.
    has_doubt = any(token and token.chosen and math.exp(token.chosen.logprob) < 0.999 for token in tokens)
    return has_doubt and bool(long_enough) and 2 * len(started) > len(measured)


def _spelt_choices(scored: Scored) -> list[Choice]:
    """List our tokens of a text, as far as they are surely the server's."""
    sure = surely_spelt(scored)
    places = [place for place, _ in _after_lead(scored.pieces[scored.start : -1]) if place < sure]
    return [Choice(place, scored.token_ids[scored.start + place], None) for place in places]


def surely_spelt(scored: Scored) -> int:
    """Count a text's tokens up to the first that this model would rather have spelt in another way.

    A model may write two line breaks as one token, say, where its tokenizer makes two of them.
    """
    pieces = scored.pieces[scored.start : -1]
    for place in range(len(pieces)):
        rest, logprob = b"".join(pieces[place:]), scored.logprobs[place]
        likelier = (one.piece for one in scored.alternatives[place] if one.logprob > logprob)
        if any(piece and rest.startswith(piece) for piece in likelier):
            return place
    return len(pieces)
