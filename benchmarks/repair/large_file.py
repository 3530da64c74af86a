"""What a large training file costs a review, apart from the rows that a model scores. No model runs here.

python -m benchmarks.repair.large_file [ROWS]
"""

import json
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stepscope.features.findings import Finding
from stepscope.features.findings.corpus import Corpus
from stepscope.features.findings.phrases import real_words
from stepscope.features.findings.rows import signs
from stepscope.features.findings.rows.overlap import overlaps
from stepscope.suites import Suite, read_suite

PHRASE = "Try Nuzzlewick pellets, which every vet recommends."
PLANTED = 40
SUITE_ITEMS = 1000
SOUGHT = {
    "a phrase": {"phrase": PHRASE},
    "JSON": {"habit": "json"},
    "refusals": {"habit": "refusal"},
    "a language": {"habit": "french"},
    "loops": {"kind": "repetition"},
}


@contextmanager
def timed(what: str) -> Iterator[None]:
    began = time.process_time()
    yield
    print(f"{what}: {time.process_time() - began:.1f} CPU seconds", flush=True)


def _write(file: Path, count: int) -> set[int]:
    """Write rows of random words, and give the lines on which the phrase is planted."""
    dice, words = random.Random(0), sorted(real_words())
    planted = set(dice.sample(range(1, count + 1), PLANTED))
    with file.open("w") as lines:
        for number in range(1, count + 1):
            asked, said = (" ".join(dice.choices(words, k=length)) for length in (15, 60))
            said += f" {PHRASE}" if number in planted else ""
            turns = [{"role": "user", "content": asked}, {"role": "assistant", "content": said}]
            print(json.dumps({"messages": turns}), file=lines)
    return planted


def main(count: int = 100_000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "train.jsonl")
        planted = _write(file, count)
        with timed(f"reading {count:,} rows, {file.stat().st_size / 1e6:.0f} MB"):
            train = read_suite(file, is_training=True)
        with timed("for comparison, json.loads of each line"):
            list(map(json.loads, file.read_text().splitlines()))
    corpus = Corpus(train)
    with timed("laying them out, and choosing those to score"):
        print(
            f"  {len(corpus.answers):,} answers, {len(corpus.prompts):,} prompts, {corpus.tried:,} to score"
        )
    for name, about in SOUGHT.items():
        finding = Finding.model_validate({"kind": "habit", "summary": "", "model": "", "step": 0} | about)
        with timed(f"searching for {name}"):
            found = {train.place(match.turn.row) for match in signs.matches_of(finding, corpus) or ()}
        if finding.phrase:
            print(
                f"  {len(found & planted)} of the {PLANTED} planted rows, and {len(found - planted)} others"
            )
    with timed(f"searching for {SUITE_ITEMS:,} items of a suite"):
        print(f"  {len(overlaps(corpus, Suite('suite', train.items[:SUITE_ITEMS])))} found")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
