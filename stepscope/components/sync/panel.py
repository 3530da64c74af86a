"""A part of the page: Gradio components, a state for each visit, and the events between the two.

An event writes the fields' values into the state, calls an action that changes it, and sends whatever `draw` now
gives differently. While the state has jobs, one more event streams `draw_live` to the live components.
"""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar
from urllib.parse import parse_qs
from weakref import WeakKeyDictionary

import gradio as gr
from pydantic import BaseModel, Field, FiniteFloat, TypeAdapter, ValidationError

from engines.errors import UserError
from stepscope.components.available import is_open
from stepscope.components.markup import macros
from stepscope.components.sync.updates import Sent, changes_for, props_of, update
from stepscope.components.sync.view import View, scripted
from stepscope.components.sync.visits import Link, State, Visit, Visits
from stepscope.interface.web import plain_errors, visitor_of
from stepscope.service import Service
from stepscope.service.requests import checked_text

S = TypeVar("S", bound=State)
Block = Any
Drawn = dict[Block, Any]  # for each component, its value or a `gr.update`

DATA = "the event's data"
UPDATE_SECONDS = 0.1
FOLDER = "That is a folder. Open it, and drop the file that is inside."
FIRST_TOKEN_SECONDS = 0.2  # that an answer waits for one, which then needs no further round trip
LOST_SECONDS = 3  # after which an answer that has not reached the browser is taken for lost
# Not queued, since they only change state; and never listed for gradio_client.
PRIVATE = {"api_visibility": "private", "show_progress": "hidden", "show_progress_on": [], "queue": False}
_VALUES: dict[type, TypeAdapter[Any]] = {
    gr.Slider: TypeAdapter(FiniteFloat | None),
    gr.Checkbox: TypeAdapter(bool),
    gr.CheckboxGroup: TypeAdapter(list[str]),
}
_TEXT = TypeAdapter(str)


@dataclass(frozen=True)
class Action:
    trigger: Any  # such as a button's `click`
    run: Callable[..., None] | None = None
    given: Any = None


class _Hello(BaseModel):
    """What wire.js knows of its page."""

    key: str = Field(min_length=16, max_length=64)
    browser: str = Field(pattern=r"^\w{1,64}$")
    root: str = Field(max_length=2000)
    tab: str = ""
    link: str = ""
    saved: dict[str, str] = {}


class _Page:
    """The panels that one service has, and their visits."""

    def __init__(self) -> None:
        self.visits = Visits()
        self.panels: dict[str, Panel[Any]] = {}

    def stale(self, visit: Visit, session: str) -> list[str]:
        shown = list(visit.screens.get(session, {}).items())
        return [name for name, sent in shown if self.panels[name].is_stale(visit, sent)]

    def pulse(self, news: Any) -> dict[str, Any]:
        """The browser asks every second which panels to draw again, and says which draw each has."""
        visit = self.visits.find(session := str(news["session"]))
        if visit is None:
            return {"gone": True}
        for name, sent in list(visit.screens.get(session, {}).items()):
            if news["draws"].get(name) != sent.draws and time.monotonic() - sent.drawn_at > LOST_SECONDS:
                for props in list(sent.props.values()):
                    props.clear()
                sent.dependencies = None
                if not news["draws"].get(name):
                    sent.set_at.clear()
        return {"stale": self.stale(visit, session)}


_pages: WeakKeyDictionary[Service, _Page] = WeakKeyDictionary()


class Panel(Generic[S]):
    """Made inside a `gr.Blocks`, it lays itself out there."""

    name: str  # in links, and its CSS class
    label: ClassVar[str] = ""  # of its tab
    State: type[S]

    def __init__(self, service: Service) -> None:
        self.service = service
        self._page = _pages.setdefault(service, _Page())
        self.key = (
            self.name if self.name not in self._page.panels else f"{self.name}-{len(self._page.panels)}"
        )
        self._page.panels[self.key] = self
        self._fields: dict[str, Block] = {}
        self._outputs: list[Block] = []
        self._live: list[View] = []
        self._actions: list[Action] = []
        self._edits: list[Action] = []
        self._alone: list[tuple[Action, dict[str, Any]]] = []

        def pulse(news: Any) -> dict[str, Any]:  # Gradio marks a server function, which a method cannot be
            return self._page.pulse(news)

        with gr.Column(elem_classes=["stepscope", "stepscope-panel", self.name], min_width=0) as self.column:
            events = [
                "open",
                "redraw",
                "follow",
                "folder",
            ]  # Gradio finds a custom event by its name in the script
            self.wire = gr.HTML(
                {},
                elem_classes="wire",
                **scripted("wire.js", pulse, panel=self.key, events=events),
            )
            self._beat = gr.Number(0, container=False, elem_classes="wire")
            self.build()
        self._connect()

    # What a panel defines.

    def build(self) -> None:
        raise NotImplementedError

    def is_offered(self) -> bool:
        """A tab with nothing to show is absent."""
        return True

    def headline(self) -> tuple[str, str] | None:
        """A sentence that a newcomer reads on the first tab, and the words of its link to this one."""
        return None

    def begin(self, state: S, link: Link) -> None:
        """Fill in a new state, from a link if there is one."""

    def reconcile(self, state: S) -> None:
        """Bring the state in line with its form and with the catalog. It is called around every action."""

    def draw(self, state: S) -> Drawn:
        return {}

    def draw_live(self, state: S) -> Drawn:
        """Called for every few tokens, so it must be quick."""
        return {}

    def link(self, state: S) -> str:
        """What `begin` would need to show the same again, for Share and for a restart of the server."""
        return ""

    def dependencies(self, state: S) -> object:
        """What the drawing depends on besides the state. When it changes, the panel is drawn again."""
        residents = [(r.key, r.ready) for r in self.service.pool.visible()]
        return residents, self.service.checks.failed()

    # What `build` uses.

    def output(self, block: Block) -> Block:
        """A component that `draw` sets."""
        self._outputs.append(block)
        return block

    def field(self, name: str, block: Block) -> Block:
        """An input whose value is `state.form[name]`, in both directions."""
        self._fields[name] = block
        return self.output(block)

    def live(self, view: Block) -> Block:
        """A `View` that `draw_live` sets."""
        self._live.append(view)
        return self.output(view)

    def status(self) -> None:
        """The place for `state.notice`, `state.remark` and what its jobs show."""
        self._status = self.live(View(elem_classes="status"))
        self.on_click(
            self._status, yes=lambda state, _: _answer(state, True), no=lambda state, _: _answer(state, False)
        )

    def on(self, trigger: Any, action: Callable[..., None] | None = None, given: Any = None) -> None:
        """`action` gets the state; and with `given`, that component's value, or for `DATA` the event's data."""
        self._actions.append(Action(trigger, action, given))

    def on_slide(self, trigger: Any, action: Callable[..., None], given: Any = None) -> None:
        """The same, for an event that comes in floods: while one is being answered, only the last is kept."""
        self._alone.append((Action(trigger, action, given), {"trigger_mode": "always_last"}))

    def on_files(self, button: Block, action: Callable[..., None]) -> None:
        """Gradio checks this input, since it names files. The fields are left out, or it would check them too."""
        self._alone.append((Action(button.upload, action, button), {"preprocess": True}))
        self._alone.append((Action(self.wire.folder, lambda state: setattr(state, "notice", FOLDER)), {}))

    def on_edit(self, *fields: Block) -> None:
        """Draw again when one of these is changed. A text box's own `input` misses pasting and deleting."""
        self._edits += [
            Action(field.change if isinstance(field, gr.Textbox) else field.input) for field in fields
        ]

    def on_click(self, *views: Block, **actions: Callable[[S, dict[str, Any]], None]) -> None:
        """An action for each `data-do` in these views."""

        def act(state: S, data: dict[str, Any]) -> None:
            with suppress(KeyError, IndexError):  # what was clicked has gone since
                actions[data["do"]](state, data)

        for view in views:
            self.on(view.click, act, DATA)

    # How it runs.

    def state(self, visit: Visit) -> S:
        with visit.lock:
            if self.key in visit.links or self.key not in visit.states:
                state = self.State(visit, {name: field.value for name, field in self._fields.items()})
                if old := visit.states.get(self.key):
                    old.stop()
                try:
                    self.begin(state, visit.links.pop(self.key, {}))
                except UserError as error:
                    state.notice = str(error)
                visit.states[self.key] = state
            return visit.states[self.key]  # type: ignore[return-value]

    def found(self, session: str) -> S:
        if visit := self._page.visits.find(session):
            return self.state(visit)
        raise UserError("This page was away for too long. Reload it.")

    def is_stale(self, visit: Visit, sent: Sent) -> bool:
        state = visit.states.get(self.key)
        is_unheard = bool(state and state.jobs) and time.monotonic() - sent.followed_at > LOST_SECONDS
        return is_unheard or self.key in visit.links or sent.dependencies != self._dependencies(state)

    def _dependencies(self, state: Any) -> object:
        return self.service.catalog.version, state and (state.version, self.dependencies(state))

    def _listen(self, actions: Sequence[Action], **options: Any) -> None:
        """Many triggers share one Gradio event, since each event makes the page slower to open."""
        inputs = [action.given for action in actions if action.given not in (None, DATA)]
        fields = [] if options.get("preprocess") else [self.wire, *self._fields.values()]
        by_target = {action.trigger.__self__._id: action for action in actions if len(actions) > 1}

        def handle(request: gr.Request, event: gr.EventData, *values: Any) -> list[Any]:
            action = by_target[event.target._id] if len(actions) > 1 else actions[0]
            given = dict(zip(inputs, values, strict=False)) | {DATA: event._data}

            def act(state: S, sent: Sent) -> None:
                if action.run:
                    state.notice = ""
                if fields:
                    wire, *held = values[len(inputs) :]
                    # A text box also says that it has changed while the last draw is only half applied.
                    is_whole = action.run or wire.get("applied")
                    self._receive(state, sent, wire.get("draw", 0) - (not is_whole), held)
                self.reconcile(state)
                if action.run:
                    action.run(state, *([] if action.given is None else [given[action.given]]))

            return self._respond(request.session_hash, act)

        usual = PRIVATE | {"trigger_mode": "multiple", "preprocess": False, "postprocess": False}
        listen = (
            partial(gr.on, [action.trigger for action in actions]) if len(actions) > 1 else actions[0].trigger
        )
        listen(handle, [*inputs, *fields], [self.wire, *self._outputs], **usual | options)

    def _connect(self) -> None:
        groups = [(self._actions, {}), (self._edits, {"trigger_mode": "always_last"})]
        for actions, options in (*groups, *(([action], options) for action, options in self._alone)):
            if actions:
                self._listen(actions, **options)

        def open_(request: gr.Request, event: gr.EventData) -> list[Any]:
            hello = _Hello.model_validate(event._data)

            def arrive(visit: Visit, is_new: bool) -> None:
                visit.root = hello.root
                saved = {name: f"{link}&restored=1" for name, link in hello.saved.items() if is_new and link}
                for name, link in (
                    saved | ({hello.tab or "compare": hello.link} if hello.link else {})
                ).items():
                    if name in self._page.panels:
                        visit.links[name] = parse_qs(link)
                visit.links["shell"] = {"tab": [hello.tab]}

            with plain_errors():
                visitor = f"{visitor_of(request)} {hello.browser}"
                self._page.visits.open(request.session_hash, hello.key, visitor, arrive)
            return self._respond(request.session_hash)

        def redraw(request: gr.Request) -> list[Any]:
            return self._respond(request.session_hash)

        once = PRIVATE | {"trigger_mode": "always_last", "postprocess": False}
        self.wire.open(open_, None, [self.wire, *self._outputs], **once)
        for trigger in (self.wire.redraw, self._beat.change):
            trigger(redraw, None, [self.wire, *self._outputs], **once)
        streamed = {
            "queue": True,
            "concurrency_limit": None,
            "postprocess": False,
            "trigger_mode": "multiple",
        }
        self.wire.follow(self._follow, None, [self._beat, *self._live], **PRIVATE | streamed)

    def _receive(self, state: S, sent: Sent, draw: int, values: Sequence[Any]) -> None:
        for (name, field), value in zip(self._fields.items(), values, strict=True):
            if (
                sent.set_at.get(field, draw + 1) <= draw
            ):  # or the browser had not yet got the value that we set
                with suppress(ValidationError):
                    value = checked_text(value, "text") if isinstance(value, str) else value
                    kind = _VALUES.get(type(field), _TEXT)
                    state.form[name] = sent.props[field]["value"] = kind.validate_python(value)

    def _respond(self, session: str, act: Callable[[S, Sent], None] | None = None) -> list[Any]:
        visit, unchanged = self._page.visits.find(session), [update()] * len(self._outputs)
        if visit is None:
            return [{}, *unchanged]
        sent = visit.screens[session][self.key]
        news: dict[str, Any] = {"session": session, "whole": sent.dependencies is None}
        if not (is_open(self.service) or self.key in visit.states or self.name == "shell"):
            sent.dependencies = self._dependencies(None)
            return [news | {"draw": sent.draws}, *unchanged]
        state = self.state(visit)
        if act:
            with state.lock:
                running = state.jobs
                try:
                    act(state, sent)
                except UserError as error:
                    state.notice = str(error)
                state.touch()
                started = [job for job in state.jobs if job not in running]
            for job in started:
                job.has_news.wait(FIRST_TOKEN_SECONDS)
        with state.lock:
            self.reconcile(state)
            sent.dependencies, sent.draws, sent.drawn_at = (
                self._dependencies(state),
                sent.draws + 1,
                time.monotonic(),
            )
            wanted = {
                block: props_of(value) for block, value in (self.draw(state) | self._draw_live(state)).items()
            }
            for name, field in self._fields.items():
                if "value" in sent.props[field] or field not in sent.set_at:  # never over what is being typed
                    wanted.setdefault(field, {})["value"] = state.form[name]
            changes = {block: changes_for(block, props, sent) for block, props in wanted.items()}
            if state.jobs and time.monotonic() - sent.followed_at > LOST_SECONDS:
                news["follow"], sent.followed_at = True, time.monotonic()
            news |= state.effects | {"draw": sent.draws, "saved": self.link(state)}
            state.effects = {}
        updates = [update(**changes.get(block, {})) for block in self._outputs]
        return [news | {"stale": self._page.stale(visit, session)}, *updates]

    def _draw_live(self, state: S) -> Drawn:
        status = {self._status: macros("parts.html").status(state)} if hasattr(self, "_status") else {}
        return self.draw_live(state) | status

    async def _follow(self, request: gr.Request) -> AsyncIterator[list[Any]]:
        visit = self._page.visits.find(request.session_hash)
        if visit is None:
            return
        sent = visit.screens[request.session_hash][self.key]
        sent.follower = me = object()

        def frame() -> list[Any]:
            state = self.state(visit)
            with state.lock:
                visit.seen = sent.followed_at = time.monotonic()
                for view, value in self._draw_live(state).items():
                    changes_for(view, props_of(value), sent)
                if not state.jobs:
                    sent.follower, sent.followed_at = None, 0
                return [state.version, *(sent.props[view].get("stamped") for view in self._live)]

        for count in itertools.count(1):
            values = await asyncio.to_thread(frame)
            yield values if self._live else values[0]
            if sent.follower is not me:
                return
            await asyncio.sleep(min(UPDATE_SECONDS, 0.02 * count))  # a first token is not kept waiting


def _answer(state: State, answer: bool) -> None:
    for job in state.jobs:
        job.answer = answer
