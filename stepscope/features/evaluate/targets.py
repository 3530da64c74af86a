"""Find the figure that a gate names, such as `correct`, `urgent`, `recall:kind=refund` or `correct in Facts`."""

from collections import defaultdict
from dataclasses import dataclass

from engines.errors import UserError
from stepscope.catalog.errors import listed, quoted, suggestion
from stepscope.features.evaluate import labels
from stepscope.features.evaluate.evaluation import Evaluation
from stepscope.suites.grading import named

IN = " in "


@dataclass(frozen=True)
class GateTarget:
    name: str  # of a metric, or of a figure of a label set
    category: str = ""  # or else the whole suite

    def __str__(self) -> str:
        return self.name + IN + self.category if self.category else self.name


def _spellings(evaluation: Evaluation) -> dict[str, list[str]]:
    """Map each way to name a figure to the full names that it could mean. A full name means only itself."""
    short = defaultdict(list)
    metrics, figures = evaluation.metrics, labels.figures_of(evaluation)
    for metric in metrics:
        if metric.part:
            short[metric.part].append(metric.name)
    for figure in figures:
        short[labels.LabelFigure(figure.kind, named.LABEL, figure.label).name].append(figure.name)
    names = [metric.name for metric in metrics] + [figure.name for figure in figures]
    return {name: [name] for name in names} | {
        name: full for name, full in short.items() if name not in names
    }


def target_of(text: str, evaluation: Evaluation) -> GateTarget:
    """Read a figure's name, with any category. Raise `UserError` for one that this suite cannot have."""
    spellings, name, category = _spellings(evaluation), text.strip(), ""
    if name not in spellings:
        for known in evaluation.suite.categories:
            ending = IN + known
            if name[-len(ending) :].casefold() == ending.casefold() and len(known) > len(category):
                category = known
        if category:
            name = name[: -len(IN + category)].strip()
    meant = spellings.get(name, [])
    if len(meant) == 1:
        return GateTarget(meant[0], category)
    if meant:
        raise UserError(f"{quoted(name)} could mean {listed(meant)}. Write one of those.")
    start, _, rest = name.partition(IN)
    if start in spellings:
        hint = suggestion(rest, evaluation.suite.categories)
        raise UserError(f"The suite has no category called {quoted(rest)}. {hint}")
    if named.part_of(name) and evaluation.grading.may_yet_give(name):
        return GateTarget(name, category)
    raise UserError(f"There is no metric called {quoted(name)}. {suggestion(name, spellings)}")


def unmeasured(target: GateTarget, evaluation: Evaluation) -> str:
    """Say that a figure has no items. A grader's score may have been mistyped, which shows only now."""
    grader = named.group_of(target.name)
    others = [metric.name for metric in evaluation.metrics if named.group_of(metric.name) == grader]
    hint = f" {suggestion(target.name, others)}" if others and target.name not in others else ""
    return f"{target} was measured on none of the items.{hint}"
