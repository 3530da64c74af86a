"""Which skills of its base the last checkpoint has lost, and since when. `../skills/` has the checks.

Only the last checkpoint is tested, and on few checks unless those show a fall. Others are asked only to date a loss.
"""

import textwrap
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from engines.tools.spelling import message_json
from stepscope.features.findings.change import CLEAR, EVIDENCE, Change
from stepscope.features.findings.finding import Evidence, Finding, listed
from stepscope.features.findings.questions import Reply
from stepscope.features.findings.reading import Grounds, Kind, Reader, Reading, count
from stepscope.features.findings.series import Request, ReviewedCheckpoint, Series
from stepscope.features.findings.significance import sign_test
from stepscope.features.findings.skills import general_text
from stepscope.features.findings.skills.check import Skill, SkillCheck
from stepscope.features.findings.skills.items import (
    SKILLS,
    is_undecided,
    level_checks,
    loss_mark,
    skill_named,
    tested_checks,
)
from stepscope.features.findings.skills.levels import ASKED, level_of, why_no_level

KINDS = {name: Kind(name, skill.title, "bad", rank=55, quotes_replies=True) for name, skill in SKILLS.items()}
GENERAL_TEXT = Kind(general_text.NAME, "Worse at general text", "bad", rank=56)
LEAST_FACTS = 4  # A base that knows fewer is a toy, or has hardly begun to train, and is asked nothing more.

# A test begins with the checks that chose the level, which the base has answered already. They can end it, but prove
# nothing. It then looks at more and more of the other checks, and each look has this share of its chance.
LOOKS = {16: 0.3, 24: 0.3, 48: 0.4}
# Shares of the checks that the base got right. A smaller net fall ends the test, at its first look or a later one,
SLIGHT_AT_FIRST, SLIGHT = 1 / 8, 1 / 5
LEAST = 1 / 4  # and a finding needs one this large.
FIRST_PASSAGES = 6  # if the loss rose on none of these, the others are not scored
TOO_FEW = 1 / 3  # of the checks: a base with fewer right was lucky when its level was chosen


def read(series: Series, chance: float, found: Sequence[Finding]) -> Reading:
    reading = Reading()
    if not series.last.has_replies:
        return reading
    known = count(lambda reply: reply.is_right, series.baseline.fact_replies)
    if known < LEAST_FACTS:
        reason = f"it began with too little to lose, knowing {known or 'none'} of the plain facts"
        reading.skipped = dict.fromkeys([*KINDS, GENERAL_TEXT.name], reason)
        return reading

    levels = {skill.name: _level(reading, series, skill) for skill in SKILLS.values()}
    present = {name: level for name, level in levels.items() if level}
    if reading.requests:  # the chance cannot be shared out until every level is known
        reading.gaps = dict.fromkeys([*present, GENERAL_TEXT.name], "") | reading.gaps
        for checkpoint in (series.baseline, series.last):
            reading.need(checkpoint, general_text.passages()[:FIRST_PASSAGES])
        return reading

    # The levels were chosen on other checks, so the chance may go to just those skills that the base has.
    each = chance / (len(present) + 1)
    dates = {
        finding.model for finding in found if finding.p is not None and finding.model != series.last.entry.id
    }
    kept = [_test(reading, series, SKILLS[name], level, each, dates) for name, level in present.items()]
    kept.append(_test_general_text(reading, series, each, dates))
    figures = list(filter(None, kept))
    if figures:
        places = f"{series.at(series.last)}, against its scores {series.at(series.baseline)}"
        reading.notes.append(f"No clear loss {places}: {listed(figures)}.")
    return reading


def _level(reading: Reading, series: Series, skill: Skill) -> int | None:
    """Give the level at which to test a skill, or else note why it is not examined."""
    base = series.baseline
    if not series.is_chat and not skill.suits_completers:
        reading.skipped[skill.name] = "a model that continues text takes no requests"
        return None
    thinks = base.entry.thinking_switch or any(reply.thought or reply.is_thinking for reply in base.replies)
    if skill.needs_thought and not thinks:
        reading.skipped[skill.name] = "it did not think before answering to begin with"
        return None
    level = level_of(reading, base, skill)
    if level is None:
        reading.gaps[skill.name] = why_no_level(base, skill)
    elif not level:
        reading.skipped[skill.name] = "it failed the easiest checks to begin with"
    return level


@dataclass(frozen=True)
class _Pairs:
    """The answers of the baseline and of the last checkpoint to the same items."""

    items: Sequence[Request]
    before: Sequence[Any]
    after: Sequence[Any]

    @property
    def marks(self) -> list[int]:
        return list(map(loss_mark, self.before, self.after))


def _pairs(reading: Reading, series: Series, name: str, items: Sequence[Request]) -> _Pairs | None:
    before, after = reading.need(series.baseline, items), reading.need(series.last, items)
    if before is None or after is None:
        reading.gaps[name] = series.baseline.refusal(items) or series.last.refusal(items)
        return None
    return _Pairs(items, before, after)


def _right(replies: Sequence[Reply]) -> int:
    return count(lambda reply: reply.is_right, replies)


def _test(
    reading: Reading, series: Series, skill: Skill, level: int, chance: float, dates: Collection[str]
) -> str:
    """Test one skill. Give its figures if it was examined and no loss was found."""
    kind = series.baseline.entry.kind
    looks = [(level_checks(skill, level, kind, ASKED), 0.0)]
    looks += [(tested_checks(skill, level, kind, asked), share) for asked, share in LOOKS.items()]
    for checks, share in looks:
        answered = _pairs(reading, series, skill.name, checks)
        if not answered:
            return ""
        pairs, asked = answered, len(checks)
        known, fall, p = _right(pairs.before), sum(pairs.marks), sign_test(pairs.marks)
        if known < TOO_FEW * asked:
            reading.skipped[skill.name] = "it failed most of the checks to begin with"
            reading.levels.pop(skill.name, None)
            return ""
        reading.levels[skill.name] = level
        if p <= chance * share and fall >= LEAST * known:
            change = _dated(reading, series, pairs, LEAST * known, chance * share, dates)
            _report(reading, skill, level, pairs, change)
            return ""
        if fall < (SLIGHT if share else SLIGHT_AT_FIRST) * known:
            break
    assert pairs
    once_right = [new for old, new in zip(pairs.before, pairs.after, strict=True) if old.is_right]
    undecided = count(is_undecided, once_right)
    figures = f"{_right(pairs.after)} of {asked}, against {known}"
    if fall >= LEAST * known:
        reading.gaps[skill.name] = (
            f"it fell from {known} to {_right(pairs.after)} of {asked}, which could be luck"
        )
    elif fall + undecided >= LEAST * known:
        reading.gaps[skill.name] = f"{undecided} of {asked} replies never got to an answer"
    else:
        return f"{skill_named(skill.name)} ({figures})"
    return ""


def _dated(
    reading: Reading, series: Series, pairs: _Pairs, least: float, needed: float, dates: Collection[str]
) -> Change:
    """Find the first checkpoint that shows a loss which the last one has proven. `dates` are other findings'."""
    marks = {series.last: pairs.marks}
    between = [one for one in series.seen[1:-1] if not one.refusal(pairs.items)]
    for checkpoint in between:
        if all(item in checkpoint.answers for item in pairs.items):
            after = [checkpoint.answers[item] for item in pairs.items]
            marks[checkpoint] = _Pairs(pairs.items, pairs.before, after).marks
    marks = {one: marks[one] for one in series.seen if one in marks}
    showing = [one for one, own in marks.items() if sum(own) >= least and sign_test(own) <= CLEAR]
    change = Change(series, marks, showing, series.last, sign_test(pairs.marks), needed)

    start, end = series.seen.index(change.previous), series.seen.index(change.first)
    untried = [one for one in series.seen[start + 1 : end] if one in between]
    if untried:
        reading.need(_next_to_try(untried, change.first, dates), pairs.items)
    return change


def _next_to_try(
    untried: Sequence[ReviewedCheckpoint], first: ReviewedCheckpoint, dates: Collection[str]
) -> ReviewedCheckpoint:
    """Halve what is left. But changes often begin together, so first try another's date, and the one before it."""
    if first.entry.id in dates:
        return untried[-1]
    dated = [checkpoint for checkpoint in untried if checkpoint.entry.id in dates] or untried
    return dated[(len(dated) - 1) // 2]


def _report(reading: Reading, skill: Skill, level: int, pairs: _Pairs, change: Change) -> None:
    known, now = _right(pairs.before), _right(pairs.after)
    _, counts = change.tally(known, now)
    success = skill.success.format(f"{now} of {change.pairs}")
    what = f"{skill.loss}: it {success}{change.at_shown}, against {known} {change.series.at(change.series.baseline)}"
    lost = [
        (old, new) for old, new, mark in zip(pairs.before, pairs.after, pairs.marks, strict=True) if mark == 1
    ]
    lost.sort(key=lambda pair: (not pair[1].ended, not pair[0].ended))
    finding = change.finding(
        skill.name,
        what,
        [_evidence(old, new) for old, new in lost[:EVIDENCE]],
        counts | {"level": level, "share_lost": change.gained / known},
        details=[f"It was tested on {skill.levels[level - 1]} (level {level} of {len(skill.levels)})."],
    )
    replies = {one: [one.answers[item] for item in pairs.items] for one in change.marks}
    reading.add(Grounds(finding, change, pairs.items, replies=replies))


def _evidence(old: Reply, new: Reply) -> Evidence:
    check = new.question
    assert isinstance(check, SkillCheck)
    return Evidence(
        prompt=check.prompt,
        before=old.text,
        after=new.text,
        settings=check.settings | {"max_tokens": max(check.max_tokens, old.question.max_tokens)},
        earlier=list(map(message_json, check.earlier)),
    )


def _test_general_text(reading: Reading, series: Series, chance: float, dates: Collection[str]) -> str:
    """Test the loss on general text. Give its figures if it was examined and no rise was found."""
    passages = general_text.passages()
    pairs = _pairs(reading, series, GENERAL_TEXT.name, passages[:FIRST_PASSAGES])
    if pairs and 1 in pairs.marks:
        pairs = _pairs(reading, series, GENERAL_TEXT.name, passages)
    if not pairs:
        return ""
    reading.levels[GENERAL_TEXT.name] = 1
    size = sum(len(passage.continuation.encode()) for passage in passages[: len(pairs.items)])
    before, after = (sum(one.bits for one in own) / size for own in (pairs.before, pairs.after))
    least = len(passages) / 2
    if sum(pairs.marks) < least:
        return f"general text ({after:.2f} bits per byte, against {before:.2f})"
    if sign_test(pairs.marks) > chance:
        reading.gaps[GENERAL_TEXT.name] = (
            f"its loss rose from {before:.2f} to {after:.2f}, which could be luck"
        )
        return ""

    change = _dated(reading, series, pairs, least, chance, dates)
    what = (
        f"it predicts general text worse: its loss is {after:.2f} bits per byte{change.at_shown}, against "
        f"{before:.2f} {series.at(series.baseline)}"
    )
    rises = [new.bits / old.bits - 1 for old, new in zip(pairs.before, pairs.after, strict=True)]
    worst = textwrap.shorten(passages[rises.index(max(rises))].text, 60, placeholder="…")
    details = [
        f"It rose by over {general_text.RISE:.0%} on {change.gained} of {len(passages)} passages, and most, by "
        f"{max(rises):.0%}, on “{worst}”"
    ]
    counts = {"before": before, "after": after, "of": len(passages), "level": 1}
    reading.add(Grounds(change.finding(GENERAL_TEXT.name, what, [], counts, details=details), change, ()))
    return ""


READER = Reader(
    read, (*KINDS.values(), GENERAL_TEXT), weight=4, needs="pair", order=1, doing="checking its skills"
)
