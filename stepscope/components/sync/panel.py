"""A part of the page: Gradio components, a state for each visit, and the actions that change that state.

An event from the browser writes the visitor's edits into the state's form, and may call an action. `draw` then says
what each component should show. While the state has jobs, `draw_live` is called several times a second.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Generic
from weakref import WeakKeyDictionary

import gradio as gr
from starlette.responses import Response

from engines.errors import UserError
from stepscope.components.sync.driver import Block, Drawn, Driver, S
from stepscope.components.sync.exchange import Exchange
from stepscope.components.sync.state import State
from stepscope.components.sync.view import View, scripted
from stepscope.components.sync.visit import Link, Visit
from stepscope.components.sync.wiring import DATA, Action, connect
from stepscope.service import Service

FOLDER = "That is a folder. Open it, and drop the file that is inside."

_exchanges: WeakKeyDictionary[Service, Exchange] = WeakKeyDictionary()


class Panel(Generic[S]):
    """Made inside a `gr.Blocks`, it lays itself out there."""

    name: str  # in links, and its CSS class
    label: ClassVar[str] = ""  # of its tab
    purpose: ClassVar[str] = ""  # in a few words. A tab that has this is in the More menu.
    needs_checkpoints: ClassVar[bool] = True  # it is not drawn until there are some
    State: type[S]

    def __init__(self, service: Service) -> None:
        self.service = service
        shared = _exchanges.setdefault(service, Exchange())
        self.key = f"{self.name}-{len(shared.panels)}" if self.name in shared.panels else self.name
        self._driver: Driver[S] = Driver(self, self.key)
        shared.panels[self.key] = self._driver
        self._outputs: list[Block] = []

        # Gradio marks a server function, which a method cannot be.
        async def exchange(body: Any, request: gr.Request) -> Response:
            return await shared.answer(body, request)

        with gr.Column(elem_classes=["stepscope", "stepscope-panel", self.name], min_width=0) as self.column:
            self.wire = gr.HTML({}, elem_classes="wire", **scripted("sync/wire.js", exchange))
            self.build()
        connect(self.wire, self.key, shared.number, self._driver.fields, self._outputs, self._driver.actions)

    # What a panel defines.

    def build(self) -> None:
        raise NotImplementedError

    def is_offered(self) -> bool:
        """Say whether it has anything to show. If not, its tab is absent."""
        return True

    def begin(self, state: S, link: Link) -> None:
        """Fill in a new state, from a link if there is one."""

    def reconcile(self, state: S) -> None:
        """Bring the state in line with its form and with the catalog. It is called around every action."""

    def draw(self, state: S) -> Drawn:
        return {}

    def draw_live(self, state: S) -> Drawn:
        """Draw what a job changes. It is called for every few tokens, so it must be quick."""
        return {}

    def link(self, state: S) -> str:
        """Give what `begin` would need to show the same again, for Share and for a restart of the server."""
        return ""

    def dependencies(self, state: S) -> object:
        """Give what the drawing depends on besides the state. When that changes, the panel is drawn again."""
        residents = [(resident.key, resident.ready) for resident in self.service.pool.visible()]
        return residents, self.service.checks.failed()

    # What `build` uses.

    def output(self, block: Block) -> Block:
        """Declare a component that `draw` sets."""
        self._outputs.append(block)
        return block

    def field(self, name: str, block: Block) -> Block:
        """Declare an input whose value is `state.form[name]`, in both directions. An edit draws the panel again."""
        self._driver.fields[name] = block
        return self.output(block)

    def live(self, view: Block) -> Block:
        """Declare a `View` that `draw_live` sets."""
        return self.output(view)

    def status(self) -> None:
        """Lay out the place for `state.notice`, `state.remark` and what its jobs show."""
        self._driver.status = view = self.live(View(elem_classes="status"))
        self.on_click(view, yes=partial(_answer_jobs, True), no=partial(_answer_jobs, False))

    def on(self, trigger: Any, action: Callable[..., None], given: Any = None) -> None:
        """Call `action` with the state; and with the value of the component `given`, or with a view's `DATA`."""
        self._driver.actions.append(Action(trigger, action, given))

    def on_slide(self, trigger: Any, action: Callable[..., None], given: Any = None) -> None:
        """Do the same for an event that comes in floods. Of those that wait to be sent, only the last is kept."""
        self._driver.actions.append(Action(trigger, action, given, "slide"))

    def on_files(self, button: Block, action: Callable[[S, list[Path]], None]) -> None:
        """Call `action` with the state and the paths of the files that were uploaded."""

        def take(state: S, paths: Any) -> None:
            action(state, _uploaded(button, paths))

        self._driver.actions.append(Action(button.upload, take, button, "upload"))
        self.on(self.wire.upload, _refuse_folder)  # wire.js triggers it for a dropped folder

    def on_click(self, *views: Block, **actions: Callable[[S, dict[str, Any]], None]) -> None:
        """Give an action for each `data-do` in these views."""

        def act(state: S, data: dict[str, Any]) -> None:
            with suppress(KeyError, IndexError):  # what was clicked has gone since
                actions[data["do"]](state, data)

        for view in views:
            self.on(view.click, act, DATA)

    def has_sibling(self, name: str) -> bool:
        """Say whether the page has a panel of this name. Somebody else's Blocks may not."""
        return name in _exchanges[self.service].panels

    def state(self, visit: Visit) -> S:
        """Give the visit's state for this panel. A new one begins if there is none, or if a link waits."""
        return self._driver.state(visit)


def _answer_jobs(answer: bool, state: State, _: Any) -> None:
    for job in state.jobs:
        job.answer = answer


def _refuse_folder(state: State) -> None:
    state.notice = FOLDER


def _uploaded(button: Block, names: Any) -> list[Path]:
    """Give the paths that the browser names, if Gradio's upload route made them. Only their sender knows them."""
    paths = [Path(str(name)) for name in names] if isinstance(names, list) else []
    are_uploads = all(gr.utils.is_in_or_equal(path, button.GRADIO_CACHE) and path.is_file() for path in paths)
    if not paths or not are_uploads:
        raise UserError("That file is no longer on the server. Add it again.")
    return paths
