"""What the first screen says of a run: its findings, with those of their replies that can be shown as stored."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from stepscope.catalog.registry.schema import Entry, TrainingRun
from stepscope.features.findings.finding import Evidence, Finding, Review
from stepscope.features.findings.idle_job import reviewer_of
from stepscope.features.findings.readers import KINDS
from stepscope.service import Service
from stepscope.service.abilities import abilities_of

LOOK_SECONDS = 1  # between looks at a run's review, since each looks at its files
# Any other setting, such as `exaggerate`, means that the checkpoint did not write the reply by itself.
SAMPLING = {"seed", "max_tokens", "temperature", "top_k", "top_p", "repetition_penalty", "stop"}


@dataclass(frozen=True)
class Story:
    """One finding of a run, as its headline."""

    finding: Finding
    number: int  # among the run's findings, from 1
    count: int  # of those
    evidence: tuple[Evidence, ...]  # plain prompts, which the two checkpoints of `pair` answered

    @property
    def pair(self) -> tuple[str, str]:
        return self.finding.baseline or "", self.finding.shown_by or ""

    def replies_of(self, model: str) -> list[tuple[str, str]]:
        """List the prompts that this checkpoint answered, each with its reply."""
        before, after = self.pair
        if model == before:
            return [(one.prompt, one.before) for one in self.evidence]
        if model == after:
            return [(one.prompt, one.after) for one in self.evidence]
        return []


@dataclass(frozen=True)
class _Known:
    """A run's latest whole review, and its checkpoints as they were when that was known to hold."""

    looked_at: float = -LOOK_SECONDS
    is_being_reviewed: bool = False
    review: Review = field(default_factory=Review)
    checkpoints: dict[str, tuple[Entry, object]] = field(default_factory=dict)  # each with its stamp


_known: WeakKeyDictionary[Service, dict[str, _Known]] = WeakKeyDictionary()


def _checkpoints(service: Service, run: TrainingRun) -> dict[str, tuple[Entry, object]]:
    return {entry.id: (entry, service.catalog.stamp(entry)) for entry in run.checkpoints}


def _look(service: Service, run: TrainingRun) -> _Known:
    """Give what is known of the run. A trainer's new log line or checkpoint does not take its last review away."""
    by_run = _known.setdefault(service, {})
    known = by_run.get(run.id, _Known())
    if time.monotonic() - known.looked_at >= LOOK_SECONDS:
        checkpoints = _checkpoints(service, run)  # first, so that the review is found to hold for these
        status = reviewer_of(service).status(run)
        review = status.shown
        if not (review.finished or (review.is_outdated and status.is_saved)):
            review, checkpoints = known.review, known.checkpoints
        known = by_run[run.id] = _Known(time.monotonic(), status.is_due, review, checkpoints)
    return known


def is_being_reviewed(service: Service, run: TrainingRun) -> bool:
    return _look(service, run).is_being_reviewed


def stories_of(service: Service, run: TrainingRun) -> list[Story]:
    """List the run's findings whose checkpoints are still exactly those that were reviewed."""
    if run.has_secret:
        return []
    known, now = _look(service, run), _checkpoints(service, run)
    unchanged = {model: now[model][0] for model in now if now[model] == known.checkpoints.get(model)}
    findings, stories = known.review.findings, []
    for number, finding in enumerate(findings, start=1):
        named = {model for model in (finding.model, finding.baseline, finding.shown_by) if model}
        if named <= unchanged.keys():
            stories.append(Story(finding, number, len(findings), plain_evidence(finding, unchanged)))
    return stories


def plain_evidence(finding: Finding, entries: dict[str, Entry]) -> tuple[Evidence, ...]:
    """Give the evidence in which two of these checkpoints, unaided, answered nothing but a prompt."""
    pair = [entries[model] for model in {finding.baseline, finding.shown_by} if model]
    is_a_pair_here = len(pair) == 2 and all(abilities_of(entry).runs_here for entry in pair)
    if not KINDS[finding.kind].quotes_replies or finding.is_faint or not is_a_pair_here:
        return ()
    return tuple(
        one
        for one in finding.evidence
        if one.settings.keys() <= SAMPLING and not (one.earlier or one.later or one.tools)
    )


def story_for(service: Service, run: TrainingRun, models: Collection[str]) -> Story | None:
    """Choose the finding that suits these checkpoints: one that quotes them, or is about one, or else the first."""

    def fit(story: Story) -> tuple[bool, bool]:
        before, after = story.pair
        return bool(story.evidence) and before in models and after in models, after in models

    return max(stories_of(service, run), key=fit, default=None)
