"""An evaluation that its owner waits for, in a command or in Python, and the scores that it gives."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from engines.errors import UserError
from stepscope import suites
from stepscope.catalog.errors import quoted, suggestion
from stepscope.catalog.registry.schema import GRADERS, Entry, grader_of
from stepscope.components.markup import macros
from stepscope.features.evaluate import export, labels
from stepscope.features.evaluate.evaluation import Evaluation
from stepscope.features.evaluate.gate import Gate, watched
from stepscope.features.evaluate.grades import Functions
from stepscope.features.evaluate.item_request import ItemOptions
from stepscope.features.evaluate.markdown import to_markdown
from stepscope.features.evaluate.progress import following
from stepscope.features.evaluate.requirements import requirement_of
from stepscope.features.evaluate.suite_store import StoredSuite, SuiteStore
from stepscope.features.evaluate.summary import CONFIDENCE, Json, summarise
from stepscope.features.evaluate.targets import GateTarget, target_of
from stepscope.interface.terminal import plain
from stepscope.service import Service, privacy
from stepscope.service.batch import BATCH, command_batch
from stepscope.suites.grading.confusion import Confusion
from stepscope.suites.items import Suite

if TYPE_CHECKING:
    import pandas as pd

BATCHES_PER_SAVE = 4  # a model's slots are refilled as items end, and stand idle only before a save
OUTSIDE = "(outside the set)"

# A function, or a grader as the registry spells it. A mapping gives functions their names.
Grader = str | Callable[..., Any]
Graders = Grader | Sequence[Grader] | Functions


@dataclass(frozen=True, repr=False)
class SuiteScores:
    evaluation: Evaluation = field(compare=False)
    report: Json  # as `stepscope eval --json` has it
    gate: Gate = field(compare=False)
    is_private: bool = False  # the suite is the run's own, and its owner has not published it

    @property
    def regressions(self) -> list[str]:
        return self.gate.regressions

    @property
    def unmet(self) -> list[str]:
        """Give a sentence for each threshold that the last checkpoint does not meet."""
        return self.gate.unmet

    @property
    def passed(self) -> bool:
        """Say whether the gates looked, and found no regression and no threshold unmet."""
        if not self.gate.is_set:
            raise UserError("There is no gate to pass. Give `gates` or `require`.")
        return not (self.gate.failures or self.gate.unexamined)

    def to_list(self, *, items: bool = False) -> list[Json]:
        """Give a row for each checkpoint, with a column for each metric; or with `items`, for each of its items."""
        if items:
            return list(export.item_rows(self.evaluation))
        names = [metric["name"] for metric in self.report["metrics"]]
        totals = [
            name for one in self.report["checkpoints"] for own in one["labels"] for name in labels.totals(own)
        ]
        rows = []
        for checkpoint in self.report["checkpoints"]:
            values = {name: checkpoint["scores"].get(name, {}).get("value") for name in names}
            values |= dict.fromkeys(totals)
            for found in checkpoint["labels"]:
                values |= labels.totals(found)
            rows.append({"model": checkpoint["model"], "step": checkpoint["step"]} | values)
        return rows

    def to_pandas(self, *, items: bool = False) -> "pd.DataFrame":
        import pandas as pd  # it comes with Gradio, and is slow to import

        return pd.DataFrame(self.to_list(items=items))

    def _matrix(self, of: str | None, model: str | None) -> tuple[Confusion, str]:
        sets = {labels.part_of(score) or score: score for score in self.evaluation.grading.label_sets}
        if of is None and len(sets) == 1:
            (of,) = sets
        if of not in sets:
            raise UserError(f"Name one of the suite's closed sets of labels. {suggestion(of or '', sets)}")
        checkpoints = {one.entry.id: one for one in self.evaluation.complete}
        model = model or self.evaluation.checkpoints[-1].entry.id
        if model not in checkpoints:
            raise UserError(f"There are no scores of {quoted(model)}. {suggestion(model, checkpoints)}")
        return labels.matrix_of(self.evaluation, checkpoints[model], sets[of]), model

    def confusion(self, of: str | None = None, model: str | None = None) -> "pd.DataFrame":
        """Count a row for each wanted label and a column for each given one: of the field `of`, on the last model."""
        import pandas as pd

        matrix, _ = self._matrix(of, model)
        columns = [*matrix.labels, None]
        counts = [[len(matrix.cells.get((row, column), ())) for column in columns] for row in matrix.labels]
        return pd.DataFrame(
            counts, pd.Index(matrix.labels, name="wanted"), pd.Index([*matrix.labels, OUTSIDE], name="given")
        )

    def cell(
        self, wanted: str, given: str | None, of: str | None = None, model: str | None = None
    ) -> list[Json]:
        """Give the items in one cell of `confusion`, as `to_list` has them. A `given` of None is outside the set."""
        matrix, model = self._matrix(of, model)
        given = None if given == OUTSIDE else given
        for label in [wanted] if given is None else [wanted, given]:
            if label not in matrix.labels:
                raise UserError(f"There is no label {label!r:.80}. {suggestion(str(label), matrix.labels)}")
        numbers = set(matrix.cells.get((wanted, given), ()))
        return [row for row in self.to_list(items=True) if row["model"] == model and row["item"] in numbers]

    def to_markdown(self) -> str:
        """Write a summary for a pull request or a model card. It quotes the suite, so that must not be private."""
        if self.is_private:
            raise UserError(
                f"The run's suite {self.evaluation.suite.name} is private, and a summary would quote it. "
                "Give it to `evaluate`, or set `publish_suite`."
            )
        return to_markdown(self.report, self.gate)

    def refuse_errors(self) -> None:
        errors = [f"{one.entry.id}: {one.error}" for one in self.evaluation.checkpoints if one.error]
        if errors:
            raise UserError(plain(" ".join(errors)))

    def __repr__(self) -> str:
        return "\n".join(map(str, self.to_list()))

    def _repr_html_(self) -> str:
        return str(
            macros("notebook.html").table(
                self.to_list(), [*self.regressions, *self.unmet, *self.report["notes"]]
            )
        )


def evaluate(
    service: Service,
    models: Sequence[str],
    suite: Suite | None = None,
    *,
    baseline: str | None = None,
    gates: Sequence[str] | None = None,
    require: Sequence[str] = (),
    graders: Graders = (),
    max_tokens: int | None = None,
    confidence: float = CONFIDENCE,
    batch: int = BATCH,
    fresh: bool = False,
    ray: str | None = None,
) -> SuiteScores:
    """Score checkpoints on a suite: by default their run's own, or else the starter suite. Progress goes to stderr.

    `gates` are the metrics whose clear drops are regressions. An empty list is the usual ones, and None is no gate.
    `require` are thresholds for the last checkpoint, and `graders` come beside the run's own.
    """
    entries = _chosen(service, models, baseline, keeps_order=gates is not None)
    is_private = suite is None and bool(privacy.private_suites(entries[-1:]))
    suite = suite or suites.suite_of(entries[-1]) or suites.read_suite(suites.shipped()[suites.DEFAULT_SUITE])
    options = ItemOptions(max_tokens, batched=batch > 1, is_gated=gates is not None or bool(require))
    spelt, functions = _sorted_graders(graders)
    evaluation = Evaluation(
        suite, entries, options, graded_by=[*entries[-1].graders, *spelt], functions=functions
    )
    named = None if gates is None else _gated(evaluation, _listed(gates))
    required = [requirement_of(text, evaluation) for text in _listed(require)]
    SuiteStore().save(StoredSuite(suite, max_tokens, evaluation.grading.names))
    at_once = batch * BATCHES_PER_SAVE if options.batched else 1
    with command_batch(service, ray, at_once=at_once, fresh=fresh) as runner, following(evaluation) as show:
        evaluation.run(runner, show)
    against = evaluation.checkpoints[0] if baseline else None
    gated = watched(named or ())
    report = summarise(
        evaluation, baseline=against, confidence=confidence, worst=None, gated=gated, required=required
    )
    return SuiteScores(evaluation, report, Gate(evaluation, report, named), is_private)


def _listed(texts: Sequence[str]) -> Sequence[str]:
    return [texts] if isinstance(texts, str) else texts


def _sorted_graders(graders: Graders) -> tuple[list[str], Functions]:
    """Part the graders that are spelt as text from the functions, and name each of those."""
    if isinstance(graders, Mapping):
        spelt, functions = [], list(graders.items())
    else:
        listed = graders if isinstance(graders, Sequence) and not isinstance(graders, str) else [graders]
        spelt = [_spelt(one) for one in listed if isinstance(one, str)]
        functions = [(_name_of(one), one) for one in listed if not isinstance(one, str)]
    for name, _ in functions:
        if not (isinstance(name, str) and name.isidentifier()) or name in GRADERS:
            raise UserError(
                f'A grader cannot be called {quoted(name)}. Name it, as in graders={{"polite": function}}.'
            )
    if len(dict(functions)) < len(functions):
        raise UserError('Two graders have one name. Name each, as in graders={"polite": function}.')
    return spelt, dict(functions)


def _spelt(grader: str) -> str:
    try:
        return grader_of(grader, Path.cwd())
    except ValueError as error:
        raise UserError(f"The grader {error}") from None


def _name_of(function: object) -> str:
    """Name a function, a `functools.partial` of one, or an object that can be called."""
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    return "grader" if name == "<lambda>" else name


def _gated(evaluation: Evaluation, gates: Sequence[str]) -> list[GateTarget]:
    of_labels = {figure.name for figure in labels.figures_of(evaluation)}
    targets = []
    for text in gates:
        if re.search(r"[<>]=?\s*[\d.]+\s*%?\s*$", text):
            raise UserError(
                f"{quoted(text)} is a threshold. Give it to --require, or in Python to `require`."
            )
        target = target_of(text, evaluation)
        if target.name in of_labels:
            raise UserError(
                f'{target.name} has no verdict. Give it a threshold, as in --require "{target} >= 90%".'
            )
        targets.append(target)
    if len(evaluation.checkpoints) < 2:
        raise UserError("Failing on a regression needs two checkpoints. Name the older one first.")
    return targets


def _chosen(service: Service, models: Sequence[str], baseline: str | None, keeps_order: bool) -> list[Entry]:
    """List the checkpoints in the order in which they are compared, with any baseline first."""
    entries = service.add(*models)
    if not keeps_order:  # a gate takes the order as given: it may be asked whether going back is safe
        entries = service.catalog.in_training_order(entries)
    if not baseline:
        return entries
    first = service.catalog.add(baseline)

    def is_baseline(entry: Entry) -> bool:
        return service.catalog.key(entry) == service.catalog.key(first) and entry.kind == first.kind

    others = [entry for entry in entries if not is_baseline(entry)]
    named = next(filter(is_baseline, entries), first)  # among the others it may have its run's name
    return [named, *(others or entries)]
