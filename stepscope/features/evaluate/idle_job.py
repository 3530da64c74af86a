"""Score each checkpoint on its run's own suite while the cores are idle, and again when anything changes."""

import logging
import time
from pathlib import Path

from engines.errors import UserError
from engines.identity import stamp_of
from stepscope.catalog import Cancelled
from stepscope.catalog.registry.schema import Entry
from stepscope.features.evaluate import run_suite
from stepscope.service import Service
from stepscope.service.abilities import abilities_of
from stepscope.service.batch import Batch

log = logging.getLogger(__name__)

RETRY_SECONDS = 60.0  # after a checkpoint could not be scored


class SuiteScoring:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._scored: dict[str, object] = {}  # by checkpoint: the inputs that its scores are of
        self._retry_at: dict[str, float] = {}

    def take_turn(self) -> bool:
        """Score one checkpoint that is due, if any can be run now."""
        service = self._service
        inputs = {entry.id: self._inputs(entry) for entry in self._candidates()}
        due = [model for model in inputs if self._scored.get(model) != inputs[model]]
        if any(model in service.scores for model in due):
            service.scores = {model: scores for model, scores in service.scores.items() if model not in due}
        for model in due:
            if time.monotonic() < self._retry_at.get(model, 0) or service.idle.visitors.is_set():
                continue
            try:
                run_suite.score(Batch(service, gives_way=True, evicts=False), service.entry(model))
                self._scored[model] = inputs[model]
            except Cancelled:
                continue  # there may be room for another
            except UserError as error:
                if model not in self._retry_at and not service.closed.is_set():
                    log.warning("%s", error)
                self._retry_at[model] = time.monotonic() + RETRY_SECONDS
            return True
        return False

    def _candidates(self) -> list[Entry]:
        """List the checkpoints to score, a run's ends first. One on the Hub waits until somebody has downloaded it."""
        found = []
        for run in self._service.registry.runs:
            own = [entry for entry in run.checkpoints if entry.suite and abilities_of(entry).reads_weights]
            is_here = any(entry.source.startswith("/") for entry in own)
            for entry in (*own[-1:], *own[:-1]):
                if is_here or self._service.catalog.is_local(entry):
                    found.append(entry)
        return found

    def _inputs(self, entry: Entry) -> object:
        """Give a value that changes whenever the checkpoint's scores might."""
        files = (entry.suite, *(grader.rpartition(":")[0] for grader in entry.graders))
        stamp = stamp_of(*(Path(file) for file in files if file))
        return self._service.catalog.stamp(entry), entry.system, entry.graders, stamp


JOB = SuiteScoring
