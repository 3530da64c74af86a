"""The routes behind the Timeline tab."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from stepscope.features.timeline import timeline
from stepscope.interface.page_streams import Events
from stepscope.interface.web import body, visitor_of
from stepscope.service import Service, status
from stepscope.service.sweep import MAX_CHECKPOINTS, checked_entries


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


def routes(service: Service) -> list[BaseRoute]:
    async def spread(request: Request) -> Response:
        run = await run_in_threadpool(status.find_run, service, (await body(request, _Run)).run)
        models = [entry.id for entry in timeline.spread_of(run.checkpoints)]
        return JSONResponse({"models": models, "most": MAX_CHECKPOINTS})

    async def sizes(request: Request) -> Response:
        models = (await body(request, _Models)).models

        def look_up() -> dict[str, int | None]:
            entries = checked_entries(service, models)
            with ThreadPoolExecutor(6) as threads:  # each may be a question to the Hub
                return dict(zip(models, threads.map(service.download_size, entries), strict=True))

        return JSONResponse(await run_in_threadpool(look_up))

    async def run_timeline(request: Request) -> Response:
        planned = await run_in_threadpool(timeline.plan, service, **dict(await body(request, _Timeline)))
        return Events(timeline.start(service, planned, visitor_of(request)), {"seeds": planned.seeds})

    posts = {"spread": spread, "sizes": sizes, "timeline": run_timeline}
    return [Route(f"/{name}", handler, methods=["POST"]) for name, handler in posts.items()]
