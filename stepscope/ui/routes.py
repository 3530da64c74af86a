"""Everything under /page: the page's scripts and data. These routes are the page's own, not a public API."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from engines.errors import UserError
from stepscope.catalog import assets_folder
from stepscope.service import Service, reports
from stepscope.service.requests import explain
from stepscope.ui import blind, evaluate, experts, views
from stepscope.ui.plots import Plots
from stepscope.ui.streams import Model, Streams
from stepscope.web import body, refusal, visitor_of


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
    streams, plots = Streams(service), Plots(service)
    examples = json.loads((assets_folder() / "examples.json").read_text(encoding="utf-8"))

    def catalog(_: Request) -> Response:
        version = service.catalog.version  # read first: a change after this is seen at the next pulse
        registry, order = service.catalog.registry, service.catalog.ranks()
        runs = [
            {
                "id": run.id,
                "label": run.label,
                "description": run.description,
                "stages": {stage.id: stage.label for stage in run.stages},
                "has_log": any(stage.log for stage in run.stages),
                "checkpoints": [
                    reports.describe(service, entry) | {"order": order.get(entry.id)}
                    for entry in run.checkpoints
                ],
            }
            for run in registry.runs
        ]
        about = {"version": version, "title": registry.title, "selection": registry.selection}
        return JSONResponse(
            about | {"runs": runs, "examples": examples, "waiting": service.catalog.is_waiting}
        )

    def pulse(request: Request) -> Response:
        try:
            since = _Since.model_validate(dict(request.query_params)).since
        except ValidationError as error:
            raise explain(error) from None
        states = {model: reports.describe_resident(found) for model, found in reports.states(service).items()}
        news = {"version": service.catalog.version, "failed_checks": service.loader.checks.failed()}
        return JSONResponse(reports.telemetry(service, since) | news | {"states": states})

    async def unload(request: Request) -> Response:
        await run_in_threadpool(service.unload, (await body(request, Model)).model, visitor_of(request))
        return JSONResponse({})

    posts = {"load": streams.load, "ask": streams.ask, "stop": streams.stop, "unload": unload}
    posts |= {"curves": plots.curves, "log": plots.upload}
    page = [
        Route("/catalog", catalog),
        Route("/pulse", pulse),
        Route("/plotly.js", _plotly),
        Mount("/static", _Scripts(directory=assets_folder() / "page")),
        *(route for part in (views, evaluate, blind, experts) for route in part.routes(service)),
        *(Route(f"/{name}", handler, methods=["POST"]) for name, handler in posts.items()),
    ]
    return [Mount("/page", Starlette(routes=page, exception_handlers={UserError: refusal}))]
