"""A suite on some checkpoints: ask the batch layer for every item, and grade the results as they come."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from engines.events import Progress
from stepscope.catalog.errors import quoted
from stepscope.catalog.registry.schema import Entry
from stepscope.features.evaluate.grades import Functions, Grading
from stepscope.features.evaluate.item_request import ItemOptions, ItemRequest, item_key
from stepscope.features.evaluate.metrics import Metric
from stepscope.features.evaluate.result import Result
from stepscope.service.batch import Batch, Outcome
from stepscope.suites.items import Suite

USUAL = ItemOptions()


@dataclass(eq=False)
class EvaluatedCheckpoint:
    entry: Entry
    key: str | None = None  # under which its results are stored
    results: dict[str, Result] = field(default_factory=dict)  # by item key
    reused: int = 0  # results that an earlier run left
    progress: Progress | None = None  # while the model is on its way
    finished: bool = False
    error: str | None = None
    is_deleted: bool = False  # that is its error


class Evaluation:
    def __init__(
        self,
        suite: Suite,
        entries: Sequence[Entry],
        options: ItemOptions = USUAL,
        *,
        graded_by: Sequence[str] = (),
        functions: Functions | None = None,
    ) -> None:
        """`graded_by` are the owner's graders as the registry spells them, and `functions` are more, by name."""
        self.suite = suite
        self.options = options
        self.keys = [item_key(item, options.max_tokens) for item in suite.items]
        self.items = dict(zip(self.keys, suite.items, strict=True))  # an item given twice is measured once
        self.numbers: dict[str, int] = {}  # by key: where the item first stands in the suite, from 1
        self._keys_in: dict[str, dict[str, None]] = {}
        for number, (key, item) in enumerate(zip(self.keys, suite.items, strict=True), start=1):
            self.numbers.setdefault(key, number)
            for category in ("", item.category):
                self._keys_in.setdefault(category, {})[key] = None
        self.grading = Grading(suite, entries, graded_by, functions)
        self.checkpoints = [EvaluatedCheckpoint(entry) for entry in entries]
        self._requests = {key: ItemRequest(item, options) for key, item in self.items.items()}
        self._key_of: dict[object, str] = {request: key for key, request in self._requests.items()}

    @property
    def metrics(self) -> tuple[Metric, ...]:
        """List what is measured. A grader with several scores shows their names only once it has graded."""
        return self.grading.metrics

    @property
    def complete(self) -> list[EvaluatedCheckpoint]:
        return [one for one in self.checkpoints if not one.error and len(one.results) == len(self.items)]

    def keys_in(self, category: str) -> list[str]:
        """List the keys of a category's items, or for "" of all."""
        return list(self._keys_in.get(category, ()))

    def narrowed(self, keys: Sequence[str], entry: Entry, max_tokens: int | None = None) -> "Evaluation":
        """Make an evaluation of some of the items on one checkpoint. They are graded as the whole suite's are."""
        suite = Suite(self.suite.name, tuple(self.items[key] for key in keys))
        some = Evaluation(suite, [entry], replace(self.options, max_tokens=max_tokens))
        some.grading = self.grading  # the other items' answers decide how a reply is read
        return some

    def run(self, batch: Batch, on_change: Callable[[EvaluatedCheckpoint], None] = lambda _: None) -> None:
        """Measure every checkpoint that is not finished, in one round. One that fails keeps its error.

        While a checkpoint has `progress`, and when that ends, `on_change` may be called from any thread.
        """
        waiting = [checkpoint for checkpoint in self.checkpoints if not checkpoint.finished]
        for checkpoint in waiting:
            checkpoint.results = {}  # what a stopped run had comes back from the store

        def on_answers(outcome: Outcome) -> None:
            self._absorb(batch, waiting[outcome.index], outcome)
            on_change(waiting[outcome.index])

        def on_progress(outcome: Outcome) -> None:
            waiting[outcome.index].progress = outcome.progress
            on_change(waiting[outcome.index])

        requests = list(self._requests.values())
        batch.run([(checkpoint.entry, requests) for checkpoint in waiting], on_answers, on_progress)

    def recall(self, batch: Batch, keys: Mapping[str, str], *, runs_graders: bool = True) -> None:
        """Finish the checkpoints that `keys` names, by id, with what is stored. Their files need not exist.

        Those that lack any item are not `complete`. Without `runs_graders`, grades are as they were last given.
        """
        for checkpoint in self.checkpoints:
            key = keys.get(checkpoint.entry.id)
            if key is None:
                continue
            stored = batch.stored(checkpoint.entry, key, self._requests.values())
            results = {name: stored[one] for name, one in self._requests.items() if one in stored}
            if runs_graders:
                results = self._by_graders(results)
            checkpoint.results = self._by_rules(checkpoint.entry, results)
            checkpoint.key, checkpoint.reused, checkpoint.finished = key, len(results), True

    def _absorb(self, batch: Batch, checkpoint: EvaluatedCheckpoint, outcome: Outcome) -> None:
        checkpoint.key, checkpoint.reused, checkpoint.progress = outcome.key, outcome.reused, outcome.progress
        if outcome.failure:
            checkpoint.error = outcome.failure.message + self._where_it_stopped(outcome)
            checkpoint.is_deleted = outcome.failure.is_deleted
        else:
            self._grade_new_answers(batch, checkpoint, outcome)
        checkpoint.finished = outcome.finished

    def _grade_new_answers(self, batch: Batch, checkpoint: EvaluatedCheckpoint, outcome: Outcome) -> None:
        """Grade them. They are stored already, so a grader that fails costs its checkpoint no measurement."""
        ungraded = islice(outcome.answers.items(), len(checkpoint.results), None)
        new = {self._key_of[request]: result for request, result in ungraded}
        graded = self._by_graders(new)
        if outcome.key and graded != new:  # a report runs no grader, and shows the grades that they last gave
            batch.amend(checkpoint.entry, outcome.key, {self._requests[name]: graded[name] for name in new})
        checkpoint.results.update(self._by_rules(checkpoint.entry, graded))

    def _where_it_stopped(self, outcome: Outcome) -> str:
        has_measured = len(outcome.answers) > outcome.reused
        if not has_measured or not outcome.failure or outcome.failure.is_deleted:
            return ""
        for request in self._requests.values():
            if request not in outcome.answers:
                return f" (It had reached {quoted(request.item.prompt)}.)"
        return ""

    def _by_rules(self, entry: Entry, results: Mapping[str, Result]) -> dict[str, Result]:
        return {key: self.grading.by_rules(self.items[key], result, entry) for key, result in results.items()}

    def _by_graders(self, results: Mapping[str, Result]) -> dict[str, Result]:
        return {key: self.grading.by_graders(self.items[key], result) for key, result in results.items()}
