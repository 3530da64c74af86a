"""The part of the Findings tab in which a visitor types a topic, and has one run searched on it."""

from collections.abc import Callable
from typing import Any

import gradio as gr

from engines.events import Progress
from stepscope.catalog.registry.schema import Entry, TrainingRun
from stepscope.components import available, controls
from stepscope.components.markup import macros
from stepscope.components.sync import Drawn, Job, Panel, State, View, Visit
from stepscope.features.findings import cards
from stepscope.features.findings.finding import Review
from stepscope.features.findings.search.topic import MOST_CHARACTERS, TopicResult, checked_topic, search_topic
from stepscope.service import Service

show = macros("findings/page.html")

KEPT = 12  # of a visitor's searches


class TopicState(State):
    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.done: list[tuple[str, TopicResult]] = []  # each with its run's id, the latest first


class TopicBox(Panel[TopicState]):
    """What a visitor searches for, and what that finds, is theirs alone. It never joins the run's review."""

    name, State = "topic", TopicState

    def __init__(self, service: Service, run_of: Callable[[Visit], TrainingRun]) -> None:
        self._run_of = run_of
        super().__init__(service)

    def build(self) -> None:
        self._downloads = available.Downloads(self.service)
        with gr.Row(elem_classes="entry"):
            box = controls.prompt_box(
                value="",
                label="Topic to search",
                placeholder="Type a topic, such as cooking",
                max_lines=1,
                max_length=MOST_CHARACTERS,
            )
            self._go = controls.Go(self, "Search", self._search, self.field("topic", box))
        self.status()
        self._results = self.output(View())
        self.on_click(self._results, proof=self._open_proof)

    def _search(self, state: TopicState) -> None:
        run, topic = self._run_of(state.visit), checked_topic(state.form["topic"])

        def work(job: Job) -> None:
            def on_progress(entry: Entry, progress: Progress) -> None:
                job.shown = show.searching(topic, entry, progress)

            job.shown = show.searching(topic)
            result = search_topic(
                self.service, run, topic, visitor=job.visitor, cancel=job.stopped, on_progress=on_progress
            )
            earlier = [(name, one) for name, one in state.done if (name, one.topic) != (run.id, topic)]
            state.done = [(run.id, result), *earlier][:KEPT]
            state.say(result.sentence)

        state.start(work)

    def _results_of(self, state: TopicState) -> list[TopicResult]:
        shown = self._run_of(state.visit)
        return [result for run, result in state.done if run == shown.id]

    def _open_proof(self, state: TopicState, data: dict[str, Any]) -> None:
        findings = [finding for result in self._results_of(state) for finding in result.findings]
        state.visit.show(*cards.clicked_proof(findings, data))

    def dependencies(self, state: TopicState) -> object:
        return self._run_of(state.visit).id, self._downloads.found

    def draw(self, state: TopicState) -> Drawn:
        run = self._run_of(state.visit)
        cost = self._downloads.note([run.checkpoints[0], run.checkpoints[-1]])
        results = [(one.sentence, Review(findings=one.findings)) for one in self._results_of(state)]
        names, offered = available.names(self.service), available.by_id(self.service)
        return self._go.draw(state) | {self._results: show.topics(results, cost, names, cards, offered, run)}
