"""What our own server changes in a running Gradio. tests/page/test_gradio.py fails when one no longer works."""

import asyncio
import logging
from types import SimpleNamespace
from typing import Any

import gradio as gr
from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

log = logging.getLogger(__name__)

AWAKE, DROWSY = 0.02, 0.1  # seconds between the queue's looks for work
AWAKE_SECONDS = 10  # after the last call


class Session(gr.state_holder.SessionState):
    """Gradio's own describes every component anew for each session, which takes a tenth of a second, and keeps
    each one's last value. Both are for its deep links, whose route is shut."""

    def __init__(self, blocks: gr.Blocks) -> None:
        super().__init__(SimpleNamespace(default_config=blocks.default_config, blocks=()))

    def _update_config(self, *_: object) -> None:
        pass

    _update_value_in_config = _update_config


class _Drowsy:
    """Gradio's queue looks for work a thousand times a second, and each look takes a core from a model."""

    def __init__(self, app: ASGIApp, queue: Any) -> None:
        self._app, self._queue = app, queue
        self._timer: asyncio.TimerHandle | None = None
        queue.sleep_when_free = DROWSY
        queue.progress_update_sleep_when_free = 60  # we use no gr.Progress

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path", "").startswith(("/config", "/gradio_api/queue", "/gradio_api/call")):
            if self._timer:
                self._timer.cancel()
            self._queue.sleep_when_free = AWAKE
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(AWAKE_SECONDS, setattr, self._queue, "sleep_when_free", DROWSY)
        await self._app(scope, receive, send)


def patch(app: FastAPI, blocks: gr.Blocks) -> None:
    app.add_middleware(_Drowsy, queue=blocks._queue)
    gr.state_holder.SessionState = Session
    # It prints a failed call's traceback past the log, and its text can list the call's arguments.
    quiet = SimpleNamespace(print_exc=lambda: log.exception("A call to Gradio failed"))
    gr.queueing.traceback = gr.routes.traceback = quiet
