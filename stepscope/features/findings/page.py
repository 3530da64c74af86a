"""The Findings tab: what a run's training changed, as cards that are pinned to its curve."""

from typing import Any

import gradio as gr

from stepscope.catalog.registry.schema import TrainingRun
from stepscope.catalog.spread import spread_of
from stepscope.components import available, controls, share
from stepscope.components.curve_panel import CurvePanel, Subject
from stepscope.components.markup import macros
from stepscope.components.sync import DATA, Drawn, Link, Panel, State, View, Visit
from stepscope.features.findings import cards
from stepscope.features.findings.idle_job import reviewer_of
from stepscope.features.findings.series import SPREAD

show = macros("findings/page.html")


class Choice(State):
    """Only which run is shown. The reviews are the server's, and all visitors share them."""


class Findings(Panel[Choice]):
    name, label, State = "findings", "Findings", Choice

    def build(self) -> None:
        self._reviewer, self._downloads = reviewer_of(self.service), available.Downloads(self.service)
        words = "Every checkpoint got the same everyday prompts. A change is listed only if luck cannot explain it."
        controls.intro("What training changed.", words)
        with gr.Row(elem_classes="overview"):
            with gr.Column(elem_classes=["card", "verdicts"], min_width=0):
                with gr.Row(elem_classes="choice"):
                    runs = self.field("run", controls.chooser("Training run to review"))
                    self._go = self.output(gr.Button("Review it", variant="primary", elem_classes="go"))
                self._overview = self.output(View())
            with gr.Column(elem_classes=["card", "course"], min_width=0):
                curve = CurvePanel(self.service, self._subject, brief=True)
        self.status()
        self._runs, self._cards = runs, self.output(View())
        self.on(self._go.click, self._review)
        self.on(curve.chart.select, self._reveal, DATA)
        self.on_click(self._cards, proof=self._open_proof)

    def begin(self, state: Choice, link: Link) -> None:
        state.form |= {"run": link.get("run", [""])[0], "is_chosen": "run" in link}

    def link(self, state: Choice) -> str:
        return share.encode([("run", state.form["run"] * state.form["is_chosen"])])

    def headline(self) -> tuple[str, str] | None:
        findings = self._reviewer.status(run := self._first_run()).review.findings
        if not findings:
            return None
        more = f"See all {len(findings)} findings" if len(findings) > 1 else "See the proof"
        return f"{run.label}: {findings[0].summary}", more

    def _first_run(self) -> TrainingRun:
        """The owner's, or else the one with most to show."""
        runs = [run for run in self.service.registry.runs if run.checkpoints]
        if self.service.settings.sources:
            return runs[0]
        return max(
            runs, key=lambda run: len({one.kind for one in self._reviewer.status(run).review.findings})
        )

    def _run(self, state: Choice) -> TrainingRun:
        chosen = state.form["is_chosen"] and state.form["run"]
        runs = (run for run in self.service.registry.runs if run.checkpoints and run.id == chosen)
        return next(runs, None) or self._first_run()

    def reconcile(self, state: Choice) -> None:
        state.form["is_chosen"] |= state.form["run"] != state.form.get("suggested", "")
        state.form["run"] = state.form["suggested"] = self._run(state).id

    def _subject(self, visit: Visit) -> Subject:
        run = self._run(self.state(visit))
        pins = cards.pins(self._reviewer.status(run).review)
        return Subject((run.id,), pins, otherwise="This run has no training curve.")

    def _review(self, state: Choice) -> None:
        state.form["is_chosen"] = True
        self._reviewer.want(self._run(state))

    def _reveal(self, state: Choice, data: dict[str, Any]) -> None:
        findings = self._reviewer.status(self._run(state)).review.findings
        for at in [at for at, finding in enumerate(findings) if finding.model == data.get("value")][:1]:
            state.effects |= dict.fromkeys(("reveal", "focus"), f'[data-finding="{at}"]')

    def _open_proof(self, state: Choice, data: dict[str, Any]) -> None:
        findings = self._reviewer.status(self._run(state)).review.findings
        tab, link = cards.proof({cards.key(one): one for one in findings}[data["of"]], int(data["index"]))
        state.visit.show(tab, link | {"start": ["1"]})

    def dependencies(self, state: Choice) -> object:
        status = self._reviewer.status(run := self._run(state))
        return run.id, status.review, status.is_due, status.doing, status.error, self._downloads.found

    def draw(self, state: Choice) -> Drawn:
        status, offered = self._reviewer.status(run := self._run(state)), available.by_id(self.service)
        is_open = not status.is_due and bool(
            status.error or status.review.errors or not status.review.finished
        )
        cost = self._downloads.note(spread_of(run.checkpoints, SPREAD)) if is_open else ""
        runs = [(one.label, one.id) for one in self.service.registry.runs if one.checkpoints]
        names = available.names(self.service)
        return {
            self._runs: gr.update(choices=runs),
            self._go: gr.update(visible=is_open),
            self._overview: show.overview(run, status, names, cost),
            self._cards: show.cards(status.review, names, cards, offered),
        }


TAB = Findings
