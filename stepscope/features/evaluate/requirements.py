"""Thresholds, such as `urgent >= 90%`: read one, and say whether a checkpoint meets it."""

import math
import re
from dataclasses import dataclass

from engines.errors import UserError
from stepscope.catalog.errors import quoted
from stepscope.features.evaluate import labels
from stepscope.features.evaluate.comparisons import Json
from stepscope.features.evaluate.counts import Counts
from stepscope.features.evaluate.evaluation import EvaluatedCheckpoint, Evaluation
from stepscope.features.evaluate.metrics import METRICS
from stepscope.features.evaluate.targets import GateTarget, target_of, unmeasured

_FORM = re.compile(r"(.*[^<>=\s])\s*([<>]=?)\s*(\d+(?:\.\d*)?|\.\d+)\s*(%?)")
_UNITS = {metric.name: metric.unit for metric in METRICS}  # every other figure is a share


@dataclass(frozen=True)
class Requirement:
    target: GateTarget
    sign: str  # one of >=, >, <= and <
    bound: float

    @property
    def unit(self) -> str:
        return _UNITS.get(self.target.name, "%")

    def is_met_by(self, value: float) -> bool:
        if math.isclose(value, self.bound, abs_tol=1e-12):
            return self.sign.endswith("=")
        return value > self.bound if self.sign.startswith(">") else value < self.bound

    def shown(self, value: float) -> str:
        """Write a value with as many digits as it takes to tell it from the bound."""
        scale, suffix = (100, "%") if self.unit == "%" else (1, "")
        digits = 1 if suffix else 3
        while digits < 8 and round(scale * value, digits) == round(scale * self.bound, digits):
            digits += 1
        return f"{scale * value:.{digits}f}".rstrip("0").rstrip(".") + suffix

    def __str__(self) -> str:
        return f"{self.target} {self.sign} {self.shown(self.bound)}"


def requirement_of(text: str, evaluation: Evaluation) -> Requirement:
    """Read a threshold. Raise `UserError` if it is mistyped, or if nothing could fail it."""
    found = _FORM.fullmatch(" ".join(text.replace("≥", ">=").replace("≤", "<=").split()))
    if not found:
        raise UserError(
            f'{quoted(text)} is not a threshold. Write one like "correct >= 90%" or "length < 80". '
            "In a shell it needs those quotes."
        )
    name, sign, number, percent = found.groups()
    requirement = Requirement(target_of(name, evaluation), sign, float(number) / (100 if percent else 1))
    is_share = requirement.unit == "%"
    if percent and not is_share:
        raise UserError(f"{requirement.target.name} is in {requirement.unit}. Write its bound without %.")
    if is_share and requirement.bound > 1:
        raise UserError(f"{requirement.target.name} is a share. Write its bound like 0.9 or 90%.")
    if requirement.is_met_by(0) and requirement.is_met_by(1 if is_share else math.inf):
        raise UserError(f"Every model meets {requirement}. Write a bound that one could fail.")
    return requirement


@dataclass(frozen=True)
class _Measured:
    value: float | None = None  # over the replies that are decided
    bounds: tuple[float, float] | None = None  # whichever way the others go; None if nothing was measured
    undecided: int = 0


def _measured(target: GateTarget, evaluation: Evaluation, checkpoint: EvaluatedCheckpoint) -> _Measured:
    if checkpoint not in evaluation.complete:
        return _Measured()
    for metric in evaluation.metrics:
        if metric.name == target.name:
            counts = Counts(evaluation)
            part, whole = counts.totals(metric, checkpoint, target.category)
            undecided = counts.undecided(metric, checkpoint, target.category)
            if not whole + undecided:
                return _Measured()
            bounds = part / (whole + undecided), (part + undecided) / (whole + undecided)
            return _Measured(counts.value(metric, checkpoint, target.category), bounds, undecided)
    for figure in labels.figures_of(evaluation):
        if figure.name == target.name:
            matrix = labels.matrix_of(evaluation, checkpoint, figure.score, target.category)
            return _Measured(figure.of(matrix), figure.bounds(matrix), len(matrix.undecided))
    return _Measured()


def check(requirement: Requirement, evaluation: Evaluation, checkpoint: EvaluatedCheckpoint) -> Json:
    """Hold a checkpoint to a threshold. `met` is None if that cannot be told, and `words` then say why."""
    target = requirement.target
    found = _measured(target, evaluation, checkpoint)
    met = None
    if found.bounds is None:
        words = unmeasured(target, evaluation)
    else:
        low, high = found.bounds
        words = f"It is {requirement.shown(low)}."
        if low < high:
            words = (
                f"It is between {requirement.shown(low)} and {requirement.shown(high)}, since the rules cannot "
                f"decide {found.undecided:,} of the replies."
            )
        if requirement.is_met_by(low) == requirement.is_met_by(high):
            met = requirement.is_met_by(low)
    return {
        "requirement": str(requirement),
        "model": checkpoint.entry.id,
        "metric": target.name,
        "category": target.category,
        "value": found.value,
        "met": met,
        "words": words,
    }
