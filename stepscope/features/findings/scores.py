"""A series' results on the owner's suite, as the figures that the readers and the choice of a checkpoint compare."""

from collections.abc import Sequence
from dataclasses import dataclass

from stepscope.features.evaluate import Metric, Result
from stepscope.features.findings.change import EVIDENCE, Change
from stepscope.features.findings.finding import Evidence
from stepscope.features.findings.series import OwnSuite, ReviewedCheckpoint, Series
from stepscope.features.findings.significance import mark
from stepscope.suites.grading import named

NOTICEABLE = 0.05  # of a grader's score
LIKELIER = 0.9  # the right answer's bits, as a share of what they were
ALL_PARTS = "parts"


@dataclass(frozen=True)
class Scores:
    """One metric, over the items on which every scored checkpoint has it."""

    metric: Metric
    keys: Sequence[str]
    results: dict[ReviewedCheckpoint, Sequence[Result]]  # in the order of `keys`

    @property
    def is_of_all_parts(self) -> bool:
        return self.metric.name == ALL_PARTS

    def values(self, checkpoint: ReviewedCheckpoint) -> list[float]:
        """List its figures, in which an undecided answer is not a right one."""
        return [float(self.metric.of(result) or 0) for result in self.results[checkpoint]]

    def figure(self, checkpoint: ReviewedCheckpoint) -> float:
        """Give its share of the items right, or its surprise over all their bytes."""
        if self.metric.is_share:
            return sum(self.values(checkpoint)) / len(self.keys)
        counts = [self.metric.counted(result) for result in self.results[checkpoint]]
        return sum(part or 0 for part, _ in counts) / sum(whole or 0 for _, whole in counts)

    def wrong(self, checkpoint: ReviewedCheckpoint) -> int:
        """Count the items that it misses, of those that could be decided. A grader's score counts in part."""
        values = map(self.metric.of, self.results[checkpoint])
        return round(sum(1 - value for value in values if value is not None))

    def share_lost(self, before: ReviewedCheckpoint, after: ReviewedCheckpoint) -> float:
        then, now = sum(self.values(before)), sum(self.values(after))
        return max(0.0, 1 - now / then) if then else 0.0

    def gains(
        self, before: ReviewedCheckpoint, after: ReviewedCheckpoint, *, decided_only: bool = True
    ) -> list[int]:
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

    def evidence(self, suite: OwnSuite, change: Change) -> list[Evidence]:
        """Pick a few of the items on which a change rests."""
        before, after = self.results[change.series.baseline], self.results[change.shown]
        changed = [position for position, one in enumerate(change.marks[change.shown]) if one == 1]
        return [
            Evidence.of_item(suite.items[self.keys[at]], before[at].said, after[at].said)
            for at in changed[:EVIDENCE]
        ]


def scores_of(series: Series, category: str | None = None) -> list[Scores]:
    """List the metrics of whole answers: the owner's own first, then the share of fields right, and last surprise."""
    metrics = series.suite.metrics if series.suite else ()
    shares = [metric for metric in metrics if metric.is_share and metric.decides and not metric.group]
    surprise = [metric for metric in metrics if metric.name == "bits_per_byte"]
    return _scores(series, [*shares, *_all_parts(metrics), *surprise], category)


def parts_of(series: Series) -> list[Scores]:
    """List the metrics of an answer's parts: its syntax, its choice of tool, and each field and argument."""
    metrics = series.suite.metrics if series.suite else ()
    # A key that is missing shows in its field, and one too many in the whole answer.
    parts = [one for one in metrics if one.group and one.decides and one.name != named.RIGHT_KEYS]
    return _scores(series, sorted(parts, key=lambda metric: bool(metric.part)), None)


def _all_parts(metrics: Sequence[Metric]) -> list[Metric]:
    """Make one metric of all fields and arguments. It parts checkpoints that get few whole answers right."""
    parts = {metric.name: metric.group for metric in metrics if metric.part and metric.group}
    if len(parts) < 2:
        return []

    def counted(result: Result) -> tuple[float, float]:
        values = [one.value for name, one in result.scores.items() if name in parts and one.value is not None]
        return sum(values), len(values)

    label = "Fields right" if named.FIELD in parts.values() else "Arguments right"
    return [Metric(ALL_PARTS, label, "", "higher", "%", counted, is_share=True)]


def _scores(series: Series, metrics: Sequence[Metric], category: str | None) -> list[Scores]:
    scored = {one: one.results for one in series.checkpoints if one.results is not None}
    if not series.suite or not scored:
        return []
    wanted = [key for key, item in series.suite.items.items() if category in (None, item.category)]
    found = []
    for metric in metrics:
        keys = [key for key in wanted if all(_tells(series, metric, own[key]) for own in scored.values())]
        if keys:
            results = {checkpoint: [own[key] for key in keys] for checkpoint, own in scored.items()}
            found.append(Scores(metric, keys, dict(results)))
    return found


def _tells(series: Series, metric: Metric, result: Result) -> bool:
    if series.is_chat and not metric.is_share and result.is_short:
        return False  # a chat's surprise at a short answer falls when it merely gets terser
    return metric.of(result) is not None or metric.is_undecided(result)
