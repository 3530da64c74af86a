"""The Blind test tab's routes. A round sends nothing but silence, and then both replies together."""

from pydantic import BaseModel, Field
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from engines.errors import UserError
from stepscope.catalog.registry.schema import Entry
from stepscope.features.blind.rounds import BlindTest, Vote
from stepscope.interface.page_streams import Working
from stepscope.interface.web import post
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

    def play(wanted: _Round, visitor: str) -> Response:
        played = test.start(_candidates(service, wanted), wanted.prompt, visitor)
        return Working(lambda _: {"type": "replies", **test.finish(played)}, played.left)

    return [
        post("/blind/round", _Round, play),
        post("/blind/vote", _Vote, lambda cast, _: test.vote(cast.round, cast.vote)),
        Route("/blind/ratings", lambda _: JSONResponse(test.ratings())),
    ]
