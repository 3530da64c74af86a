"""A run's review for gradio_client. The docstring is shown on the API page."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any

from engines.errors import UserError
from stepscope.features.findings.idle_job import reviewer_of
from stepscope.interface.web import plain_errors
from stepscope.service import Service, status
from stepscope.service.requests import checked_text

UPDATE_SECONDS = 0.5


def endpoints(service: Service) -> dict[str, Callable[..., Any]]:
    async def review(run: str | None = None) -> AsyncIterator[dict[str, Any]]:
        """What training changed in a run, with proof. Streams the findings so far; the last value is "finished"."""
        with plain_errors():
            found = status.find_run(service, run and checked_text(run, "run's id"))
            state = await asyncio.to_thread(reviewer_of(service).want, found)
            while state.is_due and not service.closed.is_set():
                yield state.review.model_dump() | {"finished": False}
                await asyncio.sleep(UPDATE_SECONDS)
            if state.error:
                raise UserError(state.error)
            yield state.review.model_dump()

    return {"review": review}
