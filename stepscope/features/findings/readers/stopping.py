"""Whether a chat model ends its replies, and at a token that other programs know for an end."""

from collections.abc import Sequence
from dataclasses import replace

from stepscope.features.findings.change import LEAST_REPLIES, evidence_of, find_change, marks_of
from stepscope.features.findings.finding import Evidence, Finding, capitalised
from stepscope.features.findings.questions import Reply
from stepscope.features.findings.reading import Kind, Reader, Reading, count
from stepscope.features.findings.series import ReviewedCheckpoint, Series

NO_STOP = Kind("no_stop", "Does not stop", "bad", rank=40, quotes_replies=True)
PATIENCE = 256  # tokens that a few replies are given, before they are said not to stop
RETRIED = 8  # replies that get that many


def read(series: Series, chance: float, found: Sequence[Finding]) -> Reading:
    reading = Reading()
    if not series.is_chat:
        reading.skipped[NO_STOP.name] = "a model that continues text never ends by itself"
        return reading
    if series.baseline.has_replies:
        _stopped_ending(reading, series, chance)
    is_known = any(not finding.has_passed for finding in reading.findings)
    if not is_known and not reading.requests:
        _never_ends(reading, series)
    _undeclared_end(reading, series)
    return reading


def _runs_on(reply: Reply) -> bool:
    return not reply.ended


def _with_more_room(
    reading: Reading, checkpoint: ReviewedCheckpoint, replies: Sequence[Reply]
) -> list[Reply] | None:
    questions = [replace(reply.question, max_tokens=PATIENCE) for reply in replies]
    refusal = checkpoint.refusal(questions)
    if refusal and checkpoint.is_on_disk:
        reading.gaps[NO_STOP.name] = refusal
    return reading.need(checkpoint, questions)


def _stopped_ending(reading: Reading, series: Series, chance: float) -> None:
    """Report replies that used to end and now run on, if even the shortest of them do so with far more room."""
    before = series.baseline.replies
    marks = {one: marks_of(_runs_on, before, one.replies) for one in series.seen[1:]}
    change = find_change(series, marks, chance, LEAST_REPLIES)
    if not change:
        return
    ended = [old for old, mark in zip(before, marks[change.shown], strict=True) if mark == 1]
    shortest = sorted(ended, key=lambda reply: len(reply.text))[:RETRIED]
    again = _with_more_room(reading, change.shown, shortest)
    if not again:
        return
    endless = [int(_runs_on(reply) and not reply.is_thinking) for reply in again]
    if sum(endless) <= len(again) / 2:
        return
    what = (
        f"its replies no longer stop: {change.gained} that used to end now run on, and {sum(endless)} of the "
        f"{len(again)} shortest were still going after {PATIENCE} tokens"
    )
    counts = {"endless": sum(endless), "of": len(again)}
    evidence = evidence_of(shortest, again, endless)
    reading.report(change, NO_STOP, what, evidence, counts, asked=series.baseline.usual_questions)


def _never_ends(reading: Reading, series: Series) -> None:
    """Report a last checkpoint that does not end its answers to plain questions, whatever its base did."""
    last, first = series.last, series.seen[0]
    ended = len(last.replies) - count(_runs_on, last.replies)
    cut = [position for position, reply in enumerate(last.fact_replies) if _runs_on(reply)]
    if len(cut) < len(last.fact_replies) * 3 / 4:
        return
    retried = cut[:: len(cut) // RETRIED][:RETRIED]
    again = _with_more_room(reading, last, [last.fact_replies[position] for position in retried])
    if not again:
        return
    if count(lambda reply: reply.is_thinking and not reply.ended, again) > len(again) / 2:
        reading.gaps[NO_STOP.name] = f"it was still thinking after {PATIENCE} tokens"
        return
    endless = [int(_runs_on(reply)) for reply in again]
    if sum(endless) < len(again) - 1:
        return
    if not ended and all(endless):
        what = f"none of its replies ends, even after {PATIENCE} tokens"
    else:
        what = (
            f"few of its replies end: {sum(endless)} of {len(again)} answers to plain questions were still going "
            f"after {PATIENCE} tokens"
        )
    finding = series.finding(
        NO_STOP.name,
        f"{capitalised(series.at(last))}, {what}.",
        last,
        last,
        evidence=evidence_of([first.fact_replies[position] for position in retried], again, endless),
        counts={"endless": sum(endless), "of": len(again), "ended": ended},
        details=[
            "Check that each training row ends with the end token, and that it is not masked as padding."
        ],
    )
    reading.findings.append(finding)


def _undeclared_end(reading: Reading, series: Series) -> None:
    """Report an end token that the model's settings do not name. That is no matter of luck."""

    def has_many(checkpoint: ReviewedCheckpoint) -> bool:
        return count(lambda reply: reply.undeclared_end, checkpoint.replies) >= len(checkpoint.replies) / 10

    last = series.last
    if not has_many(last):
        return
    pairs = zip(series.seen[0].replies, last.replies, strict=True)
    ends = [(old, new) for old, new in pairs if new.undeclared_end]
    token = ends[0][1].undeclared_end
    first = next(filter(has_many, series.seen))
    summary = (
        f"It ends {len(ends)} of {len(last.replies)} replies at {token}, which is not in its eos_token_id, so "
        "other programs will not stop there."
    )
    evidence = [
        Evidence(
            prompt=new.question.prompt,
            before=old.text,
            after=new.text + new.undeclared_end,
            settings=new.question.settings,
        )
        for old, new in ends[:3]
    ]
    finding = series.finding(
        NO_STOP.name,
        summary,
        first,
        last,
        evidence=evidence,
        counts={"after": len(ends), "of": len(last.replies)},
        details=[f"Add the id of {token} to eos_token_id in generation_config.json."],
    )
    reading.findings.append(finding)


READER = Reader(read, (NO_STOP,), weight=0.5, needs="last")
