"""The Findings tab: what a run's training changed, as cards that are pinned to its curve."""

from typing import Any

import gradio as gr

from stepscope.catalog.registry.schema import TrainingRun
from stepscope.catalog.spread import spread_of
from stepscope.components import available, controls, share
from stepscope.components.curve_panel import CurvePanel, CurveSubject
from stepscope.components.files import download_button
from stepscope.components.markup import macros
from stepscope.components.sync import DATA, Drawn, Link, Panel, State, View, Visit
from stepscope.features.findings import cards, download
from stepscope.features.findings.finding import Review
from stepscope.features.findings.idle_job import Status, reviewer_of
from stepscope.features.findings.series import SPREAD
from stepscope.features.findings.topic_box import TopicBox
from stepscope.service import privacy

show = macros("findings/page.html")

NO_RIVAL = "-"  # no run can have this id
GONE = "The finding that this link names is not in the run’s present review. These are its findings now."


class FindingsState(State):
    """A visitor chooses only which runs are shown. The reviews are the server's, and all visitors share them."""

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.revealed: set[str] = set()  # the runs with a secret whose findings this visitor has asked for
        self.linked = ""  # the key of a finding that a link names, until its card is on screen


def _go_to(state: FindingsState, selector: str) -> None:
    state.effects |= {"reveal": selector, "focus": selector}


class Findings(Panel[FindingsState]):
    name, label, State = "findings", "Findings", FindingsState

    def build(self) -> None:
        self._reviewer, self._downloads = reviewer_of(self.service), available.Downloads(self.service)
        words = (
            "The checkpoints got the same everyday prompts, and were then searched for rarer changes. "
            "A change is listed only if luck cannot explain it."
        )
        controls.intro("What training changed.", words)
        with gr.Row(elem_classes="overview"):
            with gr.Column(elem_classes=["card", "verdicts"], min_width=0):
                with gr.Row(elem_classes="choice"):
                    runs = self.field("run", controls.chooser("Training run to review"))
                    self._go = self.output(gr.Button("Review it", variant="primary", elem_classes="go"))
                self._overview = self.output(View())
                with gr.Row(elem_classes="saving"):
                    button = download_button(self, "Save these findings", self._file_name, self._file)
                    self._save = self.output(button)
                    self._about_saving = self.output(View(elem_classes="aside"))
            with gr.Column(elem_classes=["card", "course"], min_width=0):
                curve = CurvePanel(self.service, self._subject, brief=True)
        self.status()
        with gr.Column(elem_classes=["card", "versus"], min_width=0) as versus:
            with gr.Row(elem_classes="choice"):
                self._rivals = self.field("against", controls.chooser("Run to compare it with"))
                self._compare = self.output(gr.Button("Compare them", variant="primary", elem_classes="go"))
            self._comparison = self.output(View())
        self._runs, self._versus, self._cards = runs, self.output(versus), self.output(View())
        with gr.Column(elem_classes=["card", "search"], min_width=0) as search:
            self._searched = self.output(View())
            TopicBox(self.service, lambda visit: self._run(self.state(visit)))
        self._search = self.output(search)
        self.on(self._compare.click, self._compare_runs)
        self.on(self._go.click, self._review)
        self.on(curve.chart.select, self._reveal, DATA)
        self.on_click(self._cards, proof=self._open_proof, hunt=self._hunt, tell=self._tell_secret)
        self.on_click(self._overview, choose=self._choose)

    def begin(self, state: FindingsState, link: Link) -> None:
        state.form |= {"run": link.get("run", [""])[0], "is_chosen": "run" in link}
        state.form["against"] = link.get("against", [self._usual_rival(state)])[0]
        state.linked = link.get("finding", [""])[0]
        if state.linked:
            state.revealed.add(state.form["run"])

    def link(self, state: FindingsState) -> str:
        against = state.form["against"]
        if not state.form["is_chosen"] and against == self._usual_rival(state):
            return ""
        return share.encode([("run", state.form["run"]), ("against", against)])

    def _first_run(self) -> TrainingRun:
        """Choose the run of the first screen's story, or else the owner's, or else the one with most to show."""
        runs = [run for run in self.service.registry.runs if run.checkpoints]
        for run in runs:
            if run.id == self.service.registry.story and self._reviewer.status(run).review.findings:
                return run
        if self.service.settings.sources:
            return runs[0]
        runs = [run for run in runs if not run.has_secret] or runs
        return max(
            runs, key=lambda run: len({one.kind for one in self._reviewer.status(run).review.findings})
        )

    def _run(self, state: FindingsState) -> TrainingRun:
        chosen = state.form["is_chosen"] and state.form["run"]
        runs = (run for run in self.service.registry.runs if run.checkpoints and run.id == chosen)
        return next(runs, None) or self._first_run()

    def _is_hidden(self, state: FindingsState) -> bool:
        run = self._run(state)
        return run.has_secret and run.id not in state.revealed

    def shown_run(self, visit: Visit) -> TrainingRun | None:
        """Give the run whose findings a visitor sees. There is none while they hunt for its secret."""
        state = self.state(visit)
        return None if self._is_hidden(state) else self._run(state)

    def _others(self, state: FindingsState) -> list[TrainingRun]:
        """List the runs to compare with. A comparison tells of both runs' habits, so it would give a secret away."""
        if self._is_hidden(state):
            return []
        shown = self._run(state)
        others = [run for run in self.service.registry.runs if run.checkpoints and run.id != shown.id]
        return [run for run in others if not run.has_secret or run.id in state.revealed]

    def _usual_rival(self, state: FindingsState) -> str:
        """Choose another of the owner's own runs, if they serve several and the one shown is among them."""
        given = self.service.catalog.given()
        own = [run for run in (self._run(state), *self._others(state)) if run.checkpoints[-1].id in given]
        own = [run for run in own if len(run.checkpoints) > 1]
        return own[1].id if len(own) > 1 and own[0].id == self._run(state).id else NO_RIVAL

    def _pair(self, state: FindingsState) -> list[TrainingRun]:
        """List the run that is shown and any that it is set against, in one order for all visitors."""
        names = (self._run(state).id, state.form["against"])
        return [run for run in self.service.registry.runs if run.checkpoints and run.id in names]

    def _pair_status(self, state: FindingsState) -> Status | None:
        pair = self._pair(state)
        return self._reviewer.status(*pair) if len(pair) > 1 else None

    def reconcile(self, state: FindingsState) -> None:
        shown_before = state.form.get("suggested")
        if state.form["run"] != state.form.get("suggested", ""):
            state.form["is_chosen"] = True
        state.form["run"] = state.form["suggested"] = self._run(state).id
        others = [run.id for run in self._others(state)]
        if state.form["against"] == state.form["run"] and shown_before in others:
            state.form["against"] = shown_before  # the two change places
        elif state.form["against"] not in others:
            state.form["against"] = NO_RIVAL
        if state.linked:
            self._follow_link(state)

    def _follow_link(self, state: FindingsState) -> None:
        """Go to the finding that a link names. A review that is still being opened or made may yet bring it."""
        review = self._shown_review(state)
        if state.linked in map(cards.key, review.findings):
            _go_to(state, f'.finding[data-key="{state.linked}"]')
            state.linked = ""
        elif review.finished:
            state.remark = GONE
            state.linked = ""

    def _subject(self, visit: Visit) -> CurveSubject:
        run = self._run(self.state(visit))
        pins = cards.pins(self._shown_review(self.state(visit)))
        return CurveSubject((run.id,), pins, otherwise="This run has no training curve.")

    def _review(self, state: FindingsState) -> None:
        state.form["is_chosen"] = True
        self._reviewer.want(self._run(state))

    def _compare_runs(self, state: FindingsState) -> None:
        self._reviewer.want(*self._pair(state))

    def _shown_review(self, state: FindingsState) -> Review:
        return Review() if self._is_hidden(state) else self._reviewer.status(self._run(state)).shown

    def _choose(self, state: FindingsState, data: dict[str, Any]) -> None:
        state.form |= {"run": str(data["run"]), "is_chosen": True}
        _go_to(state, ".secret")

    def _hunt(self, state: FindingsState, _: object) -> None:
        """Open Compare on the two ends of the run."""
        checkpoints = self._run(state).checkpoints
        state.visit.show("compare", {"model": [checkpoints[0].id, checkpoints[-1].id], "own": ["1"]})

    def _tell_secret(self, state: FindingsState, _: object) -> None:
        state.revealed.add(self._run(state).id)
        _go_to(state, ".finding")

    def _reveal(self, state: FindingsState, data: dict[str, Any]) -> None:
        """Go to the first card of the checkpoint that was clicked on the curve."""
        models = [finding.model for finding in self._shown_review(state).findings]
        if data.get("value") in models:
            _go_to(state, f'[data-finding="{models.index(data["value"])}"]')

    def _open_proof(self, state: FindingsState, data: dict[str, Any]) -> None:
        state.visit.show(*cards.clicked_proof(self._shown_review(state).findings, data))

    def _file_name(self, state: FindingsState) -> str:
        return f"findings-{self._run(state).id}.html"

    def _file(self, state: FindingsState) -> bytes:
        run, paired = self._run(state), self._pair_status(state)
        review = Review() if self._is_hidden(state) else self._reviewer.status(run).review
        entries = [entry for one in self._pair(state) for entry in one.checkpoints]
        if paired and paired.review.finished and not privacy.private_suites(entries):
            review = review.model_copy(update={"comparison": paired.review.comparison})
        return download.render(self.service, run, review).encode(errors="replace")

    def dependencies(self, state: FindingsState) -> object:
        run = self._run(state)
        statuses = filter(None, (self._reviewer.status(run), self._pair_status(state)))
        return (
            run.id,
            [(one.review, one.is_due, one.doing, one.error) for one in statuses],
            self._downloads.found,
        )

    def _draw_comparison(self, state: FindingsState) -> Drawn:
        others, status = self._others(state), self._pair_status(state)
        can_start = status is not None and status.can_start
        entries = [entry for run in self._pair(state) for entry in spread_of(run.checkpoints, SPREAD)]
        cost = self._downloads.note(entries) if can_start else ""
        choices = [
            ("Compare it with another run…", NO_RIVAL),
            *((f"Against {run.label}", run.id) for run in others),
        ]
        return {
            self._versus: gr.update(visible=bool(others)),
            self._rivals: gr.update(choices=choices),
            self._compare: gr.update(visible=can_start),
            self._comparison: show.contest(status, available.names(self.service), cost) if status else "",
        }

    def draw(self, state: FindingsState) -> Drawn:
        run = self._run(state)
        status = self._reviewer.status(run)
        review = status.review
        can_start = status.can_start
        cost = self._downloads.note(spread_of(run.checkpoints, SPREAD)) if can_start else ""
        runs = [(one.label, one.id) for one in self.service.registry.runs if one.checkpoints]
        names = available.names(self.service)
        refusal = download.refusal(run, review)
        about_saving = "One file, which works offline."
        if not review.finished:
            about_saving = "The review is not finished, and the file will say so."
        address = f"{state.visit.root}?tab={self.key}#{share.encode([('run', run.id)])}"
        offered = available.by_id(self.service)
        drawn = self._draw_comparison(state) | {
            self._runs: gr.update(choices=runs),
            self._search: gr.update(visible=len(run.checkpoints) > 1),
            self._searched: show.searched(self._shown_review(state), status.is_due),
        }
        if self._is_hidden(state):
            return drawn | {
                self._go: gr.update(visible=False),
                self._overview: show.kept_back(run),
                self._save: gr.update(interactive=False),
                self._about_saving: "",
                self._cards: show.secret(),
            }
        secrets = [
            one for one in self.service.registry.runs if one.has_secret and one.id not in state.revealed
        ]
        return drawn | {
            self._go: gr.update(visible=can_start),
            self._overview: show.overview(run, status, names, cost, cards) + show.teasers(secrets),
            self._save: gr.update(interactive=not refusal),
            self._about_saving: refusal or about_saving,
            self._cards: show.cards(status.shown, names, cards, offered, run, address),
        }


TAB = Findings
