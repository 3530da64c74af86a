"""python -m benchmarks.gate_alarms: how often the gate fails on a JSON run in which nothing changed, or one field did.

The replies are drawn at random, so no model runs. Items differ in how hard they are, and every checkpoint has the
same chance on each. "Each alone" is a gate that goes by every change's own interval.
"""

import json

import numpy as np

from stepscope.catalog import Entry
from stepscope.features.evaluate import Evaluation, Result, summary
from stepscope.suites import Item, Suite

RUNS, ITEMS, FIELDS, CHECKPOINTS = 200, 60, 6, 5
FALL = 0.4  # of the first field's right answers, at the last checkpoint


def _run(random: np.random.Generator, fall: float) -> Evaluation:
    answer = json.dumps({f"f{field}": 1 for field in range(FIELDS)})
    suite = Suite("drawn", tuple(Item(f"Item {number}", (answer,)) for number in range(ITEMS)))
    entries = [Entry(id=f"m{n}", label="m", run="r", kind="chat", source="/none") for n in range(CHECKPOINTS)]
    evaluation = Evaluation(suite, entries)
    chances = np.tile(random.beta(4, 1, (ITEMS, FIELDS)), (CHECKPOINTS, 1, 1))
    chances[-1, :, 0] *= 1 - fall
    for checkpoint, hits in zip(evaluation.checkpoints, random.random(chances.shape) < chances, strict=True):
        for (key, item), row in zip(evaluation.items.items(), hits, strict=True):
            reply = json.dumps({f"f{field}": int(hit) for field, hit in enumerate(row)})
            checkpoint.results[key] = evaluation.grading.by_rules(item, Result(reply=reply), checkpoint.entry)
    return evaluation


def main() -> None:
    random = np.random.default_rng(0)
    for title, fall, runs in (
        ("nothing changed", 0.0, RUNS),
        (f"one field lost {FALL:.0%}", FALL, RUNS // 4),
    ):
        failed = failed_alone = 0
        for _ in range(runs):
            evaluation = _run(random, fall)
            deciding = {metric.name for metric in evaluation.metrics if metric.decides}
            compared = summary.all_comparisons(summary.summarise(evaluation))
            changes = [
                change for one in compared for name, change in one["changes"].items() if name in deciding
            ]
            if any(change["verdict"] == "worse" for change in changes):
                failed += 1
            if any("worse" in (change["verdict"], change["leans"]) for change in changes):
                failed_alone += 1
        print(f"{title}: the gate fails {failed} of {runs} runs; with each alone, {failed_alone}")


if __name__ == "__main__":
    main()
