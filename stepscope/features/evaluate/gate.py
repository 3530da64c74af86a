"""Decide whether an evaluation passes a gate. It passes only if it looked at the suite, and found no regression."""

from collections.abc import Sequence

import numpy as np

from engines.errors import UserError
from stepscope.features.evaluate import bootstrap, summary
from stepscope.features.evaluate.evaluation import Checkpoint, Evaluation
from stepscope.features.evaluate.metrics import BITS, LONG_BITS, Metric
from stepscope.features.evaluate.summary import Json
from stepscope.service.abilities import abilities_of


class Gate:
    def __init__(self, evaluation: Evaluation, report: Json, named: Sequence[str]) -> None:
        """Set up a gate.

        `report` is the evaluation's summary. `named` are the metrics to go by; none means the usual ones.
        """
        self._evaluation = evaluation
        self._confidence: float = report["confidence"]
        self._named = list(named)
        self._metrics = [metric for metric in evaluation.metrics if self._counts(metric)]
        self._checkpoints = {checkpoint.entry.id: checkpoint for checkpoint in evaluation.complete}
        self._comparisons: list[Json] = list(report["comparisons"])
        self._add_first_against_last()

    def _counts(self, metric: Metric) -> bool:
        if not self._named:
            return metric.decides
        return metric.name in self._named or (metric.name == LONG_BITS and BITS in self._named)

    def _add_first_against_last(self) -> None:
        """Compare the two ends as well. A fall that comes by degrees is clear in no single step."""
        complete = self._evaluation.complete
        if len(complete) < 3:
            return
        first, last = complete[0], complete[-1]
        compared = {(one["baseline"], one["model"]) for one in self._comparisons}
        if (first.entry.id, last.entry.id) not in compared:
            self._comparisons.append(summary.compare(self._evaluation, first, last, self._confidence, 0))

    @property
    def regressions(self) -> list[str]:
        names = {metric.name for metric in self._metrics}
        return [
            f"{comparison['model']} is clearly worse than {comparison['baseline']} in {name.replace('_', ' ')}"
            for comparison in self._comparisons
            for name, change in comparison["changes"].items()
            if name in names and change["verdict"] == "worse"
        ]

    def refuse_unexamined(self) -> None:
        """Raise `UserError` if no regression was found, but there may be one where the gate could not look."""
        if self.regressions:
            return
        for comparison in self._comparisons:
            before = self._checkpoints[comparison["baseline"]]
            after = self._checkpoints[comparison["model"]]
            reason = (
                self._unmeasured(before, after)
                or self._hidden_by_undecided(before, after)
                or self._too_few(comparison["changes"])
            )
            if reason:
                raise UserError(f"The gate cannot judge {after.entry.id} against {before.entry.id}: {reason}")

    def _deciding(self) -> list[Metric]:
        """List the metrics that can clear a checkpoint.

        A model can get every answer wrong and never repeat itself, so repetition alone clears nothing.
        """
        return [metric for metric in self._metrics if self._named or metric.name != "repetition"]

    def _unmeasured(self, before: Checkpoint, after: Checkpoint) -> str | None:
        def is_measured(metric: Metric, key: str) -> bool:
            results = (before.results[key], after.results[key])
            return all(metric.of(result) is not None or metric.is_undecided(result) for result in results)

        keys = list(self._evaluation.items)
        why = ""
        if not (abilities_of(before.entry).scores and abilities_of(after.entry).scores):
            why = " A model on another server sends only text, so only its replies can be judged."
        for metric in self._metrics:
            if metric.name in self._named and not any(is_measured(metric, key) for key in keys):
                return f"{metric.name} was measured on none of the items.{why} Name another metric."
        if self._named:
            return None
        metrics = self._deciding()
        missed = [key for key in keys if not any(is_measured(metric, key) for metric in metrics)]
        if not missed:
            return None
        return (
            f"{len(missed):,} of the {len(keys):,} items were not measured.{why} "
            "Take those out of the suite, or choose what to judge with --gate."
        )

    def _hidden_by_undecided(self, before: Checkpoint, after: Checkpoint) -> str | None:
        """Suppose that the undecided replies went against `after`, and see whether that would be a regression."""
        names = {metric.name for metric in self._metrics}
        if "correct" not in names:
            return None
        decided: list[tuple[bool, bool]] = []  # whether an item was right before, and after
        doubtful: list[tuple[bool, bool]] = []
        for key, old in before.results.items():
            new = after.results[key]
            if old.graded_as is None:
                continue
            was_right, is_right = bool(old.found), bool(new.found)
            if not (old.is_undecided or new.is_undecided):
                decided.append((was_right, is_right))
                continue
            # A long answer that the rules could never read is still judged, by its bits.
            has_bits = BITS in names and not old.is_short and None not in (old.bits, new.bits)
            is_same_reply = bool(old.reply) and old.reply == new.reply
            if old.is_undecided and not (is_right or has_bits or is_same_reply):
                was_right = True
            doubtful.append((was_right, is_right))
        if not doubtful or not (self._is_clear_loss(decided) or self._is_clear_loss(decided + doubtful)):
            return None
        return (
            f"the rules cannot tell whether the replies to {len(doubtful):,} of the items are right, and those "
            "could hide a regression. Read them with --csv, or grade them with --grader and name it in --gate."
        )

    def _is_clear_loss(self, pairs: Sequence[tuple[bool, bool]]) -> bool:
        if not pairs:
            return False
        hits = np.array(pairs)
        change = bootstrap.share_change(hits[:, 0], hits[:, 1], self._confidence)
        return change.high is not None and change.high < 0

    def _too_few(self, changes: Json) -> str | None:
        """Give the reason why the gate could not have failed, if there is one.

        A check that could not have failed must not pass.
        """
        metrics = self._deciding()
        able = {metric.name for metric in metrics if self._could_fail(metric, changes.get(metric.name))}
        if LONG_BITS in able:
            able.add(BITS)
        lacking = [name for name in self._named if name not in able]
        if able and not lacking:
            return None
        names = lacking or [metric.name for metric in metrics if metric.name in changes]
        reason = (
            f"too few items count in {' or '.join(names) or 'any metric'} for any loss to be clear. Add some."
        )
        if BITS in names:
            reason += f" A chat model's short answers do not count in {BITS}."
        if any(metric.better is None for metric in metrics if metric.name in lacking):
            reason = "length is neither better nor worse. Name another metric."
        return reason

    def _could_fail(self, metric: Metric, change: Json | None) -> bool:
        if change is None or change["low"] is None or metric.better is None:
            return False
        return not metric.is_share or self._is_clear_loss([(True, False)] * change["items"])
