"""Answer the page's one request: handle its new events in order, then send every change that it lacks."""

import asyncio
import itertools
import json
import time
from typing import Any
from urllib.parse import parse_qs

import gradio as gr
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from engines.errors import Busy, UserError
from stepscope.components.sync.driver import Driver
from stepscope.components.sync.messages import MAX_LINK, Event, SyncRequest
from stepscope.components.sync.screen import Screen
from stepscope.components.sync.sizes import size_of
from stepscope.components.sync.state import Job
from stepscope.components.sync.visit import MAX_BYTES, Visit
from stepscope.components.sync.visits import Forgotten, Superseded, Visits
from stepscope.interface.web import visitor_of

# These set the pace only. Nothing is taken for lost, or for done, because time has passed.
UPDATE_SECONDS = 0.1  # between answers, while work is on screen
FIRST_UPDATE_SECONDS = 0.02  # the same, when that work has only just begun
BACKGROUND_SECONDS = 1  # and when it is out of sight
FIRST_TOKEN_SECONDS = 0.2  # that an answer waits for one, which then needs no further round trip

MAX_BACKLOG = MAX_BYTES // 2  # of changes that a browser has not confirmed

_numbers = itertools.count()


class Exchange:
    """The panels of one page, and their visits."""

    def __init__(self) -> None:
        self.number = next(_numbers)  # one browser page may show the panels of several services
        self.visits = Visits()
        self.panels: dict[str, Driver[Any]] = {}

    async def answer(self, body: Any, http: gr.Request) -> Response:
        try:
            request = SyncRequest.model_validate(body)
            visitor = f"{visitor_of(http)} {request.browser}"
            visit, screen = await run_in_threadpool(self.visits.find, request, visitor)
            if not request.events:
                await asyncio.sleep(screen.drawn_at + _interval(visit, request) - time.monotonic())
            return await run_in_threadpool(self._answer, request, visit, screen)
        except ValidationError:
            return _json({"error": "The server did not understand this page."}, 400)
        except Superseded:
            return _json({"error": "This page was loaded again elsewhere."}, 409)
        except Forgotten:
            return _json({"error": "The server no longer knows this page."}, 410)
        except Busy as error:
            return _json({"error": str(error)}, 429, {"Retry-After": "10"})

    def _answer(self, request: SyncRequest, visit: Visit, screen: Screen) -> Response:
        with screen.lock:
            screen.confirm(request.drawn)
            if screen.backlog > MAX_BACKLOG:
                raise Forgotten
            running = _jobs(visit)
            for event in request.events:
                if event.number == screen.handled + 1:  # an earlier one has been sent twice
                    screen.handled = event.number
                    self._receive(visit, screen, event)
            started = [job for job in _jobs(visit) if job not in running]
            if started:
                started[0].has_news.wait(FIRST_TOKEN_SECONDS)
            screen.draw += 1
            screen.drawn_at = time.monotonic()
            for key in request.showing:
                if key in self.panels:
                    self.panels[key].send(visit, screen)
            if request.events and not _jobs(visit):  # the room that a job reserved stands until it ends
                visit.weigh()
            # A job that ends just after its panel was drawn still needs one more answer.
            is_busy = bool(running or started or _jobs(visit))
            changes = [vars(change) for change in screen.unconfirmed()]
            return _json(
                {"draw": screen.draw, "handled": screen.handled, "busy": is_busy, "changes": changes}
            )

    def _receive(self, visit: Visit, screen: Screen, event: Event) -> None:
        if event.link:
            self._follow(visit, event)
        elif event.panel in self.panels:
            self.panels[event.panel].receive(visit, screen, event)

    def _follow(self, visit: Visit, event: Event) -> None:
        """Keep a link until its panel is drawn. One that names no panel is for the first that has a label."""
        labelled = (driver for driver in self.panels.values() if driver.panel.label)
        driver = self.panels.get(event.panel) if event.panel else next(labelled, None)
        if driver is None:
            return
        try:
            if len(event.link) > MAX_LINK:
                raise UserError(f"This link is too long to open: the limit is {MAX_LINK:,} characters.")
            link = parse_qs(event.link)
            visit.reserve(size_of(link))
            visit.links[driver.key] = link
        except UserError as error:
            driver.refuse(visit, str(error))


def _jobs(visit: Visit, panels: list[str] | None = None) -> list[Job]:
    states = [state for key, state in list(visit.states.items()) if panels is None or key in panels]
    return [job for state in states for job in state.jobs]


def _interval(visit: Visit, request: SyncRequest) -> float:
    """Give the least time between two answers. A busy page asks again at once, since a hidden one has slow timers."""
    watched = _jobs(visit, request.showing)
    if watched:
        age = time.monotonic() - max(job.began for job in watched)
        return min(UPDATE_SECONDS, max(FIRST_UPDATE_SECONDS, age / 5))
    return BACKGROUND_SECONDS if _jobs(visit) else 0


def _json(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(json.dumps(content, separators=(",", ":")), status, headers, "application/json")
