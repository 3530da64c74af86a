"""The routes under /v1, and their errors in OpenAI's shape."""

import time
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route

from engines.errors import ContextTooLong, UserError
from stepscope.api import wire
from stepscope.api.openai.requests import (
    Call,
    ChatBody,
    CompletionBody,
    UnsupportedParameter,
    chat_call,
    completion_call,
)
from stepscope.api.openai.runner import CallRunner, ResponseWriter
from stepscope.catalog import Entry, UnknownModel
from stepscope.interface.web import visitor_of
from stepscope.service import Service
from stepscope.service.privacy import without_paths
from stepscope.service.status import model_telemetry

_SERVED = "/v1/models, /v1/chat/completions, /v1/completions and /v1/telemetry"


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        cause = "That route takes another method" if error.status_code == 405 else "There is no such route"
        return wire.refusal("/v1", error.status_code, f"{cause}. Stepscope serves {_SERVED}.", error.headers)
    assert isinstance(error, UserError)
    status, headers = wire.status_of(error)
    code = param = None
    if isinstance(error, UnknownModel):
        status, code, param = 404, "model_not_found", "model"
    elif isinstance(error, UnsupportedParameter):
        code, param = "unsupported_parameter", error.param
    elif isinstance(error, ContextTooLong):
        code = "context_length_exceeded"
    return wire.Json(wire.openai_error(status, without_paths(str(error)), code, param), status, headers)


def routes(service: Service) -> list[BaseRoute]:
    started = int(time.time())

    def described(entry: Entry) -> dict[str, Any]:
        about = entry.model_dump(mode="json", include={"id", "label", "kind", "step", "aliases"})
        return about | {"object": "model", "created": started, "owned_by": entry.run}

    def models(_: Request) -> Response:
        return wire.Json({"object": "list", "data": [described(entry) for entry in service.entries]})

    def model(request: Request) -> Response:
        return wire.Json(described(service.entry(request.path_params["name"])))

    async def answer(request: Request, call: Call) -> Response:
        runner = CallRunner(service, call, visitor_of(request))
        reply = ResponseWriter(call, runner)
        if call.stream:
            return wire.with_check(await wire.streamed(request, reply.events(), wire.SSE), runner.ready)
        whole = await wire.while_connected(request, reply.whole())
        return wire.with_check(Response(whole, media_type="application/json"), runner.ready)

    async def chat(request: Request) -> Response:
        return await answer(request, chat_call(service, await wire.read(request, ChatBody)))

    async def complete(request: Request) -> Response:
        return await answer(request, completion_call(service, await wire.read(request, CompletionBody)))

    def telemetry(request: Request) -> Response:
        name = request.query_params.get("model")
        entry = service.entry(name) if name else None
        found = model_telemetry(service, entry)
        if found is None:
            what = f"{entry.id} is not" if entry else "No model is"
            message = f"{what} loaded here, so there is nothing to measure. Send a request, or POST /load."
            return wire.Json(wire.openai_error(503, message, "model_not_loaded"), 503)
        return wire.Json(wire.finite(found))

    listed = [
        Route("/models", models),
        Route("/models/{name:path}", model),
        Route("/chat/completions", chat, methods=["POST"]),
        Route("/completions", complete, methods=["POST"]),
        Route("/telemetry", telemetry),
    ]
    app = Starlette(routes=listed, exception_handlers={UserError: _refuse, HTTPException: _refuse})
    return [Mount("/v1", app)]
