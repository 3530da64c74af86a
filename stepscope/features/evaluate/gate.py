"""Decide whether an evaluation passes a gate. It passes only if it looked at the suite, and found nothing wrong."""

from collections.abc import Sequence
from dataclasses import dataclass

from engines.errors import UserError
from stepscope.features.evaluate.evaluation import EvaluatedCheckpoint, Evaluation
from stepscope.features.evaluate.metrics import BITS, LONG_BITS, Metric
from stepscope.features.evaluate.result import Result
from stepscope.features.evaluate.significance import sign_p
from stepscope.features.evaluate.summary import Json, all_comparisons
from stepscope.features.evaluate.targets import GateTarget, unmeasured
from stepscope.service.abilities import abilities_of


def watched(named: Sequence[GateTarget]) -> list[GateTarget]:
    """List the figures that a gate goes by when it names these. Surprise is judged on long answers too."""
    return [*named, *(GateTarget(LONG_BITS, one.category) for one in named if one.name == BITS)]


def _change(comparison: Json, target: GateTarget) -> Json | None:
    changes = comparison["categories"][target.category] if target.category else comparison["changes"]
    found: Json | None = changes.get(target.name)
    return found


def _said(metric: Metric, result: Result) -> str | None:
    return result.scores[metric.name].given if metric.part else result.said


@dataclass(frozen=True)
class _Pair:
    before: EvaluatedCheckpoint
    after: EvaluatedCheckpoint
    comparison: Json

    def has(self, metric: Metric, key: str) -> bool:
        results = (self.before.results[key], self.after.results[key])
        return all(metric.of(result) is not None or metric.is_undecided(result) for result in results)


class Gate:
    def __init__(self, evaluation: Evaluation, report: Json, named: Sequence[GateTarget] | None) -> None:
        """Set up a gate on the evaluation's summary, `report`, which has its thresholds checked already.

        `named` are the figures whose clear falls fail it. An empty list is the usual ones, and with None no fall does.
        """
        self._evaluation = evaluation
        self._report = report
        self._named = list(named or ())
        self.goes_by_falls = named is not None
        metrics = {metric.name: metric for metric in evaluation.metrics}
        targets = watched(self._named) or [GateTarget(name) for name, one in metrics.items() if one.decides]
        self._metrics = {target: metrics[target.name] for target in targets if target.name in metrics}

    @property
    def is_set(self) -> bool:
        return self.goes_by_falls or bool(self._report["requirements"])

    def _worse_by(self, key: str, how: str) -> list[str]:
        found = []
        for comparison in all_comparisons(self._report):
            for target, metric in self._metrics.items():
                change = _change(comparison, target)
                if change and change[key] == "worse":
                    what = metric.words + (f", in {target.category}" if target.category else "")
                    found.append(
                        f"{comparison['model']} is {how} worse than {comparison['baseline']} in {what}"
                    )
        return found

    @property
    def regressions(self) -> list[str]:
        return self._worse_by("verdict", "clearly")

    @property
    def doubts(self) -> list[str]:
        """Give a sentence for each fall that does not fail the gate only because so many figures were tested."""
        falls = self._worse_by("leans", "perhaps") if self.goes_by_falls else []
        return [f"{one}, but that could be luck. More items would tell." for one in falls]

    @property
    def unmet(self) -> list[str]:
        return [
            f"{one['model']} does not meet {one['requirement']}. {one['words']}"
            for one in self._report["requirements"]
            if one["met"] is False
        ]

    @property
    def failures(self) -> list[str]:
        """Give a sentence for each thing that fails the gate."""
        regressions = self.regressions if self.goes_by_falls else []
        return [*(f"{one}." for one in regressions), *self.unmet]

    @property
    def unexamined(self) -> str | None:
        """Give the reason why the gate cannot pass although nothing fails it, if there is one."""
        if self.failures:
            return None
        for checkpoint in self._evaluation.checkpoints:
            if checkpoint not in self._evaluation.complete:
                return f"{checkpoint.entry.id} could not be measured."
        for one in self._report["requirements"]:
            if one["met"] is None:
                return (
                    f"The gate cannot tell whether {one['model']} meets {one['requirement']}: {one['words']}"
                )
        checkpoints = {checkpoint.entry.id: checkpoint for checkpoint in self._evaluation.complete}
        for comparison in all_comparisons(self._report) if self.goes_by_falls else ():
            pair = _Pair(checkpoints[comparison["baseline"]], checkpoints[comparison["model"]], comparison)
            reason = self._unmeasured(pair) or self._hidden_by_undecided(pair) or self._too_few(comparison)
            if reason:
                return (
                    f"The gate cannot judge {comparison['model']} against {comparison['baseline']}: {reason}"
                )
        return None

    def refuse_unexamined(self) -> None:
        """Raise `UserError` if nothing was found, but there may be something where the gate could not look."""
        reason = self.unexamined if self.is_set else None
        if reason:
            raise UserError(reason)

    def _deciding(self) -> dict[GateTarget, Metric]:
        """List the metrics that can clear a checkpoint.

        A model can get every answer wrong and never repeat itself, so repetition alone clears nothing.
        """
        return {
            target: one for target, one in self._metrics.items() if self._named or one.name != "repetition"
        }

    def _unmeasured(self, pair: _Pair) -> str | None:
        why = ""
        if not (abilities_of(pair.before.entry).scores and abilities_of(pair.after.entry).scores):
            why = " A model on another server sends only text, so only its replies can be judged."
        for target in self._named:
            metric, keys = self._metrics.get(target), self._evaluation.keys_in(target.category)
            if not metric or not any(pair.has(metric, key) for key in keys):
                return f"{unmeasured(target, self._evaluation)}{why} Name another metric."
        if self._named:
            return None
        keys, metrics = self._evaluation.keys_in(""), self._deciding().values()
        missed = [key for key in keys if not any(pair.has(metric, key) for metric in metrics)]
        if not missed:
            return None
        return (
            f"{len(missed):,} of the {len(keys):,} items were not measured.{why} "
            "Take those out of the suite, or choose what to judge with --gate."
        )

    def _hidden_by_undecided(self, pair: _Pair) -> str | None:
        """Suppose that the undecided replies went against the later one, and see whether that is a regression."""
        for target, metric in self._metrics.items():
            decided, doubtful = self._hits(pair, target, metric)
            change = _change(pair.comparison, target)
            level = change["level"] if change else 1 - self._report["confidence"]
            if doubtful and (_is_clear_loss(decided, level) or _is_clear_loss(decided + doubtful, level)):
                where = f" in {metric.words}" if metric.part else ""
                return (
                    f"the rules cannot tell whether the replies to {len(doubtful):,} of the items are right{where}, "
                    "and those could hide a regression. Read them with --csv, or grade them with --grader and "
                    "name it in --gate."
                )
        return None

    def _hits(self, pair: _Pair, target: GateTarget, metric: Metric) -> tuple[list[int], list[int]]:
        """Mark each item 1 if it was won and -1 if it was lost: the decided ones, and at worst the others."""
        decided, doubtful = [], []
        for key in self._evaluation.keys_in(target.category):
            if not pair.has(metric, key):
                continue
            old, new = pair.before.results[key], pair.after.results[key]
            was, now = int(metric.of(old) == 1), int(metric.of(new) == 1)
            if not (metric.is_undecided(old) or metric.is_undecided(new)):
                decided.append(now - was)
                continue
            # A long answer that the rules could never read is still judged, by its bits.
            watches_bits = GateTarget(BITS, target.category) in self._metrics
            has_bits = watches_bits and not old.is_short and None not in (old.bits, new.bits)
            is_same_reply = bool(_said(metric, old)) and _said(metric, old) == _said(metric, new)
            if metric.is_undecided(old) and not (now or has_bits or is_same_reply):
                was = 1
            doubtful.append(now - was)
        return decided, doubtful

    def _too_few(self, comparison: Json) -> str | None:
        """Give the reason why the gate could not have failed, if there is one.

        A check that could not have failed must not pass.
        """
        metrics = self._deciding()
        able = {target for target, one in metrics.items() if _could_fail(one, _change(comparison, target))}
        able |= {GateTarget(BITS, target.category) for target in able if target.name == LONG_BITS}
        lacking = [target for target in self._named if target not in able]
        if able and not lacking:
            return None
        if any(metrics[target].better is None for target in lacking):
            return "length is neither better nor worse. Name another metric, or give it a threshold with --require."
        targets = lacking or [target for target in metrics if _change(comparison, target)]
        names = " or ".join(map(str, targets)) or "any metric"
        reason = f"too few items count in {names} for any loss to be clear. Add some."
        if any(target.name == BITS for target in targets):
            reason += f" A chat model's short answers do not count in {BITS}."
        return reason


def _is_clear_loss(marks: Sequence[int], level: float) -> bool:
    won, lost = marks.count(1), marks.count(-1)
    return lost > won and sign_p(lost, won) <= level


def _could_fail(metric: Metric, change: Json | None) -> bool:
    if change is None or change["low"] is None or metric.better is None:
        return False
    return metric.is_continuous or sign_p(change["items"], 0) <= change["level"]
