"""The lower part of the Evaluate tab: a card for each measure, one comparison in full, and the downloads."""

import json
import re
from collections import defaultdict
from collections.abc import Collection
from functools import partial
from typing import Any

import gradio as gr

from engines.errors import UserError
from stepscope.components import controls
from stepscope.components.files import download_button
from stepscope.components.markup import macros
from stepscope.components.sync import Drawn, Panel, State, View
from stepscope.features.evaluate import charts, export, summary
from stepscope.features.evaluate.evaluation import Checkpoint, Evaluation
from stepscope.features.evaluate.metrics import METRICS
from stepscope.features.evaluate.summary import Json

FEW = 3  # questions that got worse, until the visitor asks for more
_DOWNLOADS = {
    "scores": ("Scores (CSV)", "scores.csv"),
    "items": ("Every answer (CSV)", "answers.csv"),
    "json": ("Everything (JSON)", "evaluation.json"),
}

show = macros("evaluate/page.html")


def _is_waiting(checkpoint: Checkpoint) -> bool:
    return checkpoint.progress is not None and checkpoint.progress.stage == "waiting"


class Outcome:
    """One evaluation, with its figures as far as it has come."""

    def __init__(self, evaluation: Evaluation, title: str) -> None:
        self.evaluation = evaluation
        self.title = title  # of its suite
        self.ending = ""  # how it ended, once it has
        self._begun: list[Checkpoint] = []
        self.described = [summary.describe(evaluation, checkpoint) for checkpoint in evaluation.checkpoints]
        self.drops: list[Json] = []
        self.chosen: tuple[str, str] | None = None  # the pair, once the visitor has chosen one
        self.shows_all = False
        self._compared: dict[tuple[str, ...], Json] = {}

    def hear(self, checkpoint: Checkpoint) -> None:
        """Note that something has happened to this checkpoint."""
        if checkpoint not in self._begun:
            self._begun.append(checkpoint)

    @property
    def at_work(self) -> Checkpoint:
        """Give the checkpoint to name in the progress. One that waits is named only if no other is working."""
        unfinished = [one for one in [*self._begun, *self.evaluation.checkpoints] if not one.finished]
        working = [one for one in unfinished if one in self._begun and not _is_waiting(one)]
        return [*working, *unfinished, self.evaluation.checkpoints[-1]][0]

    @property
    def share_done(self) -> float:
        checkpoints, items = self.evaluation.checkpoints, len(self.evaluation.items)
        done = sum(items if one.finished else len(one.results) for one in checkpoints)
        return done / (items * len(checkpoints))

    def update(self, checkpoint: Checkpoint) -> None:
        self.described[self.evaluation.checkpoints.index(checkpoint)] = summary.describe(
            self.evaluation, checkpoint
        )
        self.drops = summary.drops(self.evaluation)

    @property
    def measured(self) -> list[Json]:
        return [one for one in self.described if one["scores"]]

    @property
    def pair(self) -> tuple[str, ...]:
        """Give the two that are compared: the first and the latest, until the visitor chooses."""
        models = [one["model"] for one in self.measured]
        return () if len(models) < 2 else self.chosen or (models[0], models[-1])

    def checkpoints(self) -> list[tuple[Checkpoint, Checkpoint]]:
        by_id = {one.entry.id: one for one in self.evaluation.checkpoints}
        return [(by_id[self.pair[0]], by_id[self.pair[1]])] if self.pair else []

    def comparison(self) -> Json | None:
        if self.pair and self.pair not in self._compared:
            self._compared = {
                self.pair: summary.compare(self.evaluation, *self.checkpoints()[0], summary.CONFIDENCE, None)
            }
        return self._compared.get(self.pair)

    def file(self, what: str) -> bytes:
        if what == "items":
            return export.to_csv(export.item_rows(self.evaluation))
        report = summary.summarise(self.evaluation, pairs=self.checkpoints(), worst=None)
        if what == "scores":
            return export.to_csv(export.score_rows(report))
        return json.dumps(
            report | {"drops": self.drops, "results": list(export.item_rows(self.evaluation))}
        ).encode()


class Results:
    """`current` gives the outcome for the inputs that are on screen, if there is one."""

    def __init__(self, tab: Panel[Any], current: Any) -> None:
        self._current, output = current, tab.output
        self._source = output(View(elem_classes="made-from"))
        with gr.Row(elem_classes="toolbar", visible=False) as toolbar:
            self._ends = [
                tab.field(end, controls.chooser(end.title(), elem_classes="named")) for end in ("from", "to")
            ]
            self._category = tab.field("category", controls.chooser("Which questions to count"))
            self._scale = tab.field("to_scale", gr.Checkbox(label="Space steps to scale", container=False))
            View(show.key(), elem_classes="aside key")
        self._toolbar, self._measures = output(toolbar), output(View())
        with gr.Row(elem_classes="comparing", visible=False) as comparing:
            with gr.Column(elem_classes=["card", "changes"], min_width=0):
                self._drops, self._changes = output(View()), output(controls.table("What changed"))
            self._worse = output(View(elem_classes="slips"))
        with gr.Column(elem_classes=["card", "scores"], min_width=0, visible=False) as everything:
            View(show.scores_heading())
            self._scores, self._notes = (
                output(controls.table("Every score")),
                output(View(elem_classes="notes")),
            )
            with gr.Row(elem_classes="downloads"):
                View("Download", elem_classes="aside")
                for what, (label, suffix) in _DOWNLOADS.items():
                    download_button(tab, label, partial(self._file_name, suffix), partial(self._file, what))
        self._comparing, self._everything = output(comparing), output(everything)
        for end in self._ends:
            tab.on(end.input, self._choose)
        tab.on_click(self._worse, more=self._show_more)

    def _file_name(self, suffix: str, state: State) -> str:
        """Name a download after its suite."""
        suite = re.sub(r"\W+", "-", self._current(state).evaluation.suite.name).strip("-")
        return f"stepscope-{suite}-{suffix}"

    def _file(self, what: str, state: State) -> bytes:
        outcome = self._current(state)
        if outcome:
            return bytes(outcome.file(what))
        raise UserError("Run the test first.")

    def _choose(self, state: State) -> None:
        outcome, pair = self._current(state), (state.form["from"], state.form["to"])
        if outcome and pair != outcome.pair and {one["model"] for one in outcome.measured} >= set(pair):
            outcome.chosen = pair

    def _show_more(self, state: State, _: Any) -> None:
        outcome = self._current(state)
        if outcome:
            outcome.shows_all = not outcome.shows_all

    def draw(self, state: State, waiting: str, expected: Collection[str]) -> Drawn:
        """Draw the results. Until there are some, the metrics that are `expected` have empty cards."""
        outcome: Outcome | None = self._current(state)
        measured, comparison = (outcome.measured, outcome.comparison()) if outcome else ([], None)
        known = outcome.evaluation.metrics if outcome else METRICS
        taken = {name for one in measured for name in one["scores"]} or expected
        metrics, form = summary.describe_metrics(one for one in known if one.name in taken), state.form
        drawn = {
            self._source: show.source(outcome) if measured else "",
            self._toolbar: gr.update(visible=bool(measured)),
            self._everything: gr.update(visible=bool(measured)),
            self._comparing: gr.update(visible=comparison is not None),
        }
        if not (outcome and measured):
            return drawn | {
                self._measures: show.measures(
                    [(metric, None, [], None) for metric in metrics], waiting, charts
                )
            }
        categories, described, pair = outcome.evaluation.suite.categories, outcome.described, outcome.pair
        category = form["category"] = form["category"] if form["category"] in categories else ""
        form["from"], form["to"] = pair or (measured[0]["model"],) * 2
        to_scale, changes = (
            form["to_scale"] and charts.can_scale(described),
            charts.within(comparison, "changes", category),
        )
        scores = {one["model"]: charts.within(one, "scores", category) for one in described}
        ends = pair or [measured[-1]["model"]]
        cards = [
            (
                metric,
                charts.score_figure(metric, described, category, pair, to_scale),
                [scores[model][metric["name"]] for model in ends if scores[model].get(metric["name"])],
                changes.get(metric["name"]),
            )
            for metric in metrics
        ]
        used = [metric for metric in metrics if any(metric["name"] in one["scores"] for one in measured)]
        labels = [metric["label"] for metric in used]
        cells = [
            [
                show.checkpoint(number, one),
                *(show.score(m, scores[one["model"]].get(m["name"]), charts) for m in used),
            ]
            for number, one in enumerate(described, start=1)
        ]
        said: defaultdict[str, list[str]] = defaultdict(list)
        for one in described:
            for note in one["notes"]:
                said[note].append(one["label"])
        notes = [
            *summary.notes_on(outcome.evaluation),
            *(f"{'; '.join(who)}: {note}" for note, who in said.items()),
        ]
        drawn |= {
            **{
                end: gr.update(choices=[(one["label"], one["model"]) for one in measured], visible=bool(pair))
                for end in self._ends
            },
            self._category: gr.update(
                choices=[("All questions", ""), *zip(categories, categories, strict=True)],
                visible=bool(categories),
            ),
            self._scale: gr.update(visible=charts.can_scale(described)),
            self._measures: show.measures(cards, "", charts),
            self._scores: controls.rows(
                ["Checkpoint", *labels], cells, ["30%", *[f"{70 // len(used)}%"] * len(used)]
            ),
            self._notes: show.notes(notes),
        }
        if comparison is None:
            return drawn
        lines = {"All together": comparison["changes"]}.items(), comparison["categories"].items()
        cells = [
            [show.bold(name), *(show.change(m, found.get(m["name"]), charts) for m in used)]
            for some in lines
            for name, found in some
        ]
        drops = [drop for drop in outcome.drops if (drop["baseline"], drop["model"]) != pair]
        worse = [row for row in comparison["worse"] if category in ("", row["category"])]
        by_name, names = (
            {metric["name"]: metric for metric in metrics},
            {one["model"]: one["label"] for one in described},
        )
        return drawn | {
            self._drops: show.drops(comparison["identical"], drops, by_name, names, charts),
            self._changes: controls.rows(
                ["Questions", *labels], cells, ["15%", *[f"{85 // len(used)}%"] * len(used)]
            ),
            self._worse: show.worse(
                worse, summary.WORST if outcome.shows_all else FEW, summary.WORST, category, by_name, charts
            ),
        }
