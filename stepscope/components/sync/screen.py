"""Record what one load of the page has been sent, and keep each change until the browser confirms it."""

import copy
import itertools
import threading
from dataclasses import dataclass
from typing import Any

import gradio as gr

from stepscope.components.sync.sizes import size_of
from stepscope.components.sync.view import Drawing, View, drawing

_NOTHING = object()


@dataclass(frozen=True)
class PropertyChange:
    draw: int  # the one that made it
    panel: str
    target: int | None  # a component's id, or None for an effect
    name: str
    value: Any


class Screen:
    def __init__(self, load: int) -> None:
        self.load = load
        self.lock = threading.Lock()  # a request may overtake another, so they are answered one at a time
        self.handled = 0  # the number of the last event
        self.draw = 0  # the number of the last answer
        self.drawn_at = 0.0
        self.dependencies: dict[str, object] = {}  # by panel, as they were when it was drawn
        self.refusals: dict[int, str] = {}  # by field: why the text that is in it was not taken
        self._values: dict[tuple[int, str], Any] = {}  # by component and property
        self._sizes: dict[tuple[int, str], int] = {}
        self._unconfirmed: dict[object, PropertyChange] = {}  # oldest first
        self._entries = itertools.count()

    @property
    def weight(self) -> int:
        """Give the bytes that it holds, roughly."""
        return sum(list(self._sizes.values())) + self.backlog

    @property
    def backlog(self) -> int:
        """Give the bytes of the changes that the browser has yet to confirm."""
        return size_of([change.value for change in self.unconfirmed()])

    def unconfirmed(self) -> list[PropertyChange]:
        return list(self._unconfirmed.values())

    def confirm(self, draw: int) -> None:
        """Forget the changes of this draw and of those before it, which the browser has."""
        self._unconfirmed = {key: one for key, one in self._unconfirmed.items() if one.draw > draw}

    def note_edit(self, field: Any, value: Any) -> None:
        """Record that the visitor has put this in a field. The browser ignores any value that crossed the edit."""
        self._remember((field._id, "value"), value)
        self._unconfirmed.pop((field._id, "value"), None)

    def put(self, panel: str, block: Any, props: dict[str, Any]) -> None:
        """Send those of a component's properties that the browser does not have."""
        for name, value in props.items():
            if name == "value" and isinstance(block, View):
                if not block.value["html"]:  # most views come with the page empty, and many stay so
                    self._values.setdefault((block._id, "html"), "")
                    self._values.setdefault((block._id, "texts"), {})
                self._put_drawing(panel, block._id, value if isinstance(value, dict) else drawing(value))
            elif name == "selected":  # the visitor changes it without telling us, so no record would be true
                self._append(PropertyChange(self.draw, panel, block._id, name, value))
            elif self._is_as_laid_out(block, name, value):
                continue
            elif self._remember((block._id, name), value):
                if name == "value":
                    self.refusals.pop(block._id, None)
                is_table = name == "value" and isinstance(block, gr.Dataframe)
                sent = block.postprocess(value).model_dump() if is_table else value
                self._replace(PropertyChange(self.draw, panel, block._id, name, sent))

    def put_effect(self, panel: str, name: str, value: Any) -> None:
        """Send something that the browser does once."""
        self._append(PropertyChange(self.draw, panel, None, name, value))

    def _put_drawing(self, panel: str, view: int, drawn: Drawing) -> None:
        if self._remember((view, "html"), drawn["html"]):
            self._replace(PropertyChange(self.draw, panel, view, "html", drawn["html"]))
        sent: dict[str, str] = self._values.get((view, "texts"), {})
        if self._remember((view, "texts"), drawn["tokens"]):
            texts = {key: _continuation(sent.get(key, ""), text) for key, text in drawn["tokens"].items()}
            self._append(PropertyChange(self.draw, panel, view, "texts", texts))

    def _is_as_laid_out(self, block: Any, name: str, value: Any) -> bool:
        """Say whether the page came with this property. A field's value is always sent, to end any stale draft."""
        is_untouched = name != "value" and (block._id, name) not in self._values
        return is_untouched and getattr(block, name, _NOTHING) == value

    def _remember(self, key: tuple[int, str], value: Any) -> bool:
        """Record a value as the browser's, and say whether it is new."""
        if self._values.get(key, _NOTHING) == value:
            return False
        self._values[key] = copy.copy(value)  # a panel may go on to change its own list
        self._sizes[key] = size_of(value)
        return True

    def _replace(self, change: PropertyChange) -> None:
        """Queue a change that makes any earlier one of the same property needless."""
        key = change.target, change.name
        self._unconfirmed.pop(key, None)
        self._unconfirmed[key] = change

    def _append(self, change: PropertyChange) -> None:
        self._unconfirmed[next(self._entries)] = change


def _continuation(sent: str, text: str) -> tuple[bool, str]:
    """Say whether the browser keeps the text that it has, and what it adds."""
    if text.startswith(sent):
        return True, text[len(sent) :]
    return False, text


def props_of(drawn: Any) -> dict[str, Any]:
    """Give the properties in a `gr.update`, or a bare value as the property `value`."""
    if isinstance(drawn, dict) and drawn.get("__type__") == "update":
        return {name: value for name, value in drawn.items() if name != "__type__"}
    return {"value": drawn}
