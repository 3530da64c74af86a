"""Send rounds of messages to Compare's panes, one round after another."""

from engines.errors import UserError
from stepscope.catalog import Cancelled
from stepscope.components import replies
from stepscope.components.share import Asked
from stepscope.components.sync import Job
from stepscope.components.turn import TOKEN_BYTES, Turn
from stepscope.features.compare.chats import CompareState, Pane, Round
from stepscope.features.experts.approval import approve
from stepscope.service import Service


def ask(service: Service, state: CompareState, unwritten: list[Round], new: Round) -> None:
    """Start to write a link's rounds again, and then the `new` round, which may be empty."""
    requests = [asked for one in (*unwritten, new) for _, asked in one]
    state.visit.reserve(TOKEN_BYTES * sum(asked.settings["max_tokens"] for asked in requests))
    state.effects |= {"say": "The models are writing.", "reveal": ".panes"}
    state.is_proof = False
    state.start(_Asking(service, state, unwritten, new).run)


class _Asking:
    def __init__(self, service: Service, state: CompareState, unwritten: list[Round], new: Round) -> None:
        self._service, self._state, self._unwritten, self._new = service, state, unwritten, new
        self._entries = {pane.letter: pane.entry for one in (*unwritten, new) for pane, _ in one}
        # A pane that could not write one of a link's replies gets no later message, which would lack its history.
        self._behind: set[str] = set()

    def run(self, job: Job) -> None:
        try:
            approve(self._service, job, list(self._entries.values()))
            for one in self._unwritten:
                self._write(job, one)
            self._write(job, self._new)
        except Cancelled:
            if self._new:
                self._give_back(self._new[0][1].prompt)
            raise

    def _write(self, job: Job, one: Round) -> None:
        state, is_new = self._state, one is self._new
        with state.lock:
            job.check()
            added = []
            for pane, asked in one:
                turn = self._add(pane, asked, is_new)
                if turn:
                    added.append((pane.letter, pane.chat, turn))
            state.pointed = None
            state.touch()
        if added:
            replies.write(job, [turn for _, _, turn in added])
        with state.lock:
            for letter, chat, turn in added:
                if is_new or not (turn.is_cut or turn.error):
                    chat.unwritten = [asked for asked in chat.unwritten if asked.number != turn.number]
                else:
                    self._behind.add(letter)

    def _add(self, pane: Pane, asked: Asked, is_new: bool) -> Turn | None:
        """Add a turn to the pane, if the pane is still there and can take it."""
        if self._state.panes.get(pane.letter) is not pane or pane.entry.id != self._entries[pane.letter].id:
            return None
        chat = pane.chat
        if pane.letter in self._behind:
            if is_new:
                chat.unwritten = [*(one for one in chat.unwritten if one.number != asked.number), asked]
            return None
        before = [turn for turn in chat.turns if turn.number != asked.number]
        try:
            turn = asked.turn(self._service, pane.entry.id, before)
        except UserError as error:
            pane.notice = str(error)
            self._behind.add(pane.letter)
            if is_new:
                self._give_back(asked.prompt)
            return None
        for old in chat.turns:
            if old.number == asked.number:
                _keep_as_branch(old, turn)
        pane.notice = ""
        chat.turns[:] = [*before, turn]
        return turn

    def _give_back(self, message: str) -> None:
        """Put a message that was not sent back in the box, unless the visitor has begun another."""
        with self._state.lock:
            if not self._state.form["prompt"]:
                self._state.form["prompt"] = message


def _keep_as_branch(old: Turn, new: Turn) -> None:
    """Leave an earlier try at the same round a click away, unless the new one only writes it again."""
    new.branches, old.branches = old.branches, []
    if old.text and not (old.is_cut and old.ask == new.ask):
        new.branches.append([old])
