"""A server's reviews: one for each run and each pair that is compared, shared by all visitors, made while idle."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from engines.events import Progress
from engines.identity import stamp_of
from stepscope.catalog import Cancelled
from stepscope.catalog.registry.schema import Entry, TrainingRun
from stepscope.features.findings import inputs, saved
from stepscope.features.findings.finding import Best, Review
from stepscope.features.findings.review import make_review
from stepscope.features.findings.served.servers import served_copies
from stepscope.features.findings.subject import Subject, suite_for
from stepscope.features.findings.training_rows import TrainingRows
from stepscope.service import Service
from stepscope.service.batch import Batch
from stepscope.service.idle_loop import reported
from stepscope.service.privacy import file_of_grader, without_paths
from stepscope.suites import read_training_rows

AT_ONCE = 16  # replies, and so the most that is lost when a visitor comes
# A trainer writes its log all the time. For that alone, a review is made again only after this many times as long
# as the last one took, or the most seconds, so that it leaves the trainer its cores.
PAUSE, LONGEST_PAUSE = 5, 30.0
MOST_PAIRS = 16  # whose comparisons are kept


def is_on_this_disk(run: TrainingRun) -> bool:
    """Tell whether all of a run but its base is here, and it has something to compare, now or once it goes on."""
    own = [entry for entry in run.checkpoints if not entry.copy_of]
    is_here = bool(own) and all(entry.source.startswith("/") or entry.before_training for entry in own)
    is_a_run = len(run.checkpoints) > 1 or any(stage.log for stage in run.stages)
    return is_here and is_a_run and not any(entry.opt_in for entry in run.checkpoints)


@dataclass(frozen=True)
class _Inputs:
    """What a run's review is drawn from, in a form that costs no reading."""

    entries: tuple[Entry, ...]  # with their settings, suite and graders
    stamps: tuple[object, ...]  # of their files
    logs: str


@dataclass
class Status:
    review: Review = field(default_factory=Review)  # which quotes no training row, so it may be passed on
    with_rows: Review | None = None  # the same with its quotations, where the owner gave the rows
    is_wanted: bool = False  # somebody asked for it, so it may download, and evict
    is_due: bool = False  # it is being made, or waits its turn
    doing: tuple[Entry, Progress] | None = None
    error: str = ""
    made_from: _Inputs | None = None  # that `review` or `error` holds for
    opened_for: _Inputs | None = None  # for which a saved review was last looked for
    is_saved: bool = False  # `review` came from that file
    paused_until: float = 0.0

    @property
    def shown(self) -> Review:
        """Give the review for this server's own page. One with training rows is seen only by its owner."""
        return self.with_rows or self.review

    @property
    def can_start(self) -> bool:
        is_incomplete = bool(self.error or self.review.errors or not self.review.finished)
        return is_incomplete and not self.is_due


class Reviewer:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._statuses: dict[tuple[str, ...], Status] = {}  # by the ids of one run, or of a pair
        self._lock = threading.RLock()

    def _status_of(self, runs: Sequence[TrainingRun]) -> Status:
        key = tuple(run.id for run in runs)
        with self._lock:
            if key not in self._statuses and len(key) > 1:
                pairs = [one for one in self._statuses if len(one) > 1]
                if len(pairs) >= MOST_PAIRS:
                    del self._statuses[pairs[0]]
                self._service.idle.wake()
            return self._statuses.setdefault(key, Status())

    def _is_unasked(self, runs: Sequence[TrainingRun]) -> bool:
        """Tell whether to review these without being asked. A saved review has no replies to compare another with."""
        needs_replies = len(runs) > 1 and any(run.checkpoints[-1].findings for run in runs)
        return self._service.reviews_unasked and all(map(is_on_this_disk, runs)) and not needs_replies

    def status(self, *runs: TrainingRun) -> Status:
        """Give the status of a run, or a pair. Its review is `finished` only while its inputs are unchanged."""
        status = self._status_of(runs)
        is_kept_up = status.is_wanted or self._is_unasked(runs)
        if not (is_kept_up or status.made_from):
            return status
        now = self._inputs(runs)
        with self._lock:
            is_current = status.made_from == now
            if not is_current and (status.review.finished or status.is_saved):
                status.review = Review() if status.is_saved else _set_aside(status.review, now)
                status.with_rows = status.with_rows and _set_aside(status.with_rows, now)
                status.is_saved = False
            is_outdated = status.review.is_outdated and not status.error
            status.is_due = is_kept_up and (not is_current or is_outdated)
            return status

    def want(self, *runs: TrainingRun) -> Status:
        with self._lock:
            status = self._status_of(runs)
            if status.error or status.review.errors:
                status.made_from, status.error = None, ""
            status.is_wanted, status.paused_until = True, 0.0
        status = self.status(*runs)
        self._service.idle.wake()
        return status

    def _inputs(self, runs: Sequence[TrainingRun]) -> _Inputs:
        given = [entry for run in runs for entry in run.checkpoints]
        logs = inputs.logs_digest(self._service, given)  # which may renew the checkpoints' losses
        present = {one.id: one.checkpoints for one in self._service.registry.runs}
        groups = [present.get(run.id) or run.checkpoints for run in runs]
        entries = tuple(entry for group in groups for entry in group)
        lasts = [group[-1] for group in groups]
        files = [
            file for one in lasts for file in (one.suite, one.findings, *map(file_of_grader, one.graders))
        ]
        own_files = stamp_of(*(Path(file) for file in (*files, self._train_file(entries)) if file))
        served = served_copies(self._service, entries)
        return _Inputs(entries, (*map(self._service.catalog.stamp, entries), own_files, served), logs)

    def _train_file(self, entries: Sequence[Entry]) -> Path | None:
        """Give the training rows of a run that the owner named. A pair's review has no cards, so it needs none."""
        settings = self._service.settings
        if not settings.train or settings.is_public or entries[0].run != entries[-1].run:
            return None
        return settings.train if entries[-1].id in self._service.catalog.given() else None

    def take_turn(self) -> bool:
        """Open the saved reviews, and make the first one that is due. A pair waits for its own two runs."""
        runs = {run.id: run for run in self._service.registry.runs if run.checkpoints}
        for run in runs.values():
            if run.checkpoints[-1].findings:
                self._attempt(self._open_saved, [run])
        with self._lock:
            pairs = [key for key in self._statuses if len(key) > 1 and set(key) <= runs.keys()]
        subjects = [[run] for run in runs.values()] + [[runs[name] for name in key] for key in pairs]
        return any(self._attempt(self._make, own) for own in subjects if self.status(*own).is_due)

    def _attempt(self, step: Callable[[Status, _Inputs], bool], runs: Sequence[TrainingRun]) -> bool:
        status, now = self.status(*runs), self._inputs(runs)
        try:
            return step(status, now)
        except Cancelled:
            return False
        except Exception as error:
            if not self._service.closed.is_set():
                names = " against ".join(run.id for run in runs)
                with self._lock:
                    status.error, status.made_from = reported(error, f"{names} could not be reviewed"), now
            return False
        finally:
            status.doing = None
            self.status(*runs)

    def _open_saved(self, status: Status, now: _Inputs) -> bool:
        if status.opened_for == now:
            return False
        status.opened_for = now
        review = None if self._train_file(now.entries) else saved.load(self._service, now.entries)
        if review:
            with self._lock:
                status.review, status.made_from, status.is_saved = review, now, True
        return True

    def _make(self, status: Status, now: _Inputs) -> bool:
        is_one_run = now.entries[0].run == now.entries[-1].run
        if is_one_run and now.entries[-1].findings and status.opened_for != now:
            return False
        before = status.made_from
        if before and before.stamps == now.stamps and time.monotonic() < status.paused_until:
            return False

        file = self._train_file(now.entries)
        train = read_training_rows(file) if file else None
        rows = TrainingRows(train)

        def keep(review: Review, made_from: _Inputs | None) -> None:
            review = _for_visitors(review)
            status.review = rows.removed_from(review) if train else review
            status.with_rows = review if train else None
            status.made_from, status.is_saved = made_from, False

        def on_review(review: Review) -> None:
            # One that starts again, for a new checkpoint or after a visitor, takes nothing off the page.
            shown = {entry.id for entry in now.entries} & set(status.review.checkpoints)
            if len(review.checkpoints) >= len(shown):
                with self._lock:
                    keep(review, None)

        def on_progress(entry: Entry, progress: Progress) -> None:
            status.doing = entry, progress

        began = time.monotonic()
        entries = [self._service.entry(entry.id) for entry in now.entries]
        groups = [list(own) for _, own in groupby(entries, lambda entry: entry.run)]
        batch = Batch(self._service, at_once=AT_ONCE, gives_way=True, evicts=status.is_wanted)
        review = make_review(batch, Subject(groups, suite_for(groups), train), on_review, on_progress)
        with self._lock:
            keep(review, now)
            status.error = ""
            status.paused_until = time.monotonic() + min(LONGEST_PAUSE, PAUSE * (time.monotonic() - began))
        return True


def _set_aside(review: Review, now: _Inputs) -> Review:
    """Keep a review on the page while its successor is made, but not as finished, nor naming what is gone."""
    is_there = review.best.model in {entry.id for entry in now.entries}
    return review.model_copy(update={"finished": False, "best": review.best if is_there else Best()})


def _for_visitors(review: Review) -> Review:
    errors = {name: without_paths(text) for name, text in review.errors.items()}
    return review.model_copy(update={"errors": errors})


def reviewer_of(service: Service) -> Reviewer:
    return service.idle.job(Reviewer, service)


JOB = Reviewer
