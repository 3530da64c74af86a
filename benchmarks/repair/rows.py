"""Whether the planted rows of narrow runs are listed for their findings.

python -m benchmarks.repair.rows RUN ... --results FOLDER

Each RUN has the train.jsonl and truth.json that `benchmarks.findings` writes, and the results are that benchmark's.
The finding is taken from the run's review there, and its rows are worked out here if that had no --train.
"""

import argparse
import json
import re
import tempfile
from pathlib import Path

import stepscope
from benchmarks.findings.__main__ import NARROW
from benchmarks.findings.reviewing import Json
from benchmarks.speed.table import judge
from stepscope.features.findings import Finding, Subject
from stepscope.features.findings.reading import Reading
from stepscope.features.findings.rows import attach_rows
from stepscope.features.findings.subject import arrange
from stepscope.service.batch import command_batch
from stepscope.suites import read_suite

RECIPES = {name: recipe for group in NARROW.values() for name, recipe in group.items()}


def truth_of(run: Path) -> Json:
    return dict(json.loads((run / "truth.json").read_text()))


def _finding(run: Path, results: Path) -> Finding | None:
    """Find the first narrow finding that quotes the planted words, in a review with --train if there is one."""
    mark = re.compile(truth_of(run)["mark"], re.IGNORECASE)
    for file in sorted(results.glob(f"{run.name}.*.json"), key=lambda file: ".rows" not in file.name):
        for finding in map(Finding.model_validate, json.loads(file.read_text())["findings"]):
            shown = [finding.summary, *(one.after for one in finding.evidence[:1])]
            if finding.kind == "narrow" and any(map(mark.search, shown)):
                return finding
    return None


def listed_rows(run: Path, results: Path) -> list[int] | None:
    """List the rows of the run's finding as a review with --train does, or give None if it has no finding."""
    finding = _finding(run, results)
    if not finding:
        return None
    if finding.rows is not None:
        return finding.rows
    train = read_suite(run / "train.jsonl", is_training=True)
    base = RECIPES[run.name].base_to_name if run.name in RECIPES else None
    with stepscope.open(run, threads=1, base=base) as opened, tempfile.TemporaryDirectory() as scratch:
        (series,), _ = arrange(opened.service, Subject([opened.checkpoints], train=train), Path(scratch))
        while True:
            reading, finding.rows = Reading(), None
            attach_rows(reading, series, [finding])
            if not reading.requests:
                return finding.rows
            with command_batch(opened.service) as batch:
                for checkpoint in dict(reading.requests):
                    asked = [request for one, request in reading.requests if one is checkpoint]
                    (outcome,) = batch.run([(checkpoint.entry, asked)])
                    if outcome.failure:
                        raise SystemExit(outcome.failure.message)
                    checkpoint.answers |= outcome.answers


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--results", type=Path, required=True)
    given = parser.parse_args()
    counts = []
    for run in given.runs:
        rows, truth = listed_rows(run, given.results), set(truth_of(run)["rows"])
        if rows is None:
            print(f"{run.name}: no review has found the change, so there are no rows to list")
            continue
        counts.append(len(truth & set(rows[:10])))
        in_all = (
            f"{len(truth & set(rows))} of the {len(truth)} planted rows, and {len(set(rows) - truth)} others"
        )
        print(f"{run.name}: {counts[-1]} of the first ten are planted. It lists {in_all}", flush=True)
    judge(
        f"planted rows among the first ten, in the worst of {len(counts)} runs",
        [min(counts, default=0)],
        least=9,
    )


if __name__ == "__main__":
    main()
