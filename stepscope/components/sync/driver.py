"""Run one panel for each visit: begin its state, hand it the browser's events, and put its drawing on the screen."""

import logging
from typing import Any, Generic, TypeVar
from urllib.parse import parse_qs

import gradio as gr
from pydantic import ValidationError

from engines.errors import UserError
from stepscope.components.available import is_open
from stepscope.components.markup import macros
from stepscope.components.sync.edits import value_after
from stepscope.components.sync.messages import MAX_LINK, Edit, Event, PanelOpened
from stepscope.components.sync.screen import Screen, props_of
from stepscope.components.sync.sizes import size_of
from stepscope.components.sync.state import FAULT, State
from stepscope.components.sync.visit import Link, Visit
from stepscope.components.sync.wiring import Action
from stepscope.service.requests import MAX_CHARACTERS

log = logging.getLogger(__name__)

S = TypeVar("S", bound=State)
Block = Any
Drawn = dict[Block, Any]  # for each component, its value or a `gr.update`

SHORT_EDIT = 10_000  # bytes. Only a longer one asks for room, so that a full visit can still be used.


class Driver(Generic[S]):
    """A driver runs one `Panel`. It stands apart, so that a panel's own methods can have any names."""

    def __init__(self, panel: Any, key: str) -> None:
        self.panel, self.key = panel, key
        self.fields: dict[str, Block] = {}
        self.actions: list[Action] = []
        self.status: Block = None

    def state(self, visit: Visit) -> S:
        """Give the visit's state for this panel. A new one begins if there is none, or if a link waits."""
        with visit.lock:
            if self.key in visit.links or self.key not in visit.states:
                self._begin(visit, visit.links.pop(self.key, {}))
            state: S = visit.states[self.key]
            return state

    def receive(self, visit: Visit, screen: Screen, event: Event) -> None:
        """Handle one event. Whatever goes wrong becomes the panel's notice."""
        try:
            if event.opening:
                self._restore(visit, event.opening)
            elif self._is_ready(visit):
                self._act(self.state(visit), screen, event)
        except UserError as error:
            self.refuse(visit, str(error))
        except Exception:
            log.exception("An action on the page failed")
            self.refuse(visit, FAULT)

    def refuse(self, visit: Visit, reason: str) -> None:
        """Say in the panel why something was not done."""
        if self._is_ready(visit):
            state = self.state(visit)
            state.notice = reason
            state.touch()

    def send(self, visit: Visit, screen: Screen) -> None:
        """Put on the screen whatever has changed. A fault in one panel leaves the others working."""
        if not self._is_ready(visit):
            return
        state = self.state(visit)
        with state.lock:
            try:
                dependencies = (
                    self.panel.service.catalog.version,
                    state.version,
                    self.panel.dependencies(state),
                )
                if screen.dependencies.get(self.key) != dependencies:
                    screen.dependencies[self.key] = dependencies
                    self._send_whole(state, screen)
                elif state.jobs:
                    self._put(screen, self._draw_live(state))
            except Exception:
                log.exception("A panel could not be drawn")
                state.notice = FAULT
                self._put(screen, self._draw_status(state))

    def _is_ready(self, visit: Visit) -> bool:
        return self.key in visit.states or not self.panel.needs_checkpoints or is_open(self.panel.service)

    def _new_state(self, visit: Visit, link: Link) -> S:
        state: S = self.panel.State(visit, {name: field.value for name, field in self.fields.items()})
        try:
            self.panel.begin(state, link)
        except UserError as error:
            state.notice = str(error)
        return state

    def _begin(self, visit: Visit, link: Link) -> None:
        old = visit.states.get(self.key)
        if old:
            old.stop()
        state = self._new_state(visit, link)
        if link:
            try:
                # A link may unpack to far more than its own length.
                visit.reserve(state.weight + size_of(vars(state)))
            except UserError as error:
                state.stop()
                state = old or self._new_state(visit, {})
                state.notice = str(error)
                state.touch()
        visit.states[self.key] = state

    def _restore(self, visit: Visit, opening: PanelOpened) -> None:
        """Take back what the browser kept. A link that waits is followed afterwards, and so replaces this."""
        if not self._is_ready(visit):
            return
        with visit.lock:
            if self.key not in visit.states and 0 < len(opening.saved) <= MAX_LINK:
                self._begin(visit, parse_qs(f"{opening.saved}&restored=1"))
            if self.key not in visit.states and self.key in visit.links:
                return
            state = visit.states.get(self.key) or self.state(visit)
        with state.lock:
            for name, text in opening.drafts.items():
                if isinstance(self.fields.get(name), gr.Textbox):
                    self._write_field(state, name, Edit(now=text))
            state.touch()

    def _act(self, state: S, screen: Screen, event: Event) -> None:
        with state.lock:
            state.touch()
            for name, edit in event.edits.items():
                if name in self.fields:
                    self._take_edit(state, screen, name, edit)
            self.panel.reconcile(state)
            if event.action is None or not 0 <= event.action < len(self.actions):
                return
            state.notice = ""
            for field in self.fields.values():
                # Otherwise the action would run on other words than the visitor sees.
                if field._id in screen.refusals:
                    raise UserError(screen.refusals[field._id])
            action = self.actions[event.action]
            if action.given is None:
                action.run(state)
            else:
                action.run(state, event.given)

    def _take_edit(self, state: S, screen: Screen, name: str, edit: Edit) -> None:
        field = self.fields[name]
        if screen.refusals.pop(field._id, None) == state.notice:
            state.notice = ""
        try:
            self._write_field(state, name, edit)
            screen.note_edit(field, edit.now)
        except ValidationError:
            screen.note_edit(field, None)  # so the form's value goes back to the browser
        except UserError as error:
            # The words stay in the browser's box, for the visitor to shorten.
            screen.note_edit(field, state.form[name])
            screen.refusals[field._id] = state.notice = str(error)

    def _write_field(self, state: S, name: str, edit: Edit) -> None:
        if isinstance(edit.now, str) and len(edit.now) > MAX_CHARACTERS:
            raise UserError(f"That text is too long: the limit is {MAX_CHARACTERS:,} characters. Shorten it.")
        value = value_after(self.fields[name], edit, state.form[name])
        if size_of(value) > SHORT_EDIT:
            state.visit.reserve(size_of(value))
        state.form[name] = value

    def _send_whole(self, state: S, screen: Screen) -> None:
        self.panel.reconcile(state)
        drawn = {block: props_of(value) for block, value in self.panel.draw(state).items()}
        for name, field in self.fields.items():
            drawn.setdefault(field, {})["value"] = state.form[name]
        for block, props in drawn.items():
            screen.put(self.key, block, props)
        self._put(screen, self._draw_live(state))
        screen.put(self.key, self.panel.wire, {"saved": self.panel.link(state)})
        effects, state.effects = state.effects, {}
        for name, value in effects.items():
            screen.put_effect(self.key, name, value)

    def _put(self, screen: Screen, drawn: Drawn) -> None:
        for block, value in drawn.items():
            screen.put(self.key, block, props_of(value))

    def _draw_live(self, state: S) -> Drawn:
        return {**self.panel.draw_live(state), **self._draw_status(state)}

    def _draw_status(self, state: S) -> Drawn:
        return {self.status: macros("parts.html").status(state)} if self.status else {}
