"""What the server keeps for each open page: in memory only, under a key that only that browser tab knows."""

import itertools
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from markupsafe import Markup

from engines.errors import Busy, UserError
from engines.events import Done, Failed, Token
from stepscope.catalog import Cancelled
from stepscope.components.sync.updates import Sent
from stepscope.components.turn import AFTER_PICK, TOKEN_BYTES, Turn, put_branch, switch_branch
from stepscope.service import Stream
from stepscope.service.visitors import address_of

log = logging.getLogger(__name__)

AWAY_SECONDS = 8  # of silence, after which a page's work is stopped; a reload takes less
IDLE_SECONDS = 30  # after which a visit may have to give way to others
KEPT_SECONDS = 24 * 3600
MOST, MOST_AT_ADDRESS = 1000, 64  # visits
BYTES, BYTES_AT_ADDRESS, BYTES_EACH = 1_000_000_000, 600_000_000, 300_000_000
SCREENS = 4  # loads of the page that one visit remembers
MAX_JOBS = 8  # at once, in one panel

Link = dict[str, list[str]]

_versions = itertools.count(1)


@dataclass(eq=False)
class Visit:
    """One browser tab. It outlasts a reload."""

    visits: "Visits"
    visitor: str
    root: str = ""  # the page's address
    seen: float = field(default_factory=time.monotonic)
    states: dict[str, "State"] = field(default_factory=dict)  # by panel
    links: dict[str, Link] = field(default_factory=dict)  # by panel: what it is to show next
    screens: dict[str, defaultdict[str, Sent]] = field(
        default_factory=dict
    )  # by Gradio's session, then by panel
    lock: threading.RLock = field(default_factory=threading.RLock)
    weight: int = 0

    @property
    def silence(self) -> float:
        return time.monotonic() - self.seen

    def reserve(self, size: int) -> None:
        """Before it takes this many more bytes."""
        self.weight = sum(state.weight for state in list(self.states.values()))
        if self.weight + size > BYTES_EACH:
            raise UserError("This page holds as much as it can. Clear a chat or remove a log, and try again.")
        self.visits.make_room(self, size)
        self.weight += size


class State:
    """One panel's part of a visit."""

    def __init__(self, visit: Visit, form: dict[str, Any]) -> None:
        self.visit = visit
        self.form = form  # the value of each field
        self.notice = self.remark = ""
        self.jobs: list[Job] = []
        self.effects: dict[
            str, str
        ] = {}  # once, at the next draw: `say`; or `reveal` or `focus`, with a selector
        self.lock = threading.RLock()
        self.version = next(_versions)

    @property
    def weight(self) -> int:
        """Bytes, roughly."""
        return 0

    @property
    def is_busy(self) -> bool:
        return any(job.is_main for job in self.jobs)

    def touch(self) -> None:
        """For a job: more has changed than the live components show, so the whole panel is to be drawn."""
        self.version = next(_versions)

    def say(self, words: str) -> None:
        """To a screen reader."""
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

    def fork(self, turns: list[Turn], data: dict[str, Any]) -> None:
        """For a click on a token's alternative, if that token is in one of these turns."""
        for old in [turn for turn in turns if turn.id == data["reply"]]:
            self.visit.reserve(TOKEN_BYTES * (old.ask.sampling.max_tokens + AFTER_PICK))
            new = old.forked(
                index := int(data["index"]), old.tokens[index].alternatives[int(data["choice"])].id
            )
            self.start(partial(Job.write, turns=[new]))
            put_branch(turns, old, new)
            self.effects["focus"] = f'[data-inspect="{new.id}"]'

    def switch_branch(self, turns: list[Turn], data: dict[str, Any]) -> None:
        for old in [turn for turn in turns if turn.id == data["reply"] and turn.branches]:
            self.effects["focus"] = f'[data-inspect="{switch_branch(turns, old).id}"]'


class _Stopped(threading.Event):
    """Also once the visitor has gone."""

    def __init__(self, visit: Visit) -> None:
        super().__init__()
        self._visit = visit

    def is_set(self) -> bool:
        if self._visit.silence > AWAY_SECONDS:
            self.set()
        return super().is_set()


class Job:
    def __init__(self, state: State, is_main: bool) -> None:
        self.state, self.is_main = state, is_main
        self.visitor = state.visit.visitor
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
            notice = "Something went wrong on the server. Try again."
        with state.lock:
            state.notice = notice or state.notice
            state.touch()
            state.jobs = [job for job in state.jobs if job is not self]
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

    def follow(self, stream: Stream, hear: Callable[[int, Any], None], turns: Sequence[Turn] = ()) -> None:
        """Hand on each event, until the stream ends. With `turns`, one that is unwanted has its channel stopped."""
        for batch in stream.batches():
            with self.state.lock:
                for channel, event in batch:
                    hear(channel, event)
                    if isinstance(event, Token):
                        self.has_news.set()
            if self.stopped.is_set():
                stream.cancel()
            for turn, cancelled in zip(turns, stream.cancelled, strict=False):
                if turn.unwanted:
                    cancelled.set()

    def write(self, turns: Sequence[Turn]) -> None:
        """Have these turns answered side by side, and tell a screen reader how that ended."""

        def hear(channel: int, event: Any) -> None:
            turns[channel].absorb(event)
            if isinstance(event, Done | Failed):
                self.state.touch()

        try:
            self.follow(turns[0].service.compare([turn.ask for turn in turns], self.visitor), hear, turns)
        except UserError as error:
            for turn in turns:
                turn.absorb(Failed.of(error))
        self.state.say(outcome(turns))


def outcome(turns: Iterable[Turn]) -> str:
    turns = list(turns)
    if failed := list(dict.fromkeys(turn.entry.label for turn in turns if turn.error)):
        others = " The other replies are ready." * any(not turn.error and not turn.is_cut for turn in turns)
        return f"{' and '.join(failed)} could not answer.{others}"
    return "Stopped." if any(turn.is_cut for turn in turns) else "The replies are ready."


class Visits:
    """A visit that is on screen never gives way: when there is no room, the newcomer is refused."""

    def __init__(self) -> None:
        self._visits: dict[str, Visit] = {}  # by key
        self._sessions: dict[str, Visit] = {}
        self._lock = threading.RLock()

    def find(self, session: str) -> Visit | None:
        if visit := self._sessions.get(session):
            visit.seen = time.monotonic()
        return visit

    def open(self, session: str, key: str, visitor: str, arrive: Callable[[Visit, bool], None]) -> Visit:
        """`arrive` is called once for each load of the page, and told whether the visit is new."""
        with self._lock:
            if visit := self.find(session):
                return visit
            is_new = key not in self._visits
            visit = self._visits.get(key) or Visit(self, visitor)
            self.make_room(visit, 0)
            visit.seen = time.monotonic()
            self._visits[key] = self._sessions[session] = visit
            visit.screens[session] = defaultdict(Sent)
            for old in list(visit.screens)[:-SCREENS]:
                del visit.screens[old], self._sessions[old]
            arrive(visit, is_new)
            return visit

    def make_room(self, visit: Visit, size: int) -> None:
        with self._lock:
            for key in [key for key, other in self._visits.items() if other.silence > KEPT_SECONDS]:
                self._drop(key)
            others = sorted(
                (one for one in self._visits.items() if one[1] is not visit), key=lambda one: one[1].seen
            )
            here = [one for one in others if address_of(one[1].visitor) == address_of(visit.visitor)]
            for group, most, room in ((here, MOST_AT_ADDRESS, BYTES_AT_ADDRESS), (others, MOST, BYTES)):
                group = [one for one in group if one[0] in self._visits]
                while (
                    len(group) >= most or sum(other.weight for _, other in group) + visit.weight + size > room
                ):
                    if not group or group[0][1].silence < IDLE_SECONDS:
                        raise Busy("The server is holding a lot for other visitors. Try again in a minute.")
                    self._drop(group.pop(0)[0])

    def _drop(self, key: str) -> None:
        for session in self._visits.pop(key).screens:
            del self._sessions[session]
