"""The page's routes for mixtures of experts: the plan before a large load, and the routing of given texts."""

import threading
import time
from typing import Any

from pydantic import BaseModel, Field
from starlette.responses import JSONResponse
from starlette.routing import BaseRoute, Route

from engines.errors import Busy, UserError
from engines.events import Score
from stepscope.catalog.registry.schema import Entry
from stepscope.features.experts.plan import plan
from stepscope.interface.page_streams import Events, Model
from stepscope.interface.web import post
from stepscope.service import Service, status
from stepscope.service.privacy import without_paths
from stepscope.service.requests import checked_text

MAX_TEXTS = 4
MAX_CHARACTERS = 4000  # in each
PLAN_SECONDS = 120  # that a plan is reused for, since making one takes a sample of the line


class _Text(Model):
    text: str


class _Texts(BaseModel):
    texts: list[_Text] = Field(min_length=1, max_length=MAX_TEXTS)


def routes(service: Service) -> list[BaseRoute]:
    plans: dict[str, tuple[float, dict[str, Any] | str]] = {}
    planning = threading.Lock()  # two at once would halve each other's bandwidth

    def recent_plan(entry: Entry) -> dict[str, Any] | str:
        if not planning.acquire(timeout=20):
            raise Busy("Another model's needs are being worked out. Try again in a moment.")
        try:
            if plans.get(entry.id, (0,))[0] < time.monotonic():
                plans[entry.id] = time.monotonic() + PLAN_SECONDS, plan(service, entry)
        except UserError as error:
            plans[entry.id] = time.monotonic() + 5, without_paths(str(error), entry)
        finally:
            planning.release()
        return plans[entry.id][1]

    def needs(wanted: Model, _: str) -> dict[str, Any]:
        outcome = recent_plan(service.entry(wanted.model))
        if isinstance(outcome, str):
            raise UserError(outcome)
        return outcome

    def route(wanted: _Texts, visitor: str) -> Events:
        if not service.settings.watch_experts:
            raise UserError("The owner has switched off the watching of experts.")
        jobs = [
            (service.entry(item.model), Score(checked_text(item.text, "text", MAX_CHARACTERS), routes=True))
            for item in wanted.texts
        ]
        return Events(service.launch(jobs, visitor))

    return [
        post("/experts/plan", Model, needs),
        Route("/experts/counts", lambda _: JSONResponse(status.expert_counts(service))),
        post("/experts/route", _Texts, route),
    ]
