"""The routes behind the Timeline and Diff tabs, and the report of what is on screen."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from stepscope.service import Service, diff, logs, scratch, timeline, weights
from stepscope.service.errands import MAX_CHECKPOINTS, checked_entries
from stepscope.ui import report
from stepscope.ui.streams import Events
from stepscope.web import body, visitor_of


class _Run(BaseModel):
    run: str


class _Models(BaseModel):
    models: list[str]


class _Timeline(_Models):
    prompt: str
    system: str = ""
    settings: dict[str, Any] = {}
    samples: int = 1
    measure: bool = False


class _Diff(_Models):
    text: str
    prompt: str = ""


class _Pair(BaseModel):
    before: str
    after: str


class Views:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def spread(self, request: Request) -> Response:
        run = await run_in_threadpool(logs.find_run, self._service, (await body(request, _Run)).run)
        models = [entry.id for entry in timeline.spread_of(run.checkpoints)]
        return JSONResponse({"models": models, "most": MAX_CHECKPOINTS})

    async def sizes(self, request: Request) -> Response:
        models = (await body(request, _Models)).models

        def look_up() -> dict[str, int | None]:
            entries = checked_entries(self._service, models)
            with ThreadPoolExecutor(6) as threads:  # each may be a question to the Hub
                return dict(
                    zip(models, threads.map(self._service.catalog.download_size, entries), strict=True)
                )

        return JSONResponse(await run_in_threadpool(look_up))

    async def timeline(self, request: Request) -> Response:
        planned = await run_in_threadpool(
            timeline.plan, self._service, **dict(await body(request, _Timeline))
        )
        return Events(timeline.start(self._service, planned, visitor_of(request)), {"seeds": planned.seeds})

    async def diff(self, request: Request) -> Response:
        asked = await body(request, _Diff)
        planned = await run_in_threadpool(diff.plan, self._service, **dict(asked), spaced=True)
        return Events(diff.start(self._service, planned, visitor_of(request)))

    async def weights(self, request: Request) -> Response:
        pair = await body(request, _Pair)
        arguments = (self._service, pair.before, pair.after, visitor_of(request))
        return Events(await run_in_threadpool(weights.start, *arguments))

    async def report(self, request: Request) -> Response:
        html = await run_in_threadpool(report.render, self._service, await body(request, report.Report))
        headers = {"Content-Disposition": 'attachment; filename="stepscope.html"'}
        return Response(html, media_type="text/html", headers=headers)


def routes(service: Service) -> list[BaseRoute]:
    scratch.sweep()
    views = Views(service)
    names = ("spread", "sizes", "timeline", "diff", "weights", "report")
    return [Route(f"/{name}", getattr(views, name), methods=["POST"]) for name in names]
