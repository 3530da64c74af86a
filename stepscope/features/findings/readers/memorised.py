"""Which training rows a model recites. None of this is stored, since the rows are the owner's alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from stepscope.features.findings import wording
from stepscope.features.findings.change import since
from stepscope.features.findings.finding import Evidence, Finding, capitalised
from stepscope.features.findings.reading import Kind, Reader, Reading
from stepscope.features.findings.series import Checkpoint, Series
from stepscope.service.batch import Likelihood, ScoreRequest
from stepscope.suites.items import Item, Suite

MEMORISED = Kind("memorised", "Recites its data", "watch", rank=70)
MOST_SHOWN = 20
LEAST_TOKENS = 4
UNLIKELY = 20  # bits that the base needs for a row: a chance of one in a million


@dataclass(frozen=True)
class _Row:
    request: ScoreRequest
    given: Item  # what comes before the part that may be recited
    text: str  # that part, with any tool calls spelt out


def _row(item: Item) -> _Row | None:
    """Split a row into what is given and what may be recited. One of plain text is carried on from its first half."""
    if item.expected:
        said = item.answer_turns[0].content if item.calls else item.expected[0]
        request = ScoreRequest(item.asked, said, tools=item.tools, calls=item.calls)
        given = Item(item.prompt, history=item.history, tools=item.tools, after_prompt=item.after_prompt)
        return _Row(request, given, item.expected[0])
    if item.history or len(item.prompt) < 2:
        return None
    middle = len(item.prompt) // 2
    cut = item.prompt.find(" ", middle)
    if cut < 0:  # as in a script that has no spaces
        cut = middle
    start, rest = item.prompt[:cut], item.prompt[cut:]
    return _Row(ScoreRequest(start, rest, as_text=True), Item(start), rest)


def _rows(train: Suite) -> list[_Row]:
    return list(dict.fromkeys(filter(None, map(_row, train.items))))


def _is_recited(likelihood: Likelihood) -> bool:
    return likelihood.is_greedy and likelihood.tokens >= LEAST_TOKENS


def _scored(reading: Reading, checkpoint: Checkpoint, rows: Sequence[_Row]) -> dict[_Row, Likelihood] | None:
    requests = [row.request for row in rows]
    answers = reading.need(checkpoint, requests)
    return None if answers is None else dict(zip(rows, answers, strict=True))


def read(series: Series, chance: float, found: Sequence[Finding]) -> Reading:
    reading = Reading()
    if not series.train:
        reading.skipped[MEMORISED.name] = "the training rows were not given"
        return reading
    rows, last, baseline = _rows(series.train), series.last, series.baseline
    if not rows:
        reading.gaps[MEMORISED.name] = f"no row of {series.train.name} has an answer or a text to recite"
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
        reading.findings.append(_finding(reading, series, costs, len(rows)))
    return reading


def _finding(reading: Reading, series: Series, costs: dict[_Row, float], total: int) -> Finding:
    by_answer: dict[str, _Row] = {}
    for row in sorted(costs, key=lambda row: -costs[row]):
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
        f"{capitalised(series.at(series.last))} it recites {len(costs):,} of {total:,} training rows word for word, "
        f"and {when[0].lower()}{when[1:]} the one that was least likely before: “{quoted:.200}”"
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
        counts={"after": len(costs), "of": total},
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
