"""The Compare tab: one prompt, streamed through up to four checkpoints side by side."""

from contextlib import suppress
from functools import partial
from typing import Any

import gradio as gr
from markupsafe import Markup

from engines.events import Ready
from stepscope.components import available, controls, replies, routing, share
from stepscope.components.curve import Pin
from stepscope.components.curve_panel import CurvePanel, CurveSubject
from stepscope.components.live import LETTERS, ChatPane, ExpertMap
from stepscope.components.markup import macros
from stepscope.components.settings import NAMES, SettingsForm, ThinkSwitch
from stepscope.components.sync import DATA, Drawn, Link, Panel, View, Visit
from stepscope.components.turn import mark_parting
from stepscope.features.compare import asking, opening, probes
from stepscope.features.compare.chats import CompareState, Pane, Round
from stepscope.features.compare.machine import MachinePanel
from stepscope.features.compare.strength import StrengthSlider
from stepscope.features.compare.tools import ResultSwitch, ToolsSetting
from stepscope.features.report import report
from stepscope.service import new_seed, status
from stepscope.service.abilities import abilities_of
from stepscope.service.privacy import for_visitor
from stepscope.service.remote import standing_notes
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
            self.strength = StrengthSlider(tab, letter)
            exaggerate = gr.Slider(
                0,
                MOST_EXAGGERATED,
                0,
                step=0.25,
                label="Exaggerate",
                buttons=[],
                visible=False,
                elem_classes="exaggerate",
            )
            self.exaggerate = tab.field(f"{letter}.exaggerate", exaggerate)
            own = gr.Checkbox(label="Own settings for this pane", container=False, elem_classes="own")
            with gr.Column(visible=False, min_width=0, elem_classes="own-settings") as self.settings_box:
                self.settings = SettingsForm(tab, f"{letter}.")
        self.column = tab.output(column)
        tab.output(self.settings_box)
        tab.on(tab.field(f"{letter}.own", own).input, partial(tab.copy_settings, letter))
        tab.on(self.load.click, lambda state: state.load(tab.service, state.panes[letter]))
        tab.on(self.remove.click, partial(tab.remove_pane, letter))


class Compare(Panel[CompareState]):
    name, label, State = "compare", "Compare", CompareState

    def build(self) -> None:
        with gr.Row(elem_classes="stage") as stage:
            with gr.Column(elem_classes="talk", min_width=0):
                self.headline = self.output(View(elem_classes="story"))
                self._build_composer()
                self._build_panes()
            with gr.Row(elem_classes="instruments"):
                with gr.Column(elem_classes=["card", "drop-zone"], min_width=0):
                    self.curve = CurvePanel(self.service, self._subject)
                with gr.Column(elem_classes="card", min_width=0):
                    MachinePanel(self.service, self._letters)
        self.stage = self.output(stage)

        self.on(self.retry.click, self.ask_again)
        self.on(self.clear.click, self.clear_chats)
        self.on(self.add.click, self.add_pane)
        self.on(self.curve.chart.select, self.pick, DATA)
        self.on_slide(self.token.input, lambda state, at: self.point(state, {"index": at}), self.token)
        self.on_slide(self.probes.select, self.point, DATA)
        chats = [pane.chat for pane in self.panes.values()]
        self.on_click(
            *chats, fork=self.fork, branch=self.branch, diff=self.diff, token=self.point, cancel=self.cancel
        )
        self.on_click(self.kept, bring_back=self.bring_back, discard=self.discard)
        self.on_click(self.headline, findings=self.open_findings, ready=self.open_ready_panes)

    def _build_composer(self) -> None:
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
                self.as_result = ResultSwitch(self)
                self.think, self.lens = ThinkSwitch(self), controls.LensSwitch(self)
                self.add = self.output(controls.link_button("+ Add a pane"))
                self.share = share.Share(self, self.report)
                with controls.fold("Settings"):
                    self.settings = SettingsForm(self)
                    self.tools = ToolsSetting(self)

    def _build_panes(self) -> None:
        self.status()
        self.kept = self.output(View(elem_classes="kept-chats"))
        View(macros("parts.html").lens_legend("◆ where the panes first part."), elem_classes="lens-legend")
        self.caveats = self.output(View(elem_classes="notes caveats"))
        with gr.Row(elem_classes="panes"):
            self.panes = {letter: _PaneControls(self, letter) for letter in LETTERS}
        with gr.Column(visible=False, min_width=0, elem_classes="live-experts") as experts:
            scope = gr.Radio(
                ["This reply", "All visitors"],
                value="This reply",
                label="Whose tokens to count",
                container=False,
            )
            self.experts = self.live(ExpertMap())
        self.experts_box = self.output(experts)
        self.field("scope", scope)
        with gr.Column(visible=False, min_width=0, elem_classes=["card", "probes"]) as gauges:
            self.probes = self.live(View())
            self.token = self.output(
                gr.Slider(0, 1, 0, step=1, label="Look at a token", buttons=[], elem_classes="scrub")
            )
        self.probes_box = self.output(gauges)
        self.dense = self.output(View(elem_classes="no-experts"))

    def begin(self, state: CompareState, link: Link) -> None:
        replaced = state.visit.states.get(self.key)
        own_form = dict(state.form)
        if isinstance(replaced, CompareState):
            self._keep_if_used(replaced)
            state.kept, own_form = replaced.kept, replaced.form
        chosen = self._open_panes(state, link)
        self._follow_form(state, link)
        for asked in share.replay_of(link):
            letter = LETTERS[asked.place : asked.place + 1]
            if letter in chosen:
                state.panes[letter].chat.unwritten.append(asked)
                state.rounds = max(state.rounds, asked.number)
        self.reconcile(state)
        state.opened_with = self._question(state)
        if "start" in link and "prompt" in link:
            self._write_proof(state, own_form)

    def _open_panes(self, state: CompareState, link: Link) -> dict[str, str]:
        """Open the link's panes, or else the usual ones. Return the link's checkpoints, by their pane's letter."""
        linked = controls.linked_models(self, state, link, "Compare")
        letters = [letter for letter in link.get("panes", [LETTERS])[0] if letter in LETTERS]
        named = zip(letters, link.get("model", []), strict=False)
        found = {letter: available.find(self.service, model) for letter, model in named}
        chosen = {letter: entry.id for letter, entry in found.items() if entry and entry.id in linked}
        usual = (self.service.entry(model).id for model in opening.first_panes(self.service))
        for letter, model in (chosen or dict(zip(LETTERS, usual, strict=False))).items():
            self._open_pane(state, letter, model)
        while len(state.panes) < 2:
            self.add_pane(state)
        state.effects.clear()
        return chosen

    def _follow_form(self, state: CompareState, link: Link) -> None:
        self.settings.follow(state, link)
        self.think.follow(state, link)
        self.tools.follow(state, link)
        for letter, pane in self.panes.items():
            state.form[f"{letter}.own"] = f"{letter}.temperature" in link
            pane.settings.follow(state, link)
            with suppress(ValueError):
                factor = float(link.get(f"{letter}.exaggerate", ["0"])[0])
                state.form[f"{letter}.exaggerate"] = min(MOST_EXAGGERATED, max(0, factor))
        if "prompt" in link:
            state.form["prompt"] = link["prompt"][0]

    def _write_proof(self, state: CompareState, own_form: Data) -> None:
        """Send the link's prompt at once. Its settings serve that round only, and then the visitor's come back."""
        try:
            self.go.start(state)
        finally:
            state.form |= {name: own_form[name] for name in (*NAMES, "think", "lens", "tools")}
        state.opened_with = self._question(state)
        state.is_proof = True
        state.effects["focus"] = ".go"

    def _keep_if_used(self, state: CompareState) -> None:
        """Keep the tab as it is, if the visitor would lose anything with it."""
        with state.lock:
            has_chat = state.has_messages and not state.is_proof
            if has_chat or self._question(state) != state.opened_with:
                state.keep()

    def _open_pane(self, state: CompareState, letter: str, model: str) -> None:
        state.form |= {f"{letter}.model": model, f"{letter}.own": False, f"{letter}.exaggerate": 0}
        state.form[f"{letter}.strength"] = 1
        state.panes = dict(sorted((state.panes | {letter: Pane(letter, self.service.entry(model))}).items()))

    def reconcile(self, state: CompareState) -> None:
        for letter, pane in state.panes.items():
            entry = self.panes[letter].strength.chosen(state, pane.entry)
            if entry.id != pane.entry.id:
                pane.stop()
                pane.notice, pane.routing = "", {}
            pane.entry = entry
        if not state.rounds:
            controls.suggest_prompt(state, self._examples(state))

    def _examples(self, state: CompareState) -> list[str]:
        return available.examples_for(state.entries)

    def _form_of(self, state: CompareState, letter: str) -> SettingsForm:
        return self.panes[letter].settings if state.form[f"{letter}.own"] else self.settings

    def _exaggeration(self, state: CompareState, letter: str) -> Data:
        """Return the settings that exaggerate what this pane has learnt since the first one."""
        since, factor = next(iter(state.panes.values())).entry.id, state.form[f"{letter}.exaggerate"] or 0
        is_on = factor > 0 and since != state.panes[letter].entry.id
        return {"exaggerate": min(factor, MOST_EXAGGERATED), "since": since} if is_on else {}

    def _question(self, state: CompareState) -> Data:
        """Gather all in the form that decides the next replies."""
        question = self.think.linked(state)
        question["prompt"] = state.form["prompt"].splitlines()  # a browser changes line ends
        question["tools"] = state.form["tools"].splitlines()
        for letter, pane in state.panes.items():
            settings = self._form_of(state, letter).values(state)
            question[letter] = pane.entry.id, settings, self._exaggeration(state, letter)
        return question

    def _subject(self, visit: Visit) -> CurveSubject:
        panes = list(self.state(visit).panes.values())
        listed_id = self.service.catalog.listed_id  # a strength is pinned at its checkpoint
        pins = tuple(Pin(listed_id(pane.entry), pane.letter, f"var(--pane-{pane.letter})") for pane in panes)
        return CurveSubject(
            tuple(pane.entry.run for pane in panes), pins + self._opening(self.state(visit)).pins
        )

    def _letters(self, visit: Visit) -> dict[str, str]:
        """Give the letter of each checkpoint's first pane."""
        return {pane.entry.id: pane.letter for pane in reversed(self.state(visit).panes.values())}

    def _opening(self, state: CompareState) -> opening.Opening:
        return opening.Opening.of(self.service, state.entries)

    # What a visitor can do.

    def send(self, state: CompareState) -> None:
        """Send the message in the box. Whatever a link brought is written first, as it was asked."""
        prompt, unwritten = state.form["prompt"], state.unwritten()
        if unwritten and (not prompt.strip() or self._question(state) == state.opened_with):
            asking.ask(self.service, state, unwritten, [])
        elif unwritten and _is_last_message(state, unwritten[-1], prompt):
            # The box still holds the link's last message, so the changed settings are meant for that one.
            again = self._round(state, prompt, state.rounds, any(one.is_result for _, one in unwritten[-1]))
            asking.ask(self.service, state, unwritten[:-1], again)
        else:
            new = self._round(state, controls.typed(prompt), state.rounds + 1, self.as_result.is_on(state))
            asking.ask(self.service, state, unwritten, new)
            state.rounds += 1
        # A chat moves on to the next message; a beginning is worth keeping, to edit and try again.
        if any(pane.entry.kind == "chat" for pane in state.panes.values()):
            state.form |= {"prompt": "", "as_result": False}

    def _round(self, state: CompareState, prompt: str, number: int, is_result: bool) -> Round:
        seed, asked = new_seed(), []
        for letter, pane in state.panes.items():
            settings, system = self._form_of(state, letter).read(state)
            if settings["seed"] is None:
                settings["seed"] = seed
            settings |= thinking([pane.entry], state.form["think"]) | self._exaggeration(state, letter)
            settings |= self.tools.read(state, pane.entry)
            request = share.Asked(
                place=LETTERS.index(letter),
                number=number,
                prompt=prompt,
                system=system,
                settings=settings,
                is_result=is_result,
            )
            asked.append((pane, request))
        return asked

    def _can_retry(self, state: CompareState) -> bool:
        return bool(state.turns) and not state.is_busy and not state.unwritten()

    def ask_again(self, state: CompareState) -> None:
        if self._can_retry(state):
            for letter in state.panes:
                self._form_of(state, letter).write(state, {"seed": ""})  # Retry promises new luck
            turns = [turn for _, turn in state.by_round()[-1]]
            last, is_result = turns[0], any(turn.answers_result for turn in turns)
            asking.ask(self.service, state, [], self._round(state, last.prompt, last.number, is_result))

    def cancel(self, state: CompareState, data: Data) -> None:
        state.panes[data["pane"]].stop()

    def clear_chats(self, state: CompareState) -> None:
        state.stop()
        if state.has_messages:
            state.keep()
        for pane in state.panes.values():
            pane.chats, pane.notice = {}, ""
        state.remark = ""
        state.opened_with = self._question(state)
        state.effects |= {"focus": ".prompt textarea", "say": "The panes are empty. Their chat is kept."}

    def bring_back(self, state: CompareState, data: Data) -> None:
        wanted = {kept.key: kept for kept in state.kept}[data["kept"]]
        self.discard(state, data)
        self._keep_if_used(state)
        state.bring_back(wanted)
        state.effects |= {"focus": ".prompt textarea", "say": "Your chat and its settings are back."}

    def discard(self, state: CompareState, data: Data) -> None:
        state.kept = [kept for kept in state.kept if kept.key != data["kept"]]

    def add_pane(self, state: CompareState) -> None:
        """Add the latest checkpoint of the first pane's run that is not on screen, or else any that is not."""
        free = [letter for letter in LETTERS if letter not in state.panes]
        if not free:
            return
        shown = [pane.entry for pane in state.panes.values()]
        unused = [entry for entry in self.service.entries if entry.id not in {one.id for one in shown}]
        same_run = [entry for entry in reversed(unused) if shown and entry.run == shown[0].run]
        self._open_pane(state, free[0], [*same_run, *unused, *shown][0].id)
        state.effects["focus"] = f".letter-{free[0]} .load"

    def remove_pane(self, letter: str, state: CompareState) -> None:
        if len(state.panes) > 2 and letter in state.panes:
            state.panes[letter].stop()
            if state.panes[letter].has_messages:
                state.keep()
            state.panes = {other: pane for other, pane in state.panes.items() if other != letter}

    def open_findings(self, state: CompareState, data: Data) -> None:
        state.visit.show("findings", {"run": [data["run"]]})

    def open_ready_panes(self, state: CompareState, _: Data) -> None:
        """Put checkpoints that need no download in the panes. Each pane keeps its chat with the one that it had."""
        ready = opening.ready_panes(self.service, state.entries)
        for letter, model in zip(state.panes, ready, strict=False):
            state.form[f"{letter}.model"] = model
        self.reconcile(state)
        controls.suggest_prompt(state, self._examples(state))
        if not state.form["prompt"]:  # a message that failed for want of a network has left the box
            state.form["prompt"] = self._examples(state)[0]
        state.effects["focus"] = ".go"

    def copy_settings(self, letter: str, state: CompareState) -> None:
        if state.form[f"{letter}.own"]:
            self.panes[letter].settings.write(state, self.settings.values(state))

    def pick(self, state: CompareState, data: Data) -> None:
        """Give the checkpoint that was clicked on the curve to the pane that was last touched."""
        letter = data.get("pane") if data.get("pane") in state.panes else list(state.panes)[-1]
        entry = self.service.entry(str(data["value"]))
        state.form[f"{letter}.model"] = entry.id
        state.say(f"Pane {letter} now has {entry.label}.")

    def fork(self, state: CompareState, data: Data) -> None:
        state.is_proof = False
        for pane in state.panes.values():
            replies.fork(state, pane.turns, data)

    def branch(self, state: CompareState, data: Data) -> None:
        for pane in state.panes.values():
            replies.switch(state, pane.turns, data)

    def point(self, state: CompareState, data: Data) -> None:
        turn = next((turn for turn in state.turns if turn.id == data.get("reply")), None)
        state.pointed = None if data["index"] is None else (turn, max(0, int(data["index"])))

    def diff(self, state: CompareState, data: Data) -> None:
        for turn in state.turns:
            if turn.id == data["reply"]:
                state.visit.show("diff", state.as_diff(turn) | {"start": ["1"]})

    # What they see.

    def link(self, state: CompareState) -> str:
        """Write the tab's link. Replies on screen go by the requests behind them, whatever the form says now."""
        asked = state.requests()
        forms = [
            self.settings,
            *(self.panes[letter].settings for letter in state.panes if state.form[f"{letter}.own"]),
        ]
        values: list[tuple[str, Any]] = [("model", pane.entry.id) for pane in state.panes.values()]
        values += [
            ("panes", "".join(state.panes)),
            ("prompt", asked[-1].prompt if asked else state.form["prompt"]),
        ]
        values.append(("tools", state.form["tools"]))
        values += [(form.prefix + name, state.form[form.prefix + name]) for form in forms for name in NAMES]
        values += [
            (f"{one}.exaggerate", self._exaggeration(state, one).get("exaggerate")) for one in state.panes
        ]
        return share.encode([*values, *self.think.linked(state).items()], asked)

    def report(self, state: CompareState) -> str:
        rounds = [[report.Card(pane.letter, [turn]) for pane, turn in one] for one in state.by_round()]
        return report.render(self.service, "compare", rounds, self.curve.extras(state.visit))

    def draw(self, state: CompareState) -> Drawn:
        drawn = self.go.draw(state) | self.examples.draw(state) | self.lens.draw(state)
        drawn |= self.think.draw(pane.entry for pane in state.panes.values())
        drawn |= self.tools.draw(state) | self.as_result.draw(state)
        drawn |= self.share.draw(state, bool(state.turns))
        drawn |= self._draw_panes(state)
        lines = self._probe_lines(state)
        longest = max((len(line.tokens) for line in lines), default=0)
        at = min(state.pointed[1], longest - 1) if state.pointed else longest - 1
        panes = state.panes.values()
        dense = [pane.letter for pane in panes if pane.routing.get("has_experts") is False]
        return drawn | {
            self.headline: self._draw_headline(state),
            self.kept: show.kept_chats(state.kept),
            self.caveats: show.caveats(state.caveats()),
            self.retry: gr.update(interactive=self._can_retry(state)),
            self.clear: gr.update(interactive=state.has_messages),
            self.add: gr.update(interactive=len(state.panes) < len(LETTERS)),
            self.stage: gr.update(elem_classes=["stage", f"count-{len(state.panes)}"]),
            self.experts_box: gr.update(visible=any(pane.routing.get("experts") for pane in panes)),
            self.dense: show.dense(dense),
            self.probes_box: gr.update(visible=bool(lines)),
            self.token: gr.update(maximum=max(longest - 1, 1), value=max(at, 0), interactive=longest > 1),
        }

    def _draw_headline(self, state: CompareState) -> Markup:
        ready = opening.ready_panes(self.service, state.entries)
        labels = {run.id: run.label for run in self.service.registry.runs}
        instead = labels[self.service.entry(ready[0]).run] if ready else ""
        return self._opening(state).headline(self.has_sibling("findings"), instead)

    def _draw_panes(self, state: CompareState) -> Drawn:
        service, residents = self.service, status.states(self.service)
        named = [state.form[f"{letter}.model"] for letter in state.panes]
        choices = available.checkpoint_choices(service, named)
        offered = available.by_id(service, [pane.entry.id for pane in state.panes.values()])
        run_labels = {run.id: run.label for run in service.registry.runs}
        first = next(iter(state.panes.values()))
        drawn = {
            shown.column: gr.update(visible=letter in state.panes) for letter, shown in self.panes.items()
        }
        for letter, pane in state.panes.items():
            shown, entry = self.panes[letter], pane.entry
            resident = residents.get(entry.id)
            ready = for_visitor(resident.ready, entry) if resident and resident.ready else None
            run = run_labels.get(entry.run) if entry.id in offered else None
            gone = [] if run else [(f"{entry.label} · no longer on offer", entry.id)]
            notes = ready.notes if isinstance(ready, Ready) else standing_notes(entry)
            if ready:
                load = gr.update(value="Loaded", interactive=False, elem_classes=["load", "loaded"])
            else:
                label = "Loading" if pane.load or resident else "Load"
                load = gr.update(value=label, interactive=not pane.load, elem_classes=["load"])
            drawn |= shown.strength.draw(state) | {
                shown.model: gr.update(choices=choices + gone),
                shown.load: load,
                shown.exaggerate: gr.update(
                    visible=entry.id != first.entry.id
                    and all(abilities_of(one).exaggerates for one in (entry, first.entry)),
                    label=f"Exaggerate what it learnt since {first.letter}",
                    info="Not the real model." if self._exaggeration(state, letter) else "Off.",
                ),
                shown.remove: gr.update(visible=len(state.panes) > 2),
                shown.facts: show.facts(entry, run, ready, available.twins(service, entry), notes),
                shown.settings_box: gr.update(visible=state.form[f"{letter}.own"]),
            }
            if ready:
                pane.routing = status.routing(service, entry.id) or pane.routing
            pane.probes = (resident.probes or resident.gauges.get("probes", {})) if resident else {}
        return drawn

    def dependencies(self, state: CompareState) -> object:
        """Add other visitors' tokens, which show in the maps and the gauges too."""
        watched = [
            r for r in self.service.pool.visible() if (r.facts and r.facts.experts) or r.probes or r.gauges
        ]
        in_use = [(r.last_used, bool(r.gauges)) for r in watched]
        return super().dependencies(state), in_use, self._opening(state)

    def _probe_lines(self, state: CompareState) -> list[probes.ProbeLine]:
        lines = []
        for pane in state.panes.values():
            turn, _ = state.looked_at(pane)
            tokens = [token for token in turn.tokens if token.probes] if turn else []
            resting = tokens[-1].probes if tokens else pane.probes
            if resting:
                lines.append(probes.ProbeLine(pane.letter, tokens, resting))
        return lines

    def draw_live(self, state: CompareState) -> Drawn:
        for one in state.by_round():
            mark_parting([turn for _, turn in one])
        lines, maps = self._probe_lines(state), []
        drawn: Drawn = {shown.chat: "" for shown in self.panes.values()}
        for letter, pane in state.panes.items():
            chat, begun = self.panes[letter].chat, {turn.number for turn in pane.turns}
            drawn[chat] = chat.draw(
                pane.turns,
                "" if pane.turns else self._hint(pane),
                progress=pane.load and pane.load[1].progress,
                notice=pane.notice,
                letter=letter,
                stored=self._stored(state, pane),
                follows=bool(lines or pane.routing.get("experts")),
                unwritten=[asked.prompt for asked in pane.chat.unwritten if asked.number not in begun],
            )
            if pane.routing.get("experts"):
                statistics = status.routing(self.service, pane.entry.id) or pane.routing
                turn, index = state.looked_at(pane)
                is_for_all = state.form["scope"] == "All visitors"
                maps.append(routing.live(statistics, turn, letter, index, is_for_all))
        gauges = probes.draw(lines, state.pointed and state.pointed[1]) if lines else ""
        return drawn | {self.experts: Markup().join(maps), self.probes: gauges}

    def _stored(self, state: CompareState, pane: Pane) -> Markup:
        """Draw the pane's stored replies, until the visitor has asked for any of their own."""
        if state.has_messages or self._exaggeration(state, pane.letter):
            return Markup()
        return self._opening(state).stored(pane.entry)

    def _hint(self, pane: Pane) -> str:
        entry = pane.entry
        verb = "answer you" if entry.kind == "chat" else "carry on from your words"
        hint = f"Press Compare, and this checkpoint will {verb}."
        if entry.expert_cache or self.service.catalog.is_local(entry):
            return hint
        if available.to_download(self.service, entry).id != entry.id:
            return f"{hint} Its base model will be downloaded first."
        size = f" ({show_bytes(entry.size)})" if entry.size else ""
        return f"{hint} It will be downloaded first{size}."


def _is_last_message(state: CompareState, last: Round, prompt: str) -> bool:
    _, asked = last[0]
    return asked.number == state.rounds and asked.prompt.splitlines() == prompt.splitlines()


TAB = Compare
