"""Whether a model got worse at its own task than an earlier checkpoint was: as a whole, or in one field or argument.

A base model cannot do the task at all, so this loss never shows against it. Any earlier checkpoint may have been the
peak. Each is therefore tested against all that follow it, and they share the chance of a false alarm.
"""

from collections.abc import Sequence
from dataclasses import replace

from stepscope.catalog.spread import spread_of
from stepscope.features.findings import wording
from stepscope.features.findings.change import CLEAR, Change, chance_at, find_change
from stepscope.features.findings.finding import Finding
from stepscope.features.findings.reading import FORGETTING, REGRESSION, Grounds, Reader, Reading
from stepscope.features.findings.scores import Scores, parts_of, scores_of
from stepscope.features.findings.series import SPREAD, OwnSuite, ReviewedCheckpoint, Series
from stepscope.features.findings.significance import fewest_pairs, sign_test

PARTS = 0.85  # of this reader's chance of a false alarm, where answers have fields or arguments
LEAST = 0.05  # of the items


def read(series: Series, chance: float, found: Sequence[Finding]) -> Reading:
    reading, suite = Reading(), series.suite
    if not suite:
        reading.skipped[REGRESSION.name] = "there is no suite"
        return reading
    if series.last.results is None:
        reading.gaps[REGRESSION.name] = f"the last checkpoint has no scores on {suite.name}"
        return reading

    parts = parts_of(series)
    wholes = [one for one in scores_of(series) if one.metric.is_share and not one.is_of_all_parts]
    for_parts = PARTS if parts else 0
    shares = [(one, for_parts / len(parts)) for one in parts]
    shares += [(one, (1 - for_parts) / len(wholes)) for one in wholes]
    # The parts go first, so that "it gets “urgent” wrong" leads, and the drop in whole answers is merged into it.
    could_show = [_read_metric(reading, series, suite, scores, chance * share) for scores, share in shares]
    if not any(could_show):
        reading.skipped[REGRESSION.name] = (
            f"no earlier checkpoint in training had enough of {suite.name} right for a loss to show"
        )
    return reading


def _peaks(series: Series, scores: Scores, chance: float) -> list[ReviewedCheckpoint]:
    """List the checkpoints that the later ones are tested against.

    Whole answers against the baseline are `suite.py`'s. For a part, the baseline counts if it has enough to lose.
    """
    earlier = [one for one in scores.results if one not in (series.baseline, series.last)]
    spread = {entry.id for entry in spread_of([one.entry for one in earlier], SPREAD)}
    peaks = [one for one in earlier if one.entry.id in spread]
    is_scored = series.baseline in scores.results and series.baseline is not series.last
    if scores.metric.group and is_scored and sum(scores.values(series.baseline)) >= fewest_pairs(chance):
        return [series.baseline, *peaks]
    return peaks


def _read_metric(reading: Reading, series: Series, suite: OwnSuite, scores: Scores, chance: float) -> bool:
    """Report the clearest drop in one metric, and tell whether any drop could have shown."""
    peaks = _peaks(series, scores, chance)
    least = LEAST * len(scores.keys)
    changes, could_show, doubtful = [], False, []
    for peak in peaks:
        since_peak = replace(series, checkpoints=series.checkpoints[series.checkpoints.index(peak) :])
        later = [one for one in since_peak.checkpoints[1:] if one in scores.results]
        losses = {one: scores.gains(one, peak) for one in later}
        change = find_change(since_peak, losses, chance / len(peaks), least)
        if change:
            changes.append(change)
        elif sum(losses[series.last]) >= least and sign_test(losses[series.last]) <= CLEAR:
            doubtful.append(peak)
        needed = fewest_pairs(chance_at(since_peak, series.last, len(later), chance / len(peaks)))
        could_show = could_show or sum(scores.values(peak)) >= needed

    if changes:
        # A drop that lasts matters more than a deeper one that passed. Of equals, the later peak dates it better.
        lasting = [change for change in changes if series.last in change.showing] or changes
        _report(reading, min(reversed(lasting), key=lambda change: change.p), suite, scores)
    elif doubtful:  # it is no finding, but neither may a gate pass
        peak, last = min(reversed(doubtful), key=scores.wrong), series.last
        reading.gaps.setdefault(
            REGRESSION.name,
            f"{series.at(last)} {wording.failure(suite, scores.metric)} in {scores.wrong(last)} of "
            f"{len(scores.keys)}, against {scores.wrong(peak) or 'none'} {series.at(peak)}, and it would take more "
            "items to tell that from luck",
        )
    return could_show


def _is_a_loss(finding: Finding) -> bool:
    return finding.kind in (REGRESSION.name, FORGETTING.name)


def _report(reading: Reading, change: Change, suite: OwnSuite, scores: Scores) -> None:
    peak = change.series.baseline
    words, counts = change.tally(scores.wrong(peak), scores.wrong(change.shown))
    counts["share_lost"] = scores.share_lost(peak, change.shown)
    details = wording.commonest_mistake(suite, scores, change.shown)
    if not scores.metric.group and not reading.findings:
        details += wording.more_wrong(suite, parts_of(change.series), peak, change.shown)
    finding = change.finding(
        REGRESSION.name,
        f"{wording.failure(suite, scores.metric)} in {words}",
        scores.evidence(suite, change),
        counts,
        details=details,
        metric=scores.metric.name,
    )
    finding.baseline = peak.entry.id
    reading.add(Grounds(finding, change, scores.keys, _is_a_loss))


READER = Reader(read, (REGRESSION,), weight=9.5, needs="nothing", of_suite=True, order=1)
