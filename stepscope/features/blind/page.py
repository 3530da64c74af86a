"""The Blind test tab's routes. A round sends nothing but silence, and then both replies together."""

from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from engines.errors import UserError
from stepscope.catalog.registry.schema import Entry
from stepscope.features.blind.rounds import BlindTest, Round, Vote
from stepscope.interface.page_streams import Working
from stepscope.interface.web import body, visitor_of
from stepscope.service import Service

MAX_PLAYERS = 1000


class _Round(BaseModel):
    prompt: str
    run: str | None = None  # all of this run's checkpoints, so that the request need name none
    models: list[str] = Field([], max_length=MAX_PLAYERS)


class _Vote(BaseModel):
    round: str = Field(max_length=100)
    vote: Vote


def _candidates(service: Service, wanted: _Round) -> list[Entry]:
    if wanted.models:
        return list({entry.id: entry for entry in map(service.entry, wanted.models)}.values())
    for run in service.registry.runs:
        if run.id == wanted.run:
            return list(run.checkpoints)
    raise UserError("Choose at least two players.")


def routes(service: Service) -> list[BaseRoute]:
    test = BlindTest(service)

    async def play(request: Request) -> Response:
        wanted = await body(request, _Round)

        def start() -> Round:
            return test.start(_candidates(service, wanted), wanted.prompt, visitor_of(request))

        played = await run_in_threadpool(start)
        return Working(lambda _: {"type": "replies", **test.finish(played)}, played.left)

    async def vote(request: Request) -> Response:
        cast = await body(request, _Vote)
        return JSONResponse(await run_in_threadpool(test.vote, cast.round, cast.vote))

    return [
        Route("/blind/round", play, methods=["POST"]),
        Route("/blind/vote", vote, methods=["POST"]),
        Route("/blind/ratings", lambda _: JSONResponse(test.ratings())),
    ]
