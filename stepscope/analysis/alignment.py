"""Line up several models' tokens for one text, whichever tokenizers they use.

Positions are counted back from the text's end, since that is where all readings agree: their starts differ
by a prompt, a template, a leading space or a first token that nothing predicts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise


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
    """Spans over the ending that all readings share. With `whole`, whatever comes before is one span more."""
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
