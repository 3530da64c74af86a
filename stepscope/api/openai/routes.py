"""The routes under /v1, and their errors in OpenAI's shape."""

import time
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route

from engines.errors import PromptError, UserError
from stepscope.api import wire
from stepscope.api.openai import requests
from stepscope.api.openai.requests import Call, ChatBody, CompletionBody, Unsupported
from stepscope.api.openai.runner import Reply, Runner, finite
from stepscope.catalog import Entry, UnknownModel
from stepscope.interface.web import visitor_of
from stepscope.service import Service
from stepscope.service.privacy import without_paths
from stepscope.service.status import model_telemetry

_SERVED = "/v1/models, /v1/chat/completions, /v1/completions and /v1/telemetry"


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        cause = "That route takes another method" if error.status_code == 405 else "There is no such route"
        body = wire.openai_error(error.status_code, f"{cause}. Stepscope serves {_SERVED}.")
        return wire.Json(body, error.status_code, error.headers)
    assert isinstance(error, UserError)
    status, headers = wire.status_of(error)
    code = param = None
    if isinstance(error, UnknownModel):
        status, code, param = 404, "model_not_found", "model"
    elif isinstance(error, Unsupported):
        code, param = "unsupported_parameter", error.param
    elif isinstance(error, PromptError) and "maximum context length" in str(error):
        code = "context_length_exceeded"
    return wire.Json(wire.openai_error(status, without_paths(str(error)), code, param), status, headers)


class _Routes:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._started = int(time.time())

    def models(self, _: Request) -> Response:
        entries = self._service.entries
        return wire.Json({"object": "list", "data": [self._model(entry) for entry in entries]})

    def model(self, request: Request) -> Response:
        return wire.Json(self._model(self._service.entry(request.path_params["name"])))

    async def chat(self, request: Request) -> Response:
        body = await wire.read(request, ChatBody)
        return await self._answer(request, requests.chat_call(self._service, body))

    async def complete(self, request: Request) -> Response:
        body = await wire.read(request, CompletionBody)
        return await self._answer(request, requests.completion_call(self._service, body))

    def telemetry(self, request: Request) -> Response:
        service = self._service
        entry = service.entry(name) if (name := request.query_params.get("model")) else None
        if (found := model_telemetry(service, entry)) is None:
            what = f"{entry.id} is not" if entry else "No model is"
            message = f"{what} loaded here, so there is nothing to measure. Send a request, or POST /load."
            return wire.Json(wire.openai_error(503, message, "model_not_loaded"), 503)
        return wire.Json(finite(found))

    def _model(self, entry: Entry) -> dict[str, Any]:
        about = entry.model_dump(mode="json", include={"id", "label", "kind", "step", "aliases"})
        return about | {"object": "model", "created": self._started, "owned_by": entry.run}

    async def _answer(self, request: Request, call: Call) -> Response:
        choices = Runner(self._service, call, visitor_of(request))
        reply = Reply(call, choices)
        if call.stream:
            response = await wire.streamed(request, reply.events(), "text/event-stream")
        else:
            response = Response(
                await wire.while_connected(request, reply.whole()), media_type="application/json"
            )
        return wire.with_check(response, choices.ready)


def routes(service: Service) -> list[BaseRoute]:
    handlers = _Routes(service)
    listed = [
        Route("/models", handlers.models),
        Route("/models/{name:path}", handlers.model),
        Route("/chat/completions", handlers.chat, methods=["POST"]),
        Route("/completions", handlers.complete, methods=["POST"]),
        Route("/telemetry", handlers.telemetry),
    ]
    return [
        Mount(
            "/v1", Starlette(routes=listed, exception_handlers={UserError: _refuse, HTTPException: _refuse})
        )
    ]
