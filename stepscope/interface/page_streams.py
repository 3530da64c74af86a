"""Work that the page waits for, sent to it as lines of JSON. It is stopped when the page asks, or has gone."""

import asyncio
import json
import logging
import secrets
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from typing import Any

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from engines.errors import UserError
from stepscope.catalog import Cancelled
from stepscope.interface.web import body
from stepscope.service import Stream
from stepscope.service.results import event_json

QUIET_SECONDS = 0.5  # a closed tab is noticed at the next write, so there is always one this soon

Message = dict[str, Any]
Say = Callable[[Message], None]

log = logging.getLogger(__name__)
UPDATE_SECONDS = 0.05


class Working(StreamingResponse):
    """`work` starts at once. Its last message is what it returns, or else one of type "failed"."""

    def __init__(self, work: Callable[[Say], Message], left: threading.Event) -> None:
        self._left = left
        self._loop = asyncio.get_running_loop()
        self._messages: asyncio.Queue[Message | None] = asyncio.Queue()
        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        super().__init__(self._lines(), media_type="application/x-ndjson", headers=headers)
        threading.Thread(target=self._work, args=(work,), name="working", daemon=True).start()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._left.set()

    def _say(self, message: Message | None) -> None:
        with suppress(RuntimeError):  # the server has shut down
            self._loop.call_soon_threadsafe(self._messages.put_nowait, message)

    def _work(self, work: Callable[[Say], Message]) -> None:
        try:
            self._say(work(self._say))
        except Cancelled:
            pass
        except UserError as error:
            self._say({"type": "failed", "message": str(error)})
        except Exception:
            log.exception("Work for the page failed")
            self._say({"type": "failed", "message": "Something went wrong on the server. Try again."})
        finally:
            self._say(None)

    async def _lines(self) -> AsyncIterator[str]:
        while True:
            try:
                message = await asyncio.wait_for(self._messages.get(), QUIET_SECONDS)
            except TimeoutError:
                message = {}
            if message is None:
                return
            yield json.dumps(message) + "\n"


class Model(BaseModel):
    model: str


class _Stop(BaseModel):
    ticket: str
    channel: int = Field(ge=0, alias="lane")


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
                    events = [{"lane": channel, **event_json(event)} for channel, event in batch]
                    quiet = 0
                    yield json.dumps(events) + "\n"


async def stop(request: Request) -> Response:
    wanted = await body(request, _Stop)
    stream = _open.get(wanted.ticket)
    if stream and wanted.channel < len(stream.cancelled):
        stream.cancelled[wanted.channel].set()
    return JSONResponse({})
