"""The routes behind the Compare tab. A visitor's chat lives in their page alone."""

from dataclasses import replace
from typing import Any

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from stepscope.features.compare.curve import Uploads, View, plots
from stepscope.interface.page_streams import Events, Model
from stepscope.interface.web import post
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

    def ask(wanted: _Round, visitor: str) -> Events:
        seed, asks = new_seed(), []
        for pane in wanted.panes:
            ask = make_ask(pane.model, pane.prompt, pane.settings, seed=seed, system=pane.system)
            asks.append(
                replace(ask, routes=pane.routes, alternatives=pane.alternatives, reply_ids=pane.reply_ids)
            )
        return Events(service.compare(asks, visitor), {"seeds": [ask.sampling.seed for ask in asks]})

    def unload(wanted: Model, visitor: str) -> dict[str, Any]:
        service.unload(wanted.model, visitor)
        return {}

    async def log(request: Request) -> Response:
        return JSONResponse({"key": await uploads.add(request)})

    return [
        post("/load", Model, lambda wanted, visitor: Events(service.load(wanted.model, visitor))),
        post("/ask", _Round, ask),
        post("/unload", Model, unload),
        post("/curves", View, lambda view, _: {"plots": list(plots(service, uploads, view))}),
        Route("/log", log, methods=["POST"]),
    ]
