"""The route that turns what is on screen into a report."""

from starlette.responses import Response
from starlette.routing import BaseRoute

from stepscope.features.report import report
from stepscope.interface.web import post
from stepscope.service import Service


def routes(service: Service) -> list[BaseRoute]:
    def download(shown: report.Report, _: str) -> Response:
        headers = {"Content-Disposition": 'attachment; filename="stepscope.html"'}
        return Response(report.render(service, shown), media_type="text/html", headers=headers)

    return [post("/report", report.Report, download)]
