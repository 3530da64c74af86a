"""The Experts tab: one model reads different texts, two checkpoints read the same one, or one writes live."""

import json
import re
from typing import Any

import gradio as gr
from markupsafe import Markup

from engines.errors import UserError
from engines.events import Failed, Progress, Ready, Score, Scored
from stepscope.catalog import assets_folder
from stepscope.catalog.registry.schema import Entry
from stepscope.components import available, controls, replies, routing
from stepscope.components.glossary import term
from stepscope.components.live import ChatPane, ExpertMap
from stepscope.components.markup import macros
from stepscope.components.sync import Drawn, Job, Link, Panel, State, View
from stepscope.components.turn import TOKEN_BYTES, Turn
from stepscope.features.experts import overlap
from stepscope.features.experts.approval import approve
from stepscope.service import make_ask, new_seed, status
from stepscope.service.abilities import abilities_of
from stepscope.service.requests import checked_text

MAX_CHARACTERS = 4000  # in each text
PAIR, LIVE = "Two checkpoints", "Live, as it writes"
_TEXTS = {  # by mode: each box's label, and the text in assets/topics.json that it opens with
    "Code, maths and prose": {"Code": "Code", "Maths": "Maths", "Prose": "Prose"},
    "Two prompts": {"Prompt 1": "Prompt 1", "Prompt 2": "Prompt 2"},
    PAIR: {"The text that both read": "Prose"},
    LIVE: {"Your words": ""},
}


class Routes(State):
    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.result = Markup()
        self.asked: dict[str, Any] = {}  # the form that it came from
        self.progress: Progress | None = None
        self.turns: list[Turn] = []  # the live reply
        self.pointed: int | None = None
        self.statistics: dict[str, Any] = {}

    @property
    def weight(self) -> int:
        return len(self.result) + sum(turn.weight for turn in self.turns)


class Experts(Panel[Routes]):
    name, label, State = "experts", "Experts", Routes

    def build(self) -> None:
        self.downloads, self._counted = available.Downloads(self.service), (-1, dict[str, int]())
        topics = json.loads((assets_folder() / "topics.json").read_text(encoding="utf-8"))
        words = "Some models send each token to a few of their {}. Does code go to other experts than a story does?"
        controls.intro("See it choose.", words, term("experts", "experts"))
        with gr.Column(elem_classes=["composer", "card"], min_width=0):
            with gr.Row(elem_classes="setup"):
                self.field(
                    "mode",
                    gr.Radio(
                        list(_TEXTS), value=next(iter(_TEXTS)), label="What to compare", container=False
                    ),
                )
                self.models = [
                    self.field(name, controls.chooser(name, elem_classes="named"))
                    for name in ("Model", "and")
                ]
            with gr.Row(elem_classes="texts"):
                self.boxes = {
                    label: self.field(
                        label,
                        gr.Textbox(
                            topics.get(topic, ""),
                            label=label,
                            lines=2 if name == LIVE else 5,
                            max_lines=5,
                            max_length=MAX_CHARACTERS,
                            visible=False,
                        ),
                    )
                    for name, boxes in _TEXTS.items()
                    for label, topic in boxes.items()
                }
            with gr.Row(elem_classes="foot"):
                self.go = controls.Go(self, "Compare routing", self.start)
                self.about = self.output(View(elem_classes="aside"))
        self.status()
        self.waiting, self.result = self.live(View()), self.output(ExpertMap(elem_classes="compared"))
        with gr.Row(visible=False, elem_classes=["as-it-writes", "letter-A"]) as writing:
            self.chat, self.map = (
                self.live(ChatPane(self.service, elem_classes="card")),
                self.live(ExpertMap()),
            )
        self.writing = self.output(writing)
        point = lambda state, data: setattr(state, "pointed", max(0, int(data["index"])))  # noqa: E731
        back = lambda state, _: state.form.update(state.asked)  # noqa: E731
        self.on_click(self.waiting, self.chat, back=back, token=point, cancel=lambda state, _: state.stop())

    def _counts(self) -> dict[str, int]:
        """Each checkpoint's experts in a layer, where that is known."""
        if self._counted[0] != (version := self.service.catalog.version):
            self._counted = version, self._counted[1] | status.expert_counts(self.service)
        self._counted[1].update({r.entry.id: r.facts.experts for r in self.service.pool.visible() if r.facts})
        return self._counted[1]

    def _mixtures(self) -> list[Entry]:
        """Those known to have experts; then those not yet downloaded that seem to."""
        counts, entries = self._counts(), self.service.entries
        unknown = (entry for entry in entries if entry.id not in counts and abilities_of(entry).runs_here)
        likely = [
            e
            for e in unknown
            if e.expert_cache or re.search(r"(?i)moe|expert|mixtral|-a\d", f"{e.id} {e.label} {e.note}")
        ]
        return [entry for entry in entries if counts.get(entry.id)] + likely

    def is_offered(self) -> bool:
        return self.service.settings.watch_experts and bool(self._mixtures())

    def begin(self, state: Routes, link: Link) -> None:
        first = (self._mixtures() or self.service.entries)[:2]
        state.form |= {
            "Model": first[0].id,
            "and": first[-1].id,
            "Your words": available.examples_for(first[:1])[0],
        }

    def _entries(self, state: Routes) -> list[Entry]:
        offered = available.by_id(self.service)
        names = ("Model", "and")[: 1 + (state.form["mode"] == PAIR)]
        return [offered[state.form[name]] for name in names if state.form[name] in offered]

    def _question(self, form: dict[str, Any]) -> list[Any]:
        return [
            form[name]
            for name in ("mode", "Model", *["and"] * (form["mode"] == PAIR), *_TEXTS.get(form["mode"], ()))
        ]

    def _dense(self, entries: list[Entry]) -> str:
        return next(
            (
                f"{e.label} is a dense model: it has no experts."
                for e in entries
                if self._counts().get(e.id) == 0
            ),
            "",
        )

    def start(self, state: Routes) -> None:
        service, form, entries = self.service, dict(state.form), self._entries(state)
        if not service.settings.watch_experts:
            raise UserError("The owner has switched off the watching of experts.")
        if (dense := self._dense(entries)) or not entries:
            raise UserError(f"{dense} Choose a mixture of experts.".strip())
        texts = {name: checked_text(form[name], "text", MAX_CHARACTERS) for name in _TEXTS[form["mode"]]}
        if not all(text.strip() for text in texts.values()):
            raise UserError("Type a text for the model to read.")
        state.visit.reserve(1000 * TOKEN_BYTES)

        def write(job: Job) -> None:
            approve(service, job, entries)
            prompt = texts["Your words"]
            turns = [Turn(service, make_ask(entries[0].id, prompt, {}, seed=new_seed()), prompt)]
            state.turns, state.pointed, state.statistics = turns, None, {}
            replies.write(job, turns)

        def read(job: Job) -> None:
            approve(service, job, entries)
            state.result, state.asked = self._read(state, job, entries, texts), form
            state.say("The routing is compared below.")

        state.progress = None
        state.effects["reveal"] = ".as-it-writes, .waiting"
        state.start(write if form["mode"] == LIVE else read)

    def _read(self, state: Routes, job: Job, entries: list[Entry], texts: dict[str, str]) -> Markup:
        jobs = [(entry, Score(text, routes=True)) for entry in entries for text in texts.values()]
        is_twice = len({entry.label for entry in entries}) < len(entries)
        names = (
            [f"{e.label} ({n})" if is_twice else e.label for n, e in enumerate(entries, start=1)]
            if len(entries) > 1
            else list(texts)
        )
        ends: dict[int, Scored | Failed] = {}
        shapes: dict[int, dict[str, Any]] = {}

        def hear(channel: int, event: Any) -> None:
            state.progress = event if isinstance(event, Progress) else None
            if isinstance(event, Scored | Failed):
                ends[channel] = event
            if isinstance(event, Ready | Scored):  # asked now, since the other model may take its place
                shapes[channel] = status.routing(self.service, jobs[channel][0].id) or shapes.get(channel, {})

        job.follow(self.service.launch(jobs, job.visitor), hear)
        job.check()
        readings = []
        for channel, (entry, _) in enumerate(jobs):
            if isinstance(end := ends[channel], Failed):
                raise UserError(end.message)
            if not end.experts:
                raise UserError(self._dense([entry]) or f"The routes of {entry.label} are not available.")
            layers = shapes[channel].get("expert_layers") or range(len(end.experts[0]))
            readings.append(overlap.Reading(names[channel], end, layers, self._counts()[entry.id]))
        if len({reading.counts.shape for reading in readings}) > 1:
            described = (f"{r.name} has {len(r.layers)} layers of {r.width} experts" for r in readings)
            raise UserError(f"{', and '.join(described)}. Choose two checkpoints of one shape.")
        return overlap.draw(readings)

    def _current(self, state: Routes) -> Markup:
        """Results never stand under other inputs."""
        is_current = (
            state.asked and not state.is_busy and self._question(state.asked) == self._question(state.form)
        )
        return state.result if is_current else Markup()

    def dependencies(self, state: Routes) -> object:
        return super().dependencies(state), self.downloads.found

    def draw(self, state: Routes) -> Drawn:
        mode, entries, choices = (
            state.form["mode"],
            self._entries(state),
            available.checkpoint_choices(self.service),
        )
        note = (
            ""
            if any(entry.expert_cache for entry in entries)
            else self.downloads.note(list({e.id: e for e in entries}.values()))
        )
        return {
            **self.go.draw(state, "Watch it write" if mode == LIVE else None),
            self.models[0]: gr.update(choices=choices),
            self.models[1]: gr.update(choices=choices, visible=mode == PAIR),
            **{box: gr.update(visible=label in _TEXTS.get(mode, ())) for label, box in self.boxes.items()},
            self.about: self._dense(entries) or note,
            self.result: self._current(state),
            self.writing: gr.update(visible=mode == LIVE),
        }

    def draw_live(self, state: Routes) -> Drawn:
        waiting, form = macros("parts.html").waiting, state.form
        invitation = "Press Compare routing, and each text comes back as a map of the experts that it used."
        idle = "" if self._current(state) else waiting(invitation, outdated=bool(state.result))
        turns = [turn for turn in state.turns if turn.model == form["Model"]]
        if turns:
            state.statistics = status.routing(self.service, turns[0].model) or state.statistics
        has_map = turns and state.statistics.get("experts")
        return {
            self.waiting: ""
            if form["mode"] == LIVE
            else waiting("Reading…", state.progress)
            if state.is_busy
            else idle,
            self.chat: self.chat.draw(
                turns, "Press Watch it write, and see each token pick its experts.", follows=True
            ),
            self.map: routing.live(state.statistics, turns[0], "A", state.pointed) if has_map else "",
        }


TAB = Experts
