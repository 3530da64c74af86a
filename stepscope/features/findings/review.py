"""Make a review: ask in rounds for what the readers lack, until they lack nothing. No reader runs a model."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from engines.errors import UserError
from engines.events import Progress
from stepscope.catalog.registry.schema import Entry
from stepscope.catalog.training_settings import differences
from stepscope.features import evaluate
from stepscope.features.findings import history, weights
from stepscope.features.findings.conclusion import Conclusion, conclude
from stepscope.features.findings.finding import Comparison, Review, Row
from stepscope.features.findings.live import LiveReview
from stepscope.features.findings.questions import fact_questions
from stepscope.features.findings.series import OwnSuite, Request, ReviewedCheckpoint, Series
from stepscope.features.findings.subject import Subject, arrange, with_bases
from stepscope.features.findings.workload import FOLLOW_UP, SEARCH, SUITE_ITEM, Workload, cost_of
from stepscope.interface.activity import Activity
from stepscope.interface.terminal import plain
from stepscope.service import Service
from stepscope.service.abilities import Abilities
from stepscope.service.batch import Batch, Outcome, command_batch
from stepscope.service.privacy import without_paths
from stepscope.service.scratch import scratch_folder

MOST = 24  # checkpoints of one series that answer the usual questions, besides the one to keep
DELETED = "it is no longer on disk"

OnReview = Callable[[Review], None]
OnProgress = Callable[[Entry, Progress], None]
Wanted = Iterable[tuple[ReviewedCheckpoint, Request]]


def make_review(
    batch: Batch,
    subject: Subject,
    on_review: OnReview = lambda _: None,
    on_progress: OnProgress = lambda *_: None,
    workload: Workload | None = None,
) -> Review:
    """Review a subject. `on_review` gets the unfinished review whenever it has grown, and `workload` is kept up."""
    with scratch_folder() as scratch:
        return _Rounds(batch, subject, scratch, on_review, on_progress, workload or Workload()).run()


def review_now(service: Service, subject: Subject, ray: str | None = None) -> Review:
    """Review for an owner who waits, and show on stderr what it is doing, how long is left, and what it finds."""
    with Activity() as activity, command_batch(service, ray) as batch:
        live = LiveReview(activity, subject.train)
        return make_review(batch, subject, live.on_review, live.on_progress, live.workload)


def refuse_errors(review: Review) -> None:
    if review.errors:
        raise UserError(plain(" ".join(f"{model}: {error}" for model, error in review.errors.items())))


class _Rounds:
    def __init__(
        self,
        batch: Batch,
        subject: Subject,
        scratch: Path,
        on_review: OnReview,
        on_progress: OnProgress,
        workload: Workload,
    ) -> None:
        self._workload = workload
        self._batch, self._service, self._subject = batch, batch.service, subject
        self._on_review, self._on_progress = on_review, on_progress
        self._series, self._notes = arrange(self._service, subject, scratch)
        if subject.suite:
            self._notes += subject.suite.notes
        self._inspected: set[ReviewedCheckpoint] = set()

    def run(self) -> Review:
        self._publish()
        latest_first = self._series[::-1]  # the latest stage is what its owner came for
        spread = [checkpoint for series in latest_first for checkpoint in series.spread]
        self._workload.expected = self._expected_cost(spread)
        # A cluster answers for all checkpoints at once, so there a first round for two would only add a wait.
        if latest_first and not self._batch.cluster:
            self._ask_the_ends(latest_first[0])
        self._ask(self._usual_questions(spread))
        self._series = [with_bases(self._service, series) for series in self._series]
        if self._subject.suite:
            self._series = [self._score(series) for series in self._series]
        while True:
            conclusion = self._publish()
            wanted = [*conclusion.requests, *self._usual_questions(self._allowed(conclusion))]
            wanted = wanted or conclusion.last_requests
            if not wanted:
                return conclusion.review.model_copy(update={"finished": True})
            self._ask(wanted, conclusion.doing)

    def _ask_the_ends(self, series: Series) -> None:
        """Ask what tells most, soonest: the short facts at both ends of the run, and then the ends' other prompts."""
        if series.baseline is series.last:
            return
        facts = fact_questions(series.last.entry.kind)
        wanted = self._usual_questions([series.baseline, series.last])
        wanted = [(checkpoint, question) for checkpoint, question in wanted if question in facts]
        for checkpoint in (series.last, series.baseline):  # an adapter's check can only follow its base's
            if checkpoint.is_on_disk and not checkpoint.refusals:
                self._batch.answer_ahead(checkpoint.entry, facts, self._show)
        self._ask(wanted)
        self._publish()  # which a round does not, if it found all its answers stored
        self._ask(self._usual_questions([series.last, series.baseline]))

    def _expected_cost(self, spread: Sequence[ReviewedCheckpoint]) -> float:
        cost = sum(cost_of(checkpoint.usual_questions) for checkpoint in spread)
        for series in self._series:
            cost += FOLLOW_UP * cost_of(series.last.usual_questions) + SEARCH * series.effort
            if self._subject.suite:
                cost += SUITE_ITEM * len(self._subject.suite.items) * len(series.checkpoints)
        return cost

    def _publish(self) -> Conclusion:
        conclusion = conclude(self._series)
        conclusion.review.notes = list(dict.fromkeys([*self._notes, *conclusion.review.notes]))
        if conclusion.review.comparison:
            conclusion.review.comparison.settings = self._settings(conclusion.review.comparison)
        self._on_review(conclusion.review)
        return conclusion

    def _settings(self, comparison: Comparison) -> list[Row]:
        """List how the runs were set up differently."""
        entries = {one.entry.id: one.entry for series in self._series for one in series.checkpoints}
        found = differences(self._service.catalog, [entries[one.model] for one in comparison.runs])
        if not found or len(found.names) != len(comparison.runs):
            return []
        return [
            Row(name=name, values=[one or "not known" for one in values])
            for name, values in found.rows.items()
        ]

    def _allowed(self, conclusion: Conclusion) -> list[ReviewedCheckpoint]:
        review, allowed = conclusion.review, []
        kept = [
            review.best.model,
            *(one.model for one in (review.comparison.runs if review.comparison else ())),
        ]
        for series in self._series:
            own = [one for one in dict.fromkeys(conclusion.to_look_at) if one in series.checkpoints]
            allowed += [one for one in own if one.entry.id in kept]
            allowed += [one for one in own if not one.has_replies][: max(0, MOST - len(series.seen))]
        return allowed

    def _usual_questions(
        self, checkpoints: Iterable[ReviewedCheckpoint]
    ) -> list[tuple[ReviewedCheckpoint, Request]]:
        """List those that these checkpoints have yet to answer. One that is broken is not asked."""
        wanted = []
        for checkpoint in checkpoints:
            self._inspect(checkpoint)
            questions = checkpoint.usual_questions
            if not checkpoint.refusal(questions):
                wanted += [(checkpoint, one) for one in questions if one not in checkpoint.answers]
        return wanted

    def _inspect(self, checkpoint: ReviewedCheckpoint, *, adapters_only: bool = True) -> None:
        if not checkpoint.is_on_disk or (adapters_only and checkpoint in self._inspected):
            return
        self._inspected.add(checkpoint)
        checkpoint.weights = weights.inspect(self._service, checkpoint.entry, adapters_only=adapters_only)
        if checkpoint.weights.broken_tensors:
            checkpoint.refusals |= dict.fromkeys(checkpoint.usual_questions, "its weights are not numbers")

    def _ask(self, wanted: Wanted, doing: Mapping[Request, str] | None = None) -> None:
        """Run one round. Requests of different sorts go apart, so that one refusal spoils no others."""
        groups: dict[tuple[ReviewedCheckpoint, Abilities, type], list[Request]] = defaultdict(list)
        for checkpoint, request in dict.fromkeys(wanted):
            groups[checkpoint, request.needs, type(request)].append(request)
        on_disk = []
        for (checkpoint, *_), requests in groups.items():
            if checkpoint.is_on_disk:
                on_disk.append((checkpoint, requests))
            else:
                self._read_stored(checkpoint, requests)
        self._workload.begin_round(sum(cost_of(requests) for _, requests in on_disk))

        def show(outcome: Outcome) -> None:
            self._show(outcome, (doing or {}).get(outcome.requests[0], "answering"))

        def on_change(outcome: Outcome) -> None:
            is_all_stored = outcome.reused == len(outcome.answers)
            self._workload.answered(outcome.index, cost_of(outcome.answers), was_stored=is_all_stored)
            show(outcome)
            if outcome.finished:
                self._absorb(on_disk[outcome.index][0], outcome)
                if outcome.failure or not is_all_stored:  # what is stored comes too quickly to show each step
                    self._publish()

        if on_disk:
            self._batch.run([(one.entry, requests) for one, requests in on_disk], on_change, show)

    def _show(self, outcome: Outcome, doing: str = "answering") -> None:
        if outcome.progress:
            self._on_progress(outcome.entry, outcome.progress)
        elif not outcome.finished:
            working = Progress("loading", len(outcome.answers), len(outcome.requests), detail=doing)
            self._on_progress(outcome.entry, working)

    def _absorb(self, checkpoint: ReviewedCheckpoint, outcome: Outcome) -> None:
        checkpoint.answers |= outcome.answers
        if outcome.key and outcome.key != checkpoint.key:
            self._remember(checkpoint, outcome.key)
        if not outcome.failure:
            return
        if outcome.failure.is_deleted:
            checkpoint.is_on_disk = False
            self._read_stored(checkpoint, outcome.unanswered)
            return
        reason = without_paths(outcome.failure.message, checkpoint.entry).rstrip(".")
        checkpoint.refusals |= dict.fromkeys(outcome.unanswered, reason[:1].lower() + reason[1:])
        is_silent_server = checkpoint.entry.copy_of and not checkpoint.answers
        if is_silent_server or checkpoint.refusal(checkpoint.usual_questions):
            self._fail(checkpoint, outcome.failure.message)

    def _fail(self, checkpoint: ReviewedCheckpoint, message: str) -> None:
        """Note why a checkpoint could not be run, unless its weights are broken, which is a finding."""
        if not checkpoint.error and not checkpoint.weights.broken_tensors:
            self._inspect(checkpoint, adapters_only=False)
        if not checkpoint.weights.broken_tensors:
            checkpoint.error = checkpoint.error or message

    def _remember(self, checkpoint: ReviewedCheckpoint, key: str) -> None:
        checkpoint.key = key
        checkpoint.weights = replace(
            checkpoint.weights, digest=weights.known_digest(self._service, checkpoint.entry)
        )
        for stage in (stage for series in self._series for stage in series.stages):
            if checkpoint in stage.checkpoints:
                history.remember(checkpoint, stage.log)

    def _read_stored(self, checkpoint: ReviewedCheckpoint, requests: Sequence[Request]) -> None:
        keys = {
            series.baseline.entry.id: series.baseline.key for series in self._series if series.baseline.key
        }
        if checkpoint.key:
            checkpoint.answers |= self._batch.stored(checkpoint.entry, checkpoint.key, requests, keys)
        missing = [request for request in requests if request not in checkpoint.answers]
        checkpoint.refusals |= dict.fromkeys(missing, DELETED)

    def _score(self, series: Series) -> Series:
        """Put the owner's suite to every checkpoint, since any of them may be the one to keep."""
        suite = self._subject.suite
        assert suite
        for checkpoint in series.checkpoints:
            self._inspect(checkpoint)
        sound = [one for one in series.checkpoints if not one.error and not one.weights.broken_tensors]
        entries = [checkpoint.entry for checkpoint in sound]
        evaluation = evaluate.Evaluation(suite, entries, graded_by=self._subject.graders)
        evaluation.recall(self._batch, {one.entry.id: one.key for one in sound if not one.is_on_disk})

        self._workload.begin_round(SUITE_ITEM * len(evaluation.items) * len(sound))

        def on_change(scored: evaluate.EvaluatedCheckpoint) -> None:
            done = len(scored.results)
            self._workload.answered(scored.entry.id, SUITE_ITEM * done, was_stored=scored.reused == done)
            working = Progress("loading", done, len(evaluation.items), detail="answering the suite")
            self._on_progress(scored.entry, scored.progress or working)

        evaluation.run(self._batch, on_change)
        for checkpoint, scored in zip(sound, evaluation.checkpoints, strict=True):
            if scored.key and not checkpoint.key:
                self._remember(checkpoint, scored.key)
            if scored in evaluation.complete:
                checkpoint.results = scored.results
            if scored.is_deleted:
                checkpoint.is_on_disk = False
            elif scored.error:
                self._fail(checkpoint, scored.error)
        results = (result for scored in evaluation.checkpoints for result in scored.results.values())
        self._notes += [note for result in results for note in result.notes]
        own = OwnSuite(suite.name, evaluation.items, evaluation.metrics, evaluation.grading.label_sets)
        return replace(series, suite=own)
