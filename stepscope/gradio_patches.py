"""Change three things in the Gradio of our own server. A test of each fails when it no longer works."""

import asyncio
import logging
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import gradio as gr

log = logging.getLogger(__name__)

QUEUE_SECONDS = 1.0  # between the queue's looks for work, while no call arrives


class ForgetfulSession(gr.state_holder.SessionState):
    """A session that keeps nothing of a call.

    Gradio's own keeps each argument's last value, and a description of every component, outside any limit of ours.
    Both are for its deep links, whose route is shut.
    """

    def __init__(self, blocks: gr.Blocks) -> None:
        super().__init__(SimpleNamespace(default_config=blocks.default_config, blocks=()))

    def _update_config(self, *_: object) -> None:
        pass

    _update_value_in_config = _update_config


async def _sleep(until: float | asyncio.Event) -> None:
    """Sleep for some seconds, or until a call has arrived."""
    if not isinstance(until, asyncio.Event):
        await asyncio.sleep(until)
        return
    with suppress(TimeoutError):
        await asyncio.wait_for(until.wait(), QUEUE_SECONDS)
    until.clear()


def _wake_for_calls(queue: Any) -> None:
    """Have the queue sleep until it has work.

    Left alone, it looks for work a thousand times a second, and each look takes a core from a model.
    """
    arrived, push = asyncio.Event(), queue.push

    async def push_and_wake(*arguments: Any, **named: Any) -> Any:
        try:
            return await push(*arguments, **named)
        finally:
            arrived.set()

    gr.queueing.asyncio = SimpleNamespace(**vars(asyncio) | {"sleep": _sleep})
    queue.push, queue.sleep_when_free = push_and_wake, arrived
    queue.progress_update_sleep_when_free = 60  # we use no gr.Progress


def patch(blocks: gr.Blocks) -> None:
    gr.state_holder.SessionState = ForgetfulSession
    _wake_for_calls(blocks._queue)
    # Gradio prints a failed call's traceback past the log, and its text can list the call's arguments.
    quiet = SimpleNamespace(print_exc=lambda: log.exception("A call to Gradio failed"))
    gr.queueing.traceback = gr.routes.traceback = quiet
