"""Show on stderr what a long command is doing, and how long is left."""

import math
import time
from collections.abc import Callable
from types import TracebackType

from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn
from rich.table import Column

from stepscope.interface.terminal import plain, progress_console, stage_of
from stepscope.service.batch import Batch, Outcome
from stepscope.service.batch.batch import Work

# Outside a terminal nothing is said so soon, so that a mistake found at once is the only line.
QUIET_SECONDS = 2.0
LINE_SECONDS = 10.0  # between two lines there
SETTLING_SECONDS = 3.0  # of work, before its pace is taken to tell anything


def _rounded_up(seconds: float) -> str:
    if seconds <= 50:
        return f"{max(1, math.ceil(seconds / 10)) * 10} s"
    minutes = math.ceil(seconds / 60)
    return f"{minutes} min" if minutes < 120 else f"{seconds / 3600:.1f} h"


class Activity:
    """One line that is redrawn in a terminal. A log or a notebook gets a plain line now and then.

    Use it in a `with`. It may be told of progress from any thread.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._console = progress_console()
        self._bar = Progress(
            SpinnerColumn(),
            BarColumn(bar_width=16),
            TextColumn("{task.fields[left]}", markup=False),
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
            console=self._console,
            transient=True,
            expand=True,
            refresh_per_second=4,
            redirect_stdout=False,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("", left="", total=None)
        self._next_line_at = clock() + QUIET_SECONDS
        # The first and the latest moment at which more was done, with how much. Loading comes before the first.
        self._first: tuple[float, float] | None = None
        self._latest: tuple[float, float] = (0.0, 0.0)

    def __enter__(self) -> "Activity":
        if self._console.is_terminal:
            self._bar.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def show(self, doing: str, done: float = 0, total: float = 0, *, may_grow: bool = False) -> None:
        """Say what is being done, and how much of the whole is, in any unit. `may_grow`: more may yet be added."""
        now, doing = self._clock(), " ".join(plain(doing).split())
        if done < self._latest[1]:  # another piece of work has begun, perhaps in another unit
            self._first, self._latest = None, (now, 0.0)
        if done > self._latest[1]:
            self._latest = now, done
            self._first = self._first or self._latest
        left = self._time_left(total - done, may_grow)
        self._bar.update(self._task, description=doing, left=left, completed=done, total=total or None)
        if not self._console.is_terminal and now >= self._next_line_at:
            self._next_line_at = now + LINE_SECONDS
            self._console.out(f"{doing} ({left})" if left else doing, highlight=False)

    def say(self, line: str) -> None:
        """Print a line that stays."""
        self._console.out(plain(line), highlight=False)

    def follow(self, batch: Batch, work: Work, doing: str) -> list[Outcome]:
        """Run a batch, and show its progress. What was stored takes no time, so it does not count."""
        work = [(entry, list(dict.fromkeys(requests))) for entry, requests in work]
        total = sum(len(list(requests)) for _, requests in work)
        begun: dict[int, Outcome] = {}

        def show(outcome: Outcome) -> None:
            begun[outcome.index] = outcome
            reused = sum(one.reused for one in list(begun.values()))
            answered = sum(len(one.answers) for one in list(begun.values()))
            now = stage_of(outcome.progress) if outcome.progress else doing
            self.show(f"{outcome.entry.id}: {now}", answered - reused, total - reused)

        return batch.run(work, show, show)

    def _time_left(self, remaining: float, may_grow: bool) -> str:
        if not self._first or remaining <= 0:
            return ""
        seconds, done = self._latest[0] - self._first[0], self._latest[1] - self._first[1]
        if seconds < SETTLING_SECONDS:
            return ""
        return f"{'at least' if may_grow else 'about'} {_rounded_up(remaining * seconds / done)} left"
