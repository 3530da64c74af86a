"""Loads and replies, streamed to the page as lines of JSON. A visitor's chat lives in their page alone."""

import json
import secrets
from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from stepscope.service import Service, Stream, make_ask, new_seed
from stepscope.service.answers import event_json
from stepscope.service.requests import MAX_TOKENS
from stepscope.web import body, visitor_of

MAX_PANES = 4
MAX_ALTERNATIVES = 20
QUIET_SECONDS = 0.5  # a closed tab is noticed at the next write, so there is always one this soon
UPDATE_SECONDS = 0.05


class Model(BaseModel):
    model: str


class _Pane(Model):
    prompt: str | list[Any]
    system: str = ""
    settings: dict[str, Any] = {}
    routes: bool = True
    alternatives: int | None = Field(None, ge=0, le=MAX_ALTERNATIVES)
    reply_ids: tuple[int, ...] = Field((), max_length=MAX_TOKENS)


class _Round(BaseModel):
    panes: list[_Pane] = Field(min_length=1, max_length=MAX_PANES)


class _Stop(BaseModel):
    ticket: str
    lane: int = Field(ge=0)


_open: dict[str, Stream] = {}  # by ticket


class Events(StreamingResponse):
    """While it is open, its ticket, which only its own page knows, can stop it."""

    def __init__(self, stream: Stream, opening: dict[str, Any] | None = None) -> None:
        self._stream, self._ticket = stream, secrets.token_urlsafe()
        lines = self._lines((opening or {}) | {"type": "ticket", "ticket": self._ticket})
        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        super().__init__(lines, media_type="application/x-ndjson", headers=headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        _open[self._ticket] = self._stream
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._stream.cancel()
            del _open[self._ticket]

    async def _lines(self, opening: dict[str, Any]) -> AsyncIterator[str]:
        yield json.dumps([opening]) + "\n"
        quiet = 0.0
        async with aclosing(self._stream.async_batches(UPDATE_SECONDS)) as batches:
            async for batch in batches:
                quiet += UPDATE_SECONDS
                if batch or quiet >= QUIET_SECONDS:
                    events = [{"lane": lane, **event_json(event)} for lane, event in batch]
                    quiet = 0
                    yield json.dumps(events) + "\n"


class Streams:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def load(self, request: Request) -> Response:
        model = (await body(request, Model)).model
        return Events(self._service.load(model, visitor_of(request)))

    async def ask(self, request: Request) -> Response:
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
        return Events(self._service.compare(asks, visitor_of(request)), {"seeds": seeds})

    async def stop(self, request: Request) -> Response:
        wanted = await body(request, _Stop)
        stream = _open.get(wanted.ticket)
        if stream and wanted.lane < len(stream.cancelled):
            stream.cancelled[wanted.lane].set()
        return JSONResponse({})
