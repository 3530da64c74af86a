"""From what a panel draws to the updates that one screen still needs."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import gradio as gr
from gradio.data_classes import JsonData

from stepscope.components.sync.view import Drawing, View, drawing, stamped


@dataclass
class Sent:
    """What one panel has on one screen, so that only changes need to be sent."""

    props: defaultdict[Any, dict[str, Any]] = field(default_factory=lambda: defaultdict(dict))  # by component
    set_at: dict[Any, int] = field(default_factory=dict)  # the draw that last set each field's value
    draws: int = 0
    drawn_at: float = 0
    dependencies: object = None
    follower: object = None  # the event that streams to it
    followed_at: float = 0


class _Update(JsonData):
    """For a bare `gr.update`, even an empty one, Gradio builds the component again, with another id. That takes
    a millisecond for each of a hundred outputs. What is wrapped in this, it sends on as it is."""

    root: Any


def update(**props: Any) -> _Update:
    return _Update(gr.update(**props))


def props_of(drawn: Any) -> dict[str, Any]:
    if isinstance(drawn, dict) and drawn.get("__type__") == "update":
        return {name: value for name, value in drawn.items() if name != "__type__"}
    return {"value": drawn}


def changes_for(block: Any, props: dict[str, Any], sent: Sent) -> dict[str, Any]:
    """Those that the screen does not have yet. They are noted as sent."""
    has = sent.props[block]
    if isinstance(block, View) and "value" in props:
        value: Drawing = props["value"] if isinstance(props["value"], dict) else drawing(props["value"])
        props = props | {"value": value}
    changed = {name: value for name, value in props.items() if name not in has or has[name] != value}
    has |= changed
    has.pop("selected", None)  # the visitor changes tabs without telling us
    if "value" in changed:
        sent.set_at[block] = sent.draws
        if isinstance(block, View):
            changed["value"] = has["stamped"] = stamped(changed["value"])
        elif isinstance(block, gr.Dataframe):
            changed["value"] = block.postprocess(changed["value"]).model_dump()
    return changed
