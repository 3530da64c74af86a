"""The Evaluate tab: many checkpoints sit the same test. A visitor's suite and its results stay in memory."""

import copy
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import gradio as gr
from markupsafe import escape

from engines.errors import UserError
from stepscope import suites
from stepscope.catalog.registry.schema import Entry, TrainingRun
from stepscope.components import controls
from stepscope.components.files import Upload, deleting, name_of
from stepscope.components.glossary import term
from stepscope.components.sync import Drawn, Job, Link, Panel, State, View, Visit
from stepscope.features.evaluate import run_suite
from stepscope.features.evaluate.evaluation import EvaluatedCheckpoint, Evaluation
from stepscope.features.evaluate.item_request import ItemOptions
from stepscope.features.evaluate.results import EvaluationView, Results, show
from stepscope.service.batch import AnswerStore, Batch, MemoryStore
from stepscope.service.requests import MAX_MODELS
from stepscope.service.visitors import Quota
from stepscope.suites.items import VISITOR, Suite, parse_suite

SUGGESTED = 8  # checkpoints of a long run
MAX_SUITES = 4  # of a visitor's own
SUITE_BYTES, RESULT_BYTES, FIELD_BYTES = 4 * VISITOR.size, 2000, 250  # in memory, roughly

log = logging.getLogger(__name__)

_running = Quota(
    each=1,
    at_address=3,
    total=4,
    yours="You already have a test running. Stop it, or wait until it ends.",
    theirs="Other visitors' tests are running. Try again in a moment.",
)


def _shipped() -> Iterator[tuple[str, Suite]]:
    for name, path in suites.shipped().items():
        try:
            yield name, suites.read_suite(path)
        except UserError as error:
            log.warning("%s", error)


def _suggest(run: TrainingRun) -> list[Entry]:
    """Spread a few checkpoints over the run. A chat model reads a question differently, so kinds are not mixed."""
    alike = [entry for entry in run.checkpoints if entry.kind == run.checkpoints[0].kind]
    entries = alike if len(alike) > 1 else list(run.checkpoints)
    places = (round(at * (len(entries) - 1) / (SUGGESTED - 1)) for at in range(SUGGESTED))
    return [entries[at] for at in dict.fromkeys(places)]


def _expected(suite: Suite) -> set[str]:
    """Name the metrics that its items ask for."""
    written = [item for item in suite.items if item.is_written]
    wanted = {
        "bits_per_byte": True,
        "repetition": written,
        **dict.fromkeys(("correct", "exact_match"), any(item.expected for item in written)),
        "choice_accuracy": any(item.choices for item in suite.items),
        "preference_accuracy": any(item.rejected for item in suite.items),
    }
    return {name for name, is_wanted in wanted.items() if is_wanted}


def _weight(evaluation: Evaluation) -> int:
    parts = [metric for metric in evaluation.metrics if metric.group]
    return len(evaluation.items) * len(evaluation.checkpoints) * (RESULT_BYTES + FIELD_BYTES * len(parts))


def _ready(suite: Suite) -> str:
    return " ".join([f"{suite.name} is ready. Press Run the test.", *suite.notes])


class EvaluateState(State):
    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.uploads: dict[str, tuple[Suite, MemoryStore]] = {}
        self.outcomes: dict[str, EvaluationView] = {}  # each suite's last
        self.just_added = ""  # the key of an upload that has yet to be run

    def copy(self, visit: Visit) -> Self:
        """Copy the tests that have ended. One that is running stays with the original."""
        copied = super().copy(visit)
        copied.outcomes = {
            key: copy.copy(outcome) for key, outcome in self.outcomes.items() if outcome.ending
        }
        return copied

    @property
    def weight(self) -> int:
        results = sum(_weight(one.evaluation) for one in list(self.outcomes.values()))
        return SUITE_BYTES * len(self.uploads) + results


class Evaluate(Panel[EvaluateState]):
    name, label, State = "evaluate", "Evaluate", EvaluateState
    purpose = "Score checkpoints on a set of questions"

    def build(self) -> None:
        self._shipped, self._store = dict(_shipped()), AnswerStore()
        words = (
            "One good reply may be luck. Here each {} sits the same test, "
            "and a change counts only if luck cannot explain it."
        )
        controls.intro("Did it really get better?", words, term("checkpoint", "checkpoint"))
        with gr.Column(elem_classes=["composer", "setup", "card", "drop-zone"], min_width=0):
            with gr.Row(elem_classes=["scope", "questions"]):
                self.suite = self.field("suite", controls.chooser("Questions", elem_classes="runs"))
                self.about = self.output(View(elem_classes="aside count"))
                with controls.fold("See some"):
                    self.samples = self.output(View())
                upload = Upload("Use your own file", file_count="multiple", elem_classes="link")
            with gr.Row(elem_classes=["scope", "sitters"]):
                self.picker = controls.Picker(self, "Sat by", _suggest)
            self.go = controls.Go(self, "Run the test", self.run)
            with gr.Row(elem_classes=["scope", "foot"]):
                self.examples = controls.Examples(self, self.go, self._examples)
                self.progress = self.live(View(elem_classes="running"))
        self.status()
        self.results = Results(self, self._current)
        self.on_click(self.progress, back=self.go_back)
        self.on_files(upload, self.add_suites)

    def begin(self, state: EvaluateState, link: Link) -> None:
        state.form |= {"suite": next(iter(self._owners()), ""), "category": ""}

    def reconcile(self, state: EvaluateState) -> None:
        self.picker.reconcile(state)

    def _examples(self, state: EvaluateState) -> dict[str, dict[str, Any]]:
        run = self.picker.usual()
        form = {"run": run.id, "suggested": (None, None)}
        owners = self._owners()
        if not owners:
            return {}
        key, (suite, _) = next(iter(owners.items()))
        return {f"{self._title(key, suite)} on {run.label}": form | {"suite": key}}

    def _title(self, key: str, suite: Suite) -> str:
        return "The starter test" if key == suites.DEFAULT_SUITE else suite.name

    def _owners(self) -> dict[str, tuple[Suite, tuple[str, ...]]]:
        """Give the runs' own suites and then the shipped ones, each with its graders. No key tells of a path."""
        own = run_suite.readable(self.service.entries).values()
        found = {f"run/{entry.run}/{suite.name}": (suite, entry.graders) for suite, entry in own}
        return found | {name: (suite, ()) for name, suite in self._shipped.items()}

    def _suites(self, state: EvaluateState) -> dict[str, Suite]:
        owners = {key: suite for key, (suite, _) in self._owners().items()}
        return owners | {key: suite for key, (suite, _) in state.uploads.items()}

    def _current(self, state: EvaluateState) -> EvaluationView | None:
        """Give the outcome for the suite and the checkpoints in the form. Results never stand under other inputs."""
        outcome = state.outcomes.get(state.form["suite"])
        if outcome and {one["model"] for one in outcome.described} == set(state.form["models"]):
            return outcome
        return None

    def go_back(self, state: EvaluateState, _: Any) -> None:
        self.picker.choose(state, [one["model"] for one in state.outcomes[state.form["suite"]].described])

    def add_suites(self, state: EvaluateState, paths: list[Path]) -> None:
        """Add each file that can be used, and say what is wrong with each of the others."""
        refusals = []
        with deleting(paths):
            for path in paths:
                try:
                    self._add_suite(state, path)
                except UserError as error:
                    refusals.append(str(error))
        state.notice = escape(" ".join(refusals))

    def _add_suite(self, state: EvaluateState, path: Path) -> None:
        name = name_of(path)
        with path.open("rb") as file:
            suite = parse_suite(file.read(VISITOR.size + 1), name, VISITOR)
        key = f"yours/{name}"
        if key not in state.uploads and len(state.uploads) >= MAX_SUITES:
            raise UserError(
                f"{name} was not added: this page holds {MAX_SUITES} files of your own. "
                "Open it in a new browser tab to add more."
            )
        state.visit.reserve(SUITE_BYTES)
        if key not in state.uploads or state.uploads[key][0] != suite:
            state.uploads[key] = suite, MemoryStore()
            state.outcomes.pop(key, None)
        if state.is_busy:
            state.remark = (
                f"{name} came after this test had begun. Choose it under Questions once that has ended."
            )
            return
        state.form["suite"] = state.just_added = key
        state.say(_ready(suite))

    def run(self, state: EvaluateState) -> None:
        self.picker.reconcile(state)
        key, entries = state.form["suite"], self.picker.entries(state)
        if key not in self._suites(state):
            raise UserError("Add a file of questions first.")
        if not 1 <= len(entries) <= MAX_MODELS:
            raise UserError(f"Choose between 1 and {MAX_MODELS} checkpoints. You have {len(entries)}.")
        suite, graded_by = self._owners().get(key) or (state.uploads[key][0], ())
        store = state.uploads[key][1] if key in state.uploads else self._store
        entries = [self.service.entry(entry.id) for entry in entries]
        options = ItemOptions(by_owner=key not in state.uploads)
        evaluation = Evaluation(suite, entries, options, graded_by=graded_by)
        state.visit.reserve(_weight(evaluation))
        outcome = EvaluationView(evaluation, self._title(key, suite))

        def on_change(checkpoint: EvaluatedCheckpoint) -> None:
            outcome.hear(checkpoint)
            if checkpoint.finished:
                outcome.update(checkpoint)
                failed = (
                    f"{one.entry.label} could not finish: {one.error}"
                    for one in evaluation.checkpoints
                    if one.error
                )
                state.notice = " ".join(failed)
                state.touch()

        def work(job: Job) -> None:
            ending = "Stopped. Run it again to carry on from here."
            with _running.holding(job.visitor):
                with state.lock:
                    state.outcomes[key] = outcome
                    state.touch()
                try:
                    batch = Batch(self.service, store, visitor=job.visitor, cancel=job.stopped)
                    evaluation.run(batch, on_change)
                    done = len(evaluation.complete)
                    ending = f"Finished: {done} of {len(entries)} checkpoints sat the test."
                finally:
                    outcome.ending = ending
                    state.say(ending)

        self.picker.choose(state, [entry.id for entry in entries])
        state.just_added = ""
        state.say("The test has started.")
        state.start(work)

    def dependencies(self, state: EvaluateState) -> object:
        return self.picker.downloads.found

    def draw(self, state: EvaluateState) -> Drawn:
        offered = self._suites(state)
        choices = [(self._title(key, suite), key) for key, suite in offered.items()]
        suite = offered.get(state.form["suite"], Suite("", ()))
        waiting = "Waiting for the first checkpoint…" if state.is_busy else "Run the test to see this."
        return {
            **self.go.draw(state),
            **self.examples.draw(state),
            **self.picker.draw(state),
            **self.results.draw(state, waiting, _expected(suite)),
            self.suite: gr.update(choices=choices, interactive=not state.is_busy),
            self.about: show.about(suite),
            self.samples: show.samples(suite.samples[:6], VISITOR),
        }

    def draw_live(self, state: EvaluateState) -> Drawn:
        key = state.form["suite"]
        for outcome in state.outcomes.values():
            if not outcome.ending:
                items = len(outcome.evaluation.items)
                return {self.progress: show.progress(outcome.at_work, items, outcome.share_done)}
        current = self._current(state)
        if key == state.just_added and key in state.uploads:
            words = _ready(state.uploads[key][0])
        else:
            words = current.ending if current else ""
        is_outdated = not current and key in state.outcomes and not state.is_busy
        return {self.progress: show.ending(words, is_outdated)}


TAB = Evaluate
