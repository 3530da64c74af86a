import threading
from collections.abc import Callable

from engines.events import Progress
from engines.spec import Facts, ModelSpec
from stepscope.catalog.catalog import Catalog
from stepscope.catalog.schema import Entry


def prepare(
    catalog: Catalog, entry: Entry, on_progress: Callable[[Progress], None], cancel: threading.Event
) -> tuple[ModelSpec, Facts]:
    raise NotImplementedError
