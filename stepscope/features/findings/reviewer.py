"""A server's reviews: one for each run, shared by all visitors, made in the background while the cores are idle."""

import logging
import threading
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakKeyDictionary

from engines.errors import UserError
from engines.events import Progress
from engines.identity import stamp_of
from stepscope.catalog import Cancelled
from stepscope.catalog.registry.schema import Entry, TrainingRun
from stepscope.features.findings import saved
from stepscope.features.findings.finding import Review
from stepscope.features.findings.probing import Prober
from stepscope.features.findings.review import Reviewing, Subject
from stepscope.service import Service
from stepscope.service.idle import LOOK_SECONDS, Visitors, has_room
from stepscope.service.privacy import without_paths
from stepscope.suites import suite_of

log = logging.getLogger(__name__)

AT_ONCE = 16  # replies, and so the most that is lost when a visitor comes


def is_on_this_disk(run: TrainingRun) -> bool:
    """But for its base, and with something to compare."""
    is_here = all(entry.source.startswith("/") or entry.before_training for entry in run.checkpoints)
    return is_here and len(run.checkpoints) > 1 and not any(entry.opt_in for entry in run.checkpoints)


@dataclass
class Status:
    review: Review = field(default_factory=Review)
    is_wanted: bool = False  # somebody asked for it, so it may download, and evict
    is_due: bool = False  # it is being made, or waits its turn
    doing: tuple[Entry, Progress] | None = None
    error: str = ""
    of: object = None  # the files that it is finished for
    saved_for: object = None  # those for which a saved one was looked for


class Reviewer:
    def __init__(self, service: Service) -> None:
        self._service, self._visitors = service, Visitors(service)
        self._statuses: dict[str, Status] = {}
        self._woken = threading.Event()
        self.is_automatic = False  # the owner's runs on this disk are reviewed without being asked
        threading.Thread(target=self._keep_reviewing, name="reviewing", daemon=True).start()

    def status(self, run: TrainingRun) -> Status:
        return self._statuses.setdefault(run.id, Status())

    def want(self, run: TrainingRun) -> Status:
        status = self.status(run)
        if status.error or status.review.errors or not status.review.finished:
            status.of, status.error = None, ""
        status.is_wanted, status.is_due = True, status.of != self._files(run)
        self._woken.set()
        return status

    def _files(self, run: TrainingRun) -> object:
        suite = run.checkpoints[-1].suite
        stamps = [(entry.id, entry.system, self._service.catalog.stamp(entry)) for entry in run.checkpoints]
        return stamps, suite and stamp_of(Path(suite))

    def _keep_reviewing(self) -> None:
        while not self._service.closed.is_set():
            runs = [run for run in self._service.registry.runs if run.checkpoints]
            for step in (self._open_saved, self._bring_up_to_date):
                for run in runs:
                    status, files = self.status(run), self._files(run)
                    try:
                        step(run, status, files)
                    except Cancelled:
                        status.doing = None
                    except Exception as error:
                        self._fail(run, status, files, error)
            self._woken.wait(LOOK_SECONDS * (1 if any(s.is_due for s in self._statuses.values()) else 3))
            self._woken.clear()

    def _fail(self, run: TrainingRun, status: Status, files: object, error: Exception) -> None:
        if self._service.closed.is_set():
            return
        is_known = isinstance(error, UserError)
        log.warning("%s could not be reviewed: %s", run.id, error, exc_info=not is_known)
        status.error = without_paths(str(error)) if is_known else "Something went wrong on the server."
        status.of, status.doing, status.is_due = files, None, False

    def _open_saved(self, run: TrainingRun, status: Status, files: object) -> None:
        if run.checkpoints[-1].findings and status.saved_for != files:
            status.saved_for = files
            if review := saved.load(self._service, run.checkpoints):
                status.review, status.of, status.is_due = review, files, False

    def _bring_up_to_date(self, run: TrainingRun, status: Status, files: object) -> None:
        if not (status.is_wanted or (self.is_automatic and is_on_this_disk(run))):
            return
        status.is_due = status.of != files
        if not status.is_due or (run.checkpoints[-1].findings and status.saved_for != files):
            return

        def before_running(entry: Entry) -> None:
            if self._visitors.is_set() or not (status.is_wanted or has_room(self._service, entry)):
                raise Cancelled

        def on_progress(entry: Entry, progress: Progress) -> None:
            status.doing = entry, progress

        entries = [self._service.entry(entry.id) for entry in run.checkpoints]
        prober = Prober(self._service, AT_ONCE, self._visitors, on_progress, before_running)
        subject = Subject([entries], suite_of(entries[-1]), known=status.review.checkpoints)
        with self._service.idle_work:
            for review in Reviewing(prober, subject).steps():
                # One that starts again, for a new checkpoint or after a visitor, takes nothing off the page.
                there = {entry.id for entry in entries} & set(status.review.checkpoints)
                if review.finished or len(review.checkpoints) >= len(there):
                    status.review = _for_visitors(review)
        status.of, status.doing, status.is_due, status.error = files, None, False, ""


def _for_visitors(review: Review) -> Review:
    return review.model_copy(
        update={"errors": {name: without_paths(text) for name, text in review.errors.items()}}
    )


_reviewers: WeakKeyDictionary[Service, Reviewer] = WeakKeyDictionary()
_making = threading.Lock()


def reviewer_of(service: Service) -> Reviewer:
    with _making:
        if service not in _reviewers:
            _reviewers[service] = Reviewer(service)
        return _reviewers[service]
