"""Work on several checkpoints that one visitor watches: its thread, its stream, and its downloads ahead."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from engines.errors import UserError
from engines.events import FINAL, Done, Event, Failed, Request
from stepscope.catalog import Cancelled
from stepscope.catalog.registry.schema import Entry
from stepscope.pool.process.in_flight import Sink
from stepscope.service.abilities import abilities_of
from stepscope.service.batch import Batch, Outcome, RawRequest, RecentStore
from stepscope.service.privacy import without_paths
from stepscope.service.results import Stream
from stepscope.service.service import Service
from stepscope.service.signals import SetWhen
from stepscope.service.visitors import Quota

log = logging.getLogger(__name__)

MAX_CHECKPOINTS = 24  # in one timeline or diff
TICK = 0.05  # seconds between looks at whether the visitor has left

_running = Quota(
    each=4,
    at_address=12,
    total=32,
    yours="You have 4 timelines or diffs running. Let one finish, or stop it.",
    theirs="Many timelines and diffs are running. Try again in a moment.",
)


def checked_entries(service: Service, models: Any) -> list[Entry]:
    if not isinstance(models, list | tuple) or not all(isinstance(model, str) and model for model in models):
        raise UserError("models must be a list of checkpoint ids.")
    if not 1 <= len(models) <= MAX_CHECKPOINTS:
        raise UserError(f"Choose between 1 and {MAX_CHECKPOINTS} checkpoints, not {len(models)}.")
    return [service.entry(model) for model in models]


class Sweep:
    """A timeline or a diff in progress.

    Its stream carries the engines' events and its work's own. Stopping any channel stops all of it.
    """

    def __init__(self, service: Service, channels: int, visitor: str) -> None:
        self.service = service
        self.stream = Stream(channels)
        self.visitor = visitor
        self.stopped = SetWhen(lambda: any(channel.is_set() for channel in self.stream.cancelled))
        self._unfinished = set(range(channels))
        self._over = threading.Event()
        self._downloads: dict[str, threading.Thread] = {}

    def start(self, work: Callable[["Sweep"], None]) -> Stream:
        _running.take(self.visitor)
        threading.Thread(target=self._conduct, args=(work,), name="sweep", daemon=True).start()
        return self.stream

    def put(self, channel: int, event: Any) -> None:
        if isinstance(event, FINAL):
            self._unfinished.discard(channel)
        self.stream.put(channel, event)

    def check(self) -> None:
        if self.stopped.is_set():
            raise Cancelled

    def batch(self, cancel: threading.Event | None = None) -> Batch:
        """Make a batch for a visitor who is watching: it answers at once, even while a model is being checked."""
        return Batch(
            self.service,
            RecentStore(),
            visitor=self.visitor,
            cancel=cancel or self.stopped,
            waits_for_check=False,
        )

    def run(self, entry: Entry, request: Request, hear: Sink, give_up: Callable[[], bool]) -> None:
        """Run one request, and return after `hear` has had its last event. `give_up` may end it alone."""

        def on_progress(outcome: Outcome) -> None:
            if outcome.progress:
                hear(outcome.progress)

        self.wait_for_download(entry)
        batch = self.batch(SetWhen(lambda: self.stopped.is_set() or give_up()))
        with suppress(Cancelled):
            (outcome,) = batch.run([(entry, [RawRequest(request, hear)])], on_progress=on_progress)
            if outcome.failure:
                hear(Failed(outcome.failure.message))
        self.check()

    def download(self, entry: Entry, channel: int) -> None:
        """Fetch a checkpoint's files in the background, ahead of its turn."""
        if not abilities_of(entry).reads_weights or entry.id in self._downloads:
            return

        def fetch() -> None:
            catalog = self.service.catalog
            with suppress(Cancelled, UserError):  # its turn will meet the same error, and report it
                if catalog.is_local(entry) or (catalog.weight_bytes(entry) or 0) > self.service.pool.caps.ram:
                    return
                catalog.fetch(entry, lambda progress: self.put(channel, progress), self._over)

        thread = threading.Thread(target=fetch, name="download-ahead", daemon=True)
        if self._downloads.setdefault(entry.id, thread) is thread:  # two threads may ask at once
            thread.start()

    def wait_for_download(self, entry: Entry) -> None:
        download = self._downloads.get(entry.id)
        while download and download.is_alive():
            self.check()
            download.join(TICK)

    def _conduct(self, work: Callable[["Sweep"], None]) -> None:
        ending: Event = Done("stop")
        try:
            work(self)
        except Cancelled:
            ending = Done("cancelled")
        except UserError as error:
            ending = Failed(without_paths(str(error)))
        except Exception:
            log.exception("A timeline or diff failed")
            ending = Failed("Something went wrong on the server. Try again.")
        self._over.set()
        _running.give_back(self.visitor)
        for channel in sorted(self._unfinished):
            self.stream.put(channel, ending)
        for _ in self.stream.cancelled:
            self.stream.close_channel()
