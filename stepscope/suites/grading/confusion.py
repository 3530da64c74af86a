"""Which label was given for which, where a named score's wanted values are a closed set."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from stepscope.suites.grading import labels, wording
from stepscope.suites.grading.named import NamedScore

Cell = tuple[str, str | None]  # the wanted label and the given one, which is None outside the set


def closed_set(scores: Iterable[NamedScore]) -> list[str]:
    """List the wanted values if they are labels, or else none.

    Labels are short and recur, twice on average. Order numbers among many nulls are not labels, so at least half
    of them must recur.
    """
    counts = Counter(score.wanted for score in scores if score.wanted is not None)
    recurring = [label for label, count in counts.items() if count > 1]
    is_small = 2 <= len(counts) <= min(labels.MOST, counts.total() / 2, 2 * len(recurring))
    are_short = all(wording.length_in_words(label.replace(" + ", "+")) <= labels.LONGEST for label in counts)
    return sorted(counts) if is_small and are_short else []


@dataclass(frozen=True)
class LabelFigures:
    precision: float | None  # None if the label was never given
    recall: float | None  # None if it was never wanted
    f1: float | None  # None if it was neither
    wanted: int
    given: int


@dataclass(frozen=True)
class Confusion:
    labels: Sequence[str]
    cells: dict[Cell, list[int]]  # the numbers of each cell's items; no cell is empty
    undecided: list[tuple[int, str]]  # the number and wanted label of each item that is in no cell

    @property
    def items(self) -> int:
        return sum(map(len, self.cells.values()))

    @property
    def outside(self) -> int:
        """Count the replies that give no label of the set."""
        return sum(len(numbers) for (_, given), numbers in self.cells.items() if given is None)

    @property
    def figures(self) -> dict[str, LabelFigures]:
        wanted: Counter[str] = Counter()
        given: Counter[str | None] = Counter()
        for (row, column), numbers in self.cells.items():
            wanted[row] += len(numbers)
            given[column] += len(numbers)
        found = {}
        for label in self.labels:
            hits = len(self.cells.get((label, label), ()))
            found[label] = LabelFigures(
                precision=_share(hits, given[label]),
                recall=_share(hits, wanted[label]),
                f1=_share(2 * hits, wanted[label] + given[label]),
                wanted=wanted[label],
                given=given[label],
            )
        return found

    @property
    def macro_f1(self) -> float | None:
        """Give the mean F1 of the labels that some item wants."""
        values = [one.f1 or 0.0 for one in self.figures.values() if one.wanted]
        return fmean(values) if values else None

    @property
    def mistakes(self) -> list[tuple[Cell, list[int]]]:
        """List the cells off the diagonal, the fullest first."""
        wrong = [(cell, numbers) for cell, numbers in self.cells.items() if cell[0] != cell[1]]
        return sorted(wrong, key=lambda one: -len(one[1]))

    @property
    def commonest_mistake(self) -> tuple[Cell, list[int]] | None:
        return next(iter(self.mistakes), None)


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def confusion(scores: Iterable[tuple[int, NamedScore]], members: Sequence[str]) -> Confusion:
    """Sort numbered items into the cells of a matrix over the labels `members`."""
    cells: defaultdict[Cell, list[int]] = defaultdict(list)
    undecided, known = [], set(members)
    for number, score in scores:
        assert score.wanted is not None
        if score.value is None:
            undecided.append((number, score.wanted))
        elif score.given not in known or (score.value == 0 and score.given == score.wanted):
            cells[score.wanted, None].append(number)
        else:
            cells[score.wanted, score.given].append(number)
    return Confusion(members, dict(cells), undecided)
