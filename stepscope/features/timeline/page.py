"""The Timeline tab: one prompt through a whole run, with a card for each checkpoint."""

import copy
from dataclasses import dataclass
from typing import Any, Self

import gradio as gr

from engines.errors import UserError
from engines.events import Done, Failed, Started
from stepscope.catalog.spread import spread_of
from stepscope.components import available, controls, replies, share, timeline
from stepscope.components.curve import Pin
from stepscope.components.curve_panel import CurvePanel, CurveSubject
from stepscope.components.glossary import term
from stepscope.components.markup import macros
from stepscope.components.settings import SettingsForm, ThinkSwitch
from stepscope.components.sync import DATA, Drawn, Job, Link, Panel, State, View, Visit, drawing
from stepscope.components.turn import TOKEN_BYTES, Turn, put_branch
from stepscope.features.experts.approval import approve
from stepscope.features.report import report
from stepscope.service.requests import thinking
from stepscope.service.sweep import MAX_CHECKPOINTS

Data = dict[str, Any]

show = macros("timeline/page.html")


@dataclass
class Moment:
    """A moment holds one checkpoint's replies. Each sample is a list of one turn, which a picked token may replace."""

    samples: list[list[Turn]]

    def __post_init__(self) -> None:
        self._first = [turn for turn in self.turns if isinstance(turn, timeline.Sample)]
        for turn in self._first:
            turn.can_fork = True

    def copy(self) -> Self:
        copied = copy.copy(self)
        copied.samples = [[turn.copy()] for turn in self.turns]
        return copied

    @property
    def cached(self) -> bool:
        return all(turn.cached for turn in self._first)

    @property
    def measured(self) -> timeline.MeasuredLoss:
        return self._first[0].measured or timeline.MeasuredLoss()

    @property
    def turns(self) -> list[Turn]:
        return [turn for (turn,) in self.samples]


class TimelineState(State):
    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.moments: dict[str, Moment] = {}  # by checkpoint, also those that are not ticked just now
        self.asked: Data = {}  # the form that they came from, as a link holds it
        self.follows = False  # the spotlight moves to whichever is writing, until the visitor moves it
        self.picks: list[share.Asked] = []  # that a link brought
        self.linked: object = None  # the form as that link left it

    def copy(self, visit: Visit) -> Self:
        copied = super().copy(visit)
        copied.moments = {model: moment.copy() for model, moment in self.moments.items()}
        return copied

    @property
    def samples(self) -> list[list[Turn]]:
        return [sample for moment in self.moments.values() for sample in moment.samples]

    @property
    def weight(self) -> int:
        return sum(turn.weight for moment in list(self.moments.values()) for turn in moment.turns)


class Timeline(Panel[TimelineState]):
    name, label, State = "timeline", "Timeline", TimelineState
    purpose = "Watch one reply change, step by step"

    def build(self) -> None:
        words = "The same words go to each {} of one training run, from its first step to its last."
        controls.intro("Watch a model learn.", words, term("checkpoint", "checkpoint"))
        with gr.Column(elem_classes=["composer", "card"], min_width=0):
            with gr.Row(elem_classes="entry"):
                prompt = self.field("prompt", controls.prompt_box(value=""))
                self.go = controls.Go(self, "Run the timeline", self.run, prompt)
            with gr.Row(elem_classes="under"):
                self.examples = controls.Examples(
                    self, self.go, lambda state: controls.prompts(self._examples(state))
                )
                self.think, self.lens = ThinkSwitch(self), controls.LensSwitch(self)
                self.share = share.Share(self, self.report)
                with controls.fold("Settings"):
                    self.settings = SettingsForm(self, max_tokens=timeline.TOKENS)
            with gr.Row(elem_classes="scope"):
                self.picker = controls.Picker(
                    self, "Training run", lambda run: spread_of(run.checkpoints), one_run=True
                )
                self.field("five", gr.Checkbox(label="Five samples each", container=False))
                View(term("samples", "Why?"), elem_classes="aside why")
                self.measure = self.field(
                    "measure", gr.Checkbox(True, label="Measure a curve", container=False, visible=False)
                )
        self.status()
        self.source = self.output(View(elem_classes="made-from"))
        View(macros("parts.html").lens_legend(), elem_classes="lens-legend")
        with gr.Row(elem_classes="theatre"):
            with gr.Column(elem_classes=["course", "card", "drop-zone"], min_width=0):
                self.curve = CurvePanel(self.service, self._subject, brief=True)
                slider = gr.Slider(
                    1, 2, 1, step=1, label="Slide through training", buttons=[], elem_classes="scrub"
                )
                self.slider = self.field("chosen", slider)
            self.spotlight = self.live(View(elem_classes="stage-light"))
        self.cards = self.live(View())

        self.on_slide(self.slider.input, self.stop_following)
        self.on(
            self.curve.chart.select,
            lambda state, data: self.choose(state, {"model": data["value"]}),
            DATA,
        )
        actions = {"fork": self.fork, "branch": self.branch, "cancel": lambda state, _: state.stop()}
        self.on_click(self.cards, self.spotlight, choose=self.choose, **actions)

    def begin(self, state: TimelineState, link: Link) -> None:
        opening = next(iter(self.service.registry.selection), None)
        state.form["run"] = self.service.entry(opening).run if opening else None
        models = controls.linked_models(self, state, link, "Run the timeline")
        if models:
            self.picker.choose(state, models)
        if link:
            five = link.get("samples") == [str(timeline.MAX_SAMPLES)]
            state.form |= {"prompt": link.get("prompt", [""])[0], "five": five, "measure": "measure" in link}
            self.settings.follow(state, link)
            self.think.follow(state, link)
            state.picks, state.linked = share.replay_of(link), self._question(state)

    def reconcile(self, state: TimelineState) -> None:
        self.picker.reconcile(state)
        if not state.asked:
            controls.suggest_prompt(state, self._examples(state))
        state.form["chosen"] = max(1, min(round(state.form["chosen"] or 1), len(self.picker.entries(state))))

    def _examples(self, state: TimelineState) -> list[str]:
        checkpoints = self.picker.run(state).checkpoints
        return available.examples_for([checkpoints[0], checkpoints[-1]])

    def _question(self, state: TimelineState) -> Data:
        form = state.form
        return {
            "prompt": form["prompt"],
            "samples": timeline.MAX_SAMPLES if form["five"] else 1,
            "measure": 1 if form["measure"] else None,
            **self.settings.values(state),
            **self.think.linked(state),
            "model": form["models"],
        }

    def _shown(self, state: TimelineState) -> list[tuple[Any, Moment | None]]:
        return [(entry, state.moments.get(entry.id)) for entry in self.picker.entries(state)]

    def _subject(self, visit: Visit) -> CurveSubject:
        state = self.state(visit)
        if not state.form["models"]:
            self.picker.reconcile(state)
        shown, chosen = self._shown(state), state.form["chosen"]
        pins = [
            Pin(e.id, str(n), "var(--pane-A)" if n == chosen else None)
            for n, (e, _) in enumerate(shown, start=1)
        ]
        scores = [moment.measured if moment else timeline.MeasuredLoss() for _, moment in shown]
        otherwise = next(
            (f"No curve could be measured. {score.error}" for score in scores if score.error),
            "This run has no training log. With “Measure a curve” ticked, one is drawn here as the timeline runs.",
        )
        models, values = tuple(entry.id for entry, _ in shown), tuple(score.bits_per_byte for score in scores)
        return CurveSubject((self.picker.run(state).id,), (*pins[-1:], *pins[:-1]), models, values, otherwise)

    def run(self, state: TimelineState) -> None:
        service, entries, asked = self.service, self.picker.entries(state), self._question(state)
        prompt, (settings, system) = controls.typed(asked["prompt"]), self.settings.read(state)
        if not 1 <= len(entries) <= MAX_CHECKPOINTS:
            raise UserError(f"Choose between 1 and {MAX_CHECKPOINTS} checkpoints.")
        settings |= thinking(self.picker.entries(state), state.form["think"])
        if settings["seed"] is None and prompt in self._examples(state):
            # It is the same for every visitor, so that an example is computed once.
            settings["seed"] = timeline.EXAMPLE_SEED
        models, samples = [entry.id for entry in entries], asked["samples"]
        measure = bool(asked["measure"]) and not timeline.has_log(service, entries)
        planned = timeline.plan(
            service, models, prompt, settings, system=system, samples=samples, measure=measure
        )
        state.visit.reserve(max(0, TOKEN_BYTES * len(planned.seeds) * settings["max_tokens"] - state.weight))
        turns = timeline.samples_for(service, planned)
        moments = {
            m: Moment([[turn] for turn in turns[n * samples : (n + 1) * samples]])
            for n, m in enumerate(models)
        }
        picks = [pick for pick in state.picks if asked == state.linked and pick.place < len(turns)]

        def hear(channel: int, event: Any) -> None:
            turns[channel].absorb(event)
            if isinstance(event, Started) and state.follows:
                state.form["chosen"] = 1 + channel // samples
            if isinstance(event, Started | Done | Failed | timeline.MeasuredLoss):
                state.touch()

        def work(job: Job) -> None:
            approve(service, job, [entry for entry in entries if entry.expert_cache])
            stream = timeline.start(service, planned, job.visitor)
            with state.lock:  # only now that it has begun does the last timeline make way
                state.moments = moments
                state.asked = asked | {"seed": planned.seeds[0]}
                state.picks = []
                state.touch()
            job.follow(stream, hear)
            for pick in picks:
                job.check()
                sample = moments[turns[pick.place].model].samples[pick.place % samples]
                turn = pick.turn(service, sample[0].model)
                put_branch(sample, sample[0], turn)
                replies.write(job, [turn])
            state.say(replies.outcome(turns))

        self.picker.choose(state, models)
        state.follows = True
        state.effects |= {"say": "The checkpoints are writing, one after another.", "reveal": ".theatre"}
        state.start(work)

    def stop_following(self, state: TimelineState) -> None:
        state.follows = False

    def choose(self, state: TimelineState, data: Data) -> None:
        models = [entry.id for entry in self.picker.entries(state)]
        if data["model"] in models:
            state.form["chosen"], state.follows = 1 + models.index(data["model"]), False

    def fork(self, state: TimelineState, data: Data) -> None:
        for sample in state.samples:
            replies.fork(state, sample, data)

    def branch(self, state: TimelineState, data: Data) -> None:
        for sample in state.samples:
            replies.switch(state, sample, data)

    def link(self, state: TimelineState) -> str:
        """Link to the request behind the replies on screen, whatever the form says now."""
        shown = {entry.id: moment for entry, moment in self._shown(state) if moment}
        asked = state.asked | {"model": list(shown)} if shown else self._question(state)
        turns = [turn for moment in shown.values() for turn in moment.turns]
        picks = [share.Asked.of(place, turn) for place, turn in enumerate(turns) if turn.ask.reply_ids]
        others = [(name, value) for name, value in asked.items() if name != "model"]
        return share.encode([*(("model", model) for model in asked["model"]), *others], picks or state.picks)

    def report(self, state: TimelineState) -> str:
        shown = [
            (str(number), moment) for number, (_, moment) in enumerate(self._shown(state), start=1) if moment
        ]
        cards = [report.Card(mark, moment.turns, moment.measured.bits_per_byte) for mark, moment in shown]
        return report.render(self.service, "timeline", [cards], self.curve.extras(state.visit))

    def dependencies(self, state: TimelineState) -> object:
        return self.service.checks.failed(), self.picker.downloads.found

    def _has_changed(self, state: TimelineState) -> bool:
        """Say whether the form now asks for other replies. An empty seed asks for no particular one."""
        question = self._question(state)
        if question["seed"].strip() not in ("", str(state.asked["seed"])):
            return True
        compared = [name for name in question if name not in ("seed", "model", "measure")]
        return any(question[name] != state.asked[name] for name in compared)

    def draw(self, state: TimelineState) -> Drawn:
        shown = self._shown(state)
        has_replies = any(moment for _, moment in shown)
        return {
            **self.go.draw(state),
            **self.examples.draw(state),
            **self.lens.draw(state),
            **self.think.draw(self.picker.entries(state)),
            **self.picker.draw(state),
            **self.share.draw(state, has_replies),
            self.source: show.source(state.asked, self._has_changed(state)) if has_replies else "",
            self.measure: gr.update(
                visible=not timeline.has_log(self.service, self.picker.run(state).checkpoints)
            ),
            self.slider: gr.update(maximum=max(2, len(shown)), visible=len(shown) > 1),
        }

    def draw_live(self, state: TimelineState) -> Drawn:
        run, shown, chosen = self.picker.run(state), self._shown(state), state.form["chosen"]
        stages = {stage.id: stage.label for stage in run.stages if len(run.stages) > 1}
        cards = [
            (number, entry, moment, stages.get(entry.stage or ""), available.twins(self.service, entry))
            for number, (entry, moment) in enumerate(shown, start=1)
        ]
        lit = cards[chosen - 1 : chosen]

        def turns(some: list[Any]) -> list[Turn]:
            return [turn for _, _, moment, *_ in some if moment for turn in moment.turns]

        return {
            self.cards: drawing(show.cards(cards, chosen), turns(cards)),
            self.spotlight: drawing(show.spotlight(lit), turns(lit)),
        }


TAB = Timeline
