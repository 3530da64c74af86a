"""An evaluation's results as arrays, and a metric's score or change over some of its items."""

import math
from dataclasses import dataclass, replace

import numpy as np

from stepscope.features.evaluate import bootstrap
from stepscope.features.evaluate.bootstrap import Interval
from stepscope.features.evaluate.evaluation import EvaluatedCheckpoint, Evaluation
from stepscope.features.evaluate.metrics import BITS, Metric
from stepscope.features.evaluate.significance import PairedTest, paired_test

UNTESTED = PairedTest(1.0, 1.0)


@dataclass(frozen=True)
class ScoreChange:
    interval: Interval
    test: PairedTest
    is_judged: bool


def is_evidence(metric: Metric, key: str, *checkpoints: EvaluatedCheckpoint) -> bool:
    """Say whether an item's figure can show a change. A chat model's bits for a short answer measure its style."""
    if metric.name != BITS or not checkpoints[0].results[key].is_short:
        return True
    return all(one.entry.kind == "completer" for one in checkpoints)


def _are_hits(metric: Metric, *rows: np.ndarray) -> bool:
    return metric.is_share and all(np.isin(some[:, 0], (0, 1)).all() for some in rows)


class Counts:
    """Each metric's parts and wholes, gathered once for each complete checkpoint. The category "" is all items."""

    def __init__(self, evaluation: Evaluation) -> None:
        self._keys = list(evaluation.items)
        self._arrays: dict[tuple[str, EvaluatedCheckpoint], np.ndarray] = {}
        by_category = {
            category: evaluation.keys_in(category) for category in ("", *evaluation.suite.categories)
        }
        place = {key: at for at, key in enumerate(self._keys)}
        self._places = {name: np.array([place[key] for key in keys]) for name, keys in by_category.items()}

    def _array(self, metric: Metric, checkpoint: EvaluatedCheckpoint) -> np.ndarray:
        """Give (items, 3): each item's part and whole, which are NaN where it has none, and 1 if it is undecided."""
        if (metric.name, checkpoint) not in self._arrays:
            results = [checkpoint.results[key] for key in self._keys]
            array = np.array([(*metric.counted(one), metric.is_undecided(one)) for one in results], float)
            array[~(array[:, 1] > 0), 0] = np.nan
            self._arrays[metric.name, checkpoint] = array
        return self._arrays[metric.name, checkpoint]

    def _rows(self, metric: Metric, category: str, *checkpoints: EvaluatedCheckpoint) -> list[np.ndarray]:
        """Give each checkpoint's parts and wholes of the items that all of them have a figure for."""
        arrays = [self._array(metric, one)[self._places[category], :2] for one in checkpoints]
        shared = ~np.any([np.isnan(array[:, 0]) for array in arrays], axis=0)
        return [array[shared] for array in arrays]

    def totals(
        self, metric: Metric, checkpoint: EvaluatedCheckpoint, category: str = ""
    ) -> tuple[float, float]:
        (rows,) = self._rows(metric, category, checkpoint)
        part, whole = rows.sum(axis=0)
        return float(part), float(whole)

    def value(self, metric: Metric, checkpoint: EvaluatedCheckpoint, category: str = "") -> float | None:
        part, whole = self.totals(metric, checkpoint, category)
        return part / whole if whole else None

    def undecided(self, metric: Metric, checkpoint: EvaluatedCheckpoint, category: str = "") -> int:
        return int(self._array(metric, checkpoint)[self._places[category], 2].sum())

    def score(
        self, metric: Metric, checkpoint: EvaluatedCheckpoint, category: str, confidence: float
    ) -> Interval | None:
        (rows,) = self._rows(metric, category, checkpoint)
        if not len(rows):
            return None
        if _are_hits(metric, rows):
            return bootstrap.share(rows[:, 0], confidence)
        return bootstrap.ratio(rows, confidence).within(0, 1 if metric.unit == "%" else math.inf)

    def _is_judged(
        self, metric: Metric, before: EvaluatedCheckpoint, after: EvaluatedCheckpoint, category: str
    ) -> bool:
        if metric.name != BITS:
            return True
        return all(is_evidence(metric, self._keys[at], before, after) for at in self._places[category])

    def test(
        self, metric: Metric, before: EvaluatedCheckpoint, after: EvaluatedCheckpoint, category: str = ""
    ) -> PairedTest:
        old, new = self._rows(metric, category, before, after)
        if len(old) < bootstrap.MIN_ITEMS or not self._is_judged(metric, before, after, category):
            return UNTESTED
        # Each item's share of the change in the ratio, so that a long answer weighs here as it does in the score.
        differences = new[:, 0] / new[:, 1].sum() - old[:, 0] / old[:, 1].sum()
        return paired_test(differences, is_continuous=metric.is_continuous)

    def change(
        self,
        metric: Metric,
        before: EvaluatedCheckpoint,
        after: EvaluatedCheckpoint,
        category: str,
        confidence: float,
    ) -> ScoreChange | None:
        old, new = self._rows(metric, category, before, after)
        was, now = self.value(metric, before, category), self.value(metric, after, category)
        if not len(old) or was is None or now is None:
            return None
        if _are_hits(metric, old, new):
            interval = bootstrap.share_change(old[:, 0], new[:, 0], confidence)
        else:
            interval = bootstrap.ratio_change(old, new, confidence)
        # The interval comes from the items that both have a figure for. The change is that of the two scores.
        interval = interval.around(now - was)
        if metric.unit == "%":
            interval = interval.within(-1, 1)
        is_judged = self._is_judged(metric, before, after, category)
        if not is_judged:
            interval = replace(interval, low=None, high=None)
        return ScoreChange(interval, self.test(metric, before, after, category), is_judged)
