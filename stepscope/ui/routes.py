"""Everything under /page: the page's scripts and data. These routes are the page's own, not a public API."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from engines.errors import UserError
from stepscope import features
from stepscope.catalog import assets_folder
from stepscope.service import Service, reports
from stepscope.service.requests import explain
from stepscope.ui.events import stop
from stepscope.web import refusal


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
        return JSONResponse(reports.offer(service) | {"examples": examples})

    def pulse(request: Request) -> Response:
        try:
            since = _Since.model_validate(dict(request.query_params)).since
        except ValidationError as error:
            raise explain(error) from None
        return JSONResponse(reports.pulse(service, since))

    page = [
        Route("/catalog", catalog),
        Route("/pulse", pulse),
        Route("/plotly.js", _plotly),
        Mount("/static", _Scripts(directory=assets_folder() / "page")),
        *(route for part in features.parts("page") for route in part.routes(service)),
        Route("/stop", stop, methods=["POST"]),
    ]
    return [Mount("/page", Starlette(routes=page, exception_handlers={UserError: refusal}))]
