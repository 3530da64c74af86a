"""What a reader of findings is: a function from a `Series` to a `Reading`, which runs no model and changes nothing.

A reader that lacks some answers says so in its reading. The review then asks for all that any reader lacks, in one
round, and has the readers read again, until none lacks anything.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from stepscope.features.findings.change import LEAST_REPLIES, Change, find_change, marks_of
from stepscope.features.findings.finding import Evidence, Finding
from stepscope.features.findings.questions import Reply
from stepscope.features.findings.series import Request, ReviewedCheckpoint, Series
from stepscope.features.findings.traits import Trait


@dataclass(frozen=True)
class Kind:
    name: str  # in JSON, and for --fail-on
    title: str  # on its card
    tone: Literal["good", "bad", "watch", "new"]
    rank: int  # by what it costs the owner: the lowest is listed first
    # Its evidence is what two checkpoints wrote. Otherwise it is a training row, a chance or another server's reply.
    quotes_replies: bool = False


# The kinds that several readers report. Any other is defined beside its reader.
FORGETTING = Kind("forgetting", "Forgot", "bad", rank=50, quotes_replies=True)
REGRESSION = Kind("regression", "Got worse at its task", "bad", rank=50, quotes_replies=True)
HABIT = Kind("habit", "New habit", "new", rank=80, quotes_replies=True)
LEARNT = Kind("learnt", "Learnt", "good", rank=100, quotes_replies=True)

Explains = Callable[[Finding], bool]


@dataclass(frozen=True)
class Grounds:
    """The replies on which a finding rests, by which `merging.py` tells that two findings are one change."""

    finding: Finding
    change: Change
    asked: Sequence[Hashable]  # the question, or the key of the item, behind each of its marks
    explains: Explains | None = None  # which other findings may follow from it
    trait: Trait | None = None  # with which another run can be searched for it
    # Its own replies, by checkpoint, if they are not to the usual questions. A habit may be found in them too.
    replies: Mapping[ReviewedCheckpoint, Sequence[Reply]] = field(default_factory=dict)


@dataclass
class Reading:
    findings: list[Finding] = field(default_factory=list)
    grounds: list[Grounds] = field(default_factory=list)  # of those of them that may be merged
    notes: list[str] = field(default_factory=list)
    searched: str = ""  # as in Review
    faithful: list[str] = field(default_factory=list)  # likewise
    requests: list[tuple[ReviewedCheckpoint, Request]] = field(default_factory=list)  # whose answers it lacks
    to_look_at: list[ReviewedCheckpoint] = field(
        default_factory=list
    )  # that should answer the usual questions too
    # Both by kind, with the reason. A gap means that it should have looked and could not, so no gate may pass. A
    # kind that does not apply here, or that this reader cannot decide alone, is left to any other reader or series.
    gaps: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    levels: dict[str, int] = field(default_factory=dict)  # at which skills were tested, by kind

    def need(self, checkpoint: ReviewedCheckpoint, requests: Sequence[Request]) -> list[Any] | None:
        """Give a checkpoint's answers to these requests, or note that they are lacking and give None."""
        missing = [request for request in requests if request not in checkpoint.answers]
        if not missing:
            return [checkpoint.answers[request] for request in requests]
        if not checkpoint.refusal(missing):
            self.requests += [(checkpoint, request) for request in missing]
        return None

    def report(
        self,
        change: Change,
        kind: Kind,
        what: str,
        evidence: list[Evidence],
        counts: Mapping[str, float],
        *,
        asked: Sequence[Hashable] = (),
        explains: Explains | None = None,
        trait: Trait | None = None,
        **more: Any,
    ) -> Finding:
        """Add the finding of a change, and ask for what would date it more closely. `Grounds` has the keywords."""
        finding = change.finding(kind.name, what, evidence, counts, **more)
        self.add(Grounds(finding, change, asked, explains, trait))
        self.to_look_at += change.to_look_at
        return finding

    def add(self, grounds: Grounds) -> None:
        self.findings.append(grounds.finding)
        if grounds.asked:
            self.grounds.append(grounds)

    def withdraw(self, finding: Finding) -> None:
        self.findings = [one for one in self.findings if one is not finding]
        self.grounds = [one for one in self.grounds if one.finding is not finding]

    def report_trait(
        self,
        series: Series,
        kind: Kind,
        trait: Trait,
        chance: float,
        tested: Sequence[int] | None = None,
        *,
        least: int = LEAST_REPLIES,
        may_be_older: bool = False,
        describe: Callable[[Sequence[Reply]], str] | None = None,
        **more: Any,
    ) -> Finding | None:
        """Add a finding if clearly more replies have some trait than the baseline's did.

        `describe` words it from the replies that have the trait, in place of the trait's own words.
        """
        before = series.baseline.replies
        marks = {one: marks_of(trait.has, before, one.replies) for one in series.seen[1:]}
        change = find_change(series, marks, chance, least, tested)
        if not change:
            return None
        change = replace(change, may_be_older=may_be_older)
        having = [reply for reply in change.shown.replies if trait.has(reply)]
        what = describe(having) if describe else trait.words
        words, counts = change.tally(count(trait.has, before), len(having))
        evidence = change.evidence(lambda checkpoint: checkpoint.replies)
        asked = series.baseline.usual_questions
        return self.report(
            change, kind, f"{what}: {words}", evidence, counts, asked=asked, trait=trait, **more
        )


@dataclass(frozen=True)
class Reader:
    # It gets the series, its share of the review's chance of a false alarm, and what earlier readers found.
    read: Callable[[Series, float, Sequence[Finding]], Reading]
    kinds: tuple[Kind, ...]
    weight: float  # of that share, against the other readers'; 0 for a reader that tests nothing by chance
    # Whose replies must be there before it is called: none, the last checkpoint's, or the baseline's and another's.
    # With "facts", those two need only have answered the plain facts, which they do first.
    needs: Literal["nothing", "last", "pair", "facts"]
    # It tests only the owner's suite, so with none its share goes to the other readers.
    of_suite: bool = False
    order: int = 0  # it reads after those with a lower one
    comes_last: bool = False  # its requests are slow, so they wait until no other reader lacks anything
    doing: str = "answering"  # what a checkpoint is said to be doing while it answers them


def count(has: Callable[[Reply], object], replies: Sequence[Reply]) -> int:
    return len([reply for reply in replies if has(reply)])
