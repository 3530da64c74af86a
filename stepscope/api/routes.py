"""Plain HTTP routes, on the page's port."""

from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import BaseRoute, Route

from stepscope.service import Service, reports


def routes(service: Service) -> list[BaseRoute]:
    def status(_: Request) -> JSONResponse:
        return JSONResponse(reports.status(service))

    return [Route("/status", status)]
