"""x"""

import json
import secrets
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from stepscope.service import Stream
from stepscope.service.answers import event_json
from stepscope.ui.working import QUIET_SECONDS
from stepscope.web import body

UPDATE_SECONDS = 0.05


class Model(BaseModel):
    model: str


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


async def stop(request: Request) -> Response:
    wanted = await body(request, _Stop)
    stream = _open.get(wanted.ticket)
    if stream and wanted.lane < len(stream.cancelled):
        stream.cancelled[wanted.lane].set()
    return JSONResponse({})
