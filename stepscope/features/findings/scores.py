"""A series' results on the owner's suite, as the figures that the readers and the choice of a checkpoint compare."""

from collections.abc import Sequence
from dataclasses import dataclass

from stepscope.features.evaluate import Metric, Result
from stepscope.features.findings.series import Checkpoint, Series
from stepscope.features.findings.significance import mark

NOTICEABLE = 0.05  # of a grader's score
LIKELIER = 0.9  # the right answer's bits, as a share of what they were


@dataclass(frozen=True)
class Scores:
    """One metric, over the items on which every scored checkpoint has it."""

    metric: Metric
    keys: Sequence[str]
    results: dict[Checkpoint, Sequence[Result]]  # in the order of `keys`

    def values(self, checkpoint: Checkpoint) -> list[float]:
        """List its figures, in which an undecided answer is not a right one."""
        return [float(self.metric.of(result) or 0) for result in self.results[checkpoint]]

    def gains(self, before: Checkpoint, after: Checkpoint, *, decided_only: bool = True) -> list[int]:
        """Mark each item with 1 where the second checkpoint does better, and -1 where it does worse."""
        marks = []
        for old, new in zip(self.results[before], self.results[after], strict=True):
            is_undecided = self.metric.is_undecided(old) or self.metric.is_undecided(new)
            then, now = self.metric.of(old) or 0, self.metric.of(new) or 0
            if is_undecided and decided_only:
                marks.append(0)
            elif self.metric.is_share:
                marks.append(mark(now < then - NOTICEABLE, now > then + NOTICEABLE))
            else:
                marks.append(mark(then < LIKELIER * now, now < LIKELIER * then))
        return marks


def scores_of(series: Series, category: str | None = None) -> list[Scores]:
    """List the metrics that say what is right, the owner's own first, and last of all surprise."""
    scored = {one: one.results for one in series.checkpoints if one.results is not None}
    if not series.suite or not scored:
        return []
    shares = [metric for metric in series.suite.metrics if metric.is_share and metric.decides]
    surprise = [metric for metric in series.suite.metrics if metric.name == "bits_per_byte"]
    wanted = [key for key, item in series.suite.items.items() if category in (None, item.category)]
    found = []
    for metric in (*shares, *surprise):
        keys = [key for key in wanted if all(_tells(series, metric, own[key]) for own in scored.values())]
        if keys:
            results = {checkpoint: [own[key] for key in keys] for checkpoint, own in scored.items()}
            found.append(Scores(metric, keys, dict(results)))
    return found


def _tells(series: Series, metric: Metric, result: Result) -> bool:
    if series.is_chat and not metric.is_share and result.is_short:
        return False  # a chat's surprise at a short answer falls when it merely gets terser
    return metric.of(result) is not None or metric.is_undecided(result)
