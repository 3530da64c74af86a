"""The sampling settings: one form for a tab, and one of the same shape in each pane."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import gradio as gr

from engines.errors import UserError
from stepscope.catalog.registry.schema import Entry
from stepscope.components.sync import Drawn, Link, Panel, State

_SLIDERS = {  # its label, a hint, and its least, most, step and usual value
    "max_tokens": ("Length", "The most tokens (word pieces) in a reply.", 8, 1024, 8, 128),
    "temperature": ("Randomness (temperature)", "At 0 it always picks its likeliest token.", 0, 2, 0.05, 0.8),
    "top_k": ("Shortlist (top-k)", "Pick among this many likeliest tokens; 0 allows all.", 0, 200, 1, 50),
    "top_p": ("Cut-off (top-p)", "Below 1, the least likely tokens are left out.", 0.05, 1, 0.05, 1),
    "repetition_penalty": (
        "Repetition penalty",
        "Above 1, it avoids tokens that it has seen.",
        1,
        2,
        0.05,
        1,
    ),
}
_TEXTS = {
    "seed": ("Seed", "The same number gives the same luck again.", "New each time", 20),
    "stop": ("Stop at", "End a reply at this text. Write \\n for a new line.", "Nothing", 200),
    "system": (
        "Standing instruction",
        "A system prompt, which only chat models read.",
        "The run's own, if it has one",
        None,
    ),
}
NAMES = (*_SLIDERS, *_TEXTS)


class SettingsForm:
    """Holds the sampling settings. Its fields are named as in a link: `prefix` and then the setting."""

    def __init__(self, panel: Panel[Any], prefix: str = "", **usual: float) -> None:
        self.prefix = prefix
        with gr.Column(elem_classes="settings", min_width=0):
            for name, (label, hint, least, most, step, value) in _SLIDERS.items():
                slider = gr.Slider(
                    least,
                    most,
                    usual.get(name, value),
                    step=step,
                    label=label,
                    info=hint,
                    buttons=[],
                    elem_classes=name,
                )
                panel.field(prefix + name, slider)
            for name, (label, hint, empty, longest) in _TEXTS.items():
                box = gr.Textbox(
                    "", label=label, info=hint, placeholder=empty, max_lines=1, max_length=longest
                )
                panel.field(prefix + name, box)

    def values(self, state: State) -> dict[str, Any]:
        return {name: state.form[self.prefix + name] for name in NAMES}

    def write(self, state: State, values: dict[str, Any]) -> None:
        state.form |= {self.prefix + name: value for name, value in values.items()}

    def follow(self, state: State, link: Link) -> None:
        """Take the settings that a link gives. A number is brought within its slider's range."""
        for name in NAMES:
            given = link.get(self.prefix + name)
            if not given:
                continue
            if name in _TEXTS:
                self.write(state, {name: given[0]})
                continue
            least, most = _SLIDERS[name][2:4]
            with suppress(ValueError):
                self.write(state, {name: min(most, max(least, float(given[0])))})

    def read(self, state: State) -> tuple[dict[str, Any], str]:
        """Return the settings, as `make_ask` takes them, and the system prompt."""
        given = self.values(state)
        for name, (label, _, least, most, step, _) in _SLIDERS.items():
            if given[name] is None or not least <= given[name] <= most:
                raise UserError(f"Under Settings, {label} must be a number from {least} to {most:,}.")
            given[name] = round(given[name]) if step >= 1 else given[name]
        seed = given["seed"].strip()
        is_whole = len(seed) <= 20 and seed.removeprefix("-").isdecimal()
        if seed and not (is_whole and -(2**63) <= int(seed) < 2**64 - 8):
            raise UserError(
                "Under Settings, the seed must be a whole number, such as 42. Empty, it gives new luck."
            )
        system, stop = given.pop("system"), given["stop"].replace("\\n", "\n")
        return given | {"seed": int(seed) if seed else None, "stop": [stop] if stop else []}, system


class ThinkSwitch:
    """Turns thinking off. It shows only where a checkpoint's chat template can do that."""

    def __init__(self, panel: Panel[Any]) -> None:
        self._box = panel.field(
            "think", gr.Checkbox(True, label="Think first", container=False, visible=False)
        )

    def follow(self, state: State, link: Link) -> None:
        state.form["think"] = link.get("think") != ["0"]

    def linked(self, state: State) -> dict[str, Any]:
        return {"think": None if state.form["think"] else "0"}

    def draw(self, entries: Iterable[Entry]) -> Drawn:
        return {self._box: gr.update(visible=any(entry.thinking_switch for entry in entries))}
