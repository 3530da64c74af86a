"""The Experts tab: one model reads different texts, two checkpoints read the same one, or one writes live."""

import json
import re
from typing import Any, Self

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
from stepscope.components.sync import Drawn, Job, Link, Panel, State, View, Visit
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


def _model_fields(form: dict[str, Any]) -> list[str]:
    return ["Model", "and"] if form["mode"] == PAIR else ["Model"]


class ExpertsState(State):
    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.result = Markup()
        self.asked: dict[str, Any] = {}  # the form that it came from
        self.progress: Progress | None = None
        self.turns: list[Turn] = []  # the live reply
        self.pointed: int | None = None
        self.statistics: dict[str, Any] = {}

    def copy(self, visit: Visit) -> Self:
        copied = super().copy(visit)
        copied.turns = [turn.copy() for turn in self.turns]
        return copied

    @property
    def weight(self) -> int:
        return sum(turn.weight for turn in self.turns)


class Experts(Panel[ExpertsState]):
    name, label, State = "experts", "Experts", ExpertsState
    purpose = "See which parts of a model do the work"

    def build(self) -> None:
        self.downloads = available.Downloads(self.service)
        self._expert_counts: dict[str, int] = {}
        self._counted_version = -1  # of the catalog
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
        self.on_click(
            self.waiting,
            self.chat,
            back=lambda state, _: state.form.update(state.asked),
            token=self._point,
            cancel=lambda state, _: state.stop(),
        )

    def _point(self, state: ExpertsState, data: dict[str, Any]) -> None:
        state.pointed = max(0, int(data["index"]))

    def _counts(self) -> dict[str, int]:
        """Give each checkpoint's number of experts in a layer, where that is known."""
        version = self.service.catalog.version
        if self._counted_version != version:
            self._expert_counts |= status.expert_counts(self.service)
            self._counted_version = version
        for resident in self.service.pool.visible():
            if resident.facts:
                self._expert_counts[resident.entry.id] = resident.facts.experts
        return self._expert_counts

    def _mixtures(self) -> list[Entry]:
        """List the checkpoints known to have experts, and then those not yet downloaded that seem to."""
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

    def begin(self, state: ExpertsState, link: Link) -> None:
        first = (self._mixtures() or self.service.entries)[:2]
        state.form |= {
            "Model": first[0].id,
            "and": first[-1].id,
            "Your words": available.examples_for(first[:1])[0],
        }

    def _entries(self, state: ExpertsState) -> list[Entry]:
        offered = available.by_id(self.service)
        models = [state.form[name] for name in _model_fields(state.form)]
        return [offered[model] for model in models if model in offered]

    def _question(self, form: dict[str, Any]) -> list[Any]:
        return [form[name] for name in ("mode", *_model_fields(form), *_TEXTS.get(form["mode"], ()))]

    def _dense(self, entries: list[Entry]) -> str:
        """Say which of these has no experts, if one has none."""
        for entry in entries:
            if self._counts().get(entry.id) == 0:
                return f"{entry.label} is a dense model: it has no experts."
        return ""

    def start(self, state: ExpertsState) -> None:
        service, form, entries = self.service, dict(state.form), self._entries(state)
        if not service.settings.watch_experts:
            raise UserError("The owner has switched off the watching of experts.")
        dense = self._dense(entries)
        if dense or not entries:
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

    def _read(self, state: ExpertsState, job: Job, entries: list[Entry], texts: dict[str, str]) -> Markup:
        jobs = [(entry, Score(text, routes=True)) for entry in entries for text in texts.values()]
        names = [entry.label for entry in entries] if len(entries) > 1 else list(texts)
        if len(set(names)) < len(names):
            names = [f"{name} ({number})" for number, name in enumerate(names, start=1)]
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
            end = ends[channel]
            if isinstance(end, Failed):
                raise UserError(end.message)
            if not end.experts:
                raise UserError(self._dense([entry]) or f"The routes of {entry.label} are not available.")
            layers = shapes[channel].get("expert_layers") or range(len(end.experts[0]))
            readings.append(overlap.ExpertUse(names[channel], end, layers, self._counts()[entry.id]))
        if len({reading.counts.shape for reading in readings}) > 1:
            described = (f"{r.name} has {len(r.layers)} layers of {r.width} experts" for r in readings)
            raise UserError(f"{', and '.join(described)}. Choose two checkpoints of one shape.")
        return overlap.draw(readings)

    def _current(self, state: ExpertsState) -> Markup:
        """Give the result, if it is for the form as it stands. Results never stand under other inputs."""
        if state.asked and not state.is_busy and self._question(state.asked) == self._question(state.form):
            return state.result
        return Markup()

    def dependencies(self, state: ExpertsState) -> object:
        return super().dependencies(state), self.downloads.found

    def draw(self, state: ExpertsState) -> Drawn:
        mode, entries = state.form["mode"], self._entries(state)
        choices = available.checkpoint_choices(self.service)
        note = ""
        if not any(entry.expert_cache for entry in entries):
            note = self.downloads.note(list({entry.id: entry for entry in entries}.values()))
        return {
            **self.go.draw(state, "Watch it write" if mode == LIVE else None),
            self.models[0]: gr.update(choices=choices),
            self.models[1]: gr.update(choices=choices, visible=mode == PAIR),
            **{box: gr.update(visible=label in _TEXTS.get(mode, ())) for label, box in self.boxes.items()},
            self.about: self._dense(entries) or note,
            self.result: self._current(state),
            self.writing: gr.update(visible=mode == LIVE),
        }

    def _draw_waiting(self, state: ExpertsState) -> Any:
        waiting = macros("parts.html").waiting
        if state.form["mode"] == LIVE or self._current(state):
            return ""
        if state.is_busy:
            return waiting("Reading…", state.progress)
        invitation = "Press Compare routing, and each text comes back as a map of the experts that it used."
        return waiting(invitation, outdated=bool(state.result))

    def draw_live(self, state: ExpertsState) -> Drawn:
        turns = [turn for turn in state.turns if turn.model == state.form["Model"]]
        if turns:
            state.statistics = status.routing(self.service, turns[0].model) or state.statistics
        has_map = turns and state.statistics.get("experts")
        return {
            self.waiting: self._draw_waiting(state),
            self.chat: self.chat.draw(
                turns, "Press Watch it write, and see each token pick its experts.", follows=True
            ),
            self.map: routing.live(state.statistics, turns[0], "A", state.pointed) if has_map else "",
        }


TAB = Experts
