"""`gr.HTML` that is drawn by Python and patched in place, so that a selection and a scroll position survive."""

import json
from abc import ABCMeta
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import gradio as gr
from gradio.component_meta import ComponentMeta, updateable
from markupsafe import escape

from stepscope.components import assets
from stepscope.components.turn import Turn, inspectable

Drawing = dict[str, Any]


class WithoutStub(ComponentMeta):
    """Gradio's own metaclass writes a .pyi file beside the source of every component, at each import."""

    def __new__(cls, name: str, bases: tuple[type, ...], attributes: dict[str, Any]) -> Any:
        if "__init__" in attributes:
            attributes["__init__"] = updateable(attributes["__init__"])
        return ABCMeta.__new__(cls, name, bases, attributes)


def scripted(module: str, *functions: Callable[..., Any]) -> dict[str, Any]:
    """Arguments for a `gr.HTML` whose element belongs to a module in assets/page, which may call `functions`."""
    given = json.dumps(assets.addresses())
    start = (
        f"const given = {given}, root = window.gradio_config.root.replace(/\\/?$/, '/');"
        f"import(new URL(given.folder + '{module}', root))"
        ".then((module) => module.mount({ element, trigger, props, server, watch, root, ...given }));"
    )
    fixed = {"html_template": "", "apply_default_css": False}
    return fixed | {"js_on_load": start, "server_functions": list(functions)}


def drawing(html: str, turns: Iterable[Turn] = ()) -> Drawing:
    """Each reply's tokens are a string that only grows, of which Gradio sends only the new end."""
    text = escape(html).strip().encode(errors="replace").decode()  # a file's name need not be text
    return {"html": text, "tokens": {turn.id: turn.lines for turn in turns}}


def card(wanted: Any) -> str:
    with suppress(KeyError, IndexError, TypeError):
        return inspectable[wanted["text"]].card(wanted["index"])
    return "<p>This is no longer kept here.</p>"


class View(gr.HTML, metaclass=WithoutStub):
    """Its value is `Markup`, or a `str`, which is shown as text. A click on an element with a `data-do` attribute
    is its `click` event, with all of that element's `data-` attributes."""

    def __init__(self, value: Any = None, *, elem_classes: str | list[str] = "", **kwargs: Any) -> None:
        own = elem_classes.split() if isinstance(elem_classes, str) else elem_classes
        kind = [] if type(self) is View else [type(self).__name__.lower()]
        classes = list(dict.fromkeys(["stepscope", *kind, *own]))
        super().__init__(value, elem_classes=classes, **kwargs | scripted("view.js", card))

    def draw(self, value: Any, /) -> Drawing:
        """A subclass says here how its own kind of value looks."""
        return drawing(value)

    def postprocess(self, value: Any) -> Drawing:
        if isinstance(value, dict) and "html" in value:
            return value
        if isinstance(value, str | None):
            return drawing(value or "")
        return self.draw(value)

    def api_info(self) -> dict[str, Any]:
        return {"type": "object"}
