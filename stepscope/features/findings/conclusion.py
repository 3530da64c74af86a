"""Have every reader read every series, and put what they say together. No model runs here."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from stepscope.features.findings import intended, merging, rows, versus
from stepscope.features.findings.choosing import best_of
from stepscope.features.findings.finding import Best, Finding, Review, counted, listed
from stepscope.features.findings.readers import KINDS, READERS
from stepscope.features.findings.reading import HABIT, Reader, Reading
from stepscope.features.findings.series import Request, ReviewedCheckpoint, Series
from stepscope.features.findings.significance import FALSE_ALARM

METHOD = 3  # raise it when the same answers would lead to another review. Saved ones are then out of date.


@dataclass
class Conclusion:
    """The review so far, and what the readers still lack."""

    review: Review
    requests: list[tuple[ReviewedCheckpoint, Request]] = field(default_factory=list)
    to_look_at: list[ReviewedCheckpoint] = field(default_factory=list)
    last_requests: list[tuple[ReviewedCheckpoint, Request]] = field(
        default_factory=list
    )  # that wait for the rest
    doing: dict[Request, str] = field(default_factory=dict)  # what a request is for, in its reader's words


def conclude(every_series: Sequence[Series]) -> Conclusion:
    has_several_runs = len({series.last.entry.run for series in every_series}) > 1
    readings: list[tuple[Reader, Reading]] = []
    choosing, on_rows, bests, findings = Reading(), Reading(), [], []
    levels: dict[str, int] = {}
    for series in every_series:
        own = _read_series(series, FALSE_ALARM / len(every_series))
        found = [finding for _, reading in own for finding in reading.findings]
        bests.append(best_of(choosing, series, found))
        found = merging.merged(found, [grounds for _, reading in own for grounds in reading.grounds])
        rows.attach_rows(on_rows, series, found)
        if has_several_runs:
            label = series.run_label(series.last)
            found = [one.model_copy(update={"summary": f"{label}: {one.summary}"}) for one in found]
        levels = {name: level for _, reading in own for name, level in reading.levels.items()}
        readings += own
        findings += found

    best = next((best for best in reversed(bests) if best.model), bests[-1] if bests else Best())
    comparison = None
    entrants = versus.entrants_of(choosing, every_series, findings)
    if entrants:
        grounds = [one for _, reading in readings for one in reading.grounds]
        comparison, leader = versus.compare(choosing, entrants, grounds)
        if has_several_runs:  # or else they are in one series, whose best was chosen from them all
            best = versus.best_of_all(comparison, leader, entrants)

    not_examined = _not_examined(readings, findings)
    looked_at = [one for series in every_series for one in _looked_at(series)]
    everyone = [one for series in every_series for one in series.everyone]
    review = Review(
        findings=merging.ranked(findings),
        best=best,
        comparison=comparison,
        training=rows.training_data(on_rows, every_series[-1]),
        checkpoints=list(dict.fromkeys(one.entry.id for one in looked_at)),
        deleted={one.entry.id: one.entry.label for one in everyone if not one.is_on_disk},
        scope=_scope(every_series),
        searched=" ".join(reading.searched for _, reading in readings if reading.searched),
        faithful=[sentence for _, reading in readings for sentence in reading.faithful],
        examined=[kind for kind in KINDS if kind not in not_examined],
        not_examined=not_examined,
        levels=levels,
        notes=list(dict.fromkeys(note for _, reading in readings for note in reading.notes)),
        errors={one.entry.id: one.error for one in everyone if one.error},
    )
    for series in every_series:
        review.notes += _on_deleted(series)
    marks = [mark for series in every_series for mark in series.intended]
    if HABIT.name in review.examined:
        review.notes += intended.notes_on_unused([one for _, own in readings for one in own.findings], marks)
    conclusion = Conclusion(review, choosing.requests)
    for reader, reading in readings:
        waiting = conclusion.last_requests if reader.comes_last else conclusion.requests
        waiting.extend(reading.requests)
        conclusion.doing |= {request: reader.doing for _, request in reading.requests}
        conclusion.to_look_at += reading.to_look_at
    conclusion.to_look_at += choosing.to_look_at
    # The rows come last of all, since a finding's words may change until then.
    if not conclusion.last_requests:
        conclusion.last_requests = on_rows.requests
        conclusion.doing |= {request: "reading the training rows" for _, request in on_rows.requests}
    return conclusion


def _read_series(series: Series, chance: float) -> list[tuple[Reader, Reading]]:
    """Have each reader read in turn, and note on each finding its run, and whether the owner meant it."""
    readings: list[tuple[Reader, Reading]] = []
    # The review's one chance of a false alarm is shared out evenly among its series, and by weight among readers.
    for_one_weight = chance / sum(one.weight for one in READERS if series.suite or not one.of_suite)
    runs = {one.entry.id: one.entry.run for one in series.everyone}
    for reader in READERS:
        found = [finding for _, earlier in readings for finding in earlier.findings]
        reading = _read(reader, series, for_one_weight * reader.weight, found)
        for finding in reading.findings:
            finding.run = runs.get(finding.model, series.last.entry.run)
            finding.is_intended = intended.is_intended(finding, series.intended)
        readings.append((reader, reading))
    return readings


def _read(reader: Reader, series: Series, chance: float, found: Sequence[Finding]) -> Reading:
    """Call a reader if the replies that it needs are there. Nothing is all clear without the last checkpoint's."""
    can_read = {
        "nothing": True,
        "last": series.last.has_replies,
        "pair": series.baseline.has_replies and len(series.seen) > 1,
        "facts": series.baseline.has_facts and any(one.has_facts for one in series.checkpoints[1:]),
    }
    reading = reader.read(series, chance, found) if can_read[reader.needs] else Reading()
    reason = ""
    if reader.needs != "nothing" and not series.last.has_replies:
        reason = f"{series.last.entry.label} gave no replies"
    elif reader.needs in ("pair", "facts") and not series.baseline.has_replies:
        reason = f"{series.baseline.entry.label}, which the others are compared with, gave no replies"
    elif not can_read[reader.needs]:
        reason = "there is no second checkpoint to compare with"
    if reason:
        reading.gaps |= {kind.name: reason for kind in reader.kinds}
    return reading


def _not_examined(readings: Sequence[tuple[Reader, Reading]], findings: Sequence[Finding]) -> dict[str, str]:
    """Give the reason for each kind that has no finding, and that some reader could not or none did look for."""
    found = {kind for finding in findings if not finding.is_intended for kind in finding.kinds}
    reasons = {}
    for name, kind in KINDS.items():
        if name in found:
            continue
        own = [reading for reader, reading in readings if kind in reader.kinds]
        gaps = [reading.gaps[name] for reading in own if name in reading.gaps]
        skipped = [_why_skipped(reading, name) for reading in own]
        if gaps:
            reasons[name] = gaps[0] or "its answers are yet to come"
        elif None not in skipped:
            reasons[name] = listed(list(dict.fromkeys(filter(None, skipped))))
    return reasons


def _why_skipped(reading: Reading, name: str) -> str | None:
    """Give a reader's reason for leaving a kind to others, or None if it looked.

    What it found of the kind follows from an intended habit. That is no fault, but it hides any fault beneath it.
    """
    if name != HABIT.name and any(finding.kind == name for finding in reading.findings):
        return "an intended habit takes the place of its answers"
    return reading.skipped.get(name)


def _looked_at(series: Series) -> list[ReviewedCheckpoint]:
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
        scope += f", and {len(scored)} answered the {counted(len(suite.items), 'item')} of {suite.name}"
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
