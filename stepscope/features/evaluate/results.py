"""The lower part of the Evaluate tab: a card for each measure, one comparison in full, and the downloads."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import gradio as gr

from engines.errors import UserError
from stepscope.components import controls
from stepscope.components.files import download_button
from stepscope.components.markup import macros
from stepscope.components.sync import Drawn, Panel, State, View
from stepscope.features.evaluate import charts, comparisons, export, labels, summary
from stepscope.features.evaluate.evaluation import EvaluatedCheckpoint, Evaluation
from stepscope.features.evaluate.gate import Gate
from stepscope.features.evaluate.markdown import to_markdown
from stepscope.features.evaluate.metrics import METRICS
from stepscope.features.evaluate.requirements import Requirement, check, requirement_of
from stepscope.features.evaluate.summary import Json

FEW = 3  # questions that got worse, until the visitor asks for more
MOST_MARKS, LONGEST_MARKS = 12, 1000  # thresholds, and the characters of them all
_DOWNLOADS = {
    "scores": ("Scores (CSV)", "scores.csv"),
    "items": ("Every answer (CSV)", "answers.csv"),
    "json": ("Everything (JSON)", "evaluation.json"),
    "markdown": ("Summary (Markdown)", "summary.md"),
}

show = macros("evaluate/page.html")


def _is_waiting(checkpoint: EvaluatedCheckpoint) -> bool:
    return checkpoint.progress is not None and checkpoint.progress.stage == "waiting"


class EvaluationView:
    """One evaluation, with its figures as far as it has come."""

    def __init__(self, evaluation: Evaluation, title: str) -> None:
        self.evaluation = evaluation
        self.title = title  # of its suite
        self.ending = ""  # how it ended, once it has
        self._begun: list[EvaluatedCheckpoint] = []
        self.described = [summary.describe(evaluation, checkpoint) for checkpoint in evaluation.checkpoints]
        self.drops: list[Json] = []
        self.chosen: tuple[str, str] | None = None  # the pair, once the visitor has chosen one
        self.shows_all = False
        self._compared: dict[tuple[str, ...], Json] = {}

    def hear(self, checkpoint: EvaluatedCheckpoint) -> None:
        """Note that something has happened to this checkpoint."""
        if checkpoint not in self._begun:
            self._begun.append(checkpoint)

    @property
    def at_work(self) -> EvaluatedCheckpoint:
        """Give the checkpoint to name in the progress. One that waits is named only if no other is working."""
        unfinished = [one for one in [*self._begun, *self.evaluation.checkpoints] if not one.finished]
        working = [one for one in unfinished if one in self._begun and not _is_waiting(one)]
        return [*working, *unfinished, self.evaluation.checkpoints[-1]][0]

    @property
    def share_done(self) -> float:
        checkpoints, items = self.evaluation.checkpoints, len(self.evaluation.items)
        done = sum(items if one.finished else len(one.results) for one in checkpoints)
        return done / (items * len(checkpoints))

    def update(self, checkpoint: EvaluatedCheckpoint) -> None:
        self.described[self.evaluation.checkpoints.index(checkpoint)] = summary.describe(
            self.evaluation, checkpoint
        )
        self.drops = comparisons.drops(self.evaluation)

    @property
    def measured(self) -> list[Json]:
        return [one for one in self.described if one["scores"]]

    @property
    def pair(self) -> tuple[str, ...]:
        """Give the two that are compared: the first and the latest, until the visitor chooses."""
        models = [one["model"] for one in self.measured]
        return () if len(models) < 2 else self.chosen or (models[0], models[-1])

    def checkpoints(self) -> list[tuple[EvaluatedCheckpoint, EvaluatedCheckpoint]]:
        by_id = {one.entry.id: one for one in self.evaluation.checkpoints}
        return [(by_id[self.pair[0]], by_id[self.pair[1]])] if self.pair else []

    def comparison(self) -> Json | None:
        if self.pair and self.pair not in self._compared:
            (compared,) = comparisons.compare(self.evaluation, self.checkpoints())
            self._compared = {self.pair: compared}
        return self._compared.get(self.pair)

    @property
    def shown(self) -> EvaluatedCheckpoint:
        """Give the checkpoint whose labels are shown, and which is held to the pass marks: the pair's later one."""
        model = self.pair[1] if self.pair else self.measured[-1]["model"]
        return next(one for one in self.evaluation.checkpoints if one.entry.id == model)

    def required(self, typed: str) -> list[Requirement]:
        texts = [text for text in re.split(r"[;\n]", typed) if text.strip()]
        if len(texts) > MOST_MARKS or len(typed) > LONGEST_MARKS:
            raise UserError(f"That is too much: give up to {MOST_MARKS} short pass marks.")
        return [requirement_of(text, self.evaluation) for text in texts]

    def file(self, what: str, marks: str = "") -> bytes:
        if what == "items":
            return export.to_csv(export.item_rows(self.evaluation))
        required = [] if what == "scores" else self.required(marks)
        report = summary.summarise(self.evaluation, pairs=self.checkpoints(), worst=None, required=required)
        if what == "markdown":
            return to_markdown(report, Gate(self.evaluation, report, None)).encode()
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
            hint = "Pass marks, such as correct >= 90%; repetition < 5%"
            marks = gr.Textbox(
                "", label="Pass marks", placeholder=hint, container=False, elem_classes="marks"
            )
            tab.field("marks", marks)
            View(show.key(), elem_classes="aside key")
        self._toolbar, self._marks, self._tasks = output(toolbar), output(View()), output(View())
        self._measures = output(View())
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
            return bytes(outcome.file(what, state.form["marks"]))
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
        outcome: EvaluationView | None = self._current(state)
        measured = outcome.measured if outcome else []
        comparison = outcome.comparison() if outcome else None
        known = outcome.evaluation.metrics if outcome else METRICS
        taken = {name for one in measured for name in one["scores"]} or expected
        every_metric = summary.describe_metrics(one for one in known if one.name in taken)
        metrics = [metric for metric in every_metric if not metric["group"]]
        drawn = {
            self._source: show.source(outcome) if measured else "",
            self._marks: _marks(outcome, state.form["marks"]) if outcome and measured else "",
            self._tasks: "",
            self._toolbar: gr.update(visible=bool(measured)),
            self._everything: gr.update(visible=bool(measured)),
            self._comparing: gr.update(visible=comparison is not None),
        }
        if not (outcome and measured):
            empty_cards: list[Any] = [(metric, None, [], None) for metric in metrics]
            return drawn | {self._measures: show.measures(empty_cards, waiting, charts)}
        drawn |= self._draw_toolbar(state, outcome)
        category = state.form["category"]
        drawn |= {
            self._tasks: _tasks(outcome, category),
            self._measures: _cards(outcome, metrics, category, state.form["to_scale"]),
            self._scores: _score_table(outcome, metrics, category),
            self._notes: show.notes(_notes(outcome)),
        }
        if comparison:
            drawn |= self._draw_comparison(outcome, comparison, every_metric, category)
        return drawn

    def _draw_toolbar(self, state: State, outcome: EvaluationView) -> Drawn:
        """Draw the choosers, after bringing their values in line with the results."""
        form, categories = state.form, outcome.evaluation.suite.categories
        if form["category"] not in categories:
            form["category"] = ""
        first = outcome.measured[0]["model"]
        form["from"], form["to"] = outcome.pair or (first, first)
        checkpoints = [(one["label"], one["model"]) for one in outcome.measured]
        drawn: Drawn = {end: gr.update(choices=checkpoints, visible=bool(outcome.pair)) for end in self._ends}
        choices = [("All questions", ""), *((category, category) for category in categories)]
        return drawn | {
            self._category: gr.update(choices=choices, visible=bool(categories)),
            self._scale: gr.update(visible=charts.can_scale(outcome.described)),
        }

    def _draw_comparison(
        self, outcome: EvaluationView, comparison: Json, every_metric: list[Json], category: str
    ) -> Drawn:
        metrics = [metric for metric in every_metric if not metric["group"]]
        lines = [("All together", comparison["changes"]), *comparison["categories"].items()]
        cells = []
        for name, changes in lines:
            figures = [show.change(metric, changes.get(metric["name"]), charts) for metric in metrics]
            cells.append([show.bold(name), *figures])
        other_drops = [drop for drop in outcome.drops if (drop["baseline"], drop["model"]) != outcome.pair]
        worse = [row for row in comparison["worse"] if category in ("", row["category"])]
        shown = summary.WORST if outcome.shows_all else FEW
        by_name = {metric["name"]: metric for metric in every_metric}
        names = {one["model"]: one["label"] for one in outcome.described}
        return {
            self._drops: show.drops(comparison["identical"], other_drops, by_name, names, charts),
            self._changes: _table("Questions", 15, metrics, cells),
            self._worse: show.worse(worse, shown, summary.WORST, category, by_name, charts),
        }


def _marks(outcome: EvaluationView, typed: str) -> Any:
    try:
        required = outcome.required(typed)
    except UserError as error:
        return show.marks([], "", str(error))
    checked = [check(requirement, outcome.evaluation, outcome.shown) for requirement in required]
    return show.marks(checked, outcome.shown.entry.label, "") if checked else ""


def _tasks(outcome: EvaluationView, category: str) -> Any:
    """Draw the tables of fields and tool calls along the run, and one checkpoint's confusion matrices."""
    evaluation, measured, shown = outcome.evaluation, outcome.measured, outcome.shown
    tables = summary.tables_of(summary.describe_metrics(evaluation.metrics))
    models = [one["model"] for one in measured]
    headings = dict(zip(models, charts.headings(measured), strict=True))
    by_id = {one.entry.id: one for one in evaluation.checkpoints}
    sets: dict[str, Sequence[Json]] = {
        model: labels.describe(evaluation, by_id[model], category) for model in models
    }
    matrices = []
    for found in labels.shown(sets[shown.entry.id]):
        along = labels.along(found["score"], sets.values(), headings.values())
        matrices.append((labels.with_examples(found, evaluation, shown), shown.entry, along))
    if not (tables or matrices):
        return ""
    changes = charts.within(outcome.comparison(), "changes", category)
    falls = set() if category else {(drop["model"], drop["metric"]) for drop in outcome.drops}
    between = " → ".join(headings[model] for model in outcome.pair)
    return show.tasks(tables, measured, category, changes, falls, between, matrices, charts, labels)


def _cards(outcome: EvaluationView, metrics: list[Json], category: str, to_scale: bool) -> Any:
    """Draw a card for each metric: its figure over training, the scores at the pair's ends, and their change."""
    described = outcome.described
    to_scale = to_scale and charts.can_scale(described)
    changes = charts.within(outcome.comparison(), "changes", category)
    scores = {one["model"]: charts.within(one, "scores", category) for one in described}
    ends = outcome.pair or [outcome.measured[-1]["model"]]
    cards = []
    for metric in metrics:
        name = metric["name"]
        figure = charts.score_figure(metric, described, category, outcome.pair, to_scale)
        at_the_ends = [scores[model][name] for model in ends if scores[model].get(name)]
        cards.append((metric, figure, at_the_ends, changes.get(name)))
    return show.measures(cards, "", charts)


def _score_table(outcome: EvaluationView, metrics: list[Json], category: str) -> Any:
    cells = []
    for number, checkpoint in enumerate(outcome.described, start=1):
        scores = charts.within(checkpoint, "scores", category)
        figures = [show.score(metric, scores.get(metric["name"]), charts) for metric in metrics]
        cells.append([show.checkpoint(number, checkpoint), *figures])
    return _table("Checkpoint", 30, metrics, cells)


def _table(heading: str, percent: int, metrics: list[Json], cells: list[list[Any]]) -> Any:
    """Draw a table whose first column takes `percent` of the width, and whose others are the metrics."""
    each = (100 - percent) // len(metrics)
    headings = [heading, *(metric["label"] for metric in metrics)]
    return controls.rows(headings, cells, [f"{percent}%", *[f"{each}%"] * len(metrics)])


def _notes(outcome: EvaluationView) -> list[str]:
    """List the evaluation's notes, and then each of the checkpoints' once, after those that it is about."""
    about: defaultdict[str, list[str]] = defaultdict(list)
    for checkpoint in outcome.described:
        for note in checkpoint["notes"]:
            about[note].append(checkpoint["label"])
    own = [f"{'; '.join(who)}: {note}" for note, who in about.items()]
    return [*summary.notes_on(outcome.evaluation, list(filter(None, [outcome.comparison()]))), *own]
