"""Draw HTML in Python, and have the browser patch it in place, so that a selection and a scroll position survive."""

import json
from abc import ABCMeta
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Protocol

import gradio as gr
from gradio.component_meta import ComponentMeta, updateable
from markupsafe import escape

from stepscope.components import assets
from stepscope.components.inspectable import inspectable

Drawing = dict[str, Any]


class WithoutStub(ComponentMeta):
    """Make a component's class without the .pyi file that Gradio writes beside its source at each import."""

    def __new__(cls, name: str, bases: tuple[type, ...], attributes: dict[str, Any]) -> Any:
        if "__init__" in attributes:
            attributes["__init__"] = updateable(attributes["__init__"])
        return ABCMeta.__new__(cls, name, bases, attributes)


def scripted(module: str, *functions: Callable[..., Any]) -> dict[str, Any]:
    """Give the arguments for a `gr.HTML` that a module in assets/page mounts. It may call `functions`."""
    given = json.dumps(assets.addresses())
    start = (
        f"const given = {given}, root = window.gradio_config.root.replace(/\\/?$/, '/');"
        f"import(new URL(given.folder + '{module}', root))"
        ".then((module) => module.mount({ element, trigger, props, server, watch, root, ...given }));"
    )
    fixed = {"html_template": "", "apply_default_css": False}
    return fixed | {"js_on_load": start, "server_functions": list(functions)}


class GrowingText(Protocol):
    """A text that is shown beside a view's HTML. It only grows, so only its new end is sent."""

    id: str
    lines: str


def drawing(html: str, texts: Iterable[GrowingText] = ()) -> Drawing:
    """Make a view's value. `html` is escaped unless it is `Markup`."""
    markup = escape(html).strip().encode(errors="replace").decode()  # a file's name need not be text
    return {"html": markup, "tokens": {text.id: text.lines for text in texts}}


def card(wanted: Any) -> str:
    with suppress(KeyError, IndexError, TypeError):
        return inspectable[wanted["text"]].card(wanted["index"])
    return "<p>This is no longer kept here.</p>"


class View(gr.HTML, metaclass=WithoutStub):
    """A view shows `Markup`, or a `str` as text.

    A click on an element with a `data-do` attribute is its `click` event, with all of that element's `data-`
    attributes.
    """

    def __init__(self, value: Any = None, *, elem_classes: str | list[str] = "", **kwargs: Any) -> None:
        own = elem_classes.split() if isinstance(elem_classes, str) else elem_classes
        kind = [] if type(self) is View else [type(self).__name__.lower()]
        classes = list(dict.fromkeys(["stepscope", *kind, *own]))
        super().__init__(value, elem_classes=classes, **kwargs | scripted("view.js", card))

    def draw(self, value: Any, /) -> Drawing:
        """Draw a value. A subclass says here how its own kind of value looks."""
        return drawing(value)

    def postprocess(self, value: Any) -> Drawing:
        if isinstance(value, dict) and "html" in value:
            return value
        if isinstance(value, str | None):
            return drawing(value or "")
        return self.draw(value)

    def api_info(self) -> dict[str, Any]:
        return {"type": "object"}
