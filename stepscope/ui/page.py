"""The page as a Gradio component, and everything under /page. Those routes are its own, not a public API."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gradio as gr
from pydantic import BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from engines.errors import UserError
from stepscope import features
from stepscope.catalog import assets_folder
from stepscope.interface.page_streams import stop
from stepscope.interface.web import refusal
from stepscope.service import Service, status
from stepscope.service.requests import explain

_WEIGHTS = (400, 700)  # Gradio's files for weight 600 lack most Latin letters

# The page patches its own DOM from the event stream. Re-rendering a component at each token would cost the
# server about a millisecond, and would take the visitor's selection and scroll position with it.
_START = """
const root = new URL(window.gradio_config.root.replace(/\\/?$/, "/"));
import(new URL("page/static/main.js", root)).then((page) => page.start(element, root));
"""


def render() -> None:
    markup = (assets_folder() / "page" / "page.html").read_text(encoding="utf-8")
    gr.HTML(html_template=markup, js_on_load=_START, apply_default_css=False, elem_id="stepscope")


def launch_options() -> dict[str, Any]:
    folder = assets_folder() / "page"
    theme = gr.themes.Base(  # these fonts ship with Gradio, so the page needs no other host
        font=[gr.themes.LocalFont("IBM Plex Sans", _WEIGHTS), "system-ui", "sans-serif"],
        font_mono=[gr.themes.LocalFont("IBM Plex Mono", _WEIGHTS), "ui-monospace", "monospace"],
    ).set(body_background_fill="#f6f5f1", body_background_fill_dark="#111318")
    styles = "".join(path.read_text(encoding="utf-8") for path in sorted(folder.rglob("*.css")))
    return {
        "theme": theme,
        "head": f"<style>{styles}</style>",
        "favicon_path": folder / "icon.svg",
        "footer_links": ["api", "gradio"],
        "run_history": False,
    }


class _Since(BaseModel):
    since: float = 0


class _Scripts(StaticFiles):
    def file_response(self, *args: Any, **kwargs: Any) -> Response:
        response = super().file_response(*args, **kwargs)
        response.headers["Cache-Control"] = "no-cache"  # or an upgrade would mix old modules with new
        return response


def _plotly(_: Request) -> Response:
    """The plotly package's own copy of plotly.js, so that the page works offline."""
    package = find_spec("plotly")
    assert package and package.origin
    script = Path(package.origin).parent / "package_data" / "plotly.min.js"
    return FileResponse(script, headers={"Cache-Control": "max-age=86400"})


def routes(service: Service) -> list[BaseRoute]:
    examples = json.loads((assets_folder() / "examples.json").read_text(encoding="utf-8"))

    def catalog(_: Request) -> Response:
        return JSONResponse(status.offer(service) | {"examples": examples})

    def pulse(request: Request) -> Response:
        try:
            since = _Since.model_validate(dict(request.query_params)).since
        except ValidationError as error:
            raise explain(error) from None
        return JSONResponse(status.pulse(service, since))

    page = [
        Route("/catalog", catalog),
        Route("/pulse", pulse),
        Route("/plotly.js", _plotly),
        Mount("/static", _Scripts(directory=assets_folder() / "page")),
        *(route for part in features.parts("page") for route in part.routes(service)),
        Route("/stop", stop, methods=["POST"]),
    ]
    return [Mount("/page", Starlette(routes=page, exception_handlers={UserError: refusal}))]
