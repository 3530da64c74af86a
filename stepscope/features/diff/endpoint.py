"""The diff for gradio_client. The docstring is shown on the API page."""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import asdict
from typing import Any

import gradio as gr
from starlette.concurrency import run_in_threadpool

from engines.errors import UserError
from engines.events import Done, Failed, Progress
from stepscope.features.diff import diff
from stepscope.interface.web import plain_errors, visitor_of
from stepscope.service import Service

Json = dict[str, Any]
UPDATE_SECONDS = 0.1


def endpoints(service: Service) -> dict[str, Callable[..., Any]]:
    async def score(
        request: gr.Request,
        models: list[str] | str,
        text: str | list[dict] = "",
        prompt: str | list[dict] | None = None,
    ) -> AsyncIterator[Json]:
        """How likely each checkpoint finds each token of a text, with KL from the first checkpoint.

        With a prompt, or a list of messages, the text is scored as the answer; with no text, the last message is.
        Streams progress; the last value has "results".
        """
        with plain_errors():
            chosen = [models] if isinstance(models, str) else models
            planned = await run_in_threadpool(diff.plan, service, chosen, text, prompt)
            stream = diff.start(service, planned, visitor_of(request))
            state: Json = {"scored": 0, "of": len(planned.entries), "progress": None}
            async with aclosing(stream.async_batches(UPDATE_SECONDS)) as batches:
                async for batch in batches:
                    for channel, event in batch:
                        state["progress"] = asdict(event) if isinstance(event, Progress) else None
                        if isinstance(event, Done):
                            state["scored"] += 1
                        if isinstance(event, Failed):
                            raise UserError(f"{planned.entries[channel].id}: {event.message}")
                        if isinstance(event, diff.Compared):
                            state |= event.result
                    yield dict(state)

    return {"score": score}
