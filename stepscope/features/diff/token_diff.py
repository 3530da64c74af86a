"""Several models' scores for one text, compared. The first model is the reference. Logarithms are natural."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter
from statistics import fmean
from typing import Any, Literal

from engines.events import Scored

Json = dict[str, Any]
MOVERS = 8
NOTICEABLE = 0.01  # a change of 1% in a probability; rounding makes smaller ones
LEARNT = math.log(2)  # a token that has not become twice as likely has no moment of being learnt
MOSTLY = 0.75  # of its gain in log-probability
REAL_CHANCE = math.log(0.1)  # a vast gain may still end at one in millions, and that is not learning
_reading = attrgetter("token_ids", "pieces", "start")


@dataclass(frozen=True)
class Span:
    """The shortest stretch of whole characters that is also whole tokens for every model."""

    text: bytes
    tokens: tuple[range, ...]  # for each model, which of its pieces


def _cuts(pieces: Sequence[bytes]) -> dict[int, int]:
    """Map each count of bytes that remain at a boundary to the piece that starts there."""
    cuts, remaining = {0: len(pieces)}, 0
    for index in reversed(range(len(pieces))):
        remaining += len(pieces[index])
        if remaining:
            cuts[remaining] = index
    return cuts


def _shared_ending(texts: Sequence[bytes]) -> int:
    columns = enumerate(zip(*(text[::-1] for text in texts), strict=False))
    return next((at for at, column in columns if len(set(column)) > 1), min(map(len, texts)))


def align(readings: Sequence[Sequence[bytes]], *, whole: bool = False) -> list[Span]:
    """Give spans over the ending that all readings share, since their starts differ by prompt and template.

    With `whole`, whatever comes before is one span more.
    """
    texts = [b"".join(pieces) for pieces in readings]
    longest, shared = max(texts, key=len), _shared_ending(texts)
    cuts = [_cuts(pieces) for pieces in readings]
    common = [
        remaining
        for remaining in sorted(set(cuts[0]).intersection(*cuts[1:]), reverse=True)
        if remaining <= shared and (not remaining or longest[-remaining] & 0xC0 != 0x80)
    ]
    marks = [(remaining, [cut[remaining] for cut in cuts]) for remaining in common]
    if whole and any(marks[0][1]):
        # Every model must have a token in the opening span, or it would seem certain of it.
        marks = [(len(longest), [0] * len(cuts)), *(mark for mark in marks if all(mark[1]))]
    return [
        Span(longest[len(longest) - before : len(longest) - after], tuple(map(range, starts, ends)))
        for (before, starts), (after, ends) in pairwise(marks)
    ]


def learnt_at(logprobs: Sequence[float]) -> int | None:
    """Find the first checkpoint from which a text keeps a real chance, and most of what it gains by the last."""
    gain = logprobs[-1] - logprobs[0]
    if gain < LEARNT or logprobs[-1] < REAL_CHANCE:
        return None
    needed = max(REAL_CHANCE, logprobs[0] + MOSTLY * gain)
    return 1 + max(index for index, value in enumerate(logprobs) if value < needed)


@dataclass(frozen=True)
class Learning:
    """What became of a text in training. Checkpoints are given by their index."""

    outcome: Literal["learnt", "not learnt", "learnt, then lost", "known, then lost", "known"]
    learnt_at: int | None = None
    lost_at: int | None = None  # from here on it has no real chance


def learning(logprobs: Sequence[float]) -> Learning:
    if logprobs[-1] >= REAL_CHANCE:
        at = learnt_at(logprobs)
        return Learning("known") if at is None else Learning("learnt", at)
    best = max(logprobs)
    if best < REAL_CHANCE or best - logprobs[-1] < LEARNT:
        return Learning("not learnt")
    lost_at = 1 + max(index for index, value in enumerate(logprobs) if value >= REAL_CHANCE)
    if logprobs[0] >= REAL_CHANCE:
        return Learning("known, then lost", lost_at=lost_at)
    first = next(index for index, value in enumerate(logprobs) if value >= REAL_CHANCE)
    return Learning("learnt, then lost", first, lost_at)


def _text(piece: bytes) -> str:
    return piece.decode(errors="backslashreplace")


def _figures(scored: Scored, reference: Scored | None) -> Json:
    total = math.fsum(scored.logprobs)
    loss = -total / len(scored.logprobs)
    agreement = None
    if reference and _reading(scored) == _reading(reference):
        pairs = zip(scored.alternatives, reference.alternatives, strict=True)
        agreement = fmean(ours[0].piece == theirs[0].piece for ours, theirs in pairs)
    return {
        "token_ids": list(scored.token_ids),
        "tokens": [_text(piece) for piece in scored.pieces],
        "start": scored.start,
        "logprobs": list(scored.logprobs),
        "logprob": total,
        "loss": loss,
        "perplexity": math.exp(min(loss, 700)),  # the most that a float holds
        "kl": scored.kl and list(scored.kl),
        "mean_kl": fmean(scored.kl) if scored.kl else None,
        "top_agreement": agreement,
    }


def _span(span: Span, scores: Sequence[Scored]) -> Json:
    pairs = list(zip(scores, span.tokens, strict=True))
    logprobs = [math.fsum(scored.logprobs[at.start : at.stop]) for scored, at in pairs]
    return {
        "text": _text(span.text),
        "logprobs": logprobs,
        "change": logprobs[-1] - logprobs[0],
        "kl": [math.fsum(scored.kl[at.start : at.stop]) if scored.kl else None for scored, at in pairs],
        "expected": [_text(scored.alternatives[at.start][0].piece) for scored, at in pairs],
        "learnt_at": learnt_at(logprobs),
    }


def compare(scores: Sequence[Scored], *, whole: bool = False) -> Json:
    """Compare the scores token by token.

    Each score must have one alternative at each position. `whole` is as in `align`.
    """
    aligned = align([scored.pieces[scored.start :] for scored in scores], whole=whole)
    spans = [_span(span, scores) for span in aligned]
    size = sum(len(span.text) for span in aligned)
    results = [_figures(scored, scores[0] if index else None) for index, scored in enumerate(scores)]
    for index, result in enumerate(results):
        bits = -math.fsum(span["logprobs"][index] for span in spans) / math.log(2)
        result["bits_per_byte"] = bits / size if size else None
    ranked = sorted(range(len(spans)), key=lambda index: spans[index]["change"])
    return {
        "results": results,
        "spans": spans,
        "bytes": size,
        "gained": [index for index in ranked[::-1][:MOVERS] if spans[index]["change"] > NOTICEABLE],
        "lost": [index for index in ranked[:MOVERS] if spans[index]["change"] < -NOTICEABLE],
    }
