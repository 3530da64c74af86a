"""Put items of the suite and the review's checks to a model, and keep its answers. Only this file runs models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from engines.errors import UserError
from stepscope.catalog.registry.schema import Entry
from stepscope.features.evaluate import EvaluatedCheckpoint, Evaluation, Result
from stepscope.features.repair.damage import Request
from stepscope.interface.terminal import stage_of
from stepscope.service.batch import Batch, Outcome
from stepscope.suites import Suite

OnProgress = Callable[[str, float, float], None]  # what is being done, and how much is, out of how much


@dataclass(eq=False)
class MeasuredModel:
    """A checkpoint, as it is or at a strength, and what it has answered so far."""

    entry: Entry
    results: dict[str, Result] = field(default_factory=dict)  # on the suite, by the item's key
    answers: dict[Request, Any] = field(default_factory=dict)  # to the checks
    error: str = ""
    trained: "MeasuredModel | None" = None  # the checkpoint that it is a strength of

    def refuse_error(self) -> None:
        if self.error:
            raise UserError(f"{self.entry.id}: {self.error}")


class Measurer:
    def __init__(
        self,
        batch: Batch,
        suite: Suite,
        graders: Sequence[str],
        entries: Sequence[Entry],
        on_progress: OnProgress,
    ) -> None:
        self._batch, self._on_progress = batch, on_progress
        self.evaluation = Evaluation(suite, entries, graded_by=graders)
        self._done = self._planned = 0  # calls of `measure`

    def expect(self, calls: int) -> None:
        """Say about how many more times `measure` will be called."""
        self._planned = self._done + calls

    def _show(self, entry: Entry, doing: str) -> None:
        self._on_progress(f"{entry.id}: {doing}", self._done, max(self._planned, self._done + 1))

    def measure(
        self,
        model: MeasuredModel,
        keys: Sequence[str],
        requests: Sequence[Request],
        max_tokens: int | None = None,
    ) -> None:
        """Add a model's results on these items and its answers to these requests, or else its `error`."""
        if keys and not model.error:
            self._score(model, keys, max_tokens)
        missing = [request for request in requests if request not in model.answers]
        if missing and not model.error:
            self._ask(model, missing)
        self._done += 1

    def _score(self, model: MeasuredModel, keys: Sequence[str], max_tokens: int | None) -> None:
        def show(scored: EvaluatedCheckpoint) -> None:
            self._show(model.entry, stage_of(scored.progress) if scored.progress else "answering the suite")

        some = self.evaluation.narrowed(keys, model.entry, max_tokens)
        some.run(self._batch, show)
        (scored,) = some.checkpoints
        model.error = scored.error or ""
        if not scored.error:
            model.results |= {key: scored.results[own] for key, own in zip(keys, some.keys, strict=True)}

    def _ask(self, model: MeasuredModel, requests: Sequence[Request]) -> None:
        def show(outcome: Outcome) -> None:
            self._show(
                model.entry, stage_of(outcome.progress) if outcome.progress else "answering the checks"
            )

        (outcome,) = self._batch.run([(model.entry, requests)], show, show)
        model.answers |= outcome.answers
        model.error = outcome.failure.message if outcome.failure else ""
