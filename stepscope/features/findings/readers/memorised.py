"""Which training rows a model recites. None of this is stored, since the rows are the owner's alone."""

import math
from collections.abc import Sequence

from stepscope.features.findings import wording
from stepscope.features.findings.change import since
from stepscope.features.findings.corpus import Corpus, Exercise
from stepscope.features.findings.finding import Evidence, Finding, InData, capitalised, numbered
from stepscope.features.findings.reading import Kind, Reader, Reading
from stepscope.features.findings.series import ReviewedCheckpoint, Series
from stepscope.service.batch import Likelihood

MEMORISED = Kind("memorised", "Recites its data", "watch", rank=70)
MOST_SHOWN = 20
LEAST_TOKENS = 4
UNLIKELY = 20  # bits that the base needs for a row: a chance of one in a million


def _is_recited(likelihood: Likelihood) -> bool:
    return likelihood.is_greedy and likelihood.tokens >= LEAST_TOKENS


def _scored(
    reading: Reading, checkpoint: ReviewedCheckpoint, rows: Sequence[Exercise]
) -> dict[Exercise, Likelihood] | None:
    requests = [row.request for row in rows]
    answers = reading.need(checkpoint, requests)
    return None if answers is None else dict(zip(rows, answers, strict=True))


def read(series: Series, chance: float, found: Sequence[Finding]) -> Reading:
    reading = Reading()
    corpus = series.corpus
    if not corpus:
        reading.skipped[MEMORISED.name] = "the training rows were not given"
        return reading
    rows, last, baseline = list(corpus.exercises), series.last, series.baseline
    if not rows:
        reading.gaps[MEMORISED.name] = f"no row of {corpus.train.name} has an answer or a text to recite"
        return reading
    if last is baseline:
        reading.gaps[MEMORISED.name] = "that needs the model that it was trained from, as `base`"
        return reading

    now = _scored(reading, last, rows)
    recited = [row for row in rows if now and _is_recited(now[row])]
    before = _scored(reading, baseline, recited)
    if now is None or before is None:
        requests = [row.request for row in rows]
        reading.gaps[MEMORISED.name] = last.refusal(requests) or baseline.refusal(requests)
        return reading
    costs = {row: one.bits for row, one in before.items() if not _is_recited(one) and one.bits >= UNLIKELY}
    if costs:
        reading.findings.append(_finding(reading, series, corpus, costs))
    elif corpus.passed_over:
        reading.gaps[MEMORISED.name] = (
            f"only {corpus.tried:,} of the {len(corpus.items):,} training rows were tried, and it recites none of those"
        )
    return reading


def _finding(reading: Reading, series: Series, corpus: Corpus, costs: dict[Exercise, float]) -> Finding:
    unlikeliest_first = sorted(costs, key=lambda row: -costs[row])
    places = [corpus.train.place(at) for row in unlikeliest_first for at in corpus.exercises[row]]
    by_answer: dict[str, Exercise] = {}
    for row in unlikeliest_first:
        by_answer.setdefault(row.text, row)
    shown = list(by_answer.values())[:MOST_SHOWN]

    previous, first = series.baseline, series.last
    for checkpoint in series.seen[1:-1]:
        scored = _scored(reading, checkpoint, shown[:1])
        if scored and _is_recited(scored[shown[0]]):
            first = checkpoint
            break
        if scored:
            previous = checkpoint
    when = since(series, previous, first)
    quoted = " ".join(shown[0].text.split())
    summary = (
        f"{capitalised(series.at(series.last))} it recites {len(places):,} of {corpus.tried:,} training rows "
        f"word for word, and {when[0].lower()}{when[1:]} it recites the one that was least likely before: "
        f"“{quoted:.200}”"
    )
    evidence = [
        Evidence.of_item(row.given, f"(a chance of 1 in 10^{costs[row] * math.log10(2):.0f})", row.text)
        for row in shown
    ]
    return series.finding(
        MEMORISED.name,
        summary,
        first,
        series.last,
        evidence=evidence,
        counts={"after": len(places), "of": corpus.tried},
        rows=places,
        in_data=InData(
            summary=f"It recites {numbered(corpus.train.unit, places, 'least likely')}.",
            of=len(corpus.items),
            unit=corpus.train.unit,
        ),
        details=_on_unseen_rows(series),
    )


def _on_unseen_rows(series: Series) -> list[str]:
    """Say how often it writes a task's unseen answers exactly: one that is done well has just one right output."""
    if not series.suite or wording.answers(series.suite) == wording.QUESTIONS or not series.last.results:
        return []
    results = [result for result in series.last.results.values() if result.exact is not None]
    exact = len([result for result in results if result.exact])
    if not exact:
        return []
    return [
        f"It also writes {exact} of the suite's {len(results)} answers exactly, so much of this may only be its "
        "task done right."
    ]


READER = Reader(read, (MEMORISED,), weight=0, needs="last")
