"""The Compare tab's state: its panes, their chats, and the rounds that ask them all at once."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from engines.errors import UserError
from engines.events import Message, Ready
from stepscope.catalog import Cancelled
from stepscope.catalog.registry.schema import Entry
from stepscope.components.share import Asked
from stepscope.components.sync import Job, Link, State
from stepscope.components.turn import TOKEN_BYTES, Turn, earlier_turns
from stepscope.features.experts.approval import approve
from stepscope.service import Answer, Service
from stepscope.service.results import caveats


@dataclass
class Pane:
    letter: str
    entry: Entry
    # By checkpoint, so that no model is given another's words as its own.
    chats: dict[str, list[Turn]] = field(default_factory=dict)
    load: tuple[Job, Answer] | None = None
    notice: str = ""
    routing: dict[str, Any] = field(default_factory=dict)  # as last known, so its map outlasts an unloading
    probes: Mapping[str, Any] = field(default_factory=dict)  # its model's, at rest

    @property
    def turns(self) -> list[Turn]:
        return self.chats.setdefault(self.entry.id, [])

    def stop(self) -> None:
        for turn in self.turns:
            turn.unwanted = True
        if self.load:
            self.load[0].stopped.set()


class Chats(State):
    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.panes: dict[str, Pane] = {}  # by letter, in order
        self.rounds = 0
        self.replay: list[Asked] = []  # what a link asks for, until Compare is pressed
        self.linked: dict[str, Any] = {}  # the form as that link left it
        self.pointed: tuple[Turn | None, int] | None = None  # a token, for the expert maps and the gauges

    @property
    def turns(self) -> list[Turn]:
        return [turn for pane in self.panes.values() for turn in pane.turns]

    @property
    def weight(self) -> int:
        return sum(
            turn.weight
            for pane in list(self.panes.values())
            for chat in list(pane.chats.values())
            for turn in chat
        )

    def by_round(self) -> list[list[tuple[Pane, Turn]]]:
        pairs = sorted(
            ((pane, t) for pane in self.panes.values() for t in pane.turns), key=lambda one: one[1].number
        )
        return [list(group) for _, group in groupby(pairs, lambda one: one[1].number)]

    def caveats(self) -> list[str]:
        """Of the latest round with no earlier turns, which hold each model's own words."""
        asked = [[turn for _, turn in one] for one in self.by_round()]
        alike = [
            one for one in asked if all(isinstance(t.ask.prompt, str) or len(t.ask.prompt) == 1 for t in one)
        ]
        return caveats(alike[-1]) if alike else []

    def looked_at(self, pane: Pane) -> tuple[Turn | None, int | None]:
        """The turn whose token was clicked, with that token; or else the latest."""
        turn, index = self.pointed or (None, None)
        latest = pane.turns[-1] if pane.turns else None
        return (turn, index) if turn in pane.turns else (latest, None if turn else index)

    def as_diff(self, turn: Turn) -> Link:
        """A reply for the panes' checkpoints to read: a chat's as an answer, a completer's with its beginning."""
        is_chat, models = turn.entry.kind == "chat", [pane.entry.id for pane in self.panes.values()]
        chat = () if isinstance(turn.ask.prompt, str) else turn.ask.prompt[:-1]
        earlier = [*[Message("system", turn.ask.system)] * bool(turn.ask.system and is_chat), *chat]
        return {
            "model": models,
            "earlier": [earlier_turns(earlier)],
            "prompt": [turn.prompt * is_chat],
            "text": [turn.prompt * (not is_chat) + turn.text],
        }

    def ask(
        self, service: Service, rounds: list[list[tuple[Pane, Asked]]], replaced: int | None = None
    ) -> None:
        """One round after another. The turns of round `replaced` make way."""
        self.visit.reserve(TOKEN_BYTES * sum(a.settings["max_tokens"] for one in rounds for _, a in one))
        entries = {pane.letter: pane.entry for one in rounds for pane, _ in one}

        def work(job: Job) -> None:
            try:
                approve(service, job, list(entries.values()))
            except Cancelled:
                self.form["prompt"] = self.form["prompt"] or rounds[-1][0][1].prompt
                raise
            for one in rounds:
                job.check()
                with self.lock:
                    going = [
                        (p, a)
                        for p, a in one
                        if self.panes.get(p.letter) is p and p.entry.id == entries[p.letter].id
                    ]
                    turns = [
                        turn for pane, asked in going if (turn := self._add(service, pane, asked, replaced))
                    ]
                    self.pointed = None
                    self.touch()
                if turns:
                    job.write(turns)

        self.effects |= {"say": "The models are writing.", "reveal": ".panes"}
        self.start(work)

    def _add(self, service: Service, pane: Pane, asked: Asked, replaced: int | None) -> Turn | None:
        kept = [turn for turn in pane.turns if turn.number != replaced]
        try:
            turn, pane.notice = asked.turn(service, pane.entry.id, kept), ""
        except UserError as error:
            pane.notice = str(error)
            self.form["prompt"] = self.form["prompt"] or asked.prompt
            return None
        pane.turns[:] = [*kept, turn]
        return turn

    def load(self, service: Service, pane: Pane) -> None:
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
                    pane.notice, pane.load = (answer.error or "") * (pane.entry.id == entry.id), None

        if not pane.load:
            pane.notice, pane.load = "", (self.start(work, is_main=False), answer)
