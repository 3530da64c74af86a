"""The route that turns what is on screen into a report."""

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from stepscope.features.report import report
from stepscope.interface.web import body
from stepscope.service import Service


def routes(service: Service) -> list[BaseRoute]:
    async def download(request: Request) -> Response:
        html = await run_in_threadpool(report.render, service, await body(request, report.Report))
        headers = {"Content-Disposition": 'attachment; filename="stepscope.html"'}
        return Response(html, media_type="text/html", headers=headers)

    return [Route("/report", download, methods=["POST"])]
