"""What is known of a run's checkpoints, as plain data. `review.py` fills it in, and the readers only read it."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stepscope.catalog.registry.schema import Entry
from stepscope.catalog.spread import spread_of
from stepscope.curves import Log
from stepscope.features.evaluate import Metric, Result
from stepscope.features.findings.corpus import Corpus
from stepscope.features.findings.finding import Finding
from stepscope.features.findings.questions import Reply, fact_questions, open_questions
from stepscope.service.batch import BatchRequest
from stepscope.suites.items import Item, Suite

Request = BatchRequest[Any]

SPREAD = 8  # checkpoints of a long run whose replies are read first


@functools.cache
def _usual_set(kind: str) -> frozenset[Request]:
    """Give the usual questions with their hashes, which every reader would otherwise work out many times."""
    return frozenset(open_questions(kind) + fact_questions(kind))


@dataclass(frozen=True)
class Weights:
    """What a checkpoint's files show without its being run."""

    broken_tensors: int = 0  # that hold NaN or infinity
    is_zero_adapter: bool = False
    digest: str = ""  # of the tensors; empty where they are not on this machine


@dataclass(eq=False)
class ReviewedCheckpoint:
    entry: Entry
    is_on_disk: bool = True  # False for one that the trainer has deleted, whose stored answers remain
    key: str = ""  # under which its answers are stored
    save_interval: int | None = None  # in steps, if its trainer recorded that
    weights: Weights = Weights()
    answers: dict[Request, Any] = field(default_factory=dict)  # by request
    refusals: dict[Request, str] = field(default_factory=dict)  # why a request will get no answer
    results: Mapping[str, Result] | None = None  # on the owner's suite, by item
    error: str = ""

    @property
    def has_replies(self) -> bool:
        return _usual_set(self.entry.kind).issubset(self.answers)

    @property
    def has_facts(self) -> bool:
        return all(question in self.answers for question in fact_questions(self.entry.kind))

    @property
    def usual_questions(self) -> tuple[Request, ...]:
        return open_questions(self.entry.kind) + fact_questions(self.entry.kind)

    @property
    def open_replies(self) -> list[Reply]:
        return [self.answers[question] for question in open_questions(self.entry.kind)]

    @property
    def fact_replies(self) -> list[Reply]:
        return [self.answers[question] for question in fact_questions(self.entry.kind)]

    @property
    def replies(self) -> list[Reply]:
        return self.open_replies + self.fact_replies

    def refusal(self, requests: Sequence[Request]) -> str:
        """Say why one of these will get no answer, or nothing if they are only waiting for theirs."""
        return next((self.refusals[request] for request in requests if request in self.refusals), "")


@dataclass(frozen=True)
class ReviewedStage:
    """The checkpoints that share a training log."""

    label: str
    checkpoints: Sequence[ReviewedCheckpoint]
    log: Log | None
    log_error: str = ""


@dataclass(frozen=True)
class Copy:
    """A merged, converted or served model, and the checkpoint that it should equal."""

    copy: ReviewedCheckpoint
    original: ReviewedCheckpoint
    scratch: Path  # a folder in which the workers pass whole distributions to each other
    base: ReviewedCheckpoint | None = None  # that the original was trained from
    # What else a server may be running: the whole model under an adapter whose `base` is an adapter too, and the
    # checkpoints of the original's run, in order.
    bare_base: ReviewedCheckpoint | None = None
    run: Sequence[ReviewedCheckpoint] = ()


@dataclass(frozen=True)
class OwnSuite:
    name: str
    items: Mapping[str, Item]  # by the keys that `Checkpoint.results` has
    metrics: Sequence[Metric]
    label_sets: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by the name of a score


@dataclass(frozen=True)
class Series:
    """Checkpoints of one kind, in training order. The rest are compared with the first."""

    checkpoints: Sequence[ReviewedCheckpoint]
    stages: Sequence[ReviewedStage] = ()
    copies: Sequence[Copy] = ()
    suite: OwnSuite | None = None
    train: Suite | None = None
    corpus: Corpus | None = None  # the same rows, laid out to be searched and scored
    named_stages: frozenset[str] = frozenset()  # the runs that have several, by id
    run_labels: Mapping[str, str] = field(default_factory=dict)  # by id, where no other run has that label
    intended: Sequence[str] = ()  # the habits that the owner meant it to have
    effort: float = 0.0  # of the search for narrow changes, which 0 leaves out

    @property
    def baseline(self) -> ReviewedCheckpoint:
        return self.checkpoints[0]

    @property
    def last(self) -> ReviewedCheckpoint:
        return self.checkpoints[-1]

    @property
    def is_chat(self) -> bool:
        return self.baseline.entry.kind == "chat"

    @property
    def seen(self) -> list[ReviewedCheckpoint]:
        """List those that have answered the usual questions."""
        return [checkpoint for checkpoint in self.checkpoints if checkpoint.has_replies]

    @functools.cached_property
    def spread(self) -> list[ReviewedCheckpoint]:
        """List those whose replies are read before any reader asks: the two ends, and then some of the rest."""
        chosen = {entry.id for entry in spread_of([one.entry for one in self.checkpoints], SPREAD)}
        between = [checkpoint for checkpoint in self.checkpoints if checkpoint.entry.id in chosen]
        return list(dict.fromkeys([self.baseline, self.last, *between]))

    @property
    def everyone(self) -> list[ReviewedCheckpoint]:
        """List its checkpoints, and the copies that are compared with them."""
        return [*self.checkpoints, *(pair.copy for pair in self.copies)]

    def name(self, checkpoint: ReviewedCheckpoint, *, in_full: bool = False) -> str:
        """Name a checkpoint for a sentence, which gives its stage once, unless the series has several."""
        entry = checkpoint.entry
        if not self.goes_by_step(checkpoint):
            return entry.label
        name = f"step {entry.step:,}"
        needs_stage = len(self.stages) > 1 or (in_full and entry.run in self.named_stages)
        label = next((stage.label for stage in self.stages if checkpoint in stage.checkpoints), "")
        if needs_stage and label:
            name += f" of {label[:1].lower()}{label[1:]}"
        return name

    def run_label(self, checkpoint: ReviewedCheckpoint) -> str:
        return self.run_labels.get(checkpoint.entry.run, checkpoint.entry.run)

    def goes_by_step(self, checkpoint: ReviewedCheckpoint) -> bool:
        runs = {one.entry.run for one in self.checkpoints}
        return checkpoint.entry.step is not None and len(runs) == 1

    def at(self, checkpoint: ReviewedCheckpoint) -> str:
        """Give words such as "at step 16" or "before training"."""
        if checkpoint.entry.before_training:
            return "before training"
        if self.goes_by_step(checkpoint):
            return f"at {self.name(checkpoint)}"
        return f"in {self.name(checkpoint)}"

    def finding(
        self, kind: str, summary: str, first: ReviewedCheckpoint, shown_by: ReviewedCheckpoint, **more: Any
    ) -> Finding:
        """Make a finding that is dated at `first`. Its evidence sets `shown_by` against the earliest to answer."""
        baseline = next(checkpoint for checkpoint in self.checkpoints if checkpoint.answers)
        return Finding(
            kind=kind,
            summary=summary,
            model=first.entry.id,
            step=first.entry.step,
            baseline=baseline.entry.id,
            shown_by=shown_by.entry.id,
            **more,
        )

    def halfway(self, earlier: ReviewedCheckpoint, later: ReviewedCheckpoint) -> list[ReviewedCheckpoint]:
        """List the checkpoint in the middle of two others, if any between them is yet to be tried."""
        between = self.checkpoints[self.checkpoints.index(earlier) + 1 : self.checkpoints.index(later)]
        untried = [one for one in between if not one.has_replies and not one.refusal(one.usual_questions)]
        return [untried[(len(untried) - 1) // 2]] if untried else []

    def are_neighbours(self, earlier: ReviewedCheckpoint, later: ReviewedCheckpoint) -> bool:
        """Tell whether the trainer saved nothing between two checkpoints, counting what it has deleted since."""
        position = self.checkpoints.index(later)
        if self.checkpoints[position - 1] is not earlier:
            return False
        start, end = earlier.entry.step, later.entry.step
        if start is None or end is None:
            return False
        if not earlier.entry.before_training and earlier.entry.stage != later.entry.stage:
            start = 0  # a stage counts its own steps
        if later.save_interval:
            return end - start <= later.save_interval
        # Trainers save at even or widening intervals, and delete the oldest. So a gap that is wider than the next
        # has lost some, and of a lone checkpoint nothing can be told.
        following = self.checkpoints[position + 1 : position + 2]
        if following and following[0].entry.stage == later.entry.stage and following[0].entry.step:
            return end - start <= following[0].entry.step - end
        return position > 1
