"""Compare's controls for tool calls: the tools that chats are offered, and playing a tool that was called."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import gradio as gr

from engines.errors import UserError
from engines.tools.spelling import MAX_TOOLS, as_text, functions_in
from stepscope.catalog.registry.schema import Entry
from stepscope.components import controls
from stepscope.components.sync import Drawn, Link, Panel
from stepscope.features.compare.chats import CompareState
from stepscope.service.requests import checked_tools, own_tools
from stepscope.suites import suite_of

EXAMPLE = [
    {
        "name": "get_weather",
        "description": "Get the weather in a city.",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    }
]


def usual_tools(entry: Entry) -> str:
    """Give the tools that a chat gets unasked: its run's own, or else those of a suite that its owner shows."""
    if own_tools(entry) or entry.kind != "chat" or not (entry.examples_from_suite or entry.publish_suite):
        return own_tools(entry)
    tools: dict[str, Any] = {}
    with suppress(UserError):  # the owner is told of it elsewhere
        suite = suite_of(entry)
        for item in suite.samples if suite else ():
            for tool in json.loads(item.tools or "[]"):
                tools.setdefault(tool["function"]["name"], tool)
    return as_text(list(tools.values())[:MAX_TOOLS]) if tools else ""


class ToolsSetting:
    """The box in which a visitor gives the chats tools of their own."""

    def __init__(self, panel: Panel[CompareState]) -> None:
        with gr.Column(min_width=0, elem_classes="tools-setting") as column:
            box = gr.Textbox(
                "",
                label="Tools",
                info="Functions that a chat model may ask to have run, as a JSON list. None is ever run. "
                "Write [] to offer none.",
                lines=2,
                max_lines=12,
            )
            self._box = panel.field("tools", box)
            self._fill = panel.output(controls.link_button("Fill in an example"))
        self._column = panel.output(column)
        panel.on(self._fill.click, self._fill_in)

    def _fill_in(self, state: CompareState) -> None:
        if not state.form["tools"].strip():
            usual = self._usual(state)
            state.form["tools"] = json.dumps(
                json.loads(usual) if usual else EXAMPLE, ensure_ascii=False, indent=2
            )

    def _usual(self, state: CompareState) -> str:
        """Give the tools of the last pane that has any. Every pane gets them, or they could not be compared."""
        return next(filter(None, (usual_tools(pane.entry) for pane in reversed(state.panes.values()))), "")

    def follow(self, state: CompareState, link: Link) -> None:
        if "tools" in link:
            state.form["tools"] = link["tools"][0]

    def read(self, state: CompareState, entry: Entry) -> dict[str, Any]:
        """Give the setting for `make_ask`."""
        if entry.kind != "chat":
            return {}
        typed = state.form["tools"].strip()
        if typed:
            return {"tools": checked_tools(typed)}
        usual = usual_tools(entry) or self._usual(state)
        return {"tools": usual} if usual else {}

    def draw(self, state: CompareState) -> Drawn:
        names = list(functions_in(self._usual(state)))
        return {
            self._column: gr.update(visible=any(pane.entry.kind == "chat" for pane in state.panes.values())),
            self._box: gr.update(placeholder=_own(names) if names else "None"),
            self._fill: gr.update(
                value="Edit the run's own" if names else "Fill in an example",
                visible=not state.form["tools"].strip(),
            ),
        }


def _own(names: Sequence[str]) -> str:
    return f"The run's own: {', '.join(names)}"


class ResultSwitch:
    """Sends the next message as the result of the calls on screen. It shows only while there are some."""

    def __init__(self, panel: Panel[CompareState]) -> None:
        box = gr.Checkbox(False, label="Send as the tool's result", container=False, visible=False)
        self._box = panel.field("as_result", box)

    def is_on(self, state: CompareState) -> bool:
        return bool(state.form["as_result"]) and _has_open_calls(state)

    def draw(self, state: CompareState) -> Drawn:
        return {self._box: gr.update(visible=_has_open_calls(state))}


def _has_open_calls(state: CompareState) -> bool:
    return any(pane.turns and pane.turns[-1].calls for pane in state.panes.values())
