"""Compare checkpoints: each metric's change with its verdict, the items that got worse, and falls on the way."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import combinations
from typing import Any

from stepscope.features.evaluate import significance
from stepscope.features.evaluate.counts import Counts, ScoreChange, is_evidence
from stepscope.features.evaluate.evaluation import EvaluatedCheckpoint, Evaluation
from stepscope.features.evaluate.metrics import LONG_BITS, Metric
from stepscope.features.evaluate.result import Result
from stepscope.suites.difference import differing

CONFIDENCE = 0.95
UNCLEAR = "no clear difference"
ROUNDING = 1e-3  # a figure moves this much when requests share a batch, which is never a verdict

Json = dict[str, Any]
Pair = tuple[EvaluatedCheckpoint, EvaluatedCheckpoint]  # before and after


def _direction(metric: Metric, change: ScoreChange) -> str | None:
    """Say which way a change goes, if its own interval leaves no doubt."""
    low, high, value = change.interval.low, change.interval.high, change.interval.value
    if low is None or high is None or (low <= ROUNDING and high >= -ROUNDING):
        return None
    if metric.better is None:
        return "longer" if value > 0 else "shorter"
    return "worse" if metric.worsening(value) > 0 else "better"


def _judged(metric: Metric, change: ScoreChange, level: float) -> Json:
    """Describe a change. One that stands out alone, but not among all that were tested, only `leans`."""
    direction, is_clear = _direction(metric, change), change.test.p <= level
    return {
        "change": change.interval.value,
        "low": change.interval.low,
        "high": change.interval.high,
        "items": change.interval.items,
        "verdict": direction if direction and is_clear else UNCLEAR,
        "leans": None if is_clear else direction,
        "judged": change.is_judged,
        "p": change.test.p,
        "level": level,
    }


def compare(
    evaluation: Evaluation,
    pairs: Sequence[Pair],
    confidence: float = CONFIDENCE,
    worst: int | None = None,
    gated: Collection[tuple[str, str]] = (),
) -> list[Json]:
    """Compare each pair. All changes over the whole suite share one chance of a false alarm, `1 - confidence`.

    Those within categories share another. So do the metrics that a gate names, each with its category, in `gated`.
    """
    counts, metrics = Counts(evaluation), evaluation.metrics
    categories = ("", *evaluation.suite.categories)
    families: defaultdict[str, dict[tuple[int, str, str], ScoreChange]] = defaultdict(dict)
    for place, (before, after) in enumerate(pairs):
        for category in categories:
            for metric in metrics:
                change = counts.change(metric, before, after, category, confidence)
                family = "categories" if category else "suite"
                if (metric.name, category) in gated:
                    family = "gate"
                if change:
                    families[family][place, category, metric.name] = change

    found: dict[tuple[int, str, str], tuple[ScoreChange, float]] = {}
    for changes in families.values():
        levels = significance.levels((change.test for change in changes.values()), 1 - confidence)
        found |= {where: (change, levels[change.test]) for where, change in changes.items()}

    def changes_in(place: int, category: str) -> Json:
        measured = [metric for metric in metrics if (place, category, metric.name) in found]
        return {metric.name: _judged(metric, *found[place, category, metric.name]) for metric in measured}

    comparisons = []
    for place, (before, after) in enumerate(pairs):
        worse = _worse(evaluation, before, after)
        comparison = {
            "baseline": before.entry.id,
            "model": after.entry.id,
            "identical": before.key is not None and before.key == after.key,
            "changes": changes_in(place, ""),
            "categories": {category: changes_in(place, category) for category in categories[1:]},
            "worse_count": len(worse),
            "worse": worse[:worst],
        }
        comparisons.append(comparison)
    return comparisons


def _is_missing(metric: Metric, result: Result) -> bool:
    """Say whether it is a field that the reply lacks. One broken reply would otherwise list every field."""
    return bool(metric.part) and result.scores[metric.name].given is None


def _worse(evaluation: Evaluation, before: EvaluatedCheckpoint, after: EvaluatedCheckpoint) -> list[Json]:
    """List the items that got worse: lost answers first, and then by the size of the slip."""
    metrics = [metric for metric in evaluation.metrics if metric.decides and metric.name != LONG_BITS]
    found = []
    for key, number in evaluation.numbers.items():
        item, old, new = evaluation.suite.items[number - 1], before.results[key], after.results[key]
        changes, is_lost, slip = [], False, 0.0
        for metric in metrics:
            was, now = metric.of(old), metric.of(new)
            if was is None or now is None or not is_evidence(metric, key, before, after):
                continue
            if metric.worsening(now - was) >= metric.noticeable and not _is_missing(metric, new):
                changes.append({"metric": metric.name, "before": was, "after": now})
                is_lost = is_lost or metric.is_share
                slip += abs(now - was)
        if changes:
            was_excerpt, now_excerpt = differing(old.said, new.said)
            row = {
                "item": number,
                "category": item.category,
                "prompt": item.prompt,
                "expected": item.expected[0] if item.expected else None,
                "choices": list(item.choices),
                "changes": changes,
                "before": old.said,
                "after": new.said,
                "was": was_excerpt,
                "now": now_excerpt,
            }
            found.append(((not is_lost, -slip), row))
    return [row for _, row in sorted(found, key=lambda one: one[0])]


def drops(evaluation: Evaluation) -> list[Json]:
    """List each clear fall between two checkpoints, which a comparison of the first with the last may hide.

    A fall that comes by degrees is found too: each checkpoint is also held against the best before it. Which one
    that is depends on luck, so every pair shares the chance of a false alarm.
    """
    counts, complete = Counts(evaluation), evaluation.complete
    metrics = [metric for metric in evaluation.metrics if metric.decides or metric.group]
    tests = {
        (metric.name, *pair): counts.test(metric, *pair)
        for metric in metrics
        for pair in combinations(complete, 2)
    }
    levels = significance.levels(tests.values(), 1 - CONFIDENCE)

    def fall(metric: Metric, before: EvaluatedCheckpoint, after: EvaluatedCheckpoint) -> Json | None:
        test = tests[metric.name, before, after]
        change = counts.change(metric, before, after, "", CONFIDENCE) if test.p <= levels[test] else None
        if not change or _direction(metric, change) != "worse":
            return None
        pair = {"baseline": before.entry.id, "model": after.entry.id}
        return {**pair, "metric": metric.name, **_judged(metric, change, levels[test])}

    found = []
    for metric in metrics:
        values = {checkpoint: counts.value(metric, checkpoint) for checkpoint in complete}
        costs = {one: metric.worsening(value) for one, value in values.items() if value is not None}
        earlier: list[EvaluatedCheckpoint] = []  # since the last fall
        for after in costs:
            baselines = [earlier[-1], min(earlier, key=costs.__getitem__)] if earlier else []
            for before in baselines:
                drop = fall(metric, before, after)
                if drop:
                    found.append(drop)
                    earlier = []
                    break
            earlier.append(after)
    return found
