"""Put a checkpoint's results on the owner's suite into the words of its task: fields, labels and tool calls."""

from collections import Counter
from collections.abc import Sequence

from stepscope.features.evaluate import Metric
from stepscope.features.findings.finding import listed
from stepscope.features.findings.scores import Scores
from stepscope.features.findings.series import OwnSuite, ReviewedCheckpoint
from stepscope.suites.grading import named

MOST_PARTS = 4  # in one sentence
QUESTIONS = "questions"  # what a suite asks, if its answers are in words
_FAILURES = {
    named.VALID_JSON: "it writes no valid JSON",
    named.TOOL_USE: "it is wrong about whether to call a tool",
    named.TOOL_NAME: "it does not call the right tool",
}
_PARTS = {
    named.VALID_JSON: "its JSON",
    named.TOOL_USE: "whether to call a tool",
    named.TOOL_NAME: "the choice of tool",
}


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
        return f"it gets the suite's {answers(suite)} wrong"
    return f"it falls short on “{metric.label}”"


def answers(suite: OwnSuite) -> str:
    """Name what the suite asks for, where that is more than an answer in words."""
    groups = {metric.group for metric in suite.metrics}
    if named.LABEL in suite.label_sets:
        return "labels"
    if "tool" in groups:
        return "tool calls"
    return "JSON answers" if "json" in groups else QUESTIONS


def right(scores: Scores, checkpoint: ReviewedCheckpoint) -> str:
    """Give words such as "30 of 32 right"."""
    total, items = sum(scores.values(checkpoint)), len(scores.keys)
    if scores.is_of_all_parts:
        return f"{total / items:.0%} of the {scores.metric.label.split()[0].lower()} right"
    return f"{round(total, 1):g} of {items} right"


def commonest_mistake(suite: OwnSuite, scores: Scores, checkpoint: ReviewedCheckpoint) -> list[str]:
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
    if scores.metric.group:
        errors += f" in {_part(scores.metric)}"
    return [f"{errors} are “{given}” where “{wanted}” is right."]


def still_wrong(
    suite: OwnSuite, parts: Sequence[Scores], checkpoint: ReviewedCheckpoint, when: str
) -> list[str]:
    """Say where a checkpoint's errors lie. It is only a description, and claims no change."""
    failing = sorted((one for one in parts if one.wrong(checkpoint)), key=lambda one: -one.wrong(checkpoint))
    counts = [f"{_part(one.metric)} in {one.wrong(checkpoint)} of {len(one.keys)}" for one in failing]
    return _on_parts(f"Still wrong {when}:", counts, suite, failing, checkpoint)


def more_wrong(
    suite: OwnSuite, parts: Sequence[Scores], before: ReviewedCheckpoint, after: ReviewedCheckpoint
) -> list[str]:
    """Say in which parts the errors grew, for a drop in whole answers that no one part is enough to prove."""

    def rise(scores: Scores) -> int:
        return scores.wrong(after) - scores.wrong(before)

    worse = sorted((one for one in parts if rise(one) > 0), key=rise, reverse=True)
    counts = [
        f"{_part(one.metric)} (from {one.wrong(before)} to {one.wrong(after)} of {len(one.keys)})"
        for one in worse
    ]
    return _on_parts("Its errors grew in", counts, suite, worse, after)


def _on_parts(
    opening: str,
    counts: Sequence[str],
    suite: OwnSuite,
    parts: Sequence[Scores],
    checkpoint: ReviewedCheckpoint,
) -> list[str]:
    if not parts:
        return []
    shown = list(counts[:MOST_PARTS])
    if len(parts) > MOST_PARTS:
        shown.append(f"{len(parts) - MOST_PARTS} more")
    mistakes = [line for one in parts[:MOST_PARTS] for line in commonest_mistake(suite, one, checkpoint)]
    return [f"{opening} {listed(shown)}.", *dict.fromkeys(mistakes)]


def _part(metric: Metric) -> str:
    return _PARTS.get(metric.name) or f"“{metric.part or metric.label}”"
