"""Choose which strengths of which checkpoints to try, and the best of them. It sees only the items to choose on.

A model's worth is the share of the run's gain on the task that it keeps, less its damage. Both rise with the
strength, so each checkpoint's strengths are searched by halving the range.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from engines.errors import UserError
from stepscope.catalog import strengths
from stepscope.features.repair.damage import DamageChecks
from stepscope.features.repair.measuring import MeasuredModel, Measurer
from stepscope.features.repair.task import Task
from stepscope.service import Service

FIRST_PROBES = 2  # of each checkpoint that is searched
MORE_PROBES = 2  # of the better one
NEARLY = 0.8  # of the best gain. The first checkpoint to reach that is searched too.
SHOWN = 3  # weakened models that are measured for the report, if one of them was chosen


@dataclass(frozen=True)
class Scales:
    """Weighs models against each other, on the items to choose on."""

    task: Task
    checks: DamageChecks
    base: MeasuredModel
    best: MeasuredModel  # the real checkpoint with the best score
    keep: float

    def kept(self, model: MeasuredModel) -> float:
        """Give a model's gain over the base, as a share of the best checkpoint's."""
        base, best, own = (
            self.task.merit(one.results, self.task.choosing) for one in (self.base, self.best, model)
        )
        return (own - base) / (best - base)

    def damage(self, model: MeasuredModel) -> float:
        return self.checks.damage(model.answers)

    def keeps_enough(self, model: MeasuredModel) -> bool:
        return round(self.kept(model), 9) >= self.keep

    def worth(self, model: MeasuredModel) -> tuple[bool, float]:
        """Give a key by which the better model is the greater. Any that keeps enough is above all that do not."""
        return self.keeps_enough(model), self.kept(model) - self.damage(model)

    def unbeaten(self, models: Sequence[MeasuredModel]) -> list[MeasuredModel]:
        """List those that no other beats in task or in damage, while it is as good in both."""
        places = {model: (self.kept(model), -self.damage(model)) for model in models}

        def is_beaten(own: tuple[float, float]) -> bool:
            return any(
                other != own and other[0] >= own[0] and other[1] >= own[1] for other in places.values()
            )

        return [model for model in models if not is_beaten(places[model])]


@dataclass
class _Line:
    """One checkpoint's strengths, and the range in which its best is thought to lie."""

    trained: MeasuredModel
    low: float = 0.0
    high: float = 1.0
    tried: list[MeasuredModel] = field(default_factory=list)


class StrengthSearch:
    def __init__(
        self, service: Service, measurer: Measurer, scales: Scales, trained: Sequence[MeasuredModel]
    ) -> None:
        self._service, self._measurer, self._scales = service, measurer, scales
        catalog = service.catalog
        able = [one for one in trained if strengths.can_vary(one.entry, catalog.run_of(one.entry))]
        if not able:
            raise UserError("No checkpoint that could be measured can run at another strength.")
        best = max(reversed(able), key=scales.kept)
        early = next((one for one in able if scales.kept(one) >= NEARLY * scales.kept(best)), best)
        self._lines = [_Line(one) for one in dict.fromkeys([best, early])]
        # A model too weak for the task rambles like its base, which would cost more than all the rest.
        lengths = [best.results[key].length for key in scales.task.choosing]
        longest = max(filter(None, lengths), default=0)
        self._max_tokens = math.ceil(1.5 * longest) + 8 if longest else None

    def run(self) -> list[MeasuredModel]:
        """Search, and list the weakened models that were tried, the best first."""
        for line in self._lines:
            for _ in range(FIRST_PROBES):
                self._probe(line)
        better = max(self._lines, key=lambda line: max(map(self._scales.worth, line.tried)))
        for _ in range(MORE_PROBES):
            self._probe(better)
        tried = [model for line in self._lines for model in line.tried]
        return sorted(tried, key=self._scales.worth, reverse=True)

    def _probe(self, line: _Line) -> None:
        """Try the middle of a line's range, and go on in the half that has more to gain."""
        scales, strength = self._scales, (line.low + line.high) / 2
        entry = self._service.entry(strengths.name_at(line.trained.entry.id, f"{strength:.2f}"))
        model = MeasuredModel(entry, trained=line.trained)
        self._measurer.measure(model, scales.task.choosing, scales.checks.requests, self._max_tokens)
        model.refuse_error()
        line.tried.append(model)
        task_to_gain = scales.kept(line.trained) - scales.kept(model)
        if not scales.keeps_enough(model) or task_to_gain > scales.damage(model):
            line.low = strength
        else:
            line.high = strength
