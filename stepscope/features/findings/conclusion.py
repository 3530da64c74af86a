"""Have every reader read every series, and put what they say together. No model runs here."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from stepscope.features.findings.choosing import best_of
from stepscope.features.findings.finding import Best, Finding, Review, counted, listed
from stepscope.features.findings.readers import KINDS, READERS
from stepscope.features.findings.reading import Reader, Reading
from stepscope.features.findings.series import Checkpoint, Request, Series
from stepscope.features.findings.significance import FALSE_ALARM

METHOD = 2  # raise it when the same answers would lead to another review. Saved ones are then out of date.


@dataclass
class Conclusion:
    """The review so far, and what the readers still lack."""

    review: Review
    requests: list[tuple[Checkpoint, Request]] = field(default_factory=list)
    to_look_at: list[Checkpoint] = field(default_factory=list)


def conclude(every_series: Sequence[Series]) -> Conclusion:
    # The review's one chance of a false alarm is shared out evenly among its series, and by weight among readers.
    for_one_weight = FALSE_ALARM / len(every_series) / sum(reader.weight for reader in READERS)
    readings: list[tuple[Reader, Reading]] = []
    choosing, bests = Reading(), []
    for series in every_series:
        found: list[Finding] = []
        for reader in READERS:
            reading = _read(reader, series, for_one_weight * reader.weight, found)
            found = found + reading.findings
            readings.append((reader, reading))
        bests.append(best_of(choosing, series, found))

    findings = sorted((one for _, reading in readings for one in reading.findings), key=_rank)
    not_examined = _not_examined(readings, findings)
    looked_at = [one for series in every_series for one in _looked_at(series)]
    everyone = [one for series in every_series for one in series.everyone]
    review = Review(
        findings=findings,
        best=next((best for best in reversed(bests) if best.model), bests[-1] if bests else Best()),
        checkpoints=list(dict.fromkeys(one.entry.id for one in looked_at)),
        deleted={one.entry.id: one.entry.label for one in everyone if not one.is_on_disk},
        scope=_scope(every_series),
        examined=[kind for kind in KINDS if kind not in not_examined],
        not_examined=not_examined,
        notes=list(dict.fromkeys(note for _, reading in readings for note in reading.notes)),
        errors={one.entry.id: one.error for one in everyone if one.error},
    )
    for series in every_series:
        review.notes += _on_deleted(series)
    conclusion = Conclusion(review)
    for reading in (*(reading for _, reading in readings), choosing):
        conclusion.requests += reading.requests
        conclusion.to_look_at += reading.to_look_at
    return conclusion


def _rank(finding: Finding) -> tuple[bool, bool, int]:
    return finding.has_passed, finding.is_faint or finding.is_minor, KINDS[finding.kind].rank


def _read(reader: Reader, series: Series, chance: float, found: Sequence[Finding]) -> Reading:
    """Call a reader if the replies that it needs are there. Nothing is all clear without the last checkpoint's."""
    can_read = {
        "nothing": True,
        "last": series.last.has_replies,
        "pair": series.baseline.has_replies and len(series.seen) > 1,
    }
    reading = reader.read(series, chance, found) if can_read[reader.needs] else Reading()
    reason = ""
    if reader.needs != "nothing" and not series.last.has_replies:
        reason = f"{series.last.entry.label} gave no replies"
    elif reader.needs == "pair" and not series.baseline.has_replies:
        reason = f"{series.baseline.entry.label}, which the others are compared with, gave no replies"
    elif not can_read[reader.needs]:
        reason = "there is no second checkpoint to compare with"
    if reason:
        reading.gaps |= {kind.name: reason for kind in reader.kinds}
    return reading


def _not_examined(readings: Sequence[tuple[Reader, Reading]], findings: Sequence[Finding]) -> dict[str, str]:
    """Give the reason for each kind that has no finding, and that some reader could not or none did look for."""
    reasons = {}
    for name, kind in KINDS.items():
        if any(finding.kind == name for finding in findings):
            continue
        own = [reading for reader, reading in readings if kind in reader.kinds]
        gaps = [reading.gaps[name] for reading in own if name in reading.gaps]
        if gaps:
            reasons[name] = gaps[0] or "its answers are yet to come"
        elif all(name in reading.skipped for reading in own):
            reasons[name] = listed(list(dict.fromkeys(filter(None, (one.skipped[name] for one in own)))))
    return reasons


def _looked_at(series: Series) -> list[Checkpoint]:
    own = [one for one in series.checkpoints if one.has_replies or one.weights.broken_tensors]
    return own + [pair.copy for pair in series.copies if pair.copy.answers]


def _scope(every_series: Sequence[Series]) -> str:
    checkpoints = [checkpoint for series in every_series for checkpoint in series.checkpoints]
    seen = [checkpoint for checkpoint in checkpoints if checkpoint.has_replies]
    which = counted(len(checkpoints), "checkpoint")
    if len(seen) < len(checkpoints):
        which = f"{len(seen)} of {which}"
    scope = f"{which} answered {len(checkpoints[0].usual_questions)} everyday prompts in English"
    suite = every_series[-1].suite
    if suite:
        scored = [checkpoint for checkpoint in checkpoints if checkpoint.results is not None]
        scope += f", and {len(scored)} the {counted(len(suite.items), 'item')} of {suite.name}"
    return f"{scope}."


def _on_deleted(series: Series) -> list[str]:
    names = [series.name(one) for one in series.checkpoints if not one.is_on_disk and one.has_replies]
    unread = [
        series.name(one)
        for one in series.checkpoints
        if not one.is_on_disk and one.refusals and not one.has_replies
    ]
    notes = []
    if names:
        shown = (
            listed(names) if len(names) <= 6 else f"{len(names)} checkpoints from {names[0]} to {names[-1]}"
        )
        notes.append(f"No longer on disk, and read from their stored replies: {shown}.")
    if unread:
        notes.append(f"Deleted before their replies were read: {listed(unread)}.")
    return notes
