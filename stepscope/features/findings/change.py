"""Whether something changed along a run by more than luck, when it began, and whether it went away.

Whether a checkpoint shows a change depends only on its own marks against the baseline, and never on which other
checkpoints there are. So a review of some of a run's checkpoints does not contradict a review of them all.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stepscope.features.findings.finding import Evidence, Finding, capitalised
from stepscope.features.findings.questions import Reply
from stepscope.features.findings.series import SPREAD, ReviewedCheckpoint, Series
from stepscope.features.findings.significance import mark, sign_test

# Of a test's chance of a false alarm, for the last checkpoint. Those before it share the rest.
AT_THE_END = 0.6
CLEAR = 0.01  # once a change is established, the p at which a checkpoint shows it
LEAST_REPLIES = 12  # by which the rises must outnumber the falls, for a habit
MOST_WHEN_GONE = 2  # and by which they may, where a change is said to be gone
EVIDENCE = 3
EARLY = 0.05  # of the chance of a test that is chosen from the replies, for telling of it early

Marks = Mapping[
    ReviewedCheckpoint, Sequence[int]
]  # of each checkpoint against the baseline, in training order


@dataclass(frozen=True)
class Change:
    series: Series
    marks: Marks
    showing: Sequence[ReviewedCheckpoint]  # that clearly have it
    shown: ReviewedCheckpoint  # the one whose counts and replies are given
    p: float
    p_needed: float
    may_be_older: bool = False  # the test could miss its beginning, so it is dated with "by"

    @property
    def first(self) -> ReviewedCheckpoint:
        return self.showing[0]

    @property
    def previous(self) -> ReviewedCheckpoint:
        """Give the last checkpoint that was measured before the first that shows it."""
        measured = [self.series.baseline, *self.marks]
        return measured[measured.index(self.first) - 1]

    @property
    def to_look_at(self) -> list[ReviewedCheckpoint]:
        """List the checkpoints that would date it more closely."""
        return self.series.halfway(self.previous, self.first)

    @property
    def gained(self) -> int:
        return self.marks[self.shown].count(1)

    @property
    def pairs(self) -> int:
        return len(self.marks[self.shown])

    @property
    def at_shown(self) -> str:
        """Give words such as " at step 48" to follow its counts, or none if the summary opens with them."""
        is_alone = len(self.showing) == 1 and (self.first is self.series.last or self._is_bounded())
        if self.shown is self.first and (is_alone or not self.series.goes_by_step(self.first)):
            return ""
        return f" {self.series.at(self.shown)}"

    def _is_bounded(self) -> bool:
        """Tell whether it is known to be absent from the checkpoints on both sides of those that show it."""
        series, latest = self.series, self.showing[-1]
        after = series.checkpoints[series.checkpoints.index(latest) + 1 :]
        if self.may_be_older or not after or not self.is_absent_at(series.last):
            return False
        has_neighbours = series.are_neighbours(self.previous, self.first) and series.are_neighbours(
            latest, after[0]
        )
        return has_neighbours and all(
            self.is_absent_at(one) for one in after if one in self.marks or one is after[0]
        )

    def is_absent_at(self, checkpoint: ReviewedCheckpoint) -> bool:
        """Tell whether there is evidence that it is gone, which a test that merely missed it is not."""
        if checkpoint not in self.marks or checkpoint in self.showing:
            return False
        then, now = self.marks[self.shown], self.marks[checkpoint]
        upper_bound = sum(now) + 2 * math.sqrt(len(now) - now.count(0))
        fall = [mark(later > earlier, earlier > later) for earlier, later in zip(then, now, strict=True)]
        return sum(now) <= MOST_WHEN_GONE and upper_bound < sum(then) and sign_test(fall) <= CLEAR

    def finding(
        self, kind: str, what: str, evidence: list[Evidence], counts: Mapping[str, float], **more: Any
    ) -> Finding:
        """Make the finding, whose summary has `what` after words such as "From step 16"."""
        when, ending = self._dates()
        return self.series.finding(
            kind,
            f"{when} {what}.",
            self.first,
            self.shown,
            evidence=evidence,
            counts={**counts, "gained": self.gained, "lost": self.marks[self.shown].count(-1)},
            p=self.p,
            p_needed=self.p_needed,
            has_passed=self.is_absent_at(self.series.last),
            details=[*more.pop("details", ()), *ending],
            **more,
        )

    def _dates(self) -> tuple[str, list[str]]:
        """Give the opening of the summary, and any sentence on how the change ended."""
        series, latest = self.series, self.showing[-1]
        when = since(series, None if self.may_be_older else self.previous, self.first)
        if latest is series.last or series.last not in self.marks:
            return when, []
        at_the_end = capitalised(series.at(series.last))
        if not self.is_absent_at(series.last):
            return when, [f"{at_the_end} it is not clear whether this is still so."]
        if not self._is_bounded():
            return when, [f"{at_the_end} it is gone."]
        if latest is self.first:
            return f"{capitalised(series.at(latest))} only,", []
        return f"From {series.name(self.first)} to {series.name(latest, in_full=True)} only,", []

    def evidence(self, replies: Callable[[ReviewedCheckpoint], Sequence[Reply]]) -> list[Evidence]:
        return evidence_of(replies(self.series.baseline), replies(self.shown), self.marks[self.shown])

    def tally(self, before: int, after: int) -> tuple[str, dict[str, float]]:
        """Give two counts in words, and as a finding's `counts`."""
        now = f"{after} of {self.pairs}{self.at_shown}"
        then = f"{before or 'none'} {self.series.at(self.series.baseline)}"
        return f"{now}, against {then}", {"before": before, "after": after, "of": self.pairs}


def since(series: Series, previous: ReviewedCheckpoint | None, first: ReviewedCheckpoint) -> str:
    """Open a sentence with a date: "From" only if the checkpoint just before the first was seen, and else "By"."""
    if not series.goes_by_step(first):
        return f"{capitalised(series.at(first))},"
    word = "From" if previous and series.are_neighbours(previous, first) else "By"
    return f"{word} {series.name(first, in_full=True)}"


def chance_at(series: Series, checkpoint: ReviewedCheckpoint, measured: int, chance: float) -> float:
    """Give one checkpoint's part of a test's chance of a false alarm, if so many were measured but the baseline."""
    if len(series.checkpoints) == 2:
        return chance
    if checkpoint is series.last:
        return chance * AT_THE_END
    planned = min(len(series.checkpoints), SPREAD) - 1
    return chance * (1 - AT_THE_END) / max(1, planned - 1, measured - 1)


def chance_now(series: Series, chance: float) -> float:
    """Give this reading's part of the chance, for tests that are chosen from the replies seen so far.

    Each checkpoint of the spread may bring other tests, and what they find is told at once. So the readings before
    the spread is complete share a part of their own. A test that is fixed beforehand needs none of this.
    """
    early_readings = len(series.spread) - 2
    if early_readings <= 0:
        return chance
    if all(one.has_replies or one.refusal(one.usual_questions) for one in series.spread):
        return chance * (1 - EARLY)
    return chance * EARLY / early_readings


def find_change(
    series: Series, marks: Marks, chance: float, least: float, tested: Sequence[int] | None = None
) -> Change | None:
    """Test whether any checkpoint's marks are more than luck, and add up to at least `least`.

    `tested` are the positions of the marks that may count as proof, if the others were used to choose the test.
    """
    showing = [one for one, own in marks.items() if sum(own) >= least and sign_test(own) <= CLEAR]
    proofs = {}
    for checkpoint in showing:
        own = marks[checkpoint]
        p = sign_test(own if tested is None else [own[position] for position in tested])
        needed = chance_at(series, checkpoint, len(marks), chance)
        if p <= needed:
            proofs[checkpoint] = p, needed
    if not proofs:
        return None
    shown = showing[-1] if showing[-1] in proofs else max(proofs, key=lambda one: sum(marks[one]))
    return Change(series, marks, showing, shown, *proofs[shown])


def marks_of(has: Callable[[Reply], object], before: Sequence[Reply], after: Sequence[Reply]) -> list[int]:
    return [mark(has(old), has(new)) for old, new in zip(before, after, strict=True)]


def evidence_of(before: Sequence[Reply], after: Sequence[Reply], marks: Sequence[int]) -> list[Evidence]:
    """Pick a few of the pairs that changed, whole replies first."""
    pairs = [(old, new) for old, new, one in zip(before, after, marks, strict=True) if one == 1]
    pairs.sort(key=lambda pair: (not pair[1].ended, not pair[0].ended))
    return [
        Evidence(prompt=new.question.prompt, before=old.text, after=new.text, settings=new.question.settings)
        for old, new in pairs[:EVIDENCE]
    ]
