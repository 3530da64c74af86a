"""A checkpoint's confusion matrices, one for each closed set of labels in the suite, and the figures from them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean

from stepscope.features.evaluate.comparisons import Json
from stepscope.features.evaluate.evaluation import EvaluatedCheckpoint, Evaluation
from stepscope.suites.grading import named
from stepscope.suites.grading.confusion import Confusion, confusion

MACRO_F1, OUTSIDE_SET = "macro_f1", "outside_set"
OF_EACH_LABEL = ("precision", "recall", "f1")
LARGEST_MATRIX = 16  # labels; of a larger set only the mistakes are listed
MOST_SETS, MOST_MISTAKES = 12, 30  # that are drawn
RIGHT_SHOWN, WRONG_SHOWN = 20, 50  # items of one cell
LONGEST_SHOWN = 400  # characters of a prompt or a reply
HIDDEN = "(This reply is left out, because it recites a training row.)"
_TITLES = {named.LABEL: "the whole answer", named.TOOL_USE: "the tool that is called"}


def part_of(score: str) -> str:
    """Name a label set as its figures do: by its field, and not at all if it is of whole answers."""
    return "" if score == named.LABEL else named.part_of(score) or score


@dataclass(frozen=True)
class LabelFigure:
    """One figure of a confusion matrix. It is no mean over items, so it has no paired test."""

    kind: str
    score: str  # the named score whose labels it is of
    label: str | None = None

    @property
    def name(self) -> str:
        """Spell it as `macro_f1:kind` or `recall:kind=refund`; for whole answers, `macro_f1` or `recall:refund`."""
        rest = "=".join(filter(None, (part_of(self.score), self.label)))
        return named.name_of(self.kind, rest) if rest else self.kind

    def of(self, matrix: Confusion) -> float | None:
        if self.kind == MACRO_F1:
            return matrix.macro_f1
        if self.kind == OUTSIDE_SET:
            return matrix.outside / matrix.items if matrix.items else None
        value: float | None = getattr(matrix.figures[str(self.label)], self.kind)
        return value

    def bounds(self, matrix: Confusion) -> tuple[float, float] | None:
        """Give the least and the most that it could be, whichever labels the undecided replies gave."""
        if self.kind == MACRO_F1:
            wanted = [label for label, one in _decided(matrix, None).figures.items() if one.wanted]
            each = [replace(self, kind="f1", label=label).bounds(matrix) or (0, 0) for label in wanted]
            return (fmean(low for low, _ in each), fmean(high for _, high in each)) if each else None
        cases = [_decided(matrix, None), _decided(matrix, None, are_right=True), _decided(matrix, self.label)]
        values = [value for value in map(self.of, cases) if value is not None]
        return (min(values), max(values)) if values else None


def _decided(matrix: Confusion, mistaken: str | None, are_right: bool = False) -> Confusion:
    """Suppose that the undecided replies are right, or else that they wrongly give one label, or none."""
    if not matrix.undecided:
        return matrix
    cells = {cell: list(numbers) for cell, numbers in matrix.cells.items()}
    for number, wanted in matrix.undecided:
        wrong = None if mistaken == wanted else mistaken
        cells.setdefault((wanted, wanted if are_right else wrong), []).append(number)
    return Confusion(matrix.labels, cells, [])


def figures_of(evaluation: Evaluation) -> list[LabelFigure]:
    found = []
    for score, labels in evaluation.grading.label_sets.items():
        found += [LabelFigure(MACRO_F1, score), LabelFigure(OUTSIDE_SET, score)]
        found += [LabelFigure(kind, score, label) for label in labels for kind in OF_EACH_LABEL]
    return found


def matrix_of(
    evaluation: Evaluation, checkpoint: EvaluatedCheckpoint, score: str, category: str = ""
) -> Confusion:
    scores = {evaluation.numbers[key]: checkpoint.results[key].scores for key in evaluation.keys_in(category)}
    numbered = [(number, own[score]) for number, own in scores.items() if score in own]
    return confusion(numbered, evaluation.grading.label_sets[score])


def describe(evaluation: Evaluation, checkpoint: EvaluatedCheckpoint, category: str = "") -> list[Json]:
    """Describe each label set of a complete checkpoint. A cell's `given` is None outside the set."""
    described = []
    for score in evaluation.grading.label_sets:
        matrix = matrix_of(evaluation, checkpoint, score, category)
        if not matrix.items:
            continue
        cells = sorted(matrix.cells.items(), key=lambda one: -len(one[1]))
        one = {
            "score": score,
            "title": _TITLES.get(score) or part_of(score),
            "items": matrix.items,
            "undecided": len(matrix.undecided),
            MACRO_F1: matrix.macro_f1,
            "outside": matrix.outside,
            "labels": [{"label": label, **asdict(figures)} for label, figures in matrix.figures.items()],
            "cells": [{"wanted": wanted, "given": given, "items": items} for (wanted, given), items in cells],
        }
        described.append(one)
    return described


def totals(described: Json) -> dict[str, float]:
    """Give the two figures of a whole label set, as `describe` has it, by their names."""
    return {
        LabelFigure(MACRO_F1, described["score"]).name: described[MACRO_F1],
        LabelFigure(OUTSIDE_SET, described["score"]).name: described["outside"] / described["items"],
    }


def shown(described: Sequence[Json]) -> list[Json]:
    """Choose the label sets to draw: those with the lowest macro F1, in the suite's order."""
    weakest = {one["score"] for one in sorted(described, key=lambda one: one[MACRO_F1])[:MOST_SETS]}
    return [one for one in described if one["score"] in weakest]


def mistakes(described: Json) -> list[Json]:
    """List the cells off the diagonal, the fullest first."""
    return [cell for cell in described["cells"] if cell["wanted"] != cell["given"]]


def grid(described: Json) -> list[list[Json | None]]:
    """Lay the cells out with a row for each wanted label. The last column is outside the set."""
    cells = {(cell["wanted"], cell["given"]): cell for cell in described["cells"]}
    labels = [one["label"] for one in described["labels"]]
    return [[cells.get((wanted, given)) for given in (*labels, None)] for wanted in labels]


def along(score: str, described: Iterable[Sequence[Json]], names: Iterable[str]) -> list[tuple[str, Json]]:
    """Pick one label set from each checkpoint's, and pair it with that checkpoint's name."""
    sets = zip(names, described, strict=True)
    return [(name, one) for name, own in sets for one in own if one["score"] == score]


def with_examples(
    described: Json,
    evaluation: Evaluation,
    checkpoint: EvaluatedCheckpoint,
    hides: Callable[[str], bool] | None = None,
) -> Json:
    """Add to each cell the prompts and replies of its first items, for a page. `hides` keeps a reply off it."""

    def example(number: int) -> Json:
        key = evaluation.keys[number - 1]
        reply = checkpoint.results[key].said
        if hides and hides(reply):
            reply = HIDDEN
        return {"item": number, "prompt": _cut(evaluation.items[key].prompt), "reply": _cut(reply)}

    cells = []
    for cell in described["cells"]:
        most = RIGHT_SHOWN if cell["wanted"] == cell["given"] else WRONG_SHOWN
        cells.append(cell | {"examples": [example(number) for number in cell["items"][:most]]})
    return described | {"cells": cells}


def _cut(text: str) -> str:
    return text if len(text) <= LONGEST_SHOWN else text[:LONGEST_SHOWN] + "…"
