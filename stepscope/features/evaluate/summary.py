"""An evaluation's results as JSON: scores with intervals, changes with verdicts, and the items that got worse."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from engines.errors import UserError
from stepscope.catalog.registry.schema import Entry
from stepscope.features.evaluate import bootstrap
from stepscope.features.evaluate.metrics import LONG_BITS, Metric
from stepscope.features.evaluate.running import Checkpoint, Evaluation, Manner, Store
from stepscope.service.service import Service
from stepscope.service.storing import identify, key_if_unchecked, results_key
from stepscope.suites.grading import wording
from stepscope.suites.items import Item, Suite

CONFIDENCE = 0.95
WORST = 20  # items listed for one comparison
UNCLEAR = "no clear difference"
SHORT_ANSWER = 8  # words
NOT_JUDGED = (
    "A chat model's surprise at a short answer falls when it merely gets terser, so a change in surprise "
    "counts only long answers and plain text."
)

Json = dict[str, Any]


def _by_category(evaluation: Evaluation) -> dict[str, list[str]]:
    keys: dict[str, dict[str, None]] = {category: {} for category in evaluation.suite.categories}
    for key, item in zip(evaluation.keys, evaluation.suite.items, strict=True):
        if item.category:
            keys[item.category][key] = None
    return {category: list(found) for category, found in keys.items()}


def _rows(metric: Metric, keys: Sequence[str], *checkpoints: Checkpoint) -> list[np.ndarray]:
    """For each checkpoint, the parts and wholes of the items that all of them have a figure for."""
    shared = [key for key in keys if all(metric.of(one.results[key]) is not None for one in checkpoints)]
    return [np.array([metric.counted(one.results[key]) for key in shared], float) for one in checkpoints]


def _are_hits(metric: Metric, *rows: np.ndarray) -> bool:
    return metric.is_share and all(np.isin(some[:, 0], (0, 1)).all() for some in rows)


def _scores(evaluation: Evaluation, checkpoint: Checkpoint, keys: Sequence[str], confidence: float) -> Json:
    scores = {}
    for metric in evaluation.metrics:
        (rows,) = _rows(metric, keys, checkpoint)
        if not len(rows):
            continue
        found = (
            bootstrap.share(rows[:, 0], confidence)
            if _are_hits(metric, rows)
            else bootstrap.ratio(rows, confidence)
        )
        scores[metric.name] = asdict(found)
        if found.low is not None and found.high is not None:
            most = 1.0 if metric.unit == "%" else found.high
            scores[metric.name] |= {"low": max(0.0, found.low), "high": min(most, found.high)}
    return scores


def _is_evidence(metric: Metric, item: Item, *checkpoints: Checkpoint) -> bool:
    """A chat model would put a short answer in a sentence, so the bare one's bits measure its manner."""
    if metric.name != "bits_per_byte" or not item.expected:
        return True
    return wording.length_in_words(item.expected[0]) > SHORT_ANSWER or all(
        one.entry.kind == "completer" for one in checkpoints
    )


def _changes(
    evaluation: Evaluation, before: Checkpoint, after: Checkpoint, keys: Sequence[str], confidence: float
) -> Json:
    changes = {}
    for metric in evaluation.metrics:
        telling = [key for key in keys if _is_evidence(metric, evaluation.items[key], before, after)]
        old, new = _rows(metric, telling or keys, before, after)
        if not len(old):
            continue
        if _are_hits(metric, old, new):
            found = bootstrap.share_change(old[:, 0], new[:, 0], confidence)
        else:
            found = bootstrap.ratio_change(old, new, confidence)
        if not telling:
            found = replace(found, low=None, high=None)
        elif metric.unit == "%" and found.low is not None and found.high is not None:
            found = replace(found, low=max(-1.0, found.low), high=min(1.0, found.high))
        verdict = UNCLEAR
        # Rounding moves a figure a little when requests share a batch: that is never a verdict.
        if found.low is not None and found.high is not None and (found.low > 1e-3 or found.high < -1e-3):
            verdict = "worse" if metric.worsening(found.value) > 0 else "better"
            verdict = verdict if metric.better else "longer" if found.value > 0 else "shorter"
        figures = {"change": found.value, "low": found.low, "high": found.high, "items": found.items}
        changes[metric.name] = figures | {"verdict": verdict, "judged": bool(telling)}
    return changes


def _worse(evaluation: Evaluation, before: Checkpoint, after: Checkpoint) -> list[Json]:
    """Lost answers first, and then by the size of the slip."""
    found = {}
    for number, (key, item) in enumerate(zip(evaluation.keys, evaluation.suite.items, strict=True), start=1):
        old, new = before.results[key], after.results[key]
        changes, lost, slip = [], False, 0.0
        for metric in (
            m
            for m in evaluation.metrics
            if m.decides and m.name != LONG_BITS and _is_evidence(m, item, before, after)
        ):
            was, now = metric.of(old), metric.of(new)
            if was is not None and now is not None and metric.worsening(now - was) >= metric.noticeable:
                changes.append({"metric": metric.name, "before": was, "after": now})
                lost, slip = lost or metric.is_share, slip + abs(now - was)
        if changes and key not in found:
            about = {"item": number, "category": item.category, "prompt": item.prompt}
            about |= {"expected": item.expected[0] if item.expected else None, "choices": list(item.choices)}
            about |= {"changes": changes, "before": old.reply, "after": new.reply}
            found[key] = (not lost, -slip), about
    return [row for _, row in sorted(found.values(), key=lambda one: one[0])]


def describe(evaluation: Evaluation, checkpoint: Checkpoint, confidence: float = CONFIDENCE) -> Json:
    """It has scores only once every item is measured."""
    entry, results = checkpoint.entry, list(checkpoint.results.values())
    complete = checkpoint in evaluation.complete
    categories = _by_category(evaluation) if complete else {}
    return {
        "model": entry.id,
        **entry.model_dump(include={"label", "run", "stage", "step", "kind"}),
        "runtime": " and ".join(sorted({result.runtime for result in results if result.runtime})) or None,
        "precision": " and ".join(sorted({result.precision for result in results if result.precision}))
        or None,
        "notes": list(dict.fromkeys(note for result in results for note in result.notes)),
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
        "identical": before.identity is not None and before.identity == after.identity,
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
    """It compares the given pairs; or each checkpoint with the baseline, or else with the one before it."""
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
        "max_tokens": evaluation.manner.max_tokens,
        "confidence": confidence,
        "metrics": describe_metrics(
            m for m in evaluation.metrics if any(m.name in one["scores"] for one in described)
        ),
        "checkpoints": described,
        "comparisons": [compare(evaluation, *pair, confidence, worst) for pair in pairs],
    }


def notes_on(evaluation: Evaluation) -> list[str]:
    notes = list(evaluation.suite.notes)
    if twice := len(evaluation.keys) - len(evaluation.items):
        notes.append(f"{twice:,} of the items repeat an earlier one. Each counts once.")
    items = evaluation.items.values()
    if len(evaluation.checkpoints) > 1 and not all(
        _is_evidence(metric, item, *evaluation.checkpoints) for metric in evaluation.metrics for item in items
    ):
        notes.append(NOT_JUDGED)
    if len(evaluation.items) < bootstrap.MIN_ITEMS:
        notes.append(f"With fewer than {bootstrap.MIN_ITEMS} items, no difference can be called clear.")
    return notes


def drops(evaluation: Evaluation) -> list[Json]:
    """Each clear fall between two checkpoints, which a comparison of the first with the last may hide.

    A fall that comes by degrees is found too: each checkpoint is also held against the best before it.
    """
    keys, found = list(evaluation.items), []
    scores = {one: _scores(evaluation, one, keys, CONFIDENCE) for one in evaluation.complete}
    changes = cache(lambda before, after: _changes(evaluation, before, after, keys, CONFIDENCE))
    for metric in (metric for metric in evaluation.metrics if metric.decides):
        cost = {c: metric.worsening(s[metric.name]["value"]) for c, s in scores.items() if metric.name in s}
        since: list[Checkpoint] = []
        for after in cost:
            for before in dict.fromkeys([since[-1], min(since, key=cost.__getitem__)] if since else []):
                if (change := changes(before, after).get(metric.name)) and change["verdict"] == "worse":
                    pair = {"baseline": before.entry.id, "model": after.entry.id}
                    found.append({**pair, "metric": metric.name, **change})
                    since = []
                    break
            since.append(after)
    return found


def _stored_under(service: Service, entry: Entry) -> list[str]:
    with suppress(UserError):
        if identity := identify(service, entry):
            name = results_key(identity, entry)
            return [name, key_if_unchecked(name, service, identity)]
    return []


def stored_evaluations(service: Service, entries: Sequence[Entry], quotable: Sequence[Suite]) -> list[Json]:
    """The owner's suites, newest first, over those checkpoints whose present files were measured in full.

    Of a suite that is not `quotable` there are only the figures.
    """
    store, reports = Store(), []
    suites = store.suites()
    names = {entry.id: _stored_under(service, entry) for entry in entries} if suites else {}
    for suite, max_tokens, graded in suites:
        evaluation = Evaluation(service, suite, entries, store, manner=Manner(max_tokens))
        # A report runs no grader, and shows the grades that they last gave.
        evaluation.metrics = evaluation.grading.metrics(entries, graded)
        for checkpoint in evaluation.checkpoints:
            for name in names[checkpoint.entry.id]:
                if checkpoint not in evaluation.complete:
                    checkpoint.identity = name
                    checkpoint.results = evaluation.by_rules(checkpoint.entry, evaluation.stored(name))
                    checkpoint.reused = len(checkpoint.results)
        evaluation.checkpoints = evaluation.complete
        if evaluation.checkpoints:
            is_quotable = any(suite.items == one.items for one in quotable)
            reports.append(summarise(evaluation, worst=WORST * is_quotable))
    return reports
