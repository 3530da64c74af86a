"""An evaluation that its owner waits for, in a command or in Python, and the scores that it gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from engines.errors import UserError
from stepscope import suites
from stepscope.catalog.errors import quoted, suggestion
from stepscope.catalog.registry.schema import Entry
from stepscope.components.markup import macros
from stepscope.features.evaluate import export
from stepscope.features.evaluate.evaluation import Evaluation
from stepscope.features.evaluate.gate import Gate
from stepscope.features.evaluate.item_request import ItemOptions
from stepscope.features.evaluate.progress import following
from stepscope.features.evaluate.suite_store import StoredSuite, SuiteStore
from stepscope.features.evaluate.summary import CONFIDENCE, Json, summarise
from stepscope.interface.terminal import plain
from stepscope.service import Service
from stepscope.service.batch import BATCH, command_batch
from stepscope.suites.items import Suite

if TYPE_CHECKING:
    import pandas as pd

BATCHES_PER_SAVE = 4  # a model's slots are refilled as items end, and stand idle only before a save


@dataclass(frozen=True, repr=False)
class Scores:
    evaluation: Evaluation = field(compare=False)
    report: Json  # as `stepscope eval --json` has it
    gate: Gate = field(compare=False)

    @property
    def regressions(self) -> list[str]:
        return self.gate.regressions

    def to_list(self, *, items: bool = False) -> list[Json]:
        """Give a row for each checkpoint, with a column for each metric; or with `items`, for each of its items."""
        if items:
            return list(export.item_rows(self.evaluation))
        names = [metric["name"] for metric in self.report["metrics"]]
        rows = []
        for checkpoint in self.report["checkpoints"]:
            values = {name: checkpoint["scores"].get(name, {}).get("value") for name in names}
            rows.append({"model": checkpoint["model"], "step": checkpoint["step"]} | values)
        return rows

    def to_pandas(self, *, items: bool = False) -> "pd.DataFrame":
        import pandas as pd  # it comes with Gradio, and is slow to import

        return pd.DataFrame(self.to_list(items=items))

    def refuse_errors(self) -> None:
        errors = [f"{one.entry.id}: {one.error}" for one in self.evaluation.checkpoints if one.error]
        if errors:
            raise UserError(plain(" ".join(errors)))

    def __repr__(self) -> str:
        return "\n".join(map(str, self.to_list()))

    def _repr_html_(self) -> str:
        return str(macros("notebook.html").table(self.to_list(), [*self.regressions, *self.report["notes"]]))


def evaluate(
    service: Service,
    models: Sequence[str],
    suite: Suite | None = None,
    *,
    baseline: str | None = None,
    gates: Sequence[str] | None = None,
    max_tokens: int | None = None,
    confidence: float = CONFIDENCE,
    batch: int = BATCH,
    fresh: bool = False,
    ray: str | None = None,
) -> Scores:
    """Score checkpoints on a suite: by default their run's own, or else the starter suite. Progress goes to stderr.

    `gates` are the metrics whose clear drops are regressions. An empty list is the usual ones, and None is no gate.
    """
    is_gated = gates is not None
    entries = _chosen(service, models, baseline, is_gated)
    suite = suite or suites.suite_of(entries[-1]) or suites.read_suite(suites.shipped()[suites.DEFAULT_SUITE])
    options = ItemOptions(max_tokens, batched=batch > 1, is_gated=is_gated)
    evaluation = Evaluation(suite, entries, options, graded_by=entries[-1].graders)
    if is_gated:
        _check_gates(evaluation, gates or ())
    SuiteStore().save(StoredSuite(suite, max_tokens, evaluation.grading.names))
    at_once = batch * BATCHES_PER_SAVE if options.batched else 1
    with command_batch(service, ray, at_once=at_once, fresh=fresh) as runner, following(evaluation) as show:
        evaluation.run(runner, show)
    against = evaluation.checkpoints[0] if baseline else None
    report = summarise(evaluation, baseline=against, confidence=confidence, worst=None)
    return Scores(evaluation, report, Gate(evaluation, report, gates or ()))


def _check_gates(evaluation: Evaluation, gates: Sequence[str]) -> None:
    known = [metric.name for metric in evaluation.metrics]
    for name in gates:
        if name not in known:
            raise UserError(f"There is no metric called {quoted(name)}. {suggestion(name, known)}")
    if len(evaluation.checkpoints) < 2:
        raise UserError("Failing on a regression needs two checkpoints. Name the older one first.")


def _chosen(service: Service, models: Sequence[str], baseline: str | None, is_gated: bool) -> list[Entry]:
    """List the checkpoints in the order in which they are compared, with any baseline first."""
    entries = service.add(*models)
    if not is_gated:  # a gate takes the order as given: it may be asked whether going back is safe
        entries = service.catalog.in_training_order(entries)
    if not baseline:
        return entries
    first = service.catalog.add(baseline)

    def is_baseline(entry: Entry) -> bool:
        return service.catalog.key(entry) == service.catalog.key(first) and entry.kind == first.kind

    others = [entry for entry in entries if not is_baseline(entry)]
    named = next(filter(is_baseline, entries), first)  # among the others it may have its run's name
    return [named, *(others or entries)]
