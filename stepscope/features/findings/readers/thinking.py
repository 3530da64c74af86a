"""How a reasoning model's thinking changed. Every other reader gets replies with thinking turned off, or taken out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from stepscope.features.findings.change import EVIDENCE, Change, find_change
from stepscope.features.findings.finding import Evidence, Finding
from stepscope.features.findings.questions import Reply, fact_questions
from stepscope.features.findings.reading import Kind, Reader, Reading, count
from stepscope.features.findings.series import ReviewedCheckpoint, Series
from stepscope.features.findings.significance import mark
from stepscope.suites.grading.wording import length_in_words

THINKING = Kind("thinking", "Its thinking changed", "bad", rank=45)
TOKENS = 256
TIMES = 2  # longer or shorter

# Plain facts, so that a model which answers inside its thought soon ends there.
_QUESTIONS = [replace(one, max_tokens=TOKENS, think=True) for one in fact_questions("chat")[::2]]
_TRAITS: dict[str, Callable[[Reply], bool]] = {
    "it no longer thinks: with thinking on, its thought is empty in": lambda reply: not reply.thought,
    "it has begun to think: with thinking on, there is a thought in": lambda reply: bool(reply.thought),
    "it ends without closing its thought, so there is no answer after it: in": lambda reply: (
        reply.ended and reply.is_thinking
    ),
}
_LENGTHS = ("shorter", "longer")

Replies = Mapping[ReviewedCheckpoint, Sequence[Reply]]


def _can_think(reading: Reading, checkpoint: ReviewedCheckpoint) -> bool:
    replies = checkpoint.replies
    if any(reply.written.thought is None for reply in replies):  # they were stored without their thoughts
        replies = reading.need(checkpoint, _QUESTIONS[:2]) or []
    return checkpoint.entry.thinking_switch or any(reply.thought or reply.is_thinking for reply in replies)


def read(series: Series, chance: float, found: Sequence[Finding]) -> Reading:
    reading = Reading()
    if not series.is_chat or not any(_can_think(reading, checkpoint) for checkpoint in series.seen):
        return reading
    answered = {checkpoint: reading.need(checkpoint, _QUESTIONS) for checkpoint in series.seen}
    replies = {checkpoint: own for checkpoint, own in answered.items() if own}
    refusal = series.baseline.refusal(_QUESTIONS) or series.last.refusal(_QUESTIONS)
    if refusal:
        reading.gaps[THINKING.name] = refusal
    if series.baseline not in replies:
        return reading

    each = chance / (len(_TRAITS) + len(_LENGTHS))
    for what, has in _TRAITS.items():
        change = _change(series, replies, each, partial(_gain, has))
        if change:
            words, counts = change.tally(
                count(has, replies[series.baseline]), count(has, replies[change.shown])
            )
            reading.report(change, THINKING, f"{what} {words}", _evidence(change, replies), counts)
    if not reading.findings:
        for direction in _LENGTHS:
            _length(reading, series, replies, direction, each)
    return reading


def _gain(has: Callable[[Reply], bool], old: Reply, new: Reply) -> int:
    return mark(has(old), has(new))


def _change(
    series: Series, replies: Replies, chance: float, compare: Callable[[Reply, Reply], int]
) -> Change | None:
    before = replies[series.baseline]
    later = [checkpoint for checkpoint in replies if checkpoint is not series.baseline]
    marks = {checkpoint: list(map(compare, before, replies[checkpoint])) for checkpoint in later}
    return find_change(series, marks, chance, least=len(before) / 3)


def _thinks_longer(one: Reply, other: Reply) -> bool:
    """Compare two thoughts, of which one that was cut off is only known to be at least that long."""
    is_whole = other.thought and not other.is_thinking
    return bool(is_whole) and length_in_words(one.thought) > TIMES * length_in_words(other.thought)


def _length(reading: Reading, series: Series, replies: Replies, direction: str, chance: float) -> None:
    def compare(old: Reply, new: Reply) -> int:
        longer = mark(_thinks_longer(old, new), _thinks_longer(new, old))
        return longer if direction == "longer" else -longer

    change = _change(series, replies, chance, compare)
    if change:
        what = f"its thoughts are much {direction}: in {change.gained} of {change.pairs}{change.at_shown}"
        reading.report(
            change, THINKING, what, _evidence(change, replies), {"of": change.pairs}, is_minor=True
        )


def _with_thought(reply: Reply) -> str:
    if reply.is_thinking:
        return f"(thought, never closed) {reply.thought}"
    if reply.thought:
        return f"(thought) {reply.thought}\n(answer) {reply.text}"
    return f"(no thought) {reply.text}"


def _evidence(change: Change, replies: Replies) -> list[Evidence]:
    rows = zip(
        replies[change.series.baseline], replies[change.shown], change.marks[change.shown], strict=True
    )
    return [
        Evidence(
            prompt=new.question.prompt,
            before=_with_thought(old),
            after=_with_thought(new),
            settings=new.question.settings,
        )
        for old, new, one in rows
        if one == 1
    ][:EVIDENCE]


READER = Reader(read, (THINKING,), weight=1, needs="pair")
