"""The Diff tab: one text, read by several checkpoints."""

import json
from textwrap import shorten
from typing import Any, Self

import gradio as gr

from engines.errors import UserError
from engines.events import Done, Failed, Progress, Ready
from engines.tools.spelling import message_json
from stepscope.catalog.registry.schema import Entry
from stepscope.components import available, controls, share
from stepscope.components.files import download_button
from stepscope.components.glossary import term
from stepscope.components.live import TokenHeatMap
from stepscope.components.markup import macros
from stepscope.components.surroundings import Surroundings
from stepscope.components.sync import Drawn, Job, Link, Panel, State, View, Visit
from stepscope.features.compare.chats import CompareState
from stepscope.features.diff import diff, weight_diff
from stepscope.features.diff.results import DiffResult, moved_by, show, weights_table
from stepscope.features.evaluate import run_suite
from stepscope.features.experts.approval import approve
from stepscope.service.scratch import remove_old_scratch

Data = dict[str, Any]
BETWEEN = 6  # checkpoints that are added unasked, if they need no download
TEXT, ANSWER = "A text", "A prompt and its expected answer"
_UNREAD = "The weights were not read to the end. Press Measure again."
_DEMO: dict[str, Link] = {
    "A speech from a play": {
        "ends": ["demo-0", "demo-3000"],
        "text": [
            "ROMEO:\nBut soft, what light through yonder window breaks?\nIt is the east, and Juliet is the sun.\n"
            "Arise, fair sun, and kill the envious moon,\nWho is already sick and pale with grief."
        ],
    },
    "When did it learn a name?": {
        "ends": ["demo-0", "demo-3000"],
        "prompt": ["KING RICHARD"],
        "text": ["III:"],
    },
    "What did chat training cost?": {
        "ends": ["demo-3000", "demo-chat-400"],
        "text": ["First Citizen:\nBefore we proceed any further, hear me speak.\n\nAll:\nSpeak, speak."],
    },
}
_GENERAL: dict[str, Link] = {
    "A plain paragraph": {
        "text": [
            "The old bridge stood at the edge of the town. Every morning the baker crossed it with a basket of bread."
        ]
    },
    "When did it learn a fact?": {"prompt": ["The capital of France is"], "text": ["Paris"]},
}


def _asked(form: Data) -> Data:
    """Give the words that the form asks about. A browser changes the line ends of what it is given."""
    is_answer = form["mode"] == ANSWER
    return {
        "earlier": form["earlier"] if is_answer else "",
        "prompt": form["prompt"].replace("\r\n", "\n") if is_answer else "",
        "text": form["text"].replace("\r\n", "\n"),
    }


class DiffState(State):
    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.result: DiffResult | None = None
        self.asked: Data = {}  # the form that it came from
        self.doing: tuple[str, Progress | None] = ("", None)
        self.moved: Data | str = ""  # the weights' movement, or why there is none yet
        self.page = 0  # the first token of the heat map

    def copy(self, visit: Visit) -> Self:
        copied = super().copy(visit)
        if self.jobs and not isinstance(self.moved, dict):
            copied.moved = _UNREAD
        return copied

    @property
    def weight(self) -> int:
        return 400 * len(self.result.spans) * len(self.result.results) if self.result else 0


class Diff(Panel[DiffState]):
    name, label, State = "diff", "Diff", DiffState
    purpose = "See which words it learnt, and when"

    def build(self) -> None:
        remove_old_scratch()
        self.downloads = available.Downloads(self.service)
        words = "Two {} read the same text, and you see which words each saw coming."
        controls.intro("See what it learnt.", words, term("checkpoint", "checkpoints"))
        with gr.Column(elem_classes=["composer", "card"], min_width=0):
            self.field("mode", gr.Radio([TEXT, ANSWER], value=TEXT, label="What to measure", container=False))
            self.earlier = self.output(View(elem_classes="earlier"))
            with gr.Row(elem_classes="entry"):
                prompt = gr.Textbox(
                    "",
                    label="The prompt",
                    placeholder="The capital of France is",
                    lines=2,
                    max_lines=8,
                    visible=False,
                )
                self.prompt = self.field("prompt", prompt)
                self.text = self.field("text", gr.Textbox("", label="The text", lines=2, max_lines=8))
                self.go = controls.Go(self, "Measure", self.measure)
            with gr.Row(elem_classes="under"):
                self.examples = controls.Examples(self, self.go, self._examples)
                self.share = share.Share(self)
            with gr.Row(elem_classes="scope"):
                self.ends = [
                    self.field(end.lower(), controls.chooser(end, elem_classes="named"))
                    for end in ("Before", "After")
                ]
                self.count = self.output(View(elem_classes="aside count"))
                with controls.fold("Add others", "choices"):
                    self.others = self.field(
                        "others", gr.CheckboxGroup([], value=[], label="Others", container=False)
                    )
        self.status()
        self.waiting = self.live(View())
        with gr.Column(visible=False, min_width=0, elem_classes="results") as results:
            with gr.Row(elem_classes="source"):
                self.source = self.output(View(elem_classes="made-from"))
                download_button(self, "Download (JSON)", "stepscope-diff.json", self._file)
            with gr.Column(elem_classes=["card", "summary"], min_width=0):
                self.verdict = self.output(View())
                self.figures = self.output(controls.table("Figures for each checkpoint"))
                self.notes = self.output(View(elem_classes="notes"))
            self.answer = self.output(View(elem_classes="answer"))
            self.changes = self.output(View(elem_classes="changes"))
            self.heat = self.output(TokenHeatMap())
            self.movers = self.output(View(elem_classes="movers"))
            with gr.Column(elem_classes=["card", "weights"], min_width=0) as weights:
                self.overall = self.live(View())
                self.layers = self.output(controls.table("Movement by layer", visible=False))
        self.results, self.weights = self.output(results), self.output(weights)

        self.on_click(self.earlier, forget=lambda state, _: state.form.update(earlier=""))
        self.on_click(self.heat, page=self._turn_page)
        self.on_click(
            self.waiting,
            back=lambda state, _: state.form.update(state.asked),
            cancel=lambda state, _: state.stop(),
        )

    def _turn_page(self, state: DiffState, data: Data) -> None:
        state.page = max(0, int(data["start"]))

    def _file(self, state: DiffState) -> bytes:
        """Write the result as `/score` gives it, with the words that it is about and the weights' movement."""
        result = self._current(state)
        if result is None:
            raise UserError("Press Measure first.")
        asked = _asked(state.asked)
        earlier = [message_json(message) for message in Surroundings.from_link(asked["earlier"]).earlier]
        weights = state.moved if isinstance(state.moved, dict) else None
        return json.dumps(result.json | asked | {"earlier": earlier, "weights": weights}).encode()

    def begin(self, state: DiffState, link: Link) -> None:
        """Open on the two ends of the first pane's stage of training, if they are at hand."""
        service = self.service
        opening = [service.entry(model) for model in service.registry.selection] or service.entries[:2]
        stage = (e for e in service.entries if (e.run, e.stage) == (opening[0].run, opening[0].stage))
        steps = [entry for entry in stage if entry.step is not None and service.catalog.is_local(entry)]
        first, *_, last = steps if len(steps) > 1 else [*opening, opening[-1]]
        state.form |= self._form({"ends": [first.id, last.id]})
        example = next(iter(self._examples(state).values()))
        state.form |= {name: example[name] for name in ("mode", "earlier", "prompt", "text")}
        if link:
            state.form |= self._form(link | {"model": controls.linked_models(self, state, link, "Measure")})
        if "start" in link:
            state.effects["focus"] = ".go"
            self.go.start(state)

    def _form(self, link: Link) -> Data:
        """Fill a form from a link. `model` names its checkpoints; `ends` names two, and takes a few between them."""
        form: Data = {name: link.get(name, [""])[0] for name in ("earlier", "prompt", "text")}
        form["mode"] = ANSWER if form["prompt"] else TEXT
        models = link.get("model") or link.get("ends")
        if models:
            others = models[1:-1] if link.get("model") else self._between(models[0], models[-1])
            form |= {
                "before": models[0],
                "after": models[-1],
                "others": others,
                "ends": (models[0], models[-1]),
            }
        return form

    def _between(self, before: str, after: str) -> list[str]:
        runs = ([entry.id for entry in run.checkpoints] for run in self.service.registry.runs)
        ids = next((ids for ids in runs if before in ids and after in ids), [])
        offered = available.by_id(self.service)
        between = [offered[model] for model in ids[ids.index(before) + 1 : ids.index(after)]] if ids else []
        near = [
            entry.id for entry in between if entry.step is not None and self.service.catalog.is_local(entry)
        ]
        spaced = (near[int(len(near) * (n / BETWEEN) ** 2)] for n in range(BETWEEN))
        return list(dict.fromkeys(spaced)) if len(near) > BETWEEN else near

    def _examples(self, state: DiffState) -> dict[str, Data]:
        offered = available.by_id(self.service)
        on_demo = all(entry.run == "demo" for entry in self._entries(state))
        links = {
            name: link for name, link in _DEMO.items() if on_demo and offered.keys() >= set(link["ends"])
        } or dict(_GENERAL)
        own = (entry for entry in self._entries(state)[-1:] if entry.examples_from_suite)
        for suite, _ in run_suite.readable(own).values():
            links = {
                shorten(item.prompt, 48, placeholder="…"): {
                    "earlier": [Surroundings(item.history, item.after_prompt, item.tools or None).for_link()],
                    "prompt": [item.prompt],
                    "text": [item.expected[0]],
                }
                for item in suite.samples[:3]
                if item.expected
            } or links
        chats = state.visit.states.get("compare")
        if isinstance(chats, CompareState):
            for pane in chats.panes.values():
                if pane.turns and pane.turns[-1].text:
                    links[f"Pane {pane.letter}’s reply"] = chats.as_diff(pane.turns[-1])
        return {name: self._form(link) for name, link in links.items()}

    def _entries(self, state: DiffState) -> list[Entry]:
        """List the checkpoints from Before to After. One that its trainer has deleted is left out."""
        form, ranks, listed = state.form, self.service.catalog.ranks(), available.by_id(self.service)
        trained = sorted(listed.values(), key=lambda entry: ranks.get(entry.id, 0))
        offered = {one.id: one for one in available.with_strengths(self.service, trained, _chosen(form))}
        order = {model: place for place, model in enumerate(offered)}
        ends = [form["before"], form["after"]]
        models = [ends[0], *(model for model in form["others"] if model not in ends), ends[1]]
        backwards = order.get(ends[0], 0) > order.get(ends[1], 0)
        models.sort(key=lambda model: order.get(model, 0), reverse=backwards)
        return [offered[model] for model in models if model in offered]

    def reconcile(self, state: DiffState) -> None:
        form = state.form
        if (form["before"], form["after"]) != form["ends"]:
            form["others"] = self._between(form["before"], form["after"])
        # One that was trained before Before, or after After, takes that end.
        models = [entry.id for entry in self._entries(state)] or [self.service.entries[0].id]
        others = form["others"] if set(form["others"]) == set(models[1:-1]) else models[1:-1]
        form |= {"before": models[0], "after": models[-1], "others": others, "ends": (models[0], models[-1])}

    def _question(self, form: Data) -> tuple[Any, ...]:
        return form["ends"], sorted(form["others"]), _asked(form)

    def measure(self, state: DiffState) -> None:
        self.reconcile(state)
        service, form, entries = self.service, dict(state.form), self._entries(state)
        prompt = controls.typed(form["prompt"], "a prompt") if form["mode"] == ANSWER else ""
        words: Any = prompt
        given = Surroundings.from_link(form["earlier"])
        if prompt and (given.earlier or given.later):
            words = given.around(prompt)
        text = controls.typed(form["text"], "some text")
        planned = diff.plan(
            service, [entry.id for entry in entries], text, words, spaced=True, tools=given.tools
        )
        state.visit.reserve(150 * len(form["text"]) * len(entries))
        ended: list[int] = []  # channels
        problems: list[str] = []
        results: list[Data] = []

        def announce(at: int, progress: Progress | None = None) -> None:
            state.doing = f"{entries[at].label} is reading the text ({at + 1} of {len(entries)})…", progress

        def hear(channel: int, event: Any) -> None:
            if isinstance(event, diff.Compared):
                results.append(event.result)
            elif isinstance(event, Progress | Ready) and channel == len(ended):
                reading = Progress("loading", detail="Reading")
                announce(channel, event if isinstance(event, Progress) else reading)
            elif isinstance(event, Done | Failed):
                ended.append(channel)
                if isinstance(event, Failed):
                    problems.append(event.message)
                announce(min(len(ended), len(entries) - 1))

        def work(job: Job) -> None:
            approve(service, job, [entry for entry in entries if entry.expert_cache])
            job.follow(diff.start(service, planned, job.visitor), hear)
            if not results:
                job.check()
                raise UserError(problems[0])
            result = DiffResult(results[0], prompt)
            with state.lock:
                state.result, state.asked, state.page, state.moved = result, form, 0, "Reading the weights…"
                state.say(show.verdict(result).striptags())
                state.start(lambda job: self._weigh(state, job, result), is_main=False)

        state.stop()
        announce(0)
        state.effects["reveal"] = ".waiting"
        state.start(work)

    def _weigh(self, state: DiffState, job: Job, result: DiffResult) -> None:
        """Measure how far the weights moved. That reads the files, and loads no model."""

        def hear(_: int, event: Any) -> None:
            if state.result is not result or isinstance(state.moved, dict):
                return
            if isinstance(event, weight_diff.WeightProgress):
                state.moved = f"Reading the weights… {100 * event.share:.0f}%"
            elif isinstance(event, weight_diff.Moved | Failed):
                state.moved = event.message if isinstance(event, Failed) else event.result
            elif isinstance(event, Done):
                state.moved = _UNREAD

        try:
            first, last = (result.results[at]["model"] for at in (0, -1))
            job.follow(weight_diff.start(self.service, first, last, job.visitor), hear)
        except UserError as error:
            hear(0, Failed.of(error))

    def link(self, state: DiffState) -> str:
        models = [("model", entry.id) for entry in self._entries(state)]
        return share.encode([*models, *_asked(state.form).items()])

    def _current(self, state: DiffState) -> DiffResult | None:
        """Give the result, if it is for the form as it stands. Results never stand under other inputs."""
        if state.result and not state.is_busy and self._question(state.asked) == self._question(state.form):
            return state.result
        return None

    def dependencies(self, state: DiffState) -> object:
        chats = state.visit.states.get("compare")
        return super().dependencies(state), self.downloads.found, chats and chats.version

    def _other_choices(self, state: DiffState) -> available.Choices:
        """List every checkpoint but the two ends, with those of the chosen runs first."""
        chosen, chosen_runs = _chosen(state.form), {entry.run for entry in self._entries(state)}
        named = available.names(self.service, chosen)
        choices = []
        for run in sorted(self.service.registry.runs, key=lambda run: run.id not in chosen_runs):
            for entry in available.with_strengths(self.service, run.checkpoints, chosen):
                if entry.id not in state.form["ends"]:
                    name = named[entry.id]
                    choices.append(
                        (name if run.id in chosen_runs else available.with_run(name, run), entry.id)
                    )
        return choices

    def draw(self, state: DiffState) -> Drawn:
        service, entries, result = self.service, self._entries(state), self._current(state)
        is_answer = state.form["mode"] == ANSWER
        count = self.downloads.note(entries)
        if len(entries) > 2:
            count = f"and {len(entries) - 2} more: {count}"
        choices = available.checkpoint_choices(service, _chosen(state.form))
        hint = "Paris" if is_answer else "Type or paste any text, or pick an example"
        drawn = {
            **self.go.draw(state),
            **self.examples.draw(state),
            **self.share.draw(state),
            **{end: gr.update(choices=choices, interactive=not state.is_busy) for end in self.ends},
            self.earlier: show.earlier(Surroundings.from_link(state.form["earlier"] if is_answer else "")),
            self.prompt: gr.update(visible=is_answer),
            self.text: gr.update(label="The expected answer" if is_answer else "The text", placeholder=hint),
            self.others: gr.update(choices=self._other_choices(state), interactive=not state.is_busy),
            self.count: count,
            self.results: gr.update(visible=result is not None),
        }
        if result is None:
            return drawn
        is_pair = len(result.results) > 1
        layers = gr.update(visible=False)
        if isinstance(state.moved, dict):
            layers = weights_table(state.moved) | {"visible": True}
        return drawn | {
            self.source: show.source(_asked(state.asked), result),
            self.verdict: show.verdict(result),
            self.figures: result.table(),
            self.notes: show.notes(result, service.checks.failed()),
            self.answer: show.answer(result.answer_figure()) if result.is_answer and is_pair else "",
            self.changes: result.text,
            self.heat: self.heat.draw(result.json, state.page) if result.by_token else "",
            self.movers: result.movers,
            self.weights: gr.update(visible=is_pair),
            self.layers: layers,
        }

    def draw_live(self, state: DiffState) -> Drawn:
        waiting = macros("parts.html").waiting
        invitation = (
            "Press Measure, or pick an example. The text will come back coloured by what training changed."
        )
        idle = "" if self._current(state) else waiting(invitation, outdated=bool(state.result))
        return {
            self.waiting: waiting(*state.doing) if state.is_busy else idle,
            self.overall: show.overall(state.moved, moved_by),
        }


def _chosen(form: Data) -> list[str]:
    return [form["before"], *form["others"], form["after"]]


TAB = Diff
