"""The Compare tab's state: its panes and their chats.

Whatever takes a chat's place first puts it among the kept chats, from where the visitor can bring it back.
"""

import secrets
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from engines.events import Message, Ready
from stepscope.catalog.registry.schema import Entry
from stepscope.components.live import LETTERS
from stepscope.components.share import Asked
from stepscope.components.surroundings import Surroundings
from stepscope.components.sync import Job, Link, State, Visit
from stepscope.components.turn import Turn, round_caveats
from stepscope.features.experts.approval import approve
from stepscope.service import Answer, Service

MAX_KEPT = 10  # chats; beyond these the oldest goes


@dataclass
class PaneChat:
    """Holds what one checkpoint was asked in one pane."""

    turns: list[Turn] = field(default_factory=list)
    # The requests that a link brought. Each stays here until its reply has been written again, whole.
    unwritten: list[Asked] = field(default_factory=list)

    def messages(self) -> dict[int, str]:
        """Return the visitor's messages, by the number of their round."""
        written = {turn.number: turn.prompt for turn in self.turns}
        return written | {asked.number: asked.prompt for asked in self.unwritten}


@dataclass
class Pane:
    letter: str
    entry: Entry
    # By checkpoint, so that no model is given another's words as its own.
    chats: dict[str, PaneChat] = field(default_factory=dict)
    load: tuple[Job, Answer] | None = None
    notice: str = ""
    routing: dict[str, Any] = field(default_factory=dict)  # as last known, so its map outlasts an unloading
    probes: Mapping[str, Any] = field(default_factory=dict)  # its model's, at rest

    @property
    def chat(self) -> PaneChat:
        return self.chats.setdefault(self.entry.id, PaneChat())

    @property
    def turns(self) -> list[Turn]:
        return self.chat.turns

    @property
    def has_messages(self) -> bool:
        return any(chat.turns or chat.unwritten for chat in self.chats.values())

    def stop(self) -> None:
        for turn in self.turns:
            turn.unwanted = True
        if self.load:
            self.load[0].stopped.set()

    def snapshot(self) -> "Pane":
        """Make a pane with the same turns, to which later ones are not added."""
        chats = {
            model: PaneChat(list(chat.turns), list(chat.unwritten)) for model, chat in self.chats.items()
        }
        return replace(self, chats=chats, load=None, notice="")


def _duplicated(panes: dict[str, Pane]) -> dict[str, Pane]:
    """Make these panes again with turns of their own."""
    copied = {letter: pane.snapshot() for letter, pane in panes.items()}
    for pane in copied.values():
        for chat in pane.chats.values():
            chat.turns = [turn.copy() for turn in chat.turns]
    return copied


Round = list[tuple[Pane, Asked]]


@dataclass(frozen=True)
class Kept:
    """Holds the whole tab, settings included, as it was before something replaced its chat."""

    panes: dict[str, Pane]
    form: dict[str, Any]
    opened_with: dict[str, Any]
    rounds: int
    key: str = field(default_factory=secrets.token_hex)

    @property
    def messages(self) -> list[str]:
        by_round: dict[int, str] = {}
        for pane in self.panes.values():
            for chat in pane.chats.values():
                by_round |= chat.messages()
        return [by_round[number] for number in sorted(by_round)]


class CompareState(State):
    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.panes: dict[str, Pane] = {}  # by letter, in order
        self.rounds = 0
        self.kept: list[Kept] = []  # the latest first
        self.opened_with: dict[str, Any] = {}  # the form before the visitor touched it
        self.is_proof = False  # the chat is only a finding's proof, which one click opens again
        self.pointed: tuple[Turn | None, int] | None = None  # a token, for the expert maps and the gauges

    @property
    def entries(self) -> list[Entry]:
        return [pane.entry for pane in self.panes.values()]

    @property
    def turns(self) -> list[Turn]:
        return [turn for pane in self.panes.values() for turn in pane.turns]

    @property
    def has_messages(self) -> bool:
        return any(pane.has_messages for pane in self.panes.values())

    @property
    def weight(self) -> int:
        panes = list(self.panes.values())
        for kept in self.kept:
            panes += kept.panes.values()
        chats = [chat for pane in panes for chat in list(pane.chats.values())]
        return sum(turn.weight for turn in {turn for chat in chats for turn in chat.turns})

    def copy(self, visit: Visit) -> Self:
        copied = super().copy(visit)
        copied.panes = _duplicated(self.panes)
        copied.kept = [replace(kept, panes=_duplicated(kept.panes)) for kept in self.kept]
        copied.pointed = None
        return copied

    def by_round(self) -> list[list[tuple[Pane, Turn]]]:
        rounds = defaultdict(list)
        for pane in self.panes.values():
            for turn in pane.turns:
                rounds[turn.number].append((pane, turn))
        return [rounds[number] for number in sorted(rounds)]

    def unwritten(self) -> list[Round]:
        """List the rounds of a link whose replies are still to be written again, in order."""
        rounds = defaultdict(list)
        for pane in self.panes.values():
            for asked in pane.chat.unwritten:
                rounds[asked.number].append((pane, asked))
        return [rounds[number] for number in sorted(rounds)]

    def requests(self) -> list[Asked]:
        """List the requests that would write the chats on screen again, in order."""
        found = {}
        for letter, pane in self.panes.items():
            place = LETTERS.index(letter)
            for turn in pane.turns:
                if (turn.text and not turn.error) or not turn.ended:
                    found[turn.number, place] = Asked.of(place, turn)
            for asked in pane.chat.unwritten:
                found[asked.number, place] = asked
        return [found[key] for key in sorted(found)]

    def caveats(self) -> list[str]:
        """Say why the latest replies may differ for some other reason than their weights."""
        rounds = [[turn for _, turn in one] for one in self.by_round()]
        if not rounds:
            return []
        # Templates can be compared only in a round with no earlier turns, which hold each model's own words.
        openings = [
            turns
            for turns in rounds
            if all(isinstance(turn.ask.prompt, str) or len(turn.ask.prompt) == 1 for turn in turns)
        ]
        notes = round_caveats(openings[-1]) if openings else []
        return list(dict.fromkeys([*notes, *round_caveats(rounds[-1])]))

    def looked_at(self, pane: Pane) -> tuple[Turn | None, int | None]:
        """Return the turn whose token was clicked, with that token; or else the pane's latest turn."""
        turn, index = self.pointed or (None, None)
        if turn in pane.turns:
            return turn, index
        latest = pane.turns[-1] if pane.turns else None
        return latest, None if turn else index

    def as_diff(self, turn: Turn) -> Link:
        """Make a link in which the panes' checkpoints read this reply."""
        models = [pane.entry.id for pane in self.panes.values()]
        if turn.entry.kind != "chat":
            return {"model": models, "earlier": [""], "prompt": [""], "text": [turn.prompt + turn.text]}
        turns = (Message("user", turn.prompt),) if isinstance(turn.ask.prompt, str) else turn.ask.prompt
        if turn.ask.system:
            turns = (Message("system", turn.ask.system), *turns)
        asked_at = max(at for at, one in enumerate(turns) if one.role == "user")
        return {
            "model": models,
            "earlier": [Surroundings(turns[:asked_at], turns[asked_at + 1 :], turn.ask.tools).for_link()],
            "prompt": [turns[asked_at].content],
            "text": [turn.text],
        }

    def keep(self) -> None:
        """Put a copy of the tab among the kept chats."""
        panes = {letter: pane.snapshot() for letter, pane in self.panes.items()}
        self.kept = [Kept(panes, dict(self.form), self.opened_with, self.rounds), *self.kept][:MAX_KEPT]

    def bring_back(self, kept: Kept) -> None:
        self.stop()
        self.panes = kept.panes
        self.form |= kept.form
        self.opened_with = kept.opened_with
        self.rounds = kept.rounds
        self.is_proof = False
        self.pointed = None

    def load(self, service: Service, pane: Pane) -> None:
        if pane.load:
            return
        entry, answer = pane.entry, Answer(pane.entry.id)

        def hear(_: int, event: Any) -> None:
            answer.absorb(event)
            if isinstance(event, Ready):
                self.say(f"{entry.label} is loaded.")

        def work(job: Job) -> None:
            try:
                approve(service, job, [entry])
                job.follow(service.load(entry.id, job.visitor), hear)
            finally:
                with self.lock:
                    pane.load = None
                    if answer.error and pane.entry.id == entry.id:
                        pane.notice = answer.error

        pane.notice = ""
        pane.load = self.start(work, is_main=False), answer
