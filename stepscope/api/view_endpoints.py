from stepscope.service import Service


def register(service: Service) -> None:
    pass
