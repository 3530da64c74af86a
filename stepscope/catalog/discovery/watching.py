"""Jobs that repeat in the background, and a cheap look at whether anything on disk has changed."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from engines.errors import UserError
from stepscope.catalog import local_files
from stepscope.catalog.discovery.file_tree import belongs_above
from stepscope.catalog.discovery.grouping import is_log_name

logger = logging.getLogger(__name__)

LONGEST_REST = 1.5  # seconds that a costly job may add to its interval
NEWEST = 32  # folders of a run in which files are watched; in older ones, only whether any comes or goes
YOUNG_LOG = 20_000  # bytes; a shorter one may not read as a log yet


def disk_state(sources: Iterable[tuple[Path, int]]) -> dict[str, object]:
    """Return a value that changes if a file comes, goes or changes, unless only a long log grew.

    Each source comes with the depth to look to.
    """
    places = set()
    for path, depth in sources:
        is_folder = os.path.isdir(path)  # noqa: PTH112
        folder = path if is_folder else path.parent
        places.add((folder, depth if is_folder else 0))
        if belongs_above(folder):
            places.add((folder.parent, 0))
    seen: dict[str, object] = {}
    for folder, depth in places:
        with suppress(UserError):  # too many files, which discovery reports
            for name, stat in local_files.stats(folder, depth, NEWEST).items():
                base = name.rpartition("/")[2]
                grows = stat.st_size > YOUNG_LOG and not base.endswith(".json") and is_log_name(base)
                seen[f"{folder}/{name}"] = None if grows else (stat.st_size, stat.st_ctime_ns, stat.st_ino)
    return seen


class Watcher:
    """Jobs that repeat, each in its own thread, so that a slow one delays no other."""

    def __init__(self, intervals: dict[Callable[[], None], float]) -> None:
        self.closed = threading.Event()
        self.failures: dict[str, str] = {}  # of each job's last turn
        self._threads = [
            threading.Thread(target=self._repeat, args=job, name="stepscope-watch", daemon=True)
            for job in intervals.items()
        ]

    def start(self) -> None:
        for thread in self._threads:
            if thread.ident is None:
                thread.start()

    def close(self) -> None:
        self.closed.set()
        for thread in self._threads:
            if thread.is_alive():
                thread.join(0.5)  # one that is in a long read ends after it

    def _repeat(self, job: Callable[[], None], interval: float) -> None:
        while not self.closed.is_set():
            started = time.thread_time()
            try:
                job()
                self.failures.pop(job.__name__, None)
            except Exception as error:
                if job.__name__ not in self.failures:
                    logger.exception("Watching the checkpoints failed")
                self.failures[job.__name__] = f"Watching the checkpoints failed: {error!r}"
            # A large folder is looked at less often, to leave the processor to the models.
            self.closed.wait(max(interval, min(10 * (time.thread_time() - started), LONGEST_REST)))
