"""Evaluations of replies that are written in the test, with no model."""

from stepscope.catalog import Entry
from stepscope.features.evaluate import summary
from stepscope.features.evaluate.evaluation import Evaluation
from stepscope.features.evaluate.gate import Gate, watched
from stepscope.features.evaluate.result import Result
from stepscope.features.evaluate.targets import target_of
from stepscope.suites.items import Item, Suite


def asking(*answers):
    return [Item(f"Question {n}", (answer,)) for n, answer in enumerate(answers)]


def evaluated(items, *checkpoints, **fields):
    """Each checkpoint is its result for each item, or only its reply."""
    entries = [
        Entry(id=f"m{n}", label=f"m{n}", run="r", kind="chat", **{"source": "/nowhere"} | fields)
        for n in range(len(checkpoints))
    ]
    evaluation = Evaluation(Suite("s", tuple(items)), entries)
    for checkpoint, results in zip(evaluation.checkpoints, checkpoints, strict=True):
        for (key, item), one in zip(evaluation.items.items(), results, strict=True):
            result = Result(reply=one) if isinstance(one, str) else one
            checkpoint.results[key] = evaluation.grading.by_rules(item, result, checkpoint.entry)
    return evaluation


def gate(evaluation, *named):
    targets = [target_of(name, evaluation) for name in named]
    found = Gate(evaluation, summary.summarise(evaluation, gated=watched(targets)), targets)
    found.refuse_unexamined()
    return found.regressions
