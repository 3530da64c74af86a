"""The routes behind the Timeline tab."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pydantic import BaseModel
from starlette.routing import BaseRoute

from stepscope.features.timeline import timeline
from stepscope.interface.page_streams import Events
from stepscope.interface.web import post
from stepscope.service import Service, status
from stepscope.service.sweep import MAX_CHECKPOINTS, checked_entries


class _Run(BaseModel):
    run: str


class _Models(BaseModel):
    models: list[str]


class _Timeline(_Models):
    prompt: str
    system: str = ""
    settings: dict[str, Any] = {}
    samples: int = 1
    measure: bool = False


def routes(service: Service) -> list[BaseRoute]:
    def spread(wanted: _Run, _: str) -> dict[str, Any]:
        entries = timeline.spread_of(status.find_run(service, wanted.run).checkpoints)
        return {"models": [entry.id for entry in entries], "most": MAX_CHECKPOINTS}

    def sizes(wanted: _Models, _: str) -> dict[str, int | None]:
        entries = checked_entries(service, wanted.models)
        with ThreadPoolExecutor(6) as threads:  # each may be a question to the Hub
            return dict(zip(wanted.models, threads.map(service.download_size, entries), strict=True))

    def run(wanted: _Timeline, visitor: str) -> Events:
        planned = timeline.plan(service, **dict(wanted))
        return Events(timeline.start(service, planned, visitor), {"seeds": planned.seeds})

    return [post("/spread", _Run, spread), post("/sizes", _Models, sizes), post("/timeline", _Timeline, run)]
