"""The evaluations that the owner has made before, read back from the stores. No model runs."""

from collections.abc import Callable, Sequence

from stepscope.catalog.registry.schema import Entry
from stepscope.features.evaluate import labels
from stepscope.features.evaluate.evaluation import Evaluation
from stepscope.features.evaluate.item_request import ItemOptions
from stepscope.features.evaluate.suite_store import SuiteStore
from stepscope.features.evaluate.summary import Json, all_comparisons, summarise
from stepscope.service import Service
from stepscope.service.batch import Batch
from stepscope.suites.items import Suite


def stored_evaluations(
    service: Service,
    entries: Sequence[Entry],
    published: Sequence[Suite],
    hides: Callable[[str], bool] | None = None,
) -> list[Json]:
    """Sum up these suites, newest first, over those checkpoints whose present files were measured in full.

    No other suite is mentioned. One that was stored under another file's name gets the name that it has here.
    A reply for which `hides` is true is left out.
    """
    suites = [
        (suite, max_tokens, graders)
        for stored, max_tokens, graders in SuiteStore().newest_first()
        for suite in published
        if suite.items == stored.items
    ]
    if not suites:
        return []
    batch = Batch(service)
    present = {entry.id: batch.present_key(entry) for entry in entries}
    keys = {model: key for model, key in present.items() if key}
    reports = []
    for suite, max_tokens, graders in suites:
        evaluation = Evaluation(suite, entries, ItemOptions(max_tokens))
        evaluation.grading.names = list(graders)
        evaluation.recall(batch, keys, runs_graders=False)
        evaluation.checkpoints = evaluation.complete
        if evaluation.checkpoints:
            reports.append(_for_a_page(evaluation, hides))
    return reports


def _for_a_page(evaluation: Evaluation, hides: Callable[[str], bool] | None) -> Json:
    report = summarise(evaluation)
    for checkpoint, described in zip(evaluation.checkpoints, report["checkpoints"], strict=True):
        described["labels"] = [
            labels.with_examples(one, evaluation, checkpoint, hides) for one in described["labels"]
        ]
    for comparison in all_comparisons(report):
        for row in comparison["worse"]:
            if hides and (hides(row["before"]) or hides(row["after"])):
                row.update(before="", after="", was="", now="")
    return report
