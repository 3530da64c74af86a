"""An evaluation as rows, and rows as CSV that a spreadsheet opens without running any of it."""

import csv
import io
import re
from collections.abc import Iterable, Iterator

from stepscope.features.evaluate import labels
from stepscope.features.evaluate.evaluation import Evaluation
from stepscope.features.evaluate.result import Result
from stepscope.features.evaluate.summary import Json
from stepscope.suites.grading import NamedScore

_FORMULA = re.compile(r"[\t\r\n]|[\s\ufeff]*[=+\-@＝＋－＠]")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def _labels(evaluation: Evaluation, result: Result) -> Json:
    """Give the wanted and the given label of each set, by which a cell of its confusion matrix can be filtered."""
    cells: Json = {}
    for name in evaluation.grading.label_sets:
        score, part = result.scores.get(name, NamedScore(None)), labels.part_of(name) or name
        cells |= {f"wanted:{part}": score.wanted, f"given:{part}": score.given}
    return cells


def item_rows(evaluation: Evaluation) -> Iterator[Json]:
    """Give a row for each checkpoint and item that was measured."""
    metrics = evaluation.metrics
    for checkpoint in evaluation.checkpoints:
        for number, (key, item) in enumerate(
            zip(evaluation.keys, evaluation.suite.items, strict=True), start=1
        ):
            result = checkpoint.results.get(key)
            if result:
                yield {
                    "model": checkpoint.entry.id,
                    "step": checkpoint.entry.step,
                    "item": number,
                    "category": item.category,
                    "system": "\n".join(turn.content for turn in item.history if turn.role == "system"),
                    "prompt": item.prompt,
                    "expected": "|".join(item.expected),
                    "choices": "|".join(item.choices),
                    "reply": result.said if result.calls else result.reply,
                    "thought": result.thought,
                    **{metric.name: metric.of(result) for metric in metrics},
                    "bits": result.bits,
                    "bytes": result.size,
                    "graded_as": result.graded_as,
                    "verdict": result.verdict,
                    **_labels(evaluation, result),
                }


def _label_scores(checkpoint: Json) -> Json:
    """Give the figures of its label sets in the form of scores. They have no intervals."""
    scores = {}
    for found in checkpoint["labels"]:
        values = {name: (value, found["items"]) for name, value in labels.totals(found).items()}
        for one in found["labels"]:
            for kind in labels.OF_EACH_LABEL:
                name = labels.LabelFigure(kind, found["score"], one["label"]).name
                values[name] = one[kind], one["given" if kind == "precision" else "wanted"]
        for name, (value, items) in values.items():
            scores[name] = {
                "value": value,
                "low": None,
                "high": None,
                "items": items,
                "undecided": found["undecided"],
            }
    return scores


def score_rows(report: Json) -> Iterator[Json]:
    """Give a row for each checkpoint, category and metric. An empty category is the whole suite."""
    comparisons = {comparison["model"]: comparison for comparison in report["comparisons"]}
    for checkpoint in report["checkpoints"]:
        against = comparisons.get(checkpoint["model"], {"baseline": None, "changes": {}, "categories": {}})
        changes = {"": against["changes"], **against["categories"]}
        whole = checkpoint["scores"] | _label_scores(checkpoint)
        for category, scores in {"": whole, **checkpoint["categories"]}.items():
            for metric, score in scores.items():
                change = changes.get(category, {}).get(metric, {})
                yield {
                    **{name: checkpoint[name] for name in ("model", "step", "precision")},
                    "category": category,
                    "metric": metric,
                    **{name: score[name] for name in ("value", "low", "high", "items")},
                    "baseline": against["baseline"],
                    "change": change.get("change"),
                    "change_low": change.get("low"),
                    "change_high": change.get("high"),
                    "verdict": change.get("verdict"),
                    "undecided": score["undecided"],
                    "leans": change.get("leans"),
                    "p": change.get("p"),
                }


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = _CONTROL.sub(lambda found: chr(0x2400 + ord(found[0])), value)  # many readers stop at these
    return "'" + text if _FORMULA.match(text) else text


def _heading(name: str) -> object:
    """Make a heading safe unquoted. A field's name comes from the suite, and a semicolon in it could start a cell."""
    return _cell(re.sub(r"[;\t]", " ", name))


def to_csv(rows: Iterable[Json]) -> bytes:
    """Write rows as CSV.

    All text is quoted, so that no semicolon starts a cell. The byte-order mark tells Excel that it is UTF-8.
    """
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    for number, row in enumerate(rows):
        if not number:
            csv.writer(text).writerow(map(_heading, row))
        writer.writerow(map(_cell, row.values()))
    return text.getvalue().encode("utf-8-sig", errors="replace")
