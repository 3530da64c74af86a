"""What is measured of a checkpoint on a suite, and how each figure is read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from engines.errors import UserError
from stepscope.features.evaluate.result import Result

BITS = "bits_per_byte"
LONG_BITS = "long_bits_per_byte"


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    about: str
    better: Literal["lower", "higher"] | None
    unit: str
    counted: Callable[[Result], tuple[float | None, float | None]]  # an item's part and whole
    is_share: bool = False  # each item is a hit or a miss, or from a grader something between
    noticeable: float = 0.5  # an item must change by this much to be listed as worse
    decides: bool = True  # it counts in the gate and in the list of what got worse, without being asked for

    def of(self, result: Result) -> float | None:
        """Give an item's figure, or None if it has none: it was not measured, or it is undecided."""
        part, whole = self.counted(result)
        return None if part is None or not whole else part / whole

    def is_undecided(self, result: Result) -> bool:
        return self.name == "correct" and result.is_undecided

    def worsening(self, change: float) -> float:
        return change if self.better == "lower" else -change


METRICS = (
    Metric(
        "correct",
        "Correct",
        "How often its reply gives the right answer, among the replies that rules can decide.",
        "higher",
        "%",
        lambda result: (result.found, 1),
        is_share=True,
    ),
    Metric(
        BITS,
        "Surprise",
        "How surprised it is by the right words, in bits for each byte (about one letter) of them.",
        "lower",
        "bits per byte",
        lambda result: (result.bits, result.size),
        noticeable=0.05,
    ),
    Metric(
        LONG_BITS,
        "Surprise at long answers",
        "The same, without the short answers, which a chat model would put in a sentence of its own.",
        "lower",
        "bits per byte",
        lambda result: (None if result.is_short else result.bits, result.size),
        noticeable=0.05,
    ),
    Metric(
        "choice_accuracy",
        "Right choice",
        "How often it finds the right one of several endings the likeliest.",
        "higher",
        "%",
        lambda result: (result.correct, 1),
        is_share=True,
    ),
    Metric(
        "exact_match",
        "Exact answer",
        "How often it writes the expected answer and nothing else.",
        "higher",
        "%",
        lambda result: (result.exact, 1),
        is_share=True,
        decides=False,
    ),
    Metric(
        "repetition",
        "Repetition",
        "How much of what it writes is a copy of what it has just written.",
        "lower",
        "%",
        lambda result: (result.repetition, 1),
        noticeable=0.2,
    ),
    Metric(
        "preference_accuracy",
        "Prefers the chosen",
        "How often it finds the chosen answer likelier than the rejected one.",
        "higher",
        "%",
        lambda result: (result.preferred, 1),
        is_share=True,
    ),
    Metric(
        "ends",
        "Ends by itself",
        "How often its reply comes to an end before the length limit.",
        "higher",
        "%",
        lambda result: (result.ended, 1),
        is_share=True,
        decides=False,
    ),
    Metric(
        "length",
        "Length",
        "How many tokens (word pieces) its replies have.",
        None,
        "tokens",
        lambda result: (result.length, 1),
        decides=False,
    ),
)
_GRADED = {
    "regex": ("Fits the pattern", "How often its reply holds what the regular expression asks for."),
    "number": ("Right number", "How often the number that its reply arrives at is the expected one."),
    "json": ("Valid JSON", "How often its reply is a JSON object or list."),
}


def with_graders(names: Sequence[str]) -> tuple[Metric, ...]:
    """List a metric for each of the graders with these names, and then the usual ones."""
    taken = [metric.name for metric in METRICS if metric.name in names]
    if taken:
        raise UserError(
            f"There is a metric called {taken[0]} already. Give the grader's function another name."
        )

    def graded(name: str) -> Metric:
        label, about = _GRADED.get(name) or (
            name.replace("_", " ").capitalize(),
            "What the owner's own grader gives its replies.",
        )
        return Metric(
            name, label, about, "higher", "%", lambda result: (result.grades.get(name), 1), is_share=True
        )

    return (*map(graded, names), *METRICS)
