"""Connect a panel's components to assets/page/sync/form.js, by Gradio events that never leave the browser."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import gradio as gr

from stepscope.components.sync.messages import MAX_LINK
from stepscope.components.sync.view import View
from stepscope.service.requests import MAX_CHARACTERS

DATA = "the event's data"


@dataclass(frozen=True)
class Action:
    trigger: Any  # such as a button's `click`
    run: Callable[..., None]
    given: Any = None  # a component, or `DATA`
    kind: Literal["press", "slide", "upload"] = "press"

    @property
    def source(self) -> Any:
        """Give the component that triggers it."""
        return self.trigger.__self__


def connect(
    wire: Any,
    panel: str,
    page: int,
    fields: dict[str, Any],
    outputs: Sequence[Any],
    actions: Sequence[Action],
) -> None:
    """Tell the browser how the panel is made, in the value of its `wire`, and listen to its components."""
    inputs = list(fields.values())
    form = f"globalThis.stepscopeForms?.[{wire._id}]?"
    options: dict[str, Any] = {
        "api_visibility": "private",
        "show_progress": "hidden",
        "trigger_mode": "multiple",
    }

    read = f"(...values) => {form}.read(values)"
    gr.on([wire.input, *(field.change for field in inputs)], None, inputs, js=read, **options)
    # A write to a field reads all fields before and after. The writes of a stream, which set none, are spared that.
    for trigger, checked in ((wire.apply, inputs), (wire.tick, [])):
        write = trigger(None, checked, outputs, js=f"(...values) => {form}.write(values)", **options)
        write.then(None, checked, js=f"(...values) => {form}.written(values)", **options)
    for number, action in enumerate(actions):
        # Gradio gives an event's data only to Python, so a view tells form.js of its own events.
        if not isinstance(action.source, View):
            given = [] if action.given in (None, DATA) else [action.given]
            act = f"(...values) => {form}.act({number}, values)"
            action.trigger(None, [*inputs, *given], js=act, **options)

    named = [action.source for action in actions if isinstance(action.source, View)]
    named += [block for block in outputs if isinstance(block, gr.Dropdown)]
    for block in named:
        block.elem_id = block.elem_id or f"component-{block._id}"
    wire.value = {
        "panel": panel,
        "page": page,
        "wire": wire._id,
        "fields": [_describe_field(name, field) for name, field in fields.items()],
        "outputs": [{"id": block._id, "element": block.elem_id} for block in outputs],
        "actions": [_describe_action(action) for action in actions],
        "longestText": MAX_CHARACTERS,
        "longestLink": MAX_LINK,
    }


def _describe_field(name: str, field: Any) -> dict[str, Any]:
    return {"name": name, "id": field._id, "value": field.value, "isText": isinstance(field, gr.Textbox)}


def _describe_action(action: Action) -> dict[str, Any]:
    return {
        "source": action.source._id,
        "view": action.source.elem_id if isinstance(action.source, View) else None,
        "event": action.trigger.event_name,
        "given": None if action.given in (None, DATA) else action.given._id,
        "kind": action.kind,
    }
