"""Put a checkpoint's results on the owner's suite into the words of its task: fields, labels and tool calls."""

from collections import Counter
from collections.abc import Sequence

from stepscope.features.evaluate import Metric
from stepscope.features.findings.finding import listed
from stepscope.features.findings.scores import Scores
from stepscope.features.findings.series import Checkpoint, OwnSuite
from stepscope.suites.grading import named

MOST_PARTS = 4  # in one sentence
QUESTIONS = "questions"  # what a suite asks, if its answers are in words
_FAILURES = {
    named.VALID_JSON: "it writes no valid JSON",
    named.TOOL_USE: "it is wrong about whether to call a tool",
    named.TOOL_NAME: "it does not call the right tool",
}
_PARTS = {named.VALID_JSON: "its JSON", named.TOOL_USE: "whether to call", named.TOOL_NAME: "which tool"}


def _score_name(suite: OwnSuite, metric: Metric) -> str:
    """Name the score that quotes what was wanted and what was given."""
    if metric.name == named.TOOL_NAME:
        return named.TOOL_USE
    if metric.name == "correct" and named.LABEL in suite.label_sets:
        return named.LABEL
    return metric.name


def failure(suite: OwnSuite, metric: Metric) -> str:
    """Say what a model does that misses an item by this metric, such as "it gets “urgent” wrong"."""
    if metric.name in _FAILURES:
        return _FAILURES[metric.name]
    if metric.group == named.FIELD:
        return f"it gets “{metric.part}” wrong"
    if metric.group == named.ARGUMENT:
        return f"it gets the argument “{metric.part}” wrong"
    if _score_name(suite, metric) == named.LABEL:
        return "it picks the wrong label"
    if metric.name == "correct":
        return "it gets the suite's questions wrong"
    return f"it falls short on “{metric.label}”"


def answers(suite: OwnSuite) -> str:
    """Name what the suite asks for, where that is more than an answer in words."""
    groups = {metric.group for metric in suite.metrics}
    if named.LABEL in suite.label_sets:
        return "labels"
    if "tool" in groups:
        return "tool calls"
    return "JSON answers" if "json" in groups else QUESTIONS


def right(scores: Scores, checkpoint: Checkpoint) -> str:
    """Give words such as "30 of 32 right"."""
    total, items = sum(scores.values(checkpoint)), len(scores.keys)
    if scores.is_of_all_parts:
        return f"{total / items:.0%} of the {scores.metric.label.split()[0].lower()} right"
    return f"{round(total, 1):g} of {items} right"


def commonest_mistake(suite: OwnSuite, scores: Scores, checkpoint: Checkpoint) -> list[str]:
    """Say which label is given for which, if that one mistake makes up half of the errors or more."""
    name = _score_name(suite, scores.metric)
    if name not in suite.label_sets:
        return []
    missed = [result for result in scores.results[checkpoint] if scores.metric.of(result) == 0]
    own = [result.scores[name] for result in missed if name in result.scores]
    pairs = Counter((score.given, score.wanted) for score in own if score.given not in (None, score.wanted))
    if not pairs:
        return []
    (given, wanted), times = pairs.most_common(1)[0]
    if times < max(3, len(missed) / 2):
        return []
    errors = f"All {times} errors" if times == len(missed) else f"{times} of the {len(missed)} errors"
    if scores.metric.part:
        errors += f" in “{scores.metric.part}”"
    return [f"{errors} are “{given}” where “{wanted}” is right."]


def still_wrong(suite: OwnSuite, parts: Sequence[Scores], checkpoint: Checkpoint, when: str) -> list[str]:
    """Say where a checkpoint's errors lie. It is only a description, and claims no change."""
    failing = sorted((one for one in parts if one.wrong(checkpoint)), key=lambda one: -one.wrong(checkpoint))
    if not failing:
        return []
    shown = failing[:MOST_PARTS]
    counts = [f"{_part(one.metric)} in {one.wrong(checkpoint)} of {len(one.keys)}" for one in shown]
    if len(failing) > len(shown):
        counts.append(f"{len(failing) - len(shown)} more")
    mistakes = [sentence for one in shown for sentence in commonest_mistake(suite, one, checkpoint)]
    return [f"Still wrong {when}: {listed(counts)}.", *mistakes]


def _part(metric: Metric) -> str:
    return _PARTS.get(metric.name) or f"“{metric.part or metric.label}”"
