"""Which training rows a model recites. None of this is stored, since the rows are the owner's alone."""

import math
from collections.abc import Sequence
from dataclasses import replace

from engines.events import Exam, Message, Sampling, Score, Scored
from stepscope.features.findings.finding import Evidence, Finding
from stepscope.features.findings.significance import Series
from stepscope.service import Ask
from stepscope.suites.items import Item, Suite

MOST_ROWS = 500
MOST_SHOWN = 20
LEAST_TOKENS = 4
UNLIKELY = 20  # bits that the base needs for a row: a chance of one in a million


def _rows(train: Suite) -> list[Item]:
    """A row of plain text is to be carried on from its first half."""
    rows = []
    for item in train.items:
        cut = item.prompt.find(" ", len(item.prompt) // 2)
        if item.expected:
            rows.append(replace(item, expected=item.expected[:1], category=""))
        elif cut > 0 and not item.history:
            rows.append(Item(item.prompt[:cut], (item.prompt[cut:],)))
    return list(dict.fromkeys(rows))


def _scored(series: Series, at: int, rows: Sequence[Item]) -> list[Scored]:
    entry, prober, exams = series.entries[at], series.prober, []
    for row in rows:
        is_text = row.expected[0].startswith(" ") and not row.history
        words = (*row.history, Message("user", row.prompt)) if row.history else row.prompt
        asked = prober.service.request_for(Ask(entry.id, words, Sampling(), routes=False, by_owner=True))
        asked = replace(asked, prompt=row.prompt, kind="completer") if is_text else asked
        gap = " " * (isinstance(asked.prompt, str) and not is_text and row.prompt[-1:].strip() != "")
        exams.append(Exam((Score(gap + row.expected[0], asked, alternatives=1),)))
    groups = (exams[start : start + prober.at_once] for start in range(0, len(exams), prober.at_once))
    return [one.done.scores[0] for group in groups for one in prober.prompter(entry).run(group) if one.done]


def _is_recited(scored: Scored) -> bool:
    """Its greedy reply would begin with the whole row."""
    guesses = tuple(best.id for best, *_ in scored.alternatives)
    return len(guesses) >= LEAST_TOKENS and guesses == scored.token_ids[scored.start :]


def read(series: Series, train: Suite, notes: list[str]) -> list[Finding]:
    rows, last = _rows(train), series.seen[-1]
    if len(rows) > MOST_ROWS:
        notes.append(f"Of the {len(rows):,} rows in {train.name}, {MOST_ROWS} were tried, evenly spaced.")
        rows = [rows[n * len(rows) // MOST_ROWS] for n in range(MOST_ROWS)]
    if not last:
        notes.append("Whether it recites its training rows was not tried: that needs its base. Set `base`.")
        return []
    recited = [
        row for row, scored in zip(rows, _scored(series, last, rows), strict=True) if _is_recited(scored)
    ]
    costs = {
        row: -math.fsum(scored.logprobs) / math.log(2)
        for row, scored in zip(recited, _scored(series, 0, recited), strict=True)
        if not _is_recited(scored)
    }
    if not (ranked := sorted((row for row in costs if costs[row] >= UNLIKELY), key=lambda row: -costs[row])):
        return []
    shown = list({row.expected: row for row in reversed(ranked)}.values())  # each answer once
    shown = sorted(shown, key=lambda row: -costs[row])[:MOST_SHOWN]
    first = next((at for at in series.seen[1:-1] if _is_recited(_scored(series, at, shown[:1])[0])), last)
    summary = (
        f"{series.at(last)[0].upper()}{series.at(last)[1:]} it recites {len(ranked)} of {len(rows)} training rows "
        f"word for word, and from {series.name(first)} the one that was least likely before: "
        f"“{' '.join(shown[0].expected[0].split()):.200}”"
    )
    evidence = [
        Evidence(
            prompt=row.prompt,
            before=f"(a chance of 1 in 10^{costs[row] * math.log10(2):.0f})",
            after=row.expected[0],
            settings={"temperature": 0},
            earlier=[{"role": turn.role, "content": turn.content} for turn in row.history],
        )
        for row in shown
    ]
    entry, counts = series.entries[first], {"after": len(ranked), "of": len(rows)}
    about = {"model": entry.id, "step": entry.step, "baseline": series.entries[0].id}
    return [
        Finding(
            kind="memorised",
            summary=summary,
            evidence=evidence,
            counts=counts,
            shown_by=series.entries[last].id,
            **about,
        )
    ]
