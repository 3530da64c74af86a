"""A run's own suite: read again when its file changes, and scored for the curve."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from engines.errors import UserError
from engines.identity import stamp_of
from stepscope.catalog import Cancelled
from stepscope.catalog.registry.schema import Entry
from stepscope.features.evaluate import summary
from stepscope.features.evaluate.metrics import with_graders
from stepscope.features.evaluate.running import Checkpoint, Evaluation, Store
from stepscope.service import Service
from stepscope.service.idle import LOOK_SECONDS, Visitors, has_room
from stepscope.suites import graders, suite_of
from stepscope.suites.items import Suite

log = logging.getLogger(__name__)

ON_THE_CURVE = 2  # measures
RETRY_SECONDS = 60.0  # after a checkpoint could not be scored


def readable(entries: Iterable[Entry]) -> dict[str, tuple[Suite, Entry]]:
    """Their suites by file, each with a checkpoint that has it. The background scoring tells of any other."""
    found = {}
    for entry in {entry.suite: entry for entry in entries}.values():
        with suppress(UserError):
            if suite := suite_of(entry):
                found[str(entry.suite)] = suite, entry
    return found


def check(entries: Iterable[Entry]) -> None:
    """A mistake in a suite or a grader shows at the start."""
    for entry in {(entry.suite, entry.graders): entry for entry in entries if entry.suite}.values():
        suite_of(entry)
        for grader in entry.graders:
            graders.load(grader)
        with_graders([graders.name_of(grader) for grader in entry.graders])


def score(
    service: Service,
    entry: Entry,
    on_change: Callable[[Checkpoint], None] = lambda _: None,
    cancel: threading.Event | None = None,
) -> None:
    """Measure what is not stored yet, and put its leading figures where the curve finds them."""
    if not (suite := suite_of(entry)):
        return
    evaluation = Evaluation(service, suite, [entry], store := Store(), graded_by=entry.graders)
    store.note_suite(suite, None, evaluation.graded)
    evaluation.run(on_change, cancel=cancel)
    if error := evaluation.checkpoints[0].error:
        raise UserError(f"{entry.id} could not be scored on {suite.name}. {error}")
    scores = summary.describe(evaluation, evaluation.checkpoints[0])["scores"]
    measured = [metric for metric in evaluation.metrics if metric.name in scores]
    shares = [metric for metric in measured if metric.is_share and metric.decides]
    leading = shares[:ON_THE_CURVE] or [metric for metric in measured if metric.name == "bits_per_byte"]
    service.scores = service.scores | {
        entry.id: {
            f"{m.label} ({m.unit})": scores[m.name]["value"] * (100 if m.unit == "%" else 1) for m in leading
        }
    }


def _waiting(service: Service) -> Sequence[Entry]:
    """A run's ends first. A checkpoint on the Hub waits until somebody has downloaded it."""
    found = []
    for run in service.registry.runs:
        own = [entry for entry in run.checkpoints if entry.suite and not entry.expert_cache]
        is_here = any(entry.source.startswith("/") for entry in own)
        order = [*own[-1:], *own[:-1]]
        found += [e for e in order if not e.remote and (is_here or service.catalog.is_local(e))]
    return found


def keep_scoring(service: Service) -> None:
    """Until the service closes."""
    visitors, done, failed = Visitors(service), dict[str, object](), dict[str, float]()
    while not service.closed.wait(LOOK_SECONDS):
        for entry in _waiting(service):
            files = (entry.suite, *(grader.rpartition(":")[0] for grader in entry.graders))
            state = (
                service.catalog.stamp(entry),
                entry.system,
                stamp_of(*(Path(file) for file in files if file)),
            )
            if done.get(entry.id) == state or time.monotonic() < failed.get(entry.id, 0):
                continue
            service.scores = {model: scores for model, scores in service.scores.items() if model != entry.id}
            if visitors.is_set() or not has_room(service, entry):
                continue
            try:
                with service.idle_work:
                    score(service, service.entry(entry.id), cancel=visitors)
                done[entry.id] = state
            except Cancelled:
                break
            except UserError as error:
                if entry.id not in failed and not service.closed.is_set():
                    log.warning("%s", error)
                failed[entry.id] = time.monotonic() + RETRY_SECONDS
