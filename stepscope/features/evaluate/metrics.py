"""What is measured of a checkpoint on a suite, and how each figure is read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from engines.errors import UserError
from stepscope.features.evaluate.result import Result
from stepscope.suites.grading import named

BITS = "bits_per_byte"
LONG_BITS = "long_bits_per_byte"

Group = Literal["", "json", "field", "tool", "argument"]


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
    group: Group = ""  # what it is a part of, if it is one of the scores of a JSON reply or of a tool call
    part: str = ""  # the field or the argument

    @property
    def words(self) -> str:
        """Name it in a sentence."""
        return f"the {self.group} {self.part}" if self.part else self.name.replace("_", " ")

    @property
    def is_continuous(self) -> bool:
        """Say whether two items' changes never tie, as hits and counts do."""
        return self.name in (BITS, LONG_BITS)

    def of(self, result: Result) -> float | None:
        """Give an item's figure, or None if it has none: it was not measured, or it is undecided."""
        part, whole = self.counted(result)
        return None if part is None or not whole else part / whole

    def is_undecided(self, result: Result) -> bool:
        if self.name == "correct":
            return result.is_undecided
        return self.name in result.scores and result.scores[self.name].value is None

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
    "not_regex": (
        "Avoids the pattern",
        "How often its reply holds nothing that the regular expression forbids.",
    ),
    "number": ("Right number", "How often the number that its reply arrives at is the expected one."),
    "json": ("Is JSON", "How often its reply is a JSON object or list."),
}
_OF_THE_RULES: dict[str, tuple[Group, str, str]] = {
    named.VALID_JSON: ("json", "Valid JSON", "How often its reply is one JSON value and nothing else."),
    named.RIGHT_KEYS: ("json", "Right keys", "How often its JSON has the answer's keys, and no others."),
    named.WHOLE_JSON: ("json", "Whole object right", "How often every field is right at once."),
    named.TOOL_USE: (
        "tool",
        "Calls when it should",
        "How often it calls a tool if, and only if, one is wanted.",
    ),
    named.TOOL_NAME: ("tool", "Right tool", "How often it calls the wanted tools, and no others."),
    named.WHOLE_CALL: ("tool", "Whole call right", "How often the tools and all their arguments are right."),
}


def _named(name: str, label: str, about: str) -> Metric:
    def counted(result: Result) -> tuple[float | None, float]:
        return result.scores[name].value if name in result.scores else None, 1

    return Metric(name, label, about, "higher", "%", counted, is_share=True)


def of_rule(name: str) -> Metric:
    """Make the metric of a named score that the rules give."""
    if name in _OF_THE_RULES:
        group, label, about = _OF_THE_RULES[name]
        repeats_correct = name in (named.WHOLE_JSON, named.WHOLE_CALL)
        return replace(_named(name, label, about), group=group, decides=not repeats_correct)
    part = named.part_of(name)
    group = "field" if named.group_of(name) == named.FIELD else "argument"
    return replace(_named(name, part, f"How often the {group} {part} is right."), group=group, part=part)


def with_graders(names: Sequence[str]) -> tuple[Metric, ...]:
    """List a metric for each of the graders' scores with these names, and then the usual ones."""
    taken = [metric.name for metric in METRICS if metric.name in names]
    if taken:
        raise UserError(
            f"There is a metric called {taken[0]} already. Give the grader's function another name."
        )

    def graded(name: str) -> Metric:
        words = name.replace("_", " ").replace(":", ": ", 1).capitalize()
        label, about = _GRADED.get(name) or (words, "What the owner's own grader gives its replies.")
        return _named(name, label, about)

    return (*map(graded, names), *METRICS)
