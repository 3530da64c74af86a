import threading
from collections.abc import Callable

from engines.events import Event, Request
from stepscope.catalog.schema import Entry


def run(entry: Entry, request: Request | None, put: Callable[[Event], None], cancel: threading.Event) -> None:
    raise NotImplementedError
