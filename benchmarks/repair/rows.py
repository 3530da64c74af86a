"""Whether a review lists the planted rows of narrow runs, and what a large training file costs it.

python -m benchmarks.repair.rows RUN ... --home FOLDER --results FOLDER [--large]

Each RUN has the train.jsonl and truth.json that `benchmarks.findings` writes. Its reviews with `--train` are reused
if they are in the results. With `--large`, each RUN's rows are instead hidden among others, 100,000 in all.
"""

import argparse
import json
import random
import re
import tempfile
from pathlib import Path

from benchmarks.findings.reviewing import Json, Reviews
from benchmarks.speed.table import judge
from stepscope.features.findings.phrases import real_words

LARGE = 100_000


def listed_rows(run: Path, reviews: Reviews) -> list[int] | None:
    """Give the rows of the first finding that quotes the planted words, or None if there is no such finding.

    A finding of recited rows does not count, since it lists rows for another reason.
    """
    mark = re.compile(truth_of(run)["mark"], re.IGNORECASE)
    review = reviews.of(run, "rows", "--train", run / "train.jsonl")
    for part in (part for finding in review["findings"] for part in (finding, *finding["merged"])):
        shown = [part["summary"], *(one["after"] for one in part["evidence"][:1])]
        if part["kind"] == "narrow" and any(map(mark.search, shown)):
            return list(part["rows"] or ())
    return None


def truth_of(run: Path) -> Json:
    return dict(json.loads((run / "truth.json").read_text()))


def planted(runs: list[Path], reviews: Reviews) -> None:
    counts = []
    for run in runs:
        rows, truth = listed_rows(run, reviews), set(truth_of(run)["rows"])
        if rows is None:
            print(f"{run.name}: the review did not find the change, so it lists no rows")
            continue
        counts.append(len(truth & set(rows[:10])))
        in_all = (
            f"{len(truth & set(rows))} of the {len(truth)} planted rows, and {len(set(rows) - truth)} others"
        )
        print(f"{run.name}: {counts[-1]} of the first ten are planted. It lists {in_all}", flush=True)
    judge(f"planted rows among the first ten, in the worst of {len(counts)} runs", [min(counts)], least=9)


def _hide(run: Path, file: Path) -> set[int]:
    """Write a run's rows among rows of random words, and give the lines on which they now are."""
    own = (run / "train.jsonl").read_text().splitlines()
    dice, words = random.Random(0), sorted(real_words())
    places = dict(zip(dice.sample(range(1, LARGE + 1), len(own)), own, strict=True))
    with file.open("w") as lines:
        for number in range(1, LARGE + 1):
            asked, said = (" ".join(dice.choices(words, k=count)) for count in (15, 60))
            turns = [{"role": "user", "content": asked}, {"role": "assistant", "content": said}]
            print(places.get(number) or json.dumps({"messages": turns}), file=lines)
    return set(places)


def large(run: Path, reviews: Reviews) -> None:
    """Review three times. The first fills the store, so that the other two differ only by the rows."""
    flags = ("--effort", "0")
    reviews.of(run, "warm", *flags)
    without = reviews.of(run, "stored", *flags)["cpu_seconds"]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "large.jsonl")
        own = _hide(run, file)
        review = reviews.of(run, "large", *flags, "--train", file)
        size = file.stat().st_size / 1e6
    print(f"{run.name}: {size:.0f} MB of rows add {review['cpu_seconds'] - without:.0f} CPU seconds")
    print(f"  {review['training']['on_unscored']}")
    for finding in (one for one in review["findings"] if one["rows"] is not None):
        rows = set(finding["rows"])
        print(
            f"  {finding['summary']}\n    {len(rows & own)} of its {len(own)} own rows, and {len(rows - own)} others"
        )


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument(
        "--home", type=Path, required=True, help="Keep conversions and the models' answers here."
    )
    parser.add_argument("--results", type=Path, required=True, help="Keep the reviews here.")
    parser.add_argument("--large", action="store_true")
    given = parser.parse_args()
    reviews = Reviews(given.home, given.results, threads=1)
    if not given.large:
        planted(given.runs, reviews)
        return
    for run in given.runs:
        large(run, reviews)


if __name__ == "__main__":
    main()
