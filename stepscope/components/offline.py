"""The frame of a page that is saved as one HTML file, with its styles and scripts inside it."""

import base64
import hashlib
import re
from typing import Any

from markupsafe import Markup

from stepscope.catalog import assets_folder
from stepscope.components import assets, markup, palette

_STYLES = (
    "page/base.css",
    "page/chart.css",
    "page/lens.css",
    "page/timeline.css",
    "page/findings.css",
    "page/tasks.css",
    "report/report.css",
)
# The page's own modules come first, in the place of their imports.
_MODULES = ("page/chart.js", "page/screen.js", "page/tips.js", "report/report.js")


def _joined(names: tuple[str, ...]) -> str:
    return "".join((assets_folder() / name).read_text(encoding="utf-8") for name in names)


def _allowed_by_hash(script: str) -> str:
    """The words of a Content-Security-Policy that let this one script run."""
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return f"'sha256-{digest}'"


def page(template: str, *, title: str, has_charts: bool, **values: Any) -> str:
    """Render a template that extends `offline.html`. plotly.js is 5 MB, so it comes only with charts."""
    script = re.sub(r"(?m)^import .*\n", "", _joined(_MODULES))
    plotly = assets.plotly_script().read_text(encoding="utf-8") if has_charts else ""
    return markup.render(
        template,
        title=title,
        styles=Markup(palette.css() + _joined(_STYLES)),
        script=Markup(script),
        plotly=Markup(plotly),
        hashes=Markup(f"{_allowed_by_hash(script)} {_allowed_by_hash(plotly)}"),
        **values,
    )
