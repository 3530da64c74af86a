"""Gradio's own controls, in the groups that several tabs use."""

from collections.abc import Callable, Sequence
from typing import Any

import gradio as gr
from markupsafe import Markup, escape

from engines.errors import UserError
from stepscope.catalog.registry.schema import Entry, TrainingRun
from stepscope.components import available
from stepscope.components.markup import macros
from stepscope.components.sync import Block, Drawn, Link, Panel, State, View
from stepscope.components.wording import some

STOP = "Stop"


def intro(headline: str, words: str, *terms: Markup) -> None:
    View(macros("parts.html").intro(headline, Markup(words).format(*terms)))


def prompt_box(**more: Any) -> Block:
    hint = "Type a few words, or pick an example"
    usual = {
        "label": "Your words",
        "placeholder": hint,
        "container": False,
        "max_lines": 8,
        "elem_classes": "prompt",
    }
    return gr.Textbox(**usual | more)


def typed(text: str, what: str = "a few words") -> str:
    if not text.strip():
        raise UserError(f"Type {what} first, or pick an example.")
    return text


def chooser(label: str, **more: Any) -> Block:
    return gr.Dropdown([], value=None, label=label, container=False, interactive=True, **more)


def link_button(label: str) -> Block:
    return gr.Button(label, elem_classes="link")


def fold(label: str, *classes: str) -> Block:
    """Lay out an accordion. In a row, it is a link whose contents open below that row."""
    return gr.Accordion(label, open=False, elem_classes=["fold", *classes])


class LensSwitch:
    """This switch turns on the token lens. Replies always come with their chances, so it only sets a class."""

    def __init__(self, panel: Panel[Any]) -> None:
        self._column = panel.output(panel.column)
        panel.field("lens", gr.Checkbox(label="Token lens", container=False))

    def draw(self, state: State) -> Drawn:
        classes = list(self._column.elem_classes)
        if state.form["lens"]:
            classes.append("lens")
        return {self._column: gr.update(elem_classes=classes)}


def table(label: str, **more: Any) -> Block:
    return gr.Dataframe(
        label=label,
        show_label=False,
        datatype="html",
        interactive=False,
        wrap=True,
        buttons=[],
        max_height=4000,
        **more,
    )


def rows(headers: Sequence[str], cells: Sequence[Sequence[str]], widths: Sequence[str] | None = None) -> Any:
    """Fill a `table`. On a phone a row becomes a small card, so each cell carries its column's name."""
    cell = Markup('<div class="cell" data-label="{}">{}</div>')
    data = [[str(cell.format(*one)) for one in zip(["", *headers[1:]], row, strict=True)] for row in cells]
    share = f"{100 // len(headers)}%"
    shape = {"datatype": ["html"] * len(headers), "column_widths": list(widths or [share] * len(headers))}
    return gr.update(value={"headers": list(headers), "data": data}, **shape)


class Go:
    """One button starts the panel's work, and stops it while it runs. It stays in place, and so keeps the focus."""

    def __init__(
        self, panel: Panel[Any], label: str, start: Callable[[Any], None], box: Block = None
    ) -> None:
        self._label, self._start = label, start
        self.button = panel.output(gr.Button(label, variant="primary", elem_classes="go", interactive=False))
        # It does what it said when it was pressed, whatever has happened since.
        panel.on(
            self.button.click,
            lambda state, said: state.stop() if said == STOP else self.start(state),
            self.button,
        )
        if box:
            panel.on(box.submit, self.start)

    def start(self, state: State) -> None:
        if not state.is_busy:
            state.remark = ""
            self._start(state)

    def draw(self, state: State, label: str | None = None) -> Drawn:
        label, classes = (STOP, ["go", "stops"]) if state.is_busy else (label or self._label, ["go"])
        return {self.button: gr.update(value=label, elem_classes=classes, interactive=True)}


class Examples:
    """These chips fill the form and start the work. `offered` gives each one's label and values."""

    def __init__(
        self, panel: Panel[Any], go: Go, offered: Callable[[Any], dict[str, dict[str, Any]]]
    ) -> None:
        self._go, self._offered = go, offered
        self._chips = panel.output(
            gr.Dataset(components=["textbox"], samples=[], label="Try", elem_classes="examples")
        )
        panel.on(self._chips.click, self._use, self._chips)

    def _use(self, state: State, index: int) -> None:
        examples = list(self._offered(state).values())
        if not state.is_busy and index in range(len(examples)):
            state.form |= examples[index]
            self._go.start(state)

    def draw(self, state: State) -> Drawn:
        classes = ["examples", "resting"] if state.is_busy else ["examples"]
        samples = [[label] for label in self._offered(state)]
        return {self._chips: gr.update(samples=samples, elem_classes=classes)}


def prompts(texts: Sequence[str]) -> dict[str, dict[str, Any]]:
    return {text.strip(): {"prompt": text} for text in texts}


def suggest_prompt(state: State, texts: Sequence[str]) -> None:
    """Keep the first example in the box, until the visitor writes in it."""
    if not texts:
        return
    if state.form["prompt"] == state.form.get("suggested prompt", ""):
        state.form["prompt"] = texts[0]
    state.form["suggested prompt"] = texts[0]


def linked_models(panel: Panel[Any], state: State, link: Link, button: str) -> list[str]:
    """Give those of a link's checkpoints that are on offer. The visitor is told of the link, and of the others."""
    named, offered = link.get("model", [])[:100], available.by_id(panel.service)
    known = {alias: entry.id for entry in offered.values() for alias in (*entry.aliases, entry.id)}
    for model in named:
        at_strength = available.find(panel.service, model) if "@" in model else None
        if at_strength:
            known[model] = at_strength.id
    missing = [model for model in named if model not in known]
    if missing:
        state.notice = (
            f"This link names checkpoints that are not on offer here: {some(missing)}. "
            f"Check the choice before you press {button}."
        )
    elif "restored" in link:
        state.remark = f"The server no longer has your results. Press {button} to get them again."
    elif named and "own" not in link:  # which another tab of this visit made
        state.remark = f"Someone shared this with you. Press {button} to see what they saw."
    return [known[model] for model in named if model in known]


class Picker:
    """This chooses many checkpoints: `suggest` gives a run's in one go, and any can be ticked by hand."""

    def __init__(
        self,
        panel: Panel[Any],
        label: str,
        suggest: Callable[[TrainingRun], Sequence[Entry]],
        one_run: bool = False,
    ) -> None:
        self._service, self._suggest, self._one_run = panel.service, suggest, one_run
        self.downloads = available.Downloads(panel.service)
        self._runs = panel.field("run", chooser(label, elem_classes="runs"))
        self._count = panel.output(View(elem_classes="aside count"))
        with fold("Choose checkpoints", "choices"):
            self._boxes = panel.field(
                "models", gr.CheckboxGroup([], value=[], label="Checkpoints", container=False)
            )

    def usual(self) -> TrainingRun:
        """Give the first run that can be compared with itself at once: the demo, unless the owner has their own."""
        runs = [run for run in self._service.registry.runs if run.checkpoints]
        if runs[0].checkpoints[0].before_training:
            return runs[0]
        for run in runs:
            at_hand = [entry for entry in run.checkpoints if self._service.catalog.is_local(entry)]
            if len(at_hand) > 1:
                return run
        return runs[0]

    def run(self, state: State) -> TrainingRun:
        runs = (run for run in self._service.registry.runs if run.id == state.form["run"] and run.checkpoints)
        return next(runs, None) or self.usual()

    def entries(self, state: State) -> list[Entry]:
        offered = self.run(state).checkpoints if self._one_run else self._service.entries
        ticked = state.form["models"]
        chosen = [one for one in available.with_strengths(self._service, offered, ticked) if one.id in ticked]
        return chosen if self._one_run else self._service.catalog.in_training_order(chosen)

    def choose(self, state: State, models: Sequence[str]) -> None:
        """Choose these as if by hand, so that the choice stays when the run gets a new checkpoint."""
        run = self._service.entry(models[0]).run
        state.form |= {"run": run, "models": list(models), "suggested": (run, None)}

    def reconcile(self, state: State) -> None:
        run, form = self.run(state), state.form
        suggested_run, suggested = form.get("suggested", (None, None))
        if run.id != suggested_run or form["models"] == suggested:
            models = [entry.id for entry in self._suggest(run)]
            form |= {"run": run.id, "models": models, "suggested": (run.id, models)}

    def draw(self, state: State) -> Drawn:
        run, entries = self.run(state), self.entries(state)
        ticked = [entry.id for entry in entries]
        named = available.names(self._service, ticked)
        runs = [one for one in self._service.registry.runs if one.checkpoints]
        own = available.with_strengths(self._service, run.checkpoints, ticked)
        choices = [(named[entry.id], entry.id) for entry in own]
        if self._one_run:
            count = f"{len(entries)} of {len(run.checkpoints)} checkpoints"
        else:
            count = "1 checkpoint" if len(entries) == 1 else f"{len(entries)} checkpoints"
            for other in runs:
                if other.id != run.id:
                    theirs = available.with_strengths(self._service, other.checkpoints, ticked)
                    choices += [(available.with_run(named[one.id], other), one.id) for one in theirs]
        return {
            self._runs: gr.update(
                choices=[(one.label, one.id) for one in runs], interactive=not state.is_busy
            ),
            self._boxes: gr.update(choices=choices, interactive=not state.is_busy),
            self._count: escape(f"{count}: {self.downloads.note(entries)}"),
        }
