"""Several models' scores for one text, compared. The first model is the reference. Logarithms are natural."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter
from statistics import fmean
from typing import Any

from engines.events import Scored

Json = dict[str, Any]
MOVERS = 8
NOTICEABLE = 0.01  # a change of 1% in a probability; rounding makes smaller ones
LEARNT = math.log(2)  # a token that has not become twice as likely has no moment of being learnt
MOSTLY = 0.75
_reading = attrgetter("token_ids", "pieces", "start")


@dataclass(frozen=True)
class Span:
    """The shortest stretch of whole characters that is also whole tokens for every model."""

    text: bytes
    tokens: tuple[range, ...]  # for each model, which of its pieces


def _cuts(pieces: Sequence[bytes]) -> dict[int, int]:
    """For each count of bytes that remain at a boundary, the piece that starts there."""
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
    """Spans over the ending that all readings share, since their starts differ by prompt and template.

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
    """The first checkpoint from which a token keeps three quarters of what it gains by the last."""
    gain = logprobs[-1] - logprobs[0]
    if gain < LEARNT:
        return None
    return 1 + max(index for index, value in enumerate(logprobs) if value < logprobs[0] + MOSTLY * gain)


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
    """Each score must have one alternative at each position. `whole` is as in `align`."""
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
