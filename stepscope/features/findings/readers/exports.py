"""Whether a merged, GGUF or served copy is still its checkpoint, and if not, why."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from engines.events import Sampling, Score, Scored
from engines.verdict import MAX_KL
from stepscope.features.findings.change import evidence_of
from stepscope.features.findings.copies import (
    CAUSES,
    LEAST_TRAINING,
    NEAR,
    ODD_TEXT,
    AdapterShare,
    CannotTell,
    Likeness,
    holds_a_share,
    is_the_base,
    need,
)
from stepscope.features.findings.finding import Finding
from stepscope.features.findings.questions import Reply, open_questions
from stepscope.features.findings.reading import Kind, Reader, Reading
from stepscope.features.findings.series import Copy, ReviewedCheckpoint, Series
from stepscope.features.findings.served import verdict as served
from stepscope.service import Answer, Ask
from stepscope.service.batch import RawRequest
from stepscope.service.requests import to_generate

EXPORT = Kind("export", "The copy differs", "bad", rank=30)
PROMPTS = 24
# The most KL that rounding explains
ROUNDING = {"float32": 0.05, "float16": 0.05, "bfloat16": 0.05, "Q8_0": 0.1}
HEAVY_ROUNDING = 1.5


@dataclass(frozen=True)
class _Side:
    replies: Sequence[Reply]
    prompt: str  # exactly as its template renders the first question
    precision: str
    vocabulary: int


def read(series: Series, chance: float, found: Sequence[Finding]) -> Reading:
    reading = Reading()
    if not series.copies:
        reading.skipped[EXPORT.name] = "no merged, GGUF or served copy was named after its checkpoint"
    for pair in series.copies:
        compare = served.compare if pair.copy.entry.remote else _compare
        try:
            _report(reading, pair, compare(reading, pair))
        except CannotTell as reason:
            reading.gaps[EXPORT.name] = str(reason)
    return reading


def _report(reading: Reading, pair: Copy, likeness: Likeness) -> None:
    original, copy = pair.original.entry, pair.copy.entry
    if not likeness.reasons:
        verdict = f"{copy.label} is a faithful copy of {original.label}: {likeness.figures}."
        reading.faithful.append(" ".join([verdict, *likeness.details]))
        return
    cause = next(iter(likeness.reasons))
    link = "but" if cause == "unknown" else "because"
    reasons = " and ".join(likeness.reasons.values())
    finding = Finding(
        kind=EXPORT.name,
        summary=f"{copy.label} differs from {original.label}, {link} {reasons}: {likeness.figures}.",
        model=copy.id,
        step=copy.step,
        baseline=original.id,
        shown_by=copy.id,
        evidence=likeness.evidence,
        counts=likeness.counts,
        details=likeness.details,
        cause=cause,
    )
    reading.findings.append(finding)


def _side(reading: Reading, checkpoint: ReviewedCheckpoint, kind: str) -> _Side:
    questions, entry = open_questions(kind)[:PROMPTS], checkpoint.entry
    one_token = to_generate(entry, Ask(entry.id, questions[0].prompt, Sampling(1), routes=False))
    replies = need(reading, checkpoint, questions)
    answer: Answer = need(reading, checkpoint, [RawRequest(one_token)])[0]
    if not answer.ready or not answer.started:
        raise CannotTell(f"{entry.label} does not tell its exact prompt")
    return _Side(replies, answer.started.prompt, answer.ready.precision, answer.ready.vocab_size)


def _score(reading: Reading, checkpoint: ReviewedCheckpoint, request: Score) -> Scored:
    scored: Scored = need(reading, checkpoint, [RawRequest(request)])[0].scored
    return scored


def _compare(reading: Reading, pair: Copy) -> Likeness:
    original, copy = pair.original.entry, pair.copy.entry
    before, after = _side(reading, pair.original, original.kind), _side(reading, pair.copy, original.kind)
    text = ODD_TEXT + before.prompt + " ".join(reply.text for reply in before.replies[:4]) + ODD_TEXT
    ours = _score(reading, pair.original, Score(text, cut=True, keep=pair.scratch / "original"))
    theirs = _score(reading, pair.copy, Score(text, cut=True))
    against_ours = Score("", ids=ours.token_ids, against=pair.scratch / "original")
    distances = (
        _score(reading, pair.copy, against_ours).kl if max(ours.token_ids) < after.vocabulary else None
    )
    kl = float(np.mean(distances)) if distances else None
    share = _share_of_training(reading, pair, against_ours, distances) if distances else None

    reasons = {}
    if share is not None and share < NEAR:
        reasons["base"] = is_the_base(original)
    if after.prompt != before.prompt and "chat" in (original.kind, copy.kind):
        reasons["template"] = CAUSES["template"]
    shared = min(len(theirs.token_ids), len(ours.token_ids))  # their contexts may differ
    differing = [int(old.text != new.text) for old, new in zip(before.replies, after.replies, strict=True)]
    has_other_vocabulary = kl is None and sum(differing) > len(differing) / 4
    if theirs.token_ids[:shared] != ours.token_ids[:shared] or has_other_vocabulary:
        reasons["tokenizer"] = CAUSES["tokenizer"]
    if "base" not in reasons:
        reasons |= _reason_in_weights(kl, share, after.precision)

    distance = "its KL cannot be measured" if kl is None else f"its KL on the same tokens is {kl:.2g}"
    figures = f"{sum(differing)} of {len(differing)} replies differ, and {distance}"
    if not reasons and kl is None:
        raise CannotTell(f"{copy.label} has another vocabulary, so its KL cannot be measured")
    counts: dict[str, float] = {"differ": sum(differing), "of": len(differing)}
    likeness = Likeness(reasons, figures, counts, evidence_of(before.replies, after.replies, differing))
    if kl is not None:
        counts["kl"] = kl
    if "template" in reasons:
        likeness.details = [
            f"{original.label} got {before.prompt!r}.",
            f"{copy.label} got {after.prompt!r}.",
        ]
    return likeness


def _reason_in_weights(kl: float | None, share: float | None, precision: str) -> dict[str, str]:
    if share is not None:
        return {"weights": holds_a_share(share)}
    if kl is None or kl <= MAX_KL:
        return {}
    cause = "rounding" if kl <= ROUNDING.get(precision, HEAVY_ROUNDING) else "weights"
    return {cause: CAUSES[cause]}


def _share_of_training(
    reading: Reading, pair: Copy, against_original: Score, from_original: Sequence[float]
) -> float | None:
    """Give how much of the way from the base to the original the copy has gone, if that is clearly not all of it."""
    if not pair.base:
        return None
    kept = pair.scratch / "base"
    base_from_original = _score(reading, pair.base, against_original).kl
    if not base_from_original:
        return None
    _score(reading, pair.base, replace(against_original, against=None, keep=kept))
    against_base = replace(against_original, against=kept)
    original_from_base = _score(reading, pair.original, against_base).kl
    from_base = _score(reading, pair.copy, against_base).kl
    if not original_from_base or not from_base:
        return None

    # With p for the original, b for the base and c for the copy, these are Σ(p - b)·log(c/b) and Σ(p - b)·log(p/b).
    gone = np.array(from_base) - np.array(from_original) + np.array(base_from_original)
    whole_way = np.array(base_from_original) + np.array(original_from_base)
    if whole_way.mean() < LEAST_TRAINING:
        return None
    share = AdapterShare.of(gone, whole_way)
    # A copy that is farther from both than they are from each other may be another model altogether.
    is_near_the_way = min(np.mean(from_base), np.mean(from_original)) < max(whole_way.mean(), HEAVY_ROUNDING)
    if is_near_the_way and share.is_not_all:
        return share.value
    return None


READER = Reader(read, (EXPORT,), weight=0, needs="nothing")
