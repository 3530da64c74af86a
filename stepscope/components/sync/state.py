"""Hold one panel's part of a visit, and run the slow work that changes it."""

import copy
import itertools
import logging
import threading
import time
from collections.abc import Callable
from typing import Any, Self

from markupsafe import Markup

from engines.errors import Busy, UserError
from engines.events import Token
from stepscope.catalog import Cancelled
from stepscope.components.sync.visit import Visit
from stepscope.service import Stream

log = logging.getLogger(__name__)

MAX_JOBS = 8  # at once, in one panel
FAULT = "Something went wrong on the server. Try again."

_versions = itertools.count(1)


class State:
    """One panel's part of a visit."""

    def __init__(self, visit: Visit, form: dict[str, Any]) -> None:
        self.visit = visit
        self.form = form  # the value of each field
        self.notice = self.remark = ""
        self.jobs: list[Job] = []
        # Done once, at the next draw: `say`; `reveal` or `focus`, with a selector; or `download`.
        self.effects: dict[str, Any] = {}
        self.lock = threading.RLock()
        self.version = next(_versions)

    @property
    def weight(self) -> int:
        """Give the bytes that its own kinds of object hold, roughly. The visit counts its plain data."""
        return 0

    @property
    def is_busy(self) -> bool:
        return any(job.is_main for job in self.jobs)

    def copy(self, visit: Visit) -> Self:
        """Make this state again for a duplicated browser tab. Its jobs stay with the original.

        Attributes are copied one level deep, so a subclass copies whatever it changes below that.
        """
        copied = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, dict | list | set):
                setattr(copied, name, copy.copy(value))
        copied.visit, copied.jobs, copied.effects, copied.lock = visit, [], {}, threading.RLock()
        return copied

    def touch(self) -> None:
        """Have the whole panel drawn again. A job calls it when more has changed than the live views show."""
        self.version = next(_versions)

    def say(self, words: str) -> None:
        """Tell a screen reader."""
        self.effects["say"] = words

    def stop(self) -> None:
        for job in self.jobs:
            job.stopped.set()

    def start(self, work: Callable[["Job"], None], is_main: bool = True) -> "Job":
        """Run `work` in a thread. While a main job lasts, the panel's button says Stop."""
        if len(self.jobs) >= MAX_JOBS:
            raise Busy("Much is running in this tab already. Let some of it finish.")
        job = Job(self, is_main)
        self.jobs = [*self.jobs, job]
        threading.Thread(target=job.run, args=(work,), name="job", daemon=True).start()
        return job


class _Stopped(threading.Event):
    """An event that also sets itself once the visitor has gone."""

    def __init__(self, visit: Visit) -> None:
        super().__init__()
        self._visit = visit

    def is_set(self) -> bool:
        if self._visit.is_away:
            self.set()
        return super().is_set()


class Job:
    """A job is slow work for a state, in a thread of its own."""

    def __init__(self, state: State, is_main: bool) -> None:
        self.state, self.is_main = state, is_main
        self.visitor = state.visit.visitor
        self.began = time.monotonic()
        self.stopped = _Stopped(state.visit)
        self.shown = Markup()  # above the panel's results, while it lasts
        self.answer: bool | None = None
        self.has_news = threading.Event()  # its first token has come, or it has ended

    def run(self, work: Callable[["Job"], None]) -> None:
        state, notice = self.state, ""
        try:
            work(self)
        except Cancelled:
            state.say("Stopped.")
        except UserError as error:
            notice = str(error)
        except Exception:
            log.exception("Work for the page failed")
            notice = FAULT
        with state.lock:
            state.notice = notice or state.notice
            state.touch()
            state.jobs = [job for job in state.jobs if job is not self]
            state.visit.weigh()
        self.has_news.set()

    def check(self) -> None:
        if self.stopped.is_set():
            raise Cancelled

    def ask(self, question: Markup) -> bool:
        """Wait for a click on its button with `data-do` "yes" or "no"."""
        self.shown, self.answer = question, None
        while self.answer is None and not self.stopped.is_set():
            self.stopped.wait(0.05)
        self.shown = Markup()
        self.check()
        return bool(self.answer)

    def follow(
        self,
        stream: Stream,
        hear: Callable[[int, Any], None],
        is_unwanted: Callable[[int], bool] | None = None,
    ) -> None:
        """Hand on each event with its channel, until the stream ends. A channel that is unwanted is stopped."""
        for batch in stream.batches():
            with self.state.lock:
                for channel, event in batch:
                    hear(channel, event)
                    if isinstance(event, Token):
                        self.has_news.set()
            if self.stopped.is_set():
                stream.cancel()
            for channel, cancelled in enumerate(stream.cancelled):
                if is_unwanted and is_unwanted(channel):
                    cancelled.set()
