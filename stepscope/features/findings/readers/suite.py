"""What a model learnt and lost on the owner's suite, as a whole and in each of its categories."""

from collections.abc import Sequence
from itertools import pairwise

from stepscope.features.findings import wording
from stepscope.features.findings.change import Change, chance_at, find_change
from stepscope.features.findings.finding import Finding
from stepscope.features.findings.reading import FORGETTING, LEARNT, REGRESSION, Grounds, Kind, Reader, Reading
from stepscope.features.findings.scores import Scores, parts_of, scores_of
from stepscope.features.findings.series import OwnSuite, ReviewedCheckpoint, Series
from stepscope.features.findings.significance import fewest_pairs, sign_test

LEADING = 0.75  # of this reader's chance of a false alarm, for the first metric. Any others share the rest.
LEAST = 0.05  # of the items
PEAK = 0.1  # of the items


def read(series: Series, chance: float, found: Sequence[Finding]) -> Reading:
    reading, suite, metrics = Reading(), series.suite, scores_of(series)
    if not suite:
        reading.skipped = dict.fromkeys((FORGETTING.name, LEARNT.name), "")
        return reading
    if not metrics or series.baseline.results is None or series.last.results is None:
        reason = f"the first and the last checkpoint have no scores on {suite.name} to compare"
        reading.gaps = dict.fromkeys((FORGETTING.name, LEARNT.name), reason)
        return reading

    for scores in metrics:
        if len(metrics) == 1:
            share = 1.0
        elif scores is metrics[0]:
            share = LEADING
        else:
            share = (1 - LEADING) / (len(metrics) - 1)
        # Surprise, and the share of fields right, speak only where whole answers say nothing.
        if (scores.metric.is_share and not scores.is_of_all_parts) or not reading.findings:
            _read_metric(reading, series, suite, scores, chance * share / 2)
        if scores is metrics[0]:
            _note_gap(reading, series, suite, scores, chance * share / 4)
    return reading


def _read_metric(reading: Reading, series: Series, suite: OwnSuite, whole: Scores, chance: float) -> None:
    """Test one metric in both directions, with `chance` for each."""
    categories = sorted({suite.items[key].category for key in whole.keys} - {""})
    parts = [("", whole, chance)]
    if len(categories) > 1:
        parts = [("", whole, chance / 2)]
        for category in categories:
            own = next(
                scores for scores in scores_of(series, category) if scores.metric.name == whole.metric.name
            )
            parts.append((category, own, chance / 2 / len(categories)))
    for category, scores, part in parts:
        gains = {one: scores.gains(series.baseline, one) for one in list(scores.results)[1:]}
        losses = {checkpoint: [-one for one in marks] for checkpoint, marks in gains.items()}
        for kind, marks in ((LEARNT, gains), (FORGETTING, losses)):
            change = find_change(series, marks, part, LEAST * len(scores.keys))
            if change:
                _report(reading, change, kind, suite, scores, category)


def _report(
    reading: Reading, change: Change, kind: Kind, suite: OwnSuite, scores: Scores, category: str
) -> None:
    series = change.series
    what, counts = _in_words(change, kind, suite, scores, category)
    details = []
    if scores.metric.is_share and kind is FORGETTING:
        counts["share_lost"] = scores.share_lost(series.baseline, change.shown)
    if scores.metric.is_share and not category:
        details = wording.commonest_mistake(suite, scores, change.shown)
        if kind is LEARNT:
            details += _peak(series, scores, change.shown) + _mastered(series, suite, scores)
            details += wording.still_wrong(suite, parts_of(series), change.shown, series.at(change.shown))
    # The first finding of its kind is of the whole suite, by the owner's first metric. Others only add to it.
    is_first = not any(finding.kind == kind.name for finding in reading.findings)
    finding = change.finding(
        kind.name,
        what,
        scores.evidence(suite, change),
        counts,
        details=details if is_first else [],
        metric=scores.metric.name,
    )
    alike = (LEARNT.name,) if kind is LEARNT else (FORGETTING.name, REGRESSION.name)
    reading.add(Grounds(finding, change, scores.keys, lambda other: other.kind in alike))


def _in_words(
    change: Change, kind: Kind, suite: OwnSuite, scores: Scores, category: str
) -> tuple[str, dict[str, float]]:
    series = change.series
    questions = f"the suite's “{category}” questions" if category else "the suite's questions"
    more = "more" if kind is LEARNT else "fewer"
    if not scores.metric.is_share:
        likelier = "likelier" if kind is LEARNT else "less likely"
        figures = f"{change.gained} of {change.pairs}{change.at_shown}"
        return f"it finds the right answers to {questions} {likelier}: {figures}", {"of": change.pairs}
    if scores.is_of_all_parts:
        before, after = scores.figure(series.baseline), scores.figure(change.shown)
        figures = f"{after:.0%}{change.at_shown}, against {before:.0%} {series.at(series.baseline)}"
        where = f" in {questions}" if category else ""
        what = f"it gets {more} {scores.metric.label.lower()}{where}: {figures}"
        return what, {"before": before, "after": after, "of": 1}
    words, counts = change.tally(*(round(sum(scores.values(one))) for one in (series.baseline, change.shown)))
    if scores.metric.name != "correct":
        return f"it gets {more} of {questions} right, by “{scores.metric.label}”: {words}", counts
    if category:
        return f"it gets {more} of {questions} right: {words}", counts
    return f"it gets {more} of the suite's {wording.answers(suite)} right: {words}", counts


def _peak(series: Series, scores: Scores, shown: ReviewedCheckpoint) -> list[str]:
    """Say where it had most right, if that is far more than where its counts are given."""
    highest = max(scores.results, key=scores.figure)
    if scores.figure(highest) - scores.figure(shown) < PEAK:
        return []
    return [f"It did best {series.at(highest)}, with {wording.right(scores, highest)}."]


def _mastered(series: Series, suite: OwnSuite, scores: Scores) -> list[str]:
    """Say from when each category is all right. It is only a description: a category may be too small to test."""
    scored = list(scores.results)
    last_wrong: dict[str, ReviewedCheckpoint] = {}
    for checkpoint in scored:
        for key, value in zip(scores.keys, scores.values(checkpoint), strict=True):
            if value < 1 and suite.items[key].category:
                last_wrong[suite.items[key].category] = checkpoint
    sentences = []
    for earlier, later in pairwise(scored):
        names = [f"“{category}”" for category, checkpoint in last_wrong.items() if checkpoint is earlier]
        if names:
            word = "from" if series.are_neighbours(earlier, later) else "by"
            sentences.append(f"All right {word} {series.name(later)}: {', '.join(names)}.")
    return sentences


def _note_gap(reading: Reading, series: Series, suite: OwnSuite, scores: Scores, chance: float) -> None:
    """Keep a gate from passing where the suite could not have shown a loss."""
    needed_p = chance_at(series, series.last, len(scores.results) - 1, chance)
    could_lose = len([value for value in scores.values(series.baseline) if value > 0])
    losses = [-one for one in scores.gains(series.baseline, series.last, decided_only=False)]
    undecided = [result for result in scores.results[series.last] if scores.metric.is_undecided(result)]
    if undecided and sign_test(losses) <= needed_p:
        reason = f"{len(undecided)} replies to {suite.name} can no longer be graded by rule; give it a grader"
        reading.gaps[FORGETTING.name] = reason
    elif could_lose and sum(losses) > could_lose / 2:
        reason = f"it lost {sum(losses)} of {could_lose} on {suite.name}, which are too few to tell from luck"
        reading.gaps[FORGETTING.name] = reason
    elif could_lose < fewest_pairs(needed_p):
        reading.skipped[FORGETTING.name] = f"it had too few of {suite.name} right for a loss to show"


READER = Reader(read, (FORGETTING, LEARNT), weight=5.5, needs="nothing", of_suite=True)
