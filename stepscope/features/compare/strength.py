"""A pane's strength slider. The dropdown names the checkpoint, and the two together name the pane's model."""

from typing import Any

import gradio as gr

from engines.strength import Strength
from stepscope.catalog import strengths
from stepscope.catalog.registry.schema import Entry
from stepscope.components import available
from stepscope.components.sync import Drawn, Panel, State
from stepscope.service import Service

STEP = 0.05


def _is_a_fine_tune(service: Service, entry: Entry) -> bool:
    """Say whether it is offered a slider. A run from random weights is not, since its start is no model to keep."""
    run = service.catalog.run_of(entry)
    start = strengths.start_of(entry, run)
    has_base = entry.format == "peft" or bool(entry.base) or bool(start and start.before_training)
    return has_base and strengths.can_vary(entry, run)


class StrengthSlider:
    def __init__(self, panel: Panel[Any], letter: str) -> None:
        self._service = panel.service
        self._model, self._share = f"{letter}.model", f"{letter}.strength"  # in the form
        slider = gr.Slider(
            0, 1, 1, step=STEP, label="Strength", buttons=[], visible=False, elem_classes="strength"
        )
        self._slider = panel.field(self._share, slider)

    def chosen(self, state: State, present: Entry) -> Entry:
        """Return the model that the form names, and put the form in its usual terms.

        A run in training may delete its old checkpoints. The pane then keeps the `present` one, and its chat.
        """
        service, form = self._service, state.form
        entry = available.find(service, form[self._model])
        if entry is None:
            self._show(state, present)
            return present
        share = 1 if form[self._share] is None else min(1, max(0, round(form[self._share], 3)))
        if _is_a_fine_tune(service, entry):
            entry = available.find(service, f"{entry.id}@{share:g}") or entry
        self._show(state, entry)
        return entry

    def _show(self, state: State, entry: Entry) -> None:
        """Set the dropdown and the slider. A strength that the slider cannot show is a choice in the dropdown."""
        share = Strength.parse(entry.strength).number if entry.strength else None
        trained = available.find(self._service, strengths.trained_id(entry))
        if share is not None and share < 1 and trained and _is_a_fine_tune(self._service, trained):
            state.form |= {self._model: trained.id, self._share: share}
        else:
            state.form |= {self._model: entry.id, self._share: 1}

    def draw(self, state: State) -> Drawn:
        named = available.find(self._service, state.form[self._model])
        share = state.form[self._share]
        info = "All that it learnt." if share == 1 else f"Keeps {share:.0%}. A real model."
        is_offered = bool(named and _is_a_fine_tune(self._service, named))
        return {self._slider: gr.update(visible=is_offered, info=info)}
