"""A run's own suite: read again when its file changes, and scored for the curve."""

from collections.abc import Iterable
from contextlib import suppress

from engines.errors import UserError
from stepscope.catalog.registry.schema import Entry
from stepscope.features.evaluate import summary
from stepscope.features.evaluate.evaluation import Evaluation
from stepscope.features.evaluate.metrics import with_graders
from stepscope.features.evaluate.suite_store import StoredSuite, SuiteStore
from stepscope.service.batch import Batch
from stepscope.suites import graders, suite_of
from stepscope.suites.items import Suite

ON_THE_CURVE = 2  # measures


def readable(entries: Iterable[Entry]) -> dict[str, tuple[Suite, Entry]]:
    """Give their suites by file, each with a checkpoint that has it. The idle job tells of any that is unreadable."""
    found = {}
    for entry in {entry.suite: entry for entry in entries}.values():
        with suppress(UserError):
            suite = suite_of(entry)
            if suite:
                found[str(entry.suite)] = suite, entry
    return found


def check(entries: Iterable[Entry]) -> None:
    """Raise any mistake in their suites and graders, so that it shows at the start."""
    for entry in {(entry.suite, entry.graders): entry for entry in entries if entry.suite}.values():
        suite_of(entry)
        for grader in entry.graders:
            graders.load(grader)
        with_graders([graders.name_of(grader) for grader in entry.graders])


def score(batch: Batch, entry: Entry) -> None:
    """Measure what is not stored yet, and put the checkpoint's leading figures where the curve finds them."""
    suite = suite_of(entry)
    if not suite:
        return
    evaluation = Evaluation(suite, [entry], graded_by=entry.graders)
    SuiteStore().save(StoredSuite(suite, None, evaluation.grading.names))
    evaluation.run(batch)
    (checkpoint,) = evaluation.checkpoints
    if checkpoint.error:
        raise UserError(f"{entry.id} could not be scored on {suite.name}. {checkpoint.error}")
    scores = summary.describe(evaluation, checkpoint)["scores"]
    measured = [metric for metric in evaluation.metrics if metric.name in scores]
    shares = [metric for metric in measured if metric.is_share and metric.decides]
    leading = shares[:ON_THE_CURVE] or [metric for metric in measured if metric.name == "bits_per_byte"]
    figures = {}
    for metric in leading:
        scale = 100 if metric.unit == "%" else 1
        figures[f"{metric.label} ({metric.unit})"] = scores[metric.name]["value"] * scale
    batch.service.scores = batch.service.scores | {entry.id: figures}
