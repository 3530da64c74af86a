"""How much of a review's work is done, in about the tokens that it decodes. The time left follows from it.

The first rounds are known beforehand. What the readers will want after them is not, so an allowance stands for it.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from stepscope.features.findings.series import Request

SUITE_ITEM = 48
FOLLOW_UP = 2.0  # what readers usually ask for, in multiples of one checkpoint's usual questions
SEARCH = 7000  # for narrow changes, at an effort of 1


def cost_of(requests: Iterable[Request]) -> float:
    return sum(request.cost for request in requests)


@dataclass
class Workload:
    done: float = 0.0  # by a model. Stored answers take no time, and leave the total instead.
    in_round: float = 0.0  # asked for, and not yet answered
    expected: float = 0.0  # of later rounds
    _by_part: dict[Hashable, float] = field(default_factory=dict)  # answered in this round

    @property
    def total(self) -> float:
        return self.done + self.in_round + self.expected

    @property
    def may_grow(self) -> bool:
        """Tell whether the allowance is used up, so that nothing stands for any further round."""
        return not self.expected

    def begin_round(self, cost: float) -> None:
        self.in_round, self._by_part = cost, {}
        self.expected = max(0.0, self.expected - cost)

    def answered(self, part: Hashable, so_far: float, *, was_stored: bool) -> None:
        """Note how much one part of the round has answered by now."""
        cost = so_far - self._by_part.get(part, 0.0)
        self._by_part[part] = so_far
        self.in_round = max(0.0, self.in_round - cost)
        if not was_stored:
            self.done += cost
