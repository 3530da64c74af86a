"""The routes behind the Compare tab. A visitor's chat lives in their page alone."""

from dataclasses import replace
from typing import Any

from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from stepscope.features.compare.curve import Uploads, View, plots
from stepscope.interface.page_streams import Events, Model
from stepscope.interface.web import body, visitor_of
from stepscope.service import Service, make_ask, new_seed
from stepscope.service.requests import MAX_TOKENS

MAX_PANES = 4
MAX_ALTERNATIVES = 20


class _Pane(Model):
    prompt: str | list[Any]
    system: str = ""
    settings: dict[str, Any] = Field({})
    routes: bool = True
    alternatives: int | None = Field(None, ge=0, le=MAX_ALTERNATIVES)
    reply_ids: tuple[int, ...] = Field((), max_length=MAX_TOKENS)


class _Round(BaseModel):
    panes: list[_Pane] = Field(min_length=1, max_length=MAX_PANES)


def routes(service: Service) -> list[BaseRoute]:
    uploads = Uploads()

    async def load(request: Request) -> Response:
        model = (await body(request, Model)).model
        return Events(service.load(model, visitor_of(request)))

    async def ask(request: Request) -> Response:
        seed = new_seed()
        panes = (await body(request, _Round)).panes
        asks = [
            make_ask(pane.model, pane.prompt, pane.settings, seed=seed, system=pane.system) for pane in panes
        ]
        asks = [
            replace(ask, routes=pane.routes, alternatives=pane.alternatives, reply_ids=pane.reply_ids)
            for ask, pane in zip(asks, panes, strict=True)
        ]
        seeds = [ask.sampling.seed for ask in asks]
        return Events(service.compare(asks, visitor_of(request)), {"seeds": seeds})

    async def unload(request: Request) -> Response:
        await run_in_threadpool(service.unload, (await body(request, Model)).model, visitor_of(request))
        return JSONResponse({})

    async def curves(request: Request) -> Response:
        view = await body(request, View)
        return JSONResponse({"plots": await run_in_threadpool(lambda: list(plots(service, uploads, view)))})

    async def log(request: Request) -> Response:
        return JSONResponse({"key": await uploads.add(request)})

    posts = {"load": load, "ask": ask, "unload": unload, "curves": curves, "log": log}
    return [Route(f"/{name}", handler, methods=["POST"]) for name, handler in posts.items()]
