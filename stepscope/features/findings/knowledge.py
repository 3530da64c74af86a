"""What a model learnt and forgot: plain facts, how words are spelt, and the answers of the owner's suite."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stepscope.catalog import assets_folder
from stepscope.features.evaluate.measuring import Result
from stepscope.features.evaluate.metrics import Metric
from stepscope.features.evaluate.running import Evaluation
from stepscope.features.findings.finding import Evidence, Finding
from stepscope.features.findings.probing import Reply
from stepscope.features.findings.significance import EVIDENCE, SHARES, Series, spreading

REAL = 0.6  # of a reply's longer words
LIKELIER = 0.9  # the right answer's bits, as a share of what they were


@functools.cache
def _real_words() -> frozenset[str]:
    return frozenset((assets_folder() / "review" / "words.txt").read_text(encoding="utf-8").split())


def _is_well_spelt(reply: Reply) -> bool:
    words = re.findall(r"[^\W\d_]{4,}", reply.text.lower())
    return len(words) > 2 and sum(word in _real_words() for word in words) >= REAL * len(words)


def facts_lost(series: Series, at: int) -> list[int]:
    """A chat that was cut off may have been on its way to the answer, so it says nothing."""
    return [
        old.is_right - new.is_right
        if series.kind != "chat" or all(r.ended or r.is_right for r in (old, new))
        else 0
        for old, new in zip(series.facts(0), series.facts(at), strict=True)
    ]


def read(series: Series) -> list[Finding]:
    findings = []
    if series.kind == "completer":
        findings += spreading(series, "learnt", "it writes mostly real words", _is_well_spelt)
    if len(series.seen) < 2:
        return findings
    known, total = sum(reply.is_right for reply in series.facts(0)), len(series.facts(0))
    if lost := series.change(lambda at: facts_lost(series, at), 0.8 * SHARES["facts"], 0.15 * known / total):
        what = (
            f"it forgets: {series.at(lost.shown)} it no longer knows {lost.marks.count(1)} of the {known} plain "
            "facts that it knew"
        )
        findings.append(
            lost.finding("forgetting", what, lost.pairs(series.facts), {"known": known, "of": total})
        )
    if won := series.change(lambda at: [-mark for mark in facts_lost(series, at)], 0.2 * SHARES["facts"]):
        words, counts = won.tally(known, sum(reply.is_right for reply in series.facts(won.shown)), total)
        findings.append(
            won.finding("learnt", f"it knows more plain facts: {words}", won.pairs(series.facts), counts)
        )
    return findings


@dataclass(frozen=True)
class Scores:
    """A series on the owner's suite."""

    evaluation: Evaluation
    results: Mapping[int, Mapping[str, Result]]  # by a checkpoint's index, and then by item

    @property
    def metrics(self) -> list[Metric]:
        """Those that say what is right, the owner's own first; and last of all surprise."""
        measured = [
            m for m in self.evaluation.metrics if any(m.of(r) is not None for r in self.results[0].values())
        ]
        shares = [metric for metric in measured if metric.is_share and metric.decides]
        return [*shares[:1], *(metric for metric in measured if metric.name == "bits_per_byte")]

    def keys(self, metric: Metric, category: str = "") -> list[str]:
        items = self.evaluation.items.items()
        wanted = (key for key, item in items if category in ("", item.category))
        return [
            key for key in wanted if all(metric.of(one[key]) is not None for one in self.results.values())
        ]

    def values(self, metric: Metric, at: int, category: str = "") -> list[float]:
        return [float(metric.of(self.results[at][key]) or 0) for key in self.keys(metric, category)]

    def marks(self, metric: Metric, first: int, second: int, category: str = "") -> list[int]:
        """1 where the second does better."""
        pairs = zip(self.values(metric, first, category), self.values(metric, second, category), strict=True)
        if metric.is_share:
            return [(new > old + 0.05) - (new < old - 0.05) for old, new in pairs]
        return [(new < LIKELIER * old) - (old < LIKELIER * new) for old, new in pairs]

    def evidence(self, keys: Sequence[str], at: int) -> list[Evidence]:
        items = [(key, self.evaluation.items[key]) for key in keys[:EVIDENCE]]
        return [
            Evidence(
                prompt=item.prompt,
                before=self.results[0][key].reply or "",
                after=self.results[at][key].reply or "",
                settings={"temperature": 0},
                earlier=[{"role": turn.role, "content": turn.content} for turn in item.history],
            )
            for key, item in items
        ]


def _on_suite(
    series: Series, scores: Scores, metric: Metric, category: str, sign: int, share: float
) -> list[Finding]:
    change = series.change(
        lambda at: [sign * mark for mark in scores.marks(metric, 0, at, category)], share, 0.05
    )
    if not change:
        return []
    keys = [key for key, mark in zip(scores.keys(metric, category), change.marks, strict=True) if mark == 1]
    questions = f"the suite's {f'“{category}” ' * bool(category)}questions"
    if metric.is_share:
        before, after = (round(sum(scores.values(metric, at, category))) for at in (0, change.shown))
        words, counts = change.tally(before, after, len(change.marks))
        what = f"it gets {'more' if sign > 0 else 'fewer'} of {questions} right: {words}"
    else:
        counts = {"of": len(change.marks)}
        what = (
            f"it finds the right answers to {questions} {'likelier' if sign > 0 else 'less likely'}: "
            f"{len(keys)} of {len(change.marks)} {series.at(change.shown)}"
        )
    details = _mastered(series, scores, metric) if metric.is_share and sign > 0 and not category else []
    kind = "learnt" if sign > 0 else "forgetting"
    return [change.finding(kind, what, scores.evidence(keys, change.shown), counts, details=details)]  # type: ignore[arg-type]


def _mastered(series: Series, scores: Scores, metric: Metric) -> list[str]:
    """Only a description: a category may be too small to test."""
    since: dict[int, list[str]] = {}
    for category in scores.evaluation.suite.categories:
        wrong = [at for at in series.seen if min(scores.values(metric, at, category), default=0) < 1]
        if wrong and wrong[-1] != series.seen[-1]:
            since.setdefault(series.seen[series.seen.index(wrong[-1]) + 1], []).append(f"“{category}”")
    return [f"All right from {series.name(at)}: {', '.join(names)}." for at, names in sorted(since.items())]


def read_suite(series: Series, scores: Scores) -> list[Finding]:
    """By surprise only where the share of right answers says nothing, and then only of a completer or of long
    answers: a chat's surprise at a short one falls when it merely gets terser."""
    categories = scores.evaluation.suite.categories
    groups = ["", *categories * (len(categories) > 1)]
    for metric in scores.metrics:
        lengths = [scores.results[0][key].size or 0 for key in scores.keys(metric)]
        if not metric.is_share and series.kind == "chat" and sum(lengths) < 40 * len(lengths):
            continue
        share = SHARES["suite"] / 2 / len(scores.metrics)
        if found := [
            finding
            for group in groups
            for sign in (1, -1)
            for finding in _on_suite(
                series, scores, metric, group, sign, share * (0.5 / len(categories) if group else 0.5)
            )
        ]:
            return found
    return []
