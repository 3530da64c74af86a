"""The task: the owner's suite, dealt into items to choose on and items to report on, and its one score."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from stepscope.features.evaluate import Interval, Metric, Result, bootstrap
from stepscope.suites import Item

LEAST_TO_SPLIT = 32  # items
MOST_TO_CHOOSE_ON = 32
SURPRISE = "bits_per_byte"

Results = Mapping[str, Result]  # by the item's key


@dataclass(frozen=True)
class Task:
    metric: Metric
    choosing: Sequence[str]  # the keys of items
    reporting: Sequence[str]

    @property
    def is_held_out(self) -> bool:
        return self.choosing != self.reporting

    def _rows(self, results: Results, keys: Sequence[str]) -> np.ndarray:
        """Give (items, 2): each item's part and whole. An answer that cannot be decided is not a right one."""
        counts = (self.metric.counted(results[key]) for key in keys)
        return np.array([(part or 0, whole or 1) for part, whole in counts], float)

    def merit(self, results: Results, keys: Sequence[str]) -> float:
        """Give the score, negated if lower is better."""
        part, whole = self._rows(results, keys).sum(axis=0)
        return -self.metric.worsening(float(part / whole))

    def interval(self, results: Results) -> Interval:
        rows = self._rows(results, self.reporting)
        if not self.metric.is_share:
            return bootstrap.ratio(rows).within(0, np.inf)
        if np.isin(rows[:, 0], (0, 1)).all():
            return bootstrap.share(rows[:, 0])
        return bootstrap.ratio(rows).within(0, 1)


def dealt(items: Mapping[str, Item]) -> tuple[list[str], list[str]]:
    """Give the keys to choose on and those to report on. Both get their share of each category and answer."""
    keys = sorted(items, key=lambda key: (items[key].category, items[key].expected, key))
    if len(keys) < LEAST_TO_SPLIT:
        return keys, keys
    count = min(len(keys) // 2, MOST_TO_CHOOSE_ON)
    choosing = [keys[place * len(keys) // count] for place in range(count)]
    return choosing, [key for key in keys if key not in choosing]


def tasks_of(metrics: Sequence[Metric], items: Mapping[str, Item], base: Results) -> Iterator[Task]:
    """Give a task for each metric of whole answers. As in a review, the owner's graders lead, and surprise is last."""
    shares = [one for one in metrics if one.is_share and one.decides and not one.group]
    for metric in (*shares, *(one for one in metrics if one.name == SURPRISE)):
        measured = {
            key: item
            for key, item in items.items()
            if metric.of(base[key]) is not None or metric.is_undecided(base[key])
        }
        if measured:
            yield Task(metric, *dealt(measured))
