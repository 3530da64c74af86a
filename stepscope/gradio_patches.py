"""Change three things in the Gradio of our own server. A test of each fails when it no longer works."""

import logging
from types import SimpleNamespace

import gradio as gr

log = logging.getLogger(__name__)

QUEUE_SECONDS = 0.05  # between the queue's looks for work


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


def patch(blocks: gr.Blocks) -> None:
    gr.state_holder.SessionState = ForgetfulSession
    # Left alone, the queue looks for work a thousand times a second, and each look takes a core from a model.
    blocks._queue.sleep_when_free = QUEUE_SECONDS
    blocks._queue.progress_update_sleep_when_free = 60  # we use no gr.Progress
    # Gradio prints a failed call's traceback past the log, and its text can list the call's arguments.
    quiet = SimpleNamespace(print_exc=lambda: log.exception("A call to Gradio failed"))
    gr.queueing.traceback = gr.routes.traceback = quiet
