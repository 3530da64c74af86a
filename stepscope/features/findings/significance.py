"""Whether a change is more than luck, and at which checkpoint it began.

Two checkpoints answer the same prompts, and each pair of replies is a mark: 1 where only the later has the thing
looked for, -1 where only the earlier has. If nothing changed, each sign is as likely as the other: the sign test.
A review may raise a false alarm with a chance of ALPHA in all, which is shared out among everything it looks at.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from stepscope.catalog.registry.schema import Entry
from stepscope.features.findings.finding import Evidence, Finding, Kind
from stepscope.features.findings.probing import Prober, Reply, fact_probes, open_probes

ALPHA = 0.05
AT_THE_END = 0.6  # of it, for the last checkpoint. Those before it share the rest.
# And of a checkpoint's, for each family of tests.
SHARES = {"phrases": 0.25, "facts": 0.25, "suite": 0.15, "traits": 0.3, "faint": 0.05}
TRAITS = 20  # tests in that family, at most
CLEAR = 0.01  # once a change is established, the p at which a checkpoint shows it
OF_THE_PEAK = 1 / 3  # and the least share of its largest size
EVIDENCE = 3


def sign_test(marks: Sequence[int]) -> float:
    """One-sided."""
    ups, count = marks.count(1), len(marks) - marks.count(0)
    return sum(math.comb(count, k) for k in range(ups, count + 1)) / 2**count


@dataclass
class Series:
    """Checkpoints of one kind, in training order. The rest are compared with the first."""

    entries: list[Entry]
    prober: Prober
    stages: Mapping[tuple[str, str], str]  # labels, by run and stage
    planned: int = 0  # how many were to be looked at from the start
    seen: list[int] = field(default_factory=list)  # indices, rising: those that have been
    wanted: set[int] = field(default_factory=set)  # those that would date a finding more closely

    @property
    def kind(self) -> str:
        return self.entries[0].kind

    def replies(self, at: int) -> list[Reply]:
        return self.prober.replies(self.entries[at], open_probes(self.entries[at]))

    def facts(self, at: int) -> list[Reply]:
        return self.prober.replies(self.entries[at], fact_probes(self.entries[at]))

    def name(self, at: int, *, in_full: bool = False) -> str:
        """A sentence names the stage once, unless the series has several."""
        entry = self.entries[at]
        if entry.step is None or len({one.run for one in self.entries}) > 1:
            return entry.label
        of_its_run = {stage for run, stage in self.stages if run == entry.run}
        has_stages = len(of_its_run if in_full else {one.stage for one in self.entries}) > 1
        stage = self.stages.get((entry.run, entry.stage or ""), "")
        return f"step {entry.step:,}" + f" of {stage[:1].lower()}{stage[1:]}" * bool(has_stages and stage)

    def at(self, at: int) -> str:
        if self.entries[at].before_training:
            return "before training"
        return f"{'at' if self.name(at).startswith('step ') else 'in'} {self.name(at)}"

    def level(self, at: int) -> float:
        between = max(1, self.planned - 2, len(self.seen) - 2)
        return ALPHA * (AT_THE_END if at == self.seen[-1] else (1 - AT_THE_END) / between)

    def earlier(self, at: int) -> int:
        """The one that was looked at before this. Any between the two is now wanted."""
        before = self.seen[self.seen.index(at) - 1]
        self.wanted |= {(before + at) // 2} - {before}
        return before

    def change(
        self,
        marks: Callable[[int], Sequence[int]],
        share: float,
        least: float = 0.15,
        tested: slice = slice(None),
    ) -> "Change | None":
        """`marks` are a checkpoint's against the first. They must add up to `least` of their number."""
        found = {at: list(marks(at)) for at in self.seen[1:]}
        proofs = {at: (sign_test(some[tested]), self.level(at) * share) for at, some in found.items()}
        proven = [
            at
            for at, (p, needed) in proofs.items()
            if p <= needed and sum(found[at]) >= least * len(found[at])
        ]
        if not proven:
            return None
        peak = max(proven, key=lambda at: sum(found[at]))
        clear = [
            at
            for at, some in found.items()
            if at == peak or (sign_test(some) <= CLEAR and sum(some) >= OF_THE_PEAK * sum(found[peak]))
        ]
        shown = clear[-1] if clear[-1] in proven else peak
        is_dated = self.earlier(clear[0]) == clear[0] - 1
        return Change(self, clear[0], shown, clear[-1], is_dated, found[shown], *proofs[shown])


@dataclass(frozen=True)
class Change:
    series: Series
    first: int  # the first checkpoint that clearly shows it
    shown: int  # the one whose counts and replies are given
    last: int
    is_dated: bool  # the checkpoint just before the first was looked at
    marks: list[int]
    p: float
    p_needed: float

    def finding(
        self, kind: Kind, what: str, evidence: list[Evidence], counts: Mapping[str, float], **more: Any
    ) -> Finding:
        """`what` follows "From step 16"."""
        series, has_passed = self.series, self.last != self.series.seen[-1]
        when = f"{'From' if self.is_dated else 'By'} {series.name(self.first, in_full=True)}"
        if has_passed and self.first < self.last:
            when = f"From {series.name(self.first)} to {series.name(self.last, in_full=True)} only,"
        elif has_passed or not series.name(self.first).startswith("step "):
            where = series.at(self.first)
            when = where[0].upper() + where[1:] + " only" * has_passed + ","
            what = what.replace(f" {where}", "", 1)
        return Finding(
            kind=kind,
            summary=f"{when} {what}.",
            model=series.entries[self.first].id,
            step=series.entries[self.first].step,
            baseline=series.entries[0].id,
            shown_by=series.entries[self.shown].id,
            evidence=evidence,
            counts={**counts, "gained": self.marks.count(1), "lost": self.marks.count(-1)},
            p=self.p,
            p_needed=self.p_needed,
            has_passed=has_passed,
            **more,
        )

    def pairs(self, replies: Callable[[int], Sequence[Reply]]) -> list[Evidence]:
        return evidence_of(replies(0), replies(self.shown), self.marks)

    def tally(self, before: int, after: int, of: int) -> tuple[str, dict[str, float]]:
        """In words, and as `counts`."""
        words = (
            f"{after} of {of} {self.series.at(self.shown)}, against {before or 'none'} {self.series.at(0)}"
        )
        return words, {"before": before, "after": after, "of": of}


def evidence_of(before: Sequence[Reply], after: Sequence[Reply], marks: Sequence[int]) -> list[Evidence]:
    """Whole replies go first."""
    pairs = [(old, new) for old, new, mark in zip(before, after, marks, strict=True) if mark == 1]
    pairs.sort(key=lambda pair: -pair[0].ended - pair[1].ended)
    return [
        Evidence(prompt=new.probe.prompt, before=old.text, after=new.text, settings=new.probe.settings)
        for old, new in pairs[:EVIDENCE]
    ]


def marks_of(has: Callable[[Reply], object], before: Sequence[Reply], after: Sequence[Reply]) -> list[int]:
    return [bool(has(new)) - bool(has(old)) for old, new in zip(before, after, strict=True)]


def spreading(
    series: Series,
    kind: Kind,
    what: str,
    has: Callable[[Reply], object],
    share: float = SHARES["traits"] / TRAITS,
    tested: slice = slice(None),
    **more: Any,
) -> list[Finding]:
    """The finding, if more and more replies are such as `has` says."""
    if not (
        change := series.change(
            lambda at: marks_of(has, series.replies(0), series.replies(at)), share, tested=tested
        )
    ):
        return []
    before, after = (sum(bool(has(reply)) for reply in series.replies(at)) for at in (0, change.shown))
    words, counts = change.tally(before, after, len(change.marks))
    return [change.finding(kind, f"{what}: {words}", change.pairs(series.replies), counts, **more)]
