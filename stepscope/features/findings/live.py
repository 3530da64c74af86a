"""What an owner sees on stderr while a review is being made: its progress, and each finding as it is first made."""

import functools

from engines.events import Progress
from stepscope.catalog.registry.schema import Entry
from stepscope.features.findings.finding import Finding, Review
from stepscope.features.findings.training_rows import TrainingRows
from stepscope.features.findings.workload import Workload
from stepscope.interface.activity import Activity
from stepscope.interface.terminal import stage_of
from stepscope.suites.items import Suite


def _subject_of(finding: Finding) -> tuple[object, ...]:
    """Say what a finding is about. That stays the same while its date and its counts get sharper."""
    wording = finding.phrase.casefold().strip(".!?")
    return finding.run, finding.kind, finding.habit, wording, finding.metric, finding.cause


class LiveReview:
    def __init__(self, activity: Activity, train: Suite | None) -> None:
        self.workload = Workload()
        self._activity = activity
        self._train = train
        self._told: set[tuple[object, ...]] = set()

    @functools.cached_property
    def _rows(self) -> TrainingRows:
        return TrainingRows(self._train)

    def on_progress(self, entry: Entry, progress: Progress) -> None:
        doing = f"{entry.id}: {progress.detail or stage_of(progress)}"
        work = self.workload
        self._activity.show(doing, work.done, work.total, may_grow=work.may_grow)

    def on_review(self, review: Review) -> None:
        new = []
        for finding in review.findings:
            if _subject_of(finding) not in self._told and not finding.is_minor:
                new.append(finding)
            self._told.update(map(_subject_of, finding.parts))
        if not new:
            return
        # Stderr often ends in a public log, beside a report that was made to show no training row.
        for finding in self._rows.removed_from(review.model_copy(update={"findings": new})).findings:
            self._activity.say(f"Found so far: [{finding.tags}] {finding.summary}")
