"""The routes behind the Diff tab."""

from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from stepscope.features.diff import diff, weight_diff
from stepscope.interface.page_streams import Events
from stepscope.interface.web import body, visitor_of
from stepscope.service import Service


class _Diff(BaseModel):
    models: list[str]
    text: str
    prompt: str = ""


class _Pair(BaseModel):
    before: str
    after: str


def routes(service: Service) -> list[BaseRoute]:
    diff.remove_old_scratch()

    async def score(request: Request) -> Response:
        asked = await body(request, _Diff)
        planned = await run_in_threadpool(diff.plan, service, **dict(asked), spaced=True)
        return Events(diff.start(service, planned, visitor_of(request)))

    async def moved(request: Request) -> Response:
        pair = await body(request, _Pair)
        arguments = (service, pair.before, pair.after, visitor_of(request))
        return Events(await run_in_threadpool(weight_diff.start, *arguments))

    return [Route("/diff", score, methods=["POST"]), Route("/weights", moved, methods=["POST"])]
