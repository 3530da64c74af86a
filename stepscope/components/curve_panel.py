"""The training curve with its controls, and the logs that a visitor adds to it."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import gradio as gr
from markupsafe import Markup, escape

from engines.errors import UserError
from stepscope.catalog.training_settings import differences
from stepscope.components import curve
from stepscope.components.controls import chooser, fold
from stepscope.components.files import Upload, deleting, name_of
from stepscope.components.live import TrainingCurve
from stepscope.components.markup import macros
from stepscope.components.sync import Drawn, Job, Link, Panel, State, View, Visit
from stepscope.curves import Log
from stepscope.curves.isolated_read import read_isolated
from stepscope.service import Service
from stepscope.service.privacy import without_paths
from stepscope.service.visitors import Quota

MAX_LOG = 100_000_000  # bytes
MAX_POINTS = 10_000_000
MAX_ADDED = 8
POINT_BYTES = 16  # in memory
_BUSY = "Other logs are still being read. Try again in a few seconds."

_arriving = Quota(2, 4, 6, _BUSY, _BUSY)
_reading = threading.Lock()  # one reader's memory at a time


@dataclass(frozen=True)
class CurveSubject:
    """Says what the tab wants on its curve."""

    runs: tuple[str, ...]
    pins: tuple[curve.Pin, ...]
    only: tuple[str, ...] | None = None  # the checkpoints to mark, if not all
    measured: tuple[float | None, ...] = ()  # of those, for a run with no log
    otherwise: str = (
        "These checkpoints have no training curve. Drop a log here, or have one measured in the Timeline tab."
    )


class CurveState(State):
    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.runs: list[str] = []
        self.logs: dict[str, Log] = {}  # by a name that no other has

    @property
    def weight(self) -> int:
        return POINT_BYTES * sum(map(_points, self.logs.values()))

    @property
    def plots(self) -> list[curve.Plot]:
        return [curve.Plot(name, log, is_visitors=True) for name, log in self.logs.items()]


def _points(log: Log) -> int:
    return sum(len(series.x) for series in log.series)


class CurvePanel(Panel[CurveState]):
    """Shows the curve.

    A `brief` one, as on the timeline, chooses its own scale and has no controls but for the visitor's logs.
    """

    name, State = "curve", CurveState

    def __init__(
        self, service: Service, subject: Callable[[Visit], CurveSubject], brief: bool = False
    ) -> None:
        self._subject, self._brief = subject, brief
        super().__init__(service)

    def build(self) -> None:
        self._heading = self.output(View())
        self.chart = self.output(TrainingCurve(self.service))
        with gr.Row(elem_classes="controls"):
            self._options = None if self._brief else self.output(fold("Options"))
            if self._options is None:
                self._build_options()
            else:
                with self._options, gr.Row(elem_classes="controls"):
                    self._build_options()
            upload = Upload("Add your own log", file_count="multiple", elem_classes=["link", "add-log"])
        self.status()
        self._about = self.output(View(elem_classes="about"))
        self.on_click(self._about, remove=self._remove)
        self.on_files(upload, self._add_logs)

    def _build_options(self) -> None:
        smoothing = gr.Slider(
            0, 0.99, 0.6, step=0.01, label="Smoothing", elem_classes="smoothing", buttons=[], visible=False
        )
        log_x = gr.Checkbox(label="Stretch the start (log x)", container=False, visible=False)
        log_y = gr.Checkbox(label="Stretch low values (log y)", container=False, visible=False)
        self._scales = [
            self.field("smoothing", smoothing),
            self.field("log_x", log_x),
            self.field("log_y", log_y),
        ]
        self._metric = self.field("metric", chooser("What to draw", visible=False))
        self._overlay = self.field("overlay", chooser("Overlay another run", visible=False))

    def begin(self, state: CurveState, link: Link) -> None:
        state.form |= {"metric": "", "overlay": ""}

    def reconcile(self, state: CurveState) -> None:
        run, state.form["overlay"] = state.form["overlay"], ""
        if run and run not in state.runs and len(state.runs) < MAX_ADDED:
            state.runs.append(run)

    def _remove(self, state: CurveState, data: dict[str, Any]) -> None:
        state.logs.pop(data.get("log", ""), None)
        state.runs = [run for run in state.runs if run != data.get("run")]

    def _add_logs(self, state: CurveState, paths: list[Path]) -> None:
        def work(job: Job) -> None:
            refusals = []
            with deleting(paths), _arriving.holding(job.visitor):
                for path in paths:
                    job.shown = Markup('<p class="aside">Reading {}…</p>').format(name_of(path))
                    try:
                        self._add_log(state, path)
                    except UserError as error:
                        refusals.append(without_paths(str(error)))
                        state.notice = escape(" ".join(dict.fromkeys(refusals)))

        state.start(work)

    def _add_log(self, state: CurveState, path: Path) -> None:
        name = name_of(path)
        if len(state.logs) >= MAX_ADDED:
            raise UserError(f"Up to {MAX_ADDED} logs can be added. Remove one first.")
        with _reading:
            log = read_isolated(path, MAX_LOG)
        if _points(log) > MAX_POINTS:
            raise UserError(f"{name} has over {MAX_POINTS:,} points. Keep every tenth line.")
        with state.lock:
            state.visit.reserve(POINT_BYTES * _points(log))
            names = (name if number == 1 else f"{name} ({number})" for number in count(1))
            state.logs = state.logs | {next(one for one in names if one not in state.logs): log}
            state.say(f"{name} is on the curve.")

    def dependencies(self, state: CurveState) -> object:
        return self._subject(state.visit), self.service.scores

    def extras(self, visit: Visit) -> curve.Extras:
        """Return what the visitor has added to the curve, and what they chose to draw."""
        state, own = self.state(visit), self._subject(visit).runs
        overlaid, _ = curve.logged(self.service, [run for run in state.runs if run not in own], only=[])
        return curve.Extras([*overlaid, *state.plots], state.form["metric"] or None)

    def draw(self, state: CurveState) -> Drawn:
        subject, form, show = self._subject(state.visit), state.form, macros("curve.html")
        shown = [*subject.runs, *state.runs]
        plots, problems = curve.logged(self.service, shown, subject.only)
        if not plots and any(subject.measured):
            entries = [self.service.entry(model) for model in subject.only or ()]
            plots = curve.measured(entries, subject.measured)
        stretched = curve.crowds_the_start(plots) if self._brief else form["log_x"]
        plots += state.plots

        metrics = curve.metrics(plots)
        choices = [(name, name) for name in metrics]
        if any(plot.shown(None) for plot in plots):
            choices.insert(0, ("Reward" if curve.is_reward(plots) else "Loss", ""))
        if form["metric"] not in metrics:
            form["metric"] = choices[0][1] if choices else ""
        metric, smoothing = form["metric"] or None, min(0.99, max(0, form["smoothing"] or 0))
        chart = curve.chart(
            plots, subject.pins, curve.CurveOptions(metric, smoothing, stretched, form["log_y"])
        )
        caption = curve.caption(plots, metric) if chart else ""
        has_checkpoints = not metric and any(plot.markers for plot in plots)

        logged = [run for run in self.service.registry.runs if any(stage.log for stage in run.stages)]
        more = [(run.label, run.id) for run in logged if run.id not in shown and not self._brief]
        can_choose = bool(metrics) and (not self._brief or bool(state.logs))
        options = (
            {self._options: gr.update(visible=bool(chart or more or can_choose))} if self._options else {}
        )
        return options | {
            self._heading: show.heading(self._brief, caption, stretched, has_checkpoints),
            self.chart: chart or show.empty(subject.otherwise),
            **{field: gr.update(visible=bool(chart) and not self._brief) for field in self._scales},
            self._metric: gr.update(choices=choices, visible=can_choose),
            self._overlay: gr.update(choices=[("Overlay a run…", ""), *more], visible=bool(more)),
            self._about: self._draw_about(state, subject, plots, problems),
        }

    def _draw_about(
        self, state: CurveState, subject: CurveSubject, plots: list[curve.Plot], problems: dict[str, str]
    ) -> Markup:
        runs = self.service.registry.runs
        overlaid = [run for run in runs if run.id in state.runs]
        notes = []
        if not self._brief:
            shown = [run for run in runs if run.id in (*subject.runs, *state.runs)]
            notes += [(run.label, run.description) for run in shown if run.description]
        notes += [(plot.name, note) for plot in plots for note in plot.notes(state.form["metric"] or None)]
        offered = {entry.id: entry for entry in self.service.entries}
        compared = [offered[pin.model] for pin in subject.pins if pin.model in offered]
        compared += [run.checkpoints[-1] for run in overlaid if run.checkpoints]
        found = differences(self.service.catalog, compared)
        return macros("curve.html").about(overlaid, state.logs, notes, problems, found)
