"""An evaluation's results as JSON: scores with intervals, changes with verdicts, and the items that got worse."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from functools import cache
from itertools import pairwise
from typing import Any, get_args

import numpy as np

from stepscope.features.evaluate import bootstrap
from stepscope.features.evaluate.evaluation import Checkpoint, Evaluation
from stepscope.features.evaluate.metrics import BITS, LONG_BITS, Metric
from stepscope.features.evaluate.result import Result
from stepscope.suites.grading import KIND_NAMES, Verdict

CONFIDENCE = 0.95
WORST = 20  # items listed for one comparison
UNCLEAR = "no clear difference"
ROUNDING = 1e-3  # a figure moves this much when requests share a batch, which is never a verdict
NOT_JUDGED = (
    "A chat model's surprise at a short answer falls when it merely gets terser, so a change in surprise "
    "is judged only on long answers and plain text."
)

Json = dict[str, Any]


def _by_category(evaluation: Evaluation) -> dict[str, list[str]]:
    keys: dict[str, dict[str, None]] = {category: {} for category in evaluation.suite.categories}
    for key, item in zip(evaluation.keys, evaluation.suite.items, strict=True):
        if item.category:
            keys[item.category][key] = None
    return {category: list(found) for category, found in keys.items()}


def _rows(metric: Metric, keys: Sequence[str], *checkpoints: Checkpoint) -> list[np.ndarray]:
    """Give each checkpoint's parts and wholes of the items that all of them have a figure for."""
    shared = [key for key in keys if all(metric.of(one.results[key]) is not None for one in checkpoints)]
    return [np.array([metric.counted(one.results[key]) for key in shared], float) for one in checkpoints]


def _value(metric: Metric, keys: Sequence[str], checkpoint: Checkpoint) -> float:
    (rows,) = _rows(metric, keys, checkpoint)
    part, whole = rows.sum(axis=0)
    return float(part / whole)


def _are_hits(metric: Metric, *rows: np.ndarray) -> bool:
    return metric.is_share and all(np.isin(some[:, 0], (0, 1)).all() for some in rows)


def _scores(evaluation: Evaluation, checkpoint: Checkpoint, keys: Sequence[str], confidence: float) -> Json:
    scores = {}
    for metric in evaluation.metrics:
        (rows,) = _rows(metric, keys, checkpoint)
        if not len(rows):
            continue
        if _are_hits(metric, rows):
            score = bootstrap.share(rows[:, 0], confidence)
        else:
            score = bootstrap.ratio(rows, confidence).within(0, 1 if metric.unit == "%" else math.inf)
        undecided = sum(metric.is_undecided(checkpoint.results[key]) for key in keys)
        scores[metric.name] = asdict(score) | {"undecided": undecided}
    return scores


def _is_evidence(metric: Metric, key: str, *checkpoints: Checkpoint) -> bool:
    """Say whether an item's figure can show a change. A chat model's bits for a short answer measure its style."""
    if metric.name != BITS or not checkpoints[0].results[key].is_short:
        return True
    return all(one.entry.kind == "completer" for one in checkpoints)


def _verdict(metric: Metric, change: bootstrap.Interval) -> str:
    if change.low is None or change.high is None or (change.low <= ROUNDING and change.high >= -ROUNDING):
        return UNCLEAR
    if metric.better is None:
        return "longer" if change.value > 0 else "shorter"
    return "worse" if metric.worsening(change.value) > 0 else "better"


def _changes(
    evaluation: Evaluation, before: Checkpoint, after: Checkpoint, keys: Sequence[str], confidence: float
) -> Json:
    changes = {}
    for metric in evaluation.metrics:
        old, new = _rows(metric, keys, before, after)
        if not len(old):
            continue
        if _are_hits(metric, old, new):
            change = bootstrap.share_change(old[:, 0], new[:, 0], confidence)
        else:
            change = bootstrap.ratio_change(old, new, confidence)
        # The interval comes from the items that both have a figure for. The change is that of the two scores.
        change = change.around(_value(metric, keys, after) - _value(metric, keys, before))
        if metric.unit == "%":
            change = change.within(-1, 1)
        is_judged = all(_is_evidence(metric, key, before, after) for key in keys)
        if not is_judged:
            change = replace(change, low=None, high=None)
        changes[metric.name] = {
            "change": change.value,
            "low": change.low,
            "high": change.high,
            "items": change.items,
            "verdict": _verdict(metric, change),
            "judged": is_judged,
        }
    return changes


def _worse(evaluation: Evaluation, before: Checkpoint, after: Checkpoint) -> list[Json]:
    """List the items that got worse: lost answers first, and then by the size of the slip."""
    metrics = [metric for metric in evaluation.metrics if metric.decides and metric.name != LONG_BITS]
    found = {}
    for number, (key, item) in enumerate(zip(evaluation.keys, evaluation.suite.items, strict=True), start=1):
        old, new = before.results[key], after.results[key]
        changes, is_lost, slip = [], False, 0.0
        for metric in metrics:
            was, now = metric.of(old), metric.of(new)
            if was is None or now is None or not _is_evidence(metric, key, before, after):
                continue
            if metric.worsening(now - was) >= metric.noticeable:
                changes.append({"metric": metric.name, "before": was, "after": now})
                is_lost = is_lost or metric.is_share
                slip += abs(now - was)
        if changes and key not in found:
            row = {
                "item": number,
                "category": item.category,
                "prompt": item.prompt,
                "expected": item.expected[0] if item.expected else None,
                "choices": list(item.choices),
                "changes": changes,
                "before": old.reply,
                "after": new.reply,
            }
            found[key] = (not is_lost, -slip), row
    return [row for _, row in sorted(found.values(), key=lambda one: one[0])]


def _graded(results: Sequence[Result]) -> Json:
    """Count the verdicts on a checkpoint's replies, and the kinds of answer that they were graded as."""
    verdicts = Counter(result.verdict for result in results)
    kinds = Counter(result.graded_as for result in results if result.graded_as)
    return {"as": dict(kinds.most_common()), **{name: verdicts[name] for name in get_args(Verdict)}}


def _notes_on_replies(results: Sequence[Result]) -> list[str]:
    notes = list(dict.fromkeys(note for result in results for note in result.notes))
    unanswered = sum(1 for one in results if one.ended and one.thought and not (one.reply or "").strip())
    if unanswered:
        notes.append(
            f"{unanswered:,} of the replies ended inside their thought, or as it closed, and were graded as empty."
        )
    graded = _graded(results)
    if graded["undecided"]:
        notes.append(
            f"Of the graded replies, {graded['right']:,} right, {graded['wrong']:,} wrong and "
            f"{graded['undecided']:,} undecided: the rules cannot tell, so “Correct” leaves those out."
        )
    return notes


def describe(evaluation: Evaluation, checkpoint: Checkpoint, confidence: float = CONFIDENCE) -> Json:
    """Describe one checkpoint. It has scores only once every item is measured."""
    entry, results = checkpoint.entry, list(checkpoint.results.values())
    complete = checkpoint in evaluation.complete
    categories = _by_category(evaluation) if complete else {}
    return {
        "model": entry.id,
        **entry.model_dump(include={"label", "run", "stage", "step", "kind"}),
        "runtime": " and ".join(sorted({result.runtime for result in results if result.runtime})) or None,
        "precision": " and ".join(sorted({result.precision for result in results if result.precision}))
        or None,
        "notes": _notes_on_replies(results),
        "graded": _graded(results),
        "error": checkpoint.error,
        "measured": len(results) - checkpoint.reused,
        "reused": checkpoint.reused,
        "scores": _scores(evaluation, checkpoint, list(evaluation.items), confidence) if complete else {},
        "categories": {
            name: _scores(evaluation, checkpoint, keys, confidence) for name, keys in categories.items()
        },
    }


def compare(
    evaluation: Evaluation, before: Checkpoint, after: Checkpoint, confidence: float, worst: int | None
) -> Json:
    worse = _worse(evaluation, before, after)
    return {
        "baseline": before.entry.id,
        "model": after.entry.id,
        "identical": before.key is not None and before.key == after.key,
        "changes": _changes(evaluation, before, after, list(evaluation.items), confidence),
        "categories": {
            name: _changes(evaluation, before, after, keys, confidence)
            for name, keys in _by_category(evaluation).items()
        },
        "worse_count": len(worse),
        "worse": worse[:worst],
    }


def describe_metrics(metrics: Iterable[Metric]) -> list[Json]:
    return [
        {name: getattr(m, name) for name in ("name", "label", "about", "better", "unit")} for m in metrics
    ]


def summarise(
    evaluation: Evaluation,
    *,
    baseline: Checkpoint | None = None,
    pairs: Sequence[tuple[Checkpoint, Checkpoint]] = (),
    confidence: float = CONFIDENCE,
    worst: int | None = WORST,
) -> Json:
    """Describe every checkpoint. Compare the given pairs, or each with the baseline, or each with the one before."""
    suite = evaluation.suite
    described = [describe(evaluation, checkpoint, confidence) for checkpoint in evaluation.checkpoints]
    complete = evaluation.complete
    pairs = pairs or list(pairwise(complete))
    if baseline:
        pairs = [(baseline, one) for one in complete if one is not baseline and baseline in complete]
    return {
        "version": 1,
        "suite": {"name": suite.name, "items": len(suite.items), "categories": suite.categories},
        "notes": notes_on(evaluation),
        "max_tokens": evaluation.options.max_tokens,
        "confidence": confidence,
        "metrics": describe_metrics(
            m for m in evaluation.metrics if any(m.name in one["scores"] for one in described)
        ),
        "checkpoints": described,
        "comparisons": [compare(evaluation, *pair, confidence, worst) for pair in pairs],
    }


def notes_on(evaluation: Evaluation) -> list[str]:
    notes = list(evaluation.suite.notes)
    repeated = len(evaluation.keys) - len(evaluation.items)
    if repeated:
        notes.append(f"{repeated:,} of the items repeat an earlier one. Each counts once.")
    complete = evaluation.complete
    kinds = _graded(list(complete[0].results.values()))["as"] if complete else {}
    if kinds:
        counts = ", ".join(f"{count:,} as {KIND_NAMES[kind]}" for kind, count in kinds.items())
        notes.append(f"“Correct” grades each answer by its kind: {counts}.")
    has_chat = any(one.entry.kind == "chat" for one in complete)
    has_short = any(r.is_short and r.bits is not None for one in complete for r in one.results.values())
    if len(complete) > 1 and has_chat and has_short:
        notes.append(NOT_JUDGED)
    if len(evaluation.items) < bootstrap.MIN_ITEMS:
        notes.append(f"With fewer than {bootstrap.MIN_ITEMS} items, no difference can be called clear.")
    return notes


def drops(evaluation: Evaluation) -> list[Json]:
    """List each clear fall between two checkpoints, which a comparison of the first with the last may hide.

    A fall that comes by degrees is found too: each checkpoint is also held against the best before it.
    """
    keys = list(evaluation.items)
    scores = {one: _scores(evaluation, one, keys, CONFIDENCE) for one in evaluation.complete}

    @cache
    def changes(before: Checkpoint, after: Checkpoint) -> Json:
        return _changes(evaluation, before, after, keys, CONFIDENCE)

    found = []
    for metric in evaluation.metrics:
        if not metric.decides:
            continue
        costs = {
            checkpoint: metric.worsening(figures[metric.name]["value"])
            for checkpoint, figures in scores.items()
            if metric.name in figures
        }
        earlier: list[Checkpoint] = []  # since the last fall
        for after in costs:
            baselines = [earlier[-1], min(earlier, key=costs.__getitem__)] if earlier else []
            for before in baselines:
                change = changes(before, after).get(metric.name)
                if change and change["verdict"] == "worse":
                    pair = {"baseline": before.entry.id, "model": after.entry.id}
                    found.append({**pair, "metric": metric.name, **change})
                    earlier = []
                    break
            earlier.append(after)
    return found
