"""The Compare tab: one prompt, streamed through up to four checkpoints side by side."""

from contextlib import suppress
from functools import partial
from typing import Any

import gradio as gr
from markupsafe import Markup

from engines import remote
from stepscope.components import available, controls, routing, share
from stepscope.components.curve import Pin
from stepscope.components.curve_panel import CurvePanel, Subject
from stepscope.components.live import LETTERS, ChatPane, ExpertMap
from stepscope.components.markup import macros
from stepscope.components.settings import NAMES, SettingsForm, ThinkSwitch
from stepscope.components.sync import DATA, Drawn, Link, Panel, View, Visit
from stepscope.components.turn import mark_parting
from stepscope.features.compare import probes
from stepscope.features.compare.chats import Chats, Pane
from stepscope.features.compare.machine import Machine
from stepscope.features.report import report
from stepscope.service import new_seed, status
from stepscope.service.privacy import for_visitor
from stepscope.service.requests import thinking
from stepscope.units import show_bytes

Data = dict[str, Any]

MOST_EXAGGERATED = 3

show = macros("compare/page.html")


class _PaneControls:
    def __init__(self, tab: "Compare", letter: str) -> None:
        classes = ["pane", "card", f"letter-{letter}"]
        with gr.Column(elem_classes=classes, min_width=0, visible=letter < "C") as column:
            with gr.Row(elem_classes="top"):
                self.model = tab.field(f"{letter}.model", controls.chooser(f"Checkpoint in pane {letter}"))
                self.load = tab.output(gr.Button("Load", elem_classes="load"))
                self.remove = tab.output(
                    gr.Button(f"Remove pane {letter}", elem_classes="remove", visible=False)
                )
            self.facts = tab.output(View(elem_classes="facts"))
            self.chat = tab.live(ChatPane(tab.service))
            strength = gr.Slider(
                0,
                MOST_EXAGGERATED,
                0,
                step=0.25,
                label="Exaggerate",
                buttons=[],
                visible=False,
                elem_classes="exaggerate",
            )
            self.exaggerate = tab.field(f"{letter}.exaggerate", strength)
            own = gr.Checkbox(label="Own settings for this pane", container=False, elem_classes="own")
            with gr.Column(visible=False, min_width=0, elem_classes="own-settings") as self.settings_box:
                self.settings = SettingsForm(tab, f"{letter}.")
        self.column = tab.output(column)
        tab.output(self.settings_box)
        tab.on_edit(self.model, self.exaggerate)
        tab.on(tab.field(f"{letter}.own", own).input, partial(tab.copy_settings, letter))
        tab.on(self.load.click, lambda state: state.load(tab.service, state.panes[letter]))
        tab.on(self.remove.click, partial(tab.remove_pane, letter))


class Compare(Panel[Chats]):
    name, label, State = "compare", "Compare", Chats

    def build(self) -> None:
        with gr.Column(elem_classes=["composer", "card"], min_width=0):
            with gr.Row(elem_classes="entry"):
                prompt = self.field("prompt", controls.prompt_box(value=""))
                self.go = controls.Go(self, "Compare", self.send, prompt)
                self.retry = self.output(gr.Button("Retry", interactive=False, elem_classes="once"))
                self.clear = self.output(gr.Button("Clear", interactive=False))
            with gr.Row(elem_classes="under"):
                self.examples = controls.Examples(
                    self, self.go, lambda state: controls.prompts(self._examples(state))
                )
                self.think, self.lens = ThinkSwitch(self), controls.LensSwitch(self)
                self.add = self.output(controls.link_button("+ Add a pane"))
                self.share = share.Share(self, self.report)
                with controls.fold("Settings"):
                    self.settings = SettingsForm(self)
        self.status()
        View(macros("parts.html").lens_legend("◆ where the panes first part."), elem_classes="lens-legend")
        self.caveats = self.output(View(elem_classes="notes caveats"))
        with gr.Row(elem_classes="panes") as row:
            self.panes = {letter: _PaneControls(self, letter) for letter in LETTERS}
        self.row = self.output(row)
        with gr.Column(visible=False, min_width=0, elem_classes="live-experts") as experts:
            scope = gr.Radio(
                ["This reply", "All visitors"],
                value="This reply",
                label="Whose tokens to count",
                container=False,
            )
            self.experts = self.live(ExpertMap())
        self.experts_box = self.output(experts)
        with gr.Row(elem_classes="instruments"):
            with gr.Column(elem_classes=["card", "drop-zone"], min_width=0):
                self.curve = CurvePanel(self.service, self._subject)
            with gr.Column(elem_classes="card", min_width=0):
                Machine(
                    self.service,
                    lambda visit: {pin.model: pin.mark for pin in reversed(self._subject(visit).pins)},
                )
        with gr.Column(visible=False, min_width=0, elem_classes=["card", "probes"]) as gauges:
            self.probes = self.live(View())
            self.token = self.output(
                gr.Slider(0, 1, 0, step=1, label="Look at a token", buttons=[], elem_classes="scrub")
            )
        self.probes_box = self.output(gauges)
        self.dense = self.output(View(elem_classes="no-experts"))

        self.on(self.retry.click, self.ask_again)
        self.on(self.clear.click, self.clear_chats)
        self.on(self.add.click, self.add_pane)
        self.on_edit(self.field("scope", scope))
        self.on(self.curve.chart.select, self.pick, DATA)
        self.on_slide(self.token.input, lambda state, at: self.point(state, {"index": at}), self.token)
        self.on_slide(self.probes.select, self.point, DATA)
        chats = [pane.chat for pane in self.panes.values()]
        cancel = lambda state, data: state.panes[data["pane"]].stop()  # noqa: E731
        self.on_click(
            *chats, fork=self.fork, branch=self.branch, diff=self.diff, token=self.point, cancel=cancel
        )

    def begin(self, state: Chats, link: Link) -> None:
        offered, named = available.by_id(self.service), link.get("model", [])
        linked = controls.linked_models(self, state, link, "Compare")
        letters = [letter for letter in link.get("panes", [LETTERS])[0] if letter in LETTERS]
        aliases = {alias: model for model in linked for alias in (model, *offered[model].aliases)}
        chosen = {
            letter: aliases[model] for letter, model in zip(letters, named, strict=False) if model in aliases
        }
        opening = (self.service.entry(model).id for model in self.service.registry.selection)
        for letter, model in (chosen or dict(zip(LETTERS, opening, strict=False))).items():
            self._open_pane(state, letter, model)
        while len(state.panes) < 2:
            self.add_pane(state)
        state.effects.clear()
        self.settings.follow(state, link)
        self.think.follow(state, link)
        for letter, pane in self.panes.items():
            state.form[f"{letter}.own"] = f"{letter}.temperature" in link
            pane.settings.follow(state, link)
            with suppress(ValueError):
                state.form[f"{letter}.exaggerate"] = min(
                    MOST_EXAGGERATED, max(0, float(link.get(f"{letter}.exaggerate", ["0"])[0]))
                )
        if "prompt" in link:
            state.form["prompt"] = link["prompt"][0]
        state.replay = [a for a in share.replay_of(link) if LETTERS[a.place : a.place + 1] in chosen]
        state.linked = self._question(state)
        if "start" in link and "prompt" in link:
            state.effects["focus"] = ".go"
            self.go.start(state)

    def _open_pane(self, state: Chats, letter: str, model: str) -> None:
        state.form |= {f"{letter}.model": model, f"{letter}.own": False, f"{letter}.exaggerate": 0}
        state.panes = dict(sorted((state.panes | {letter: Pane(letter, self.service.entry(model))}).items()))

    def reconcile(self, state: Chats) -> None:
        offered = available.by_id(self.service)
        for letter, pane in state.panes.items():
            # A run in training may delete its old checkpoints. The pane keeps its place and its chat.
            entry = offered.get(state.form[f"{letter}.model"], pane.entry)
            if entry.id != pane.entry.id:
                pane.stop()
                pane.notice, pane.routing = "", {}
            pane.entry = self.service.entry(entry.id) if entry.id in offered else entry
            state.form[f"{letter}.model"] = entry.id
        if not state.rounds and not state.replay:
            controls.suggest_prompt(state, self._examples(state))

    def _examples(self, state: Chats) -> list[str]:
        return available.examples_for([pane.entry for pane in state.panes.values()])

    def _form_of(self, state: Chats, letter: str) -> SettingsForm:
        return self.panes[letter].settings if state.form[f"{letter}.own"] else self.settings

    def _exaggeration(self, state: Chats, letter: str) -> Data:
        """As settings. A pane has learnt since the first one."""
        since, strength = next(iter(state.panes.values())).entry.id, state.form[f"{letter}.exaggerate"] or 0
        is_on = strength > 0 and since != state.panes[letter].entry.id
        return {"exaggerate": min(strength, MOST_EXAGGERATED), "since": since} if is_on else {}

    def _question(self, state: Chats) -> Data:
        """All that decides the replies. A browser changes the line ends of what it is given."""
        panes = {
            letter: (
                p.entry.id,
                self._form_of(state, letter).values(state),
                self._exaggeration(state, letter),
            )
            for letter, p in state.panes.items()
        }
        return panes | {"prompt": state.form["prompt"].splitlines()} | self.think.linked(state)

    def _subject(self, visit: Visit) -> Subject:
        panes = list(self.state(visit).panes.values())
        pins = tuple(Pin(pane.entry.id, pane.letter, f"var(--pane-{pane.letter})") for pane in panes)
        return Subject(tuple(pane.entry.run for pane in panes), pins)

    # What a visitor can do.

    def send(self, state: Chats) -> None:
        replay, prompt = state.replay if state.linked == self._question(state) else [], state.form["prompt"]
        rounds = [
            [(state.panes[LETTERS[asked.place]], asked) for asked in replay if asked.number == number]
            for number in sorted({asked.number for asked in replay})
        ]
        state.rounds = max([state.rounds, *(asked.number for asked in replay)])
        state.ask(self.service, rounds or [self._round(state, controls.typed(prompt))])
        state.replay = []
        # A chat moves on to the next message; a beginning is worth keeping, to edit and try again.
        if any(pane.entry.kind == "chat" for pane in state.panes.values()):
            state.form["prompt"] = ""

    def _round(self, state: Chats, prompt: str) -> list[tuple[Pane, share.Asked]]:
        seed, asked = new_seed(), []
        for letter, pane in state.panes.items():
            settings, system = self._form_of(state, letter).read(state)
            settings["seed"] = seed if settings["seed"] is None else settings["seed"]
            settings |= thinking([pane.entry], state.form["think"]) | self._exaggeration(state, letter)
            about = {"place": LETTERS.index(letter), "number": state.rounds + 1, "picked": []}
            asked.append((pane, share.Asked(prompt=prompt, system=system, settings=settings, **about)))
        state.rounds += 1
        return asked

    def ask_again(self, state: Chats) -> None:
        if state.turns and not state.is_busy:
            for letter in state.panes:
                self._form_of(state, letter).write(state, {"seed": ""})  # Retry promises new luck
            _, last = state.by_round()[-1][0]
            state.ask(self.service, [self._round(state, last.prompt)], replaced=last.number)

    def clear_chats(self, state: Chats) -> None:
        state.stop()
        for pane in state.panes.values():
            pane.chats, pane.notice = {}, ""
        state.effects |= {"focus": ".prompt textarea", "say": "The panes are empty."}

    def add_pane(self, state: Chats) -> None:
        """With the latest checkpoint of the first pane's run that is not on screen, or else any that is not."""
        shown = [pane.entry for pane in state.panes.values()]
        unused = [entry for entry in self.service.entries if entry.id not in {one.id for one in shown}]
        same_run = [entry for entry in reversed(unused) if shown and entry.run == shown[0].run]
        for letter in [letter for letter in LETTERS if letter not in state.panes][:1]:
            self._open_pane(state, letter, [*same_run, *unused, *shown][0].id)
            state.effects["focus"] = f".letter-{letter} .load"

    def remove_pane(self, letter: str, state: Chats) -> None:
        if len(state.panes) > 2 and letter in state.panes:
            state.panes[letter].stop()
            state.panes = {other: pane for other, pane in state.panes.items() if other != letter}

    def copy_settings(self, letter: str, state: Chats) -> None:
        if state.form[f"{letter}.own"]:
            self.panes[letter].settings.write(state, self.settings.values(state))

    def pick(self, state: Chats, data: Data) -> None:
        """A click on the curve is for the pane that was last touched."""
        letter = data.get("pane") if data.get("pane") in state.panes else list(state.panes)[-1]
        entry = self.service.entry(str(data["value"]))
        state.form[f"{letter}.model"] = entry.id
        state.say(f"Pane {letter} now has {entry.label}.")

    def fork(self, state: Chats, data: Data) -> None:
        for pane in state.panes.values():
            state.fork(pane.turns, data)

    def branch(self, state: Chats, data: Data) -> None:
        for pane in state.panes.values():
            state.switch_branch(pane.turns, data)

    def point(self, state: Chats, data: Data) -> None:
        turn = next((turn for turn in state.turns if turn.id == data.get("reply")), None)
        state.pointed = None if data["index"] is None else (turn, max(0, int(data["index"])))

    def diff(self, state: Chats, data: Data) -> None:
        for turn in state.turns:
            if turn.id == data["reply"]:
                state.visit.links |= {
                    "diff": state.as_diff(turn) | {"start": ["1"]},
                    "shell": {"tab": ["diff"]},
                }

    # What they see.

    def link(self, state: Chats) -> str:
        """Replies on screen go by the requests behind them, whatever the form says now."""
        asked = [
            share.Asked.of(LETTERS.index(pane.letter), turn)
            for one in state.by_round()
            for pane, turn in one
            if turn.text and not turn.error
        ] or state.replay
        forms = [
            self.settings,
            *(self.panes[letter].settings for letter in state.panes if state.form[f"{letter}.own"]),
        ]
        values: list[tuple[str, Any]] = [("model", pane.entry.id) for pane in state.panes.values()]
        values += [
            ("panes", "".join(state.panes)),
            ("prompt", asked[-1].prompt if asked else state.form["prompt"]),
        ]
        values += [(form.prefix + name, state.form[form.prefix + name]) for form in forms for name in NAMES]
        values += [
            (f"{one}.exaggerate", self._exaggeration(state, one).get("exaggerate")) for one in state.panes
        ]
        return share.encode([*values, *self.think.linked(state).items()], asked)

    def report(self, state: Chats) -> str:
        rounds = [[report.Card(pane.letter, [turn]) for pane, turn in one] for one in state.by_round()]
        return report.render(self.service, "compare", rounds, self.curve.state(state.visit).plots)

    def draw(self, state: Chats) -> Drawn:
        service, resident = self.service, status.states(self.service)
        offered, choices = available.by_id(service), available.checkpoint_choices(service)
        drawn = (
            self.go.draw(state)
            | self.examples.draw(state)
            | self.lens.draw(state)
            | self.think.draw(pane.entry for pane in state.panes.values())
            | self.share.draw(state, bool(state.turns))
        )
        first = next(iter(state.panes.values()))
        for letter, shown in self.panes.items():
            pane = state.panes.get(letter)
            drawn[shown.column] = gr.update(visible=pane is not None)
            if pane is None:
                continue
            entry, copy = pane.entry, resident.get(pane.entry.id)
            ready = for_visitor(copy.ready, entry) if copy and copy.ready else None
            run = next(
                (run.label for run in service.registry.runs if run.id == entry.run and entry.id in offered),
                None,
            )
            notes = remote.ready(entry.remote, {}).notes if entry.remote else getattr(ready, "notes", ())
            is_coming = bool(pane.load or copy)
            drawn |= {
                shown.model: gr.update(
                    choices=choices + [(f"{entry.label} · no longer on offer", entry.id)] * (run is None)
                ),
                shown.load: gr.update(
                    value="Loaded" if ready else "Loading" if is_coming else "Load",
                    interactive=not (ready or pane.load),
                    elem_classes=["load", *["loaded"] * bool(ready)],
                ),
                shown.exaggerate: gr.update(
                    visible=entry.id != first.entry.id and not (entry.remote or first.entry.remote),
                    label=f"Exaggerate what it learnt since {first.letter}",
                    info="Not the real model." if self._exaggeration(state, letter) else "As trained.",
                ),
                shown.remove: gr.update(visible=len(state.panes) > 2),
                shown.facts: show.facts(entry, run, ready, available.twins(service, entry), notes),
                shown.settings_box: gr.update(visible=state.form[f"{letter}.own"]),
            }
            pane.routing = (status.routing(service, entry.id) if ready else {}) or pane.routing
            pane.probes = (copy.probes or copy.gauges.get("probes", {})) if copy else {}
        lines = self._probe_lines(state)
        longest = max((len(line.tokens) for line in lines), default=0)
        at = min(state.pointed[1], longest - 1) if state.pointed else longest - 1
        return drawn | {
            self.caveats: show.caveats(state.caveats()),
            self.retry: gr.update(interactive=bool(state.turns) and not state.is_busy),
            self.clear: gr.update(interactive=any(any(pane.chats.values()) for pane in state.panes.values())),
            self.add: gr.update(interactive=len(state.panes) < len(LETTERS)),
            self.row: gr.update(elem_classes=["panes", f"count-{len(state.panes)}"]),
            self.experts_box: gr.update(
                visible=any(pane.routing.get("experts") for pane in state.panes.values())
            ),
            self.dense: show.dense(
                [pane.letter for pane in state.panes.values() if pane.routing.get("has_experts") is False]
            ),
            self.probes_box: gr.update(visible=bool(lines)),
            self.token: gr.update(maximum=max(longest - 1, 1), value=max(at, 0), interactive=longest > 1),
        }

    def dependencies(self, state: Chats) -> object:
        """Other visitors' tokens show in the maps and the gauges too."""
        watched = [
            r for r in self.service.pool.visible() if (r.facts and r.facts.experts) or r.probes or r.gauges
        ]
        return super().dependencies(state), [(r.last_used, bool(r.gauges)) for r in watched]

    def _probe_lines(self, state: Chats) -> list[probes.Line]:
        lines = []
        for pane in state.panes.values():
            turn, _ = state.looked_at(pane)
            tokens = [token for token in turn.tokens if token.probes] if turn else []
            if resting := tokens[-1].probes if tokens else pane.probes:
                lines.append(probes.Line(pane.letter, tokens, resting))
        return lines

    def draw_live(self, state: Chats) -> Drawn:
        for one in state.by_round():
            mark_parting([turn for _, turn in one])
        lines, maps, drawn = self._probe_lines(state), [], {shown.chat: "" for shown in self.panes.values()}
        for letter, pane in state.panes.items():
            chat = self.panes[letter].chat
            more = {"progress": pane.load and pane.load[1].progress, "notice": pane.notice, "letter": letter}
            follows = bool(lines or pane.routing.get("experts"))
            drawn[chat] = chat.draw(
                pane.turns, "" if pane.turns else self._hint(pane), follows=follows, **more
            )
            if pane.routing.get("experts"):
                statistics, (turn, index) = (
                    status.routing(self.service, pane.entry.id) or pane.routing,
                    state.looked_at(pane),
                )
                maps.append(
                    routing.live(statistics, turn, letter, index, state.form["scope"] == "All visitors")
                )
        gauges = probes.draw(lines, state.pointed and state.pointed[1]) if lines else ""
        return drawn | {self.experts: Markup().join(maps), self.probes: gauges}

    def _hint(self, pane: Pane) -> str:
        entry = pane.entry
        verb = "answer you" if entry.kind == "chat" else "carry on from your words"
        hint = f"Press Compare, and this checkpoint will {verb}."
        if entry.expert_cache or self.service.catalog.is_local(entry):
            return hint
        return f"{hint} It will be downloaded first{f' ({show_bytes(entry.size)})' if entry.size else ''}."


TAB = Compare
