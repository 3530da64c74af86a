"""Work that runs in a thread while the page waits for it, as lines of JSON. It is told when the page has gone."""

import asyncio
import json
import logging
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from engines.errors import UserError
from stepscope.catalog import Cancelled

QUIET_SECONDS = 0.5  # a closed tab is noticed at the next write, so there is always one this soon

Message = dict[str, Any]
Say = Callable[[Message], None]

log = logging.getLogger(__name__)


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
