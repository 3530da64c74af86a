"""A server's repairs: one for each run that somebody asks for, shared by all visitors, and made while idle."""

from collections.abc import Sequence
from dataclasses import dataclass

from stepscope.catalog import Cancelled
from stepscope.catalog.registry.schema import Entry, TrainingRun
from stepscope.features.findings import Review, make_review, reviewer_of, suite_for
from stepscope.features.repair.repairing import comparable, ends_of, make_repair, obstacle
from stepscope.features.repair.result import Repair
from stepscope.service import Service
from stepscope.service.batch import Batch
from stepscope.service.idle_loop import reported
from stepscope.service.privacy import without_paths

AT_ONCE = 16  # replies, and so the most that is lost when a visitor comes


@dataclass
class RepairStatus:
    review: Review  # of the run, when it was asked for. A newer one means that the run has changed.
    repair: Repair | None = None
    doing: tuple[str, float, float] | None = None  # in words, and how much is done out of how much
    error: str = ""

    @property
    def is_due(self) -> bool:
        return not (self.repair or self.error)


class Repairer:
    """Makes the repairs. A visitor can only ask, so all of them together cause one search for each review."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._statuses: dict[str, RepairStatus] = {}  # by the run's id

    def review_of(self, run: TrainingRun) -> Review | None:
        """Give the review from which a run could be repaired now, if there is one."""
        entries = comparable(run.checkpoints)
        # On a public server, a private suite has been taken out of the entries. Each blend of a full fine-tune is
        # as large as the model, which is too much of the disk for a stranger to ask for.
        is_too_large = self._service.settings.is_public and entries[-1].format != "peft"
        if not entries[-1].suite or is_too_large or obstacle(self._service, entries):
            return None
        review = reviewer_of(self._service).status(run).review
        return review if review.finished and not review.errors else None

    def status(self, run: TrainingRun) -> RepairStatus | None:
        status = self._statuses.get(run.id)
        return status if status and status.review is self.review_of(run) else None

    def want(self, run: TrainingRun) -> None:
        review, status = self.review_of(run), self.status(run)
        if review and (status is None or status.error):
            self._statuses[run.id] = RepairStatus(review)
            self._service.idle.wake()

    def take_turn(self) -> bool:
        for run in self._service.registry.runs:
            status = self.status(run) if run.checkpoints else None
            if status and status.is_due:
                return self._attempt(status, comparable(run.checkpoints))
        return False

    def _attempt(self, status: RepairStatus, listed: Sequence[Entry]) -> bool:
        def on_progress(doing: str, done: float, total: float) -> None:
            status.doing = doing, done, total

        try:
            entries = [self._service.entry(entry.id) for entry in listed]
            suite = suite_for([entries])
            assert suite
            batch = Batch(self._service, at_once=AT_ONCE, gives_way=True)
            repair = make_repair(
                batch, make_review(batch, ends_of(entries)), entries, suite, on_progress=on_progress
            )
            status.repair = repair.model_copy(update={"notes": list(map(without_paths, repair.notes))})
        except Cancelled:  # it carries on later, from the stored answers
            return False
        except Exception as error:
            status.error = reported(error, f"{listed[-1].run} could not be repaired")
        finally:
            status.doing = None
        return True


def repairer_of(service: Service) -> Repairer:
    return service.idle.job(Repairer, service)


JOB = Repairer
