"""An evaluation's results as JSON: each checkpoint's scores with their intervals, and the comparisons."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict
from itertools import pairwise
from typing import get_args

from stepscope.features.evaluate import bootstrap, labels
from stepscope.features.evaluate.comparisons import CONFIDENCE, Json, Pair, compare
from stepscope.features.evaluate.counts import Counts
from stepscope.features.evaluate.evaluation import EvaluatedCheckpoint, Evaluation
from stepscope.features.evaluate.metrics import Metric
from stepscope.features.evaluate.requirements import Requirement, check
from stepscope.features.evaluate.result import Result
from stepscope.features.evaluate.targets import GateTarget
from stepscope.suites.grading import KIND_NAMES, Verdict

WORST = 20  # items listed for one comparison
NOT_JUDGED = (
    "A chat model's surprise at a short answer falls when it merely gets terser, so a change in surprise "
    "is judged only on long answers and plain text."
)
PERHAPS = (
    "“Perhaps” marks a change that would stand out alone, but that luck could give among so many figures."
)
_TABLES = {"json": "Fields", "field": "Fields", "tool": "Tool calls", "argument": "Tool calls"}


def _scores(
    evaluation: Evaluation, counts: Counts, checkpoint: EvaluatedCheckpoint, category: str, confidence: float
) -> Json:
    scores = {}
    for metric in evaluation.metrics:
        score = counts.score(metric, checkpoint, category, confidence)
        if score:
            scores[metric.name] = asdict(score) | {
                "undecided": counts.undecided(metric, checkpoint, category)
            }
    return scores


def _graded(results: Sequence[Result]) -> Json:
    """Count the verdicts on a checkpoint's replies, and the kinds of answer that they were graded as."""
    verdicts = Counter(result.verdict for result in results)
    kinds = Counter(result.graded_as for result in results if result.graded_as)
    return {"as": dict(kinds.most_common()), **{name: verdicts[name] for name in get_args(Verdict)}}


def _notes_on_replies(results: Sequence[Result]) -> list[str]:
    notes = list(dict.fromkeys(note for result in results for note in result.notes))
    unanswered = sum(1 for one in results if one.ended and one.thought and not one.said.strip())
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


def describe(evaluation: Evaluation, checkpoint: EvaluatedCheckpoint, confidence: float = CONFIDENCE) -> Json:
    """Describe one checkpoint. It has scores only once every item is measured."""
    entry, results = checkpoint.entry, list(checkpoint.results.values())
    complete = checkpoint in evaluation.complete
    counts = Counts(evaluation)
    categories = evaluation.suite.categories if complete else []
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
        "scores": _scores(evaluation, counts, checkpoint, "", confidence) if complete else {},
        "categories": {
            name: _scores(evaluation, counts, checkpoint, name, confidence) for name in categories
        },
        "labels": labels.describe(evaluation, checkpoint) if complete else [],
    }


def describe_metrics(metrics: Iterable[Metric]) -> list[Json]:
    names = ("name", "label", "about", "better", "unit", "decides", "group", "part")
    return [{name: getattr(metric, name) for name in names} for metric in metrics]


def tables_of(metrics: Iterable[Json]) -> dict[str, list[Json]]:
    """Sort the scores of JSON and of tool calls under the titles of their tables. They get no chart each."""
    tables: dict[str, list[Json]] = {}
    for metric in sorted(metrics, key=lambda one: bool(one["part"])):
        if metric["group"]:
            tables.setdefault(_TABLES[metric["group"]], []).append(metric)
    return tables


def summarise(
    evaluation: Evaluation,
    *,
    baseline: EvaluatedCheckpoint | None = None,
    pairs: Sequence[Pair] = (),
    confidence: float = CONFIDENCE,
    worst: int | None = WORST,
    gated: Collection[GateTarget] = (),
    required: Sequence[Requirement] = (),
) -> Json:
    """Describe every checkpoint. Compare the given pairs, or each with the baseline, or each with the one before.

    The last checkpoint, or the later of the last pair, is held to what is `required`.
    """
    suite, complete = evaluation.suite, evaluation.complete
    described = [describe(evaluation, checkpoint, confidence) for checkpoint in evaluation.checkpoints]
    candidate = pairs[-1][1] if pairs else evaluation.checkpoints[-1]
    ends = []
    if baseline:
        pairs = [(baseline, one) for one in complete if one is not baseline and baseline in complete]
    elif not pairs:
        pairs = list(pairwise(complete))
        if len(complete) > 2:  # a fall that comes by degrees is clear in no single step
            ends = [(complete[0], complete[-1])]
    named = {(target.name, target.category) for target in gated}
    compared = compare(evaluation, [*pairs, *ends], confidence, worst, named)
    measured = [one for one in evaluation.metrics if any(one.name in own["scores"] for own in described)]
    return {
        "version": 1,
        "suite": {"name": suite.name, "items": len(suite.items), "categories": suite.categories},
        "notes": notes_on(evaluation, compared),
        "max_tokens": evaluation.options.max_tokens,
        "confidence": confidence,
        "metrics": describe_metrics(measured),
        "checkpoints": described,
        "comparisons": compared[: len(pairs)],
        "overall": compared[-1] if ends else None,
        "requirements": [check(requirement, evaluation, candidate) for requirement in required],
    }


def all_comparisons(report: Json) -> list[Json]:
    return [*report["comparisons"], *filter(None, [report["overall"]])]


def falls(report: Json) -> set[tuple[str, str]]:
    """Give each checkpoint and metric that is clearly worse than its baseline."""
    return {
        (comparison["model"], name)
        for comparison in report["comparisons"]
        for name, change in comparison["changes"].items()
        if change["verdict"] == "worse"
    }


def of_the_ends(report: Json) -> Json | None:
    """Give the comparison that spans the most: of the first checkpoint with the last."""
    return next(reversed(all_comparisons(report)), None)


def notes_on(evaluation: Evaluation, compared: Sequence[Json]) -> list[str]:
    notes = list(evaluation.suite.notes)
    repeated = len(evaluation.keys) - len(evaluation.items)
    if repeated:
        notes.append(f"{repeated:,} of the items repeat an earlier one. Each counts once.")
    complete = evaluation.complete
    kinds = _graded(list(complete[0].results.values()))["as"] if complete else {}
    if kinds:
        counts = ", ".join(f"{count:,} as {KIND_NAMES[kind]}" for kind, count in kinds.items())
        notes.append(f"“Correct” grades each answer by its kind: {counts}.")
    if evaluation.grading.parts_left_out:
        notes.append(
            f"{evaluation.grading.parts_left_out:,} of the fields or arguments are too rare in the suite to get a "
            "figure. They count in the whole answer."
        )
    for comparison in compared:
        tables = (comparison["changes"], *comparison["categories"].values())
        if PERHAPS not in notes and any(change["leans"] for one in tables for change in one.values()):
            notes.append(PERHAPS)
    has_chat = any(one.entry.kind == "chat" for one in complete)
    has_short = any(r.is_short and r.bits is not None for one in complete for r in one.results.values())
    if len(complete) > 1 and has_chat and has_short:
        notes.append(NOT_JUDGED)
    if len(evaluation.items) < bootstrap.MIN_ITEMS:
        notes.append(f"With fewer than {bootstrap.MIN_ITEMS} items, no difference can be called clear.")
    return notes
