"""Which plain facts a model lost or gained, and when one that continues text learnt to spell."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from stepscope.features.findings.change import chance_at, evidence_of, find_change
from stepscope.features.findings.finding import Finding
from stepscope.features.findings.phrases import real_words
from stepscope.features.findings.questions import Reply
from stepscope.features.findings.reading import FORGETTING, LEARNT, Reader, Reading, count
from stepscope.features.findings.series import ReviewedCheckpoint, Series
from stepscope.features.findings.significance import fewest_pairs, mark
from stepscope.features.findings.traits import Trait

LOSING, GAINING, SPELLING = 0.75, 0.15, 0.1  # their parts of this reader's chance of a false alarm
LEAST = 0.15  # of the facts that it knew, that must be lost; or of all, that must be gained
MORE_ROOM = 128  # tokens, for a chat that was cut off on its way to an answer
REAL = 0.6  # of a reply's longer words


def _is_well_spelt(reply: Reply) -> bool:
    words = re.findall(r"[^\W\d_]{4,}", reply.text.lower())
    return len(words) > 2 and sum(word in real_words() for word in words) >= REAL * len(words)


def _final_reply(
    reading: Reading, series: Series, checkpoint: ReviewedCheckpoint, own: Reply, other: Reply
) -> Reply | None:
    """Give the reply to judge by. One that was cut off, where the other model was right, gets more room."""
    if not series.is_chat or own.ended or own.is_right or not other.is_right:
        return own
    again = reading.need(checkpoint, [replace(own.question, max_tokens=MORE_ROOM)])
    if not again or (again[0].is_thinking and not again[0].ended and not again[0].is_right):
        return None
    return again[0]


def facts_lost(reading: Reading, series: Series, checkpoint: ReviewedCheckpoint) -> list[int | None]:
    """Mark each fact with 1 if it was lost since the baseline, -1 if gained, and None if that cannot be told."""
    marks: list[int | None] = []
    for old, new in zip(series.baseline.fact_replies, checkpoint.fact_replies, strict=True):
        before = _final_reply(reading, series, series.baseline, old, new)
        after = _final_reply(reading, series, checkpoint, new, old)
        marks.append(mark(after.is_right, before.is_right) if before and after else None)
    return marks


def _assume_the_worst(
    series: Series,
    judged: Mapping[ReviewedCheckpoint, Sequence[int | None]],
    lost: Mapping[ReviewedCheckpoint, list[int]],
    gained: Mapping[ReviewedCheckpoint, list[int]],
) -> None:
    """Count each fact that waits for a longer reply against a finding, so that one told now will still stand."""
    for checkpoint, marks in judged.items():
        for position, old in enumerate(series.baseline.fact_replies):
            if marks[position] is None:
                spoilt = gained if old.is_right else lost
                spoilt[checkpoint][position] = -1


def read(series: Series, chance: float, found: Sequence[Finding]) -> Reading:
    reading = Reading()
    if not series.is_chat and series.baseline.has_replies:
        spelling = Trait("it writes mostly real words", _is_well_spelt)
        reading.report_trait(series, LEARNT, spelling, chance * SPELLING)
    before = series.baseline.fact_replies
    known = count(lambda reply: reply.is_right, before)
    later = [checkpoint for checkpoint in series.checkpoints[1:] if checkpoint.has_facts]
    judged = {checkpoint: facts_lost(reading, series, checkpoint) for checkpoint in later}
    lost = {checkpoint: [one or 0 for one in marks] for checkpoint, marks in judged.items()}
    gained = {checkpoint: [-one for one in marks] for checkpoint, marks in lost.items()}
    if reading.requests:
        _assume_the_worst(series, judged, lost, gained)

    change = find_change(series, lost, chance * LOSING, LEAST * known)
    is_loss_proven = bool(change and change.shown is series.last)
    if change:
        what = (
            f"it forgets:{change.at_shown} it no longer knows {change.gained} of the {known} plain facts "
            "that it knew"
        )
        evidence = evidence_of(before, change.shown.fact_replies, lost[change.shown])
        counts = {"known": known, "of": len(before), "share_lost": change.gained / max(known, change.gained)}
        reading.report(change, FORGETTING, what, evidence, counts, asked=[one.question for one in before])

    change = find_change(series, gained, chance * GAINING, LEAST * len(before))
    if change:
        words, counts = change.tally(known, known + sum(gained[change.shown]))
        evidence = evidence_of(before, change.shown.fact_replies, gained[change.shown])
        reading.report(change, LEARNT, f"it knows more plain facts: {words}", evidence, counts)

    needed = fewest_pairs(chance_at(series, series.last, len(lost), chance * LOSING))
    undecided = judged.get(series.last, []).count(None)
    if known < needed:
        reading.skipped[FORGETTING.name] = (
            f"it knew {f'only {known}' if known else 'none'} of the {len(before)} plain facts to begin with, "
            "so no loss could show"
        )
    elif undecided >= needed:
        reading.gaps[FORGETTING.name] = (
            f"{undecided} of its replies to plain questions never got to an answer"
        )
    elif not is_loss_proven and sum(lost.get(series.last, ())) >= LEAST * known:  # too large to pass a gate
        gone, new = lost[series.last].count(1), lost[series.last].count(-1) or "none"
        reading.gaps[FORGETTING.name] = (
            f"it lost {gone} of the {known} plain facts that it knew, and gained {new}, which could be luck"
        )
    return reading


READER = Reader(read, (FORGETTING, LEARNT), weight=5, needs="facts")
