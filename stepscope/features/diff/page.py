"""The routes behind the Diff tab."""

from pydantic import BaseModel
from starlette.routing import BaseRoute

from stepscope.features.diff import diff, weight_diff
from stepscope.interface.page_streams import Events
from stepscope.interface.web import post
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

    def score(asked: _Diff, visitor: str) -> Events:
        return Events(diff.start(service, diff.plan(service, **dict(asked), spaced=True), visitor))

    def moved(pair: _Pair, visitor: str) -> Events:
        return Events(weight_diff.start(service, pair.before, pair.after, visitor))

    return [post("/diff", _Diff, score), post("/weights", _Pair, moved)]
