"""Work that the page waits for, sent to it as lines of JSON. It is stopped when the page asks, or has gone."""

import json
import logging
import secrets
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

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
UPDATE_SECONDS = 0.05

Message = dict[str, Any]
Say = Callable[[Message], None]

log = logging.getLogger(__name__)


class _Lines(StreamingResponse):
    def __init__(self, values: AsyncIterator[object], on_end: Callable[[], None]) -> None:
        lines = (json.dumps(value) + "\n" async for value in values)
        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        super().__init__(lines, media_type="application/x-ndjson", headers=headers)
        self._on_end = on_end

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._on_end()


class Working(_Lines):
    """`work` starts at once. Its last message is what it returns, or else one of type "failed"."""

    def __init__(self, work: Callable[[Say], Message], left: threading.Event) -> None:
        self._stream = Stream(1)
        super().__init__(self._messages(), left.set)
        threading.Thread(target=self._work, args=(work,), name="working", daemon=True).start()

    def _work(self, work: Callable[[Say], Message]) -> None:
        say: Callable[[Any], None] = partial(self._stream.put, 0)
        try:
            say(work(say))
        except Cancelled:
            pass
        except UserError as error:
            say({"type": "failed", "message": str(error)})
        except Exception:
            log.exception("Work for the page failed")
            say({"type": "failed", "message": "Something went wrong on the server. Try again."})
        finally:
            self._stream.close_channel()

    async def _messages(self) -> AsyncIterator[object]:
        async for batch in self._stream.async_batches(QUIET_SECONDS):
            if not batch:
                yield {}
            for _, message in batch:
                yield message


class Model(BaseModel):
    model: str


class _Stop(BaseModel):
    ticket: str
    channel: int = Field(ge=0, alias="lane")


_open: WeakValueDictionary[str, Stream] = WeakValueDictionary()  # by ticket


class Events(_Lines):
    """While it is open, its ticket, which only its own page knows, can stop it."""

    def __init__(self, stream: Stream, opening: Message | None = None) -> None:
        super().__init__(_batches(stream, opening or {}), stream.cancel)


async def _batches(stream: Stream, opening: Message) -> AsyncIterator[list[Message]]:
    _open[ticket := secrets.token_urlsafe()] = stream
    yield [opening | {"type": "ticket", "ticket": ticket}]
    quiet = 0.0
    async with aclosing(stream.async_batches(UPDATE_SECONDS)) as batches:
        async for batch in batches:
            quiet += UPDATE_SECONDS
            if batch or quiet >= QUIET_SECONDS:
                quiet = 0
                yield [{"lane": channel, **event_json(event)} for channel, event in batch]


async def stop(request: Request) -> Response:
    wanted = await body(request, _Stop)
    stream = _open.get(wanted.ticket)
    if stream and wanted.channel < len(stream.cancelled):
        stream.cancelled[wanted.channel].set()
    return JSONResponse({})
