from starlette.routing import BaseRoute

from stepscope.service import Service


def routes(service: Service) -> list[BaseRoute]:
    return []
