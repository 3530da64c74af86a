"""HTML from the Jinja templates in the package. They escape every value, so text stays text."""

import json
import math
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from stepscope.components import wording
from stepscope.components.glossary import term
from stepscope.components.markdown import formatted
from stepscope.units import show_bytes, show_seconds

_PACKAGE = Path(__file__).parents[1]
_WORDING = "whole count digits speed percent some chance level visible spelt actionable failure"
_templates = Environment(
    loader=FileSystemLoader([_PACKAGE / "components" / "templates", _PACKAGE / "features"]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {"term": term, "exp": math.exp, "zip": zip, "formatted": formatted}
_templates.filters |= {name: getattr(wording, name) for name in _WORDING.split()} | {
    "bytes": show_bytes,
    "seconds": show_seconds,
    # For an attribute in single quotes, where JSON's double ones can stay as they are.
    "data": lambda value: Markup(
        json.dumps(value, separators=(",", ":"))
        .replace("&", "&amp;")
        .replace("'", "&#39;")
        .replace("<", "&lt;")
        .replace(">", "&gt;")
    ),
}


def macros(template: str) -> Any:
    """Return a template's macros, as functions that return Markup. A feature's is named like "diff/page.html"."""
    return _Lazy(template)


class _Lazy:
    """Compiles its template at the first use, so that the app's start does not wait for that."""

    def __init__(self, template: str) -> None:
        self._template = template

    def __getattr__(self, name: str) -> Any:
        return getattr(_templates.get_template(self._template).module, name)


def render(template: str, **values: Any) -> str:
    return _templates.get_template(template).render(values)
