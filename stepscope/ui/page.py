"""The whole page: the masthead, and a tab for each feature that has one."""

import atexit
from contextlib import ExitStack
from typing import Any

import gradio as gr

from stepscope import features
from stepscope.components.available import is_open
from stepscope.components.markup import macros
from stepscope.components.sync import Drawn, Panel, State, View, scripted
from stepscope.features.findings.page import Findings
from stepscope.features.repair.view import RepairView
from stepscope.service import Service, Settings

# Any other tab comes after these.
ORDER = ("compare", "findings", "timeline", "diff", "experts", "evaluate", "blind")


def start(*sources: str, **settings: Any) -> Service:
    """Open the checkpoints of these sources, or else the registry's, until Python exits. `settings` are `Settings`."""
    stack = ExitStack()
    service = stack.enter_context(Service(Settings(sources=sources, **settings)))
    atexit.register(stack.close)
    service.start()
    features.start_idle_jobs(service)
    return service


class Page(Panel[State]):
    """This is the whole page. To add a tab: `with page.tabs, gr.Tab("Mine", id="mine"): ...`"""

    name, State = "shell", State
    needs_checkpoints = False  # it says that there are none

    def build(self) -> None:
        self._brand = self.output(View(elem_classes="brand"))
        self._masthead = self.output(View(elem_classes="masthead"))
        self._tabs: dict[Panel[Any], Any] = {}
        with gr.Tabs(overflow_behavior="wrap") as self.tabs:
            for kind in sorted((part.TAB for part in features.parts("page")), key=_place):
                is_always_offered = kind.is_offered is Panel.is_offered
                tab = gr.Tab(kind.label, id=kind.name, visible=is_always_offered, elem_id=f"tab-{kind.name}")
                with tab:
                    panel = kind(self.service)
                    # The repair imports the findings, so their tab cannot lay it out itself.
                    if isinstance(panel, Findings):
                        RepairView(self.service, panel.shown_run)
                self._tabs[panel] = self.output(tab)
        in_menu = {panel.name: panel.purpose for panel in self._tabs if panel.purpose}
        gr.HTML(in_menu, elem_classes="wire", **scripted("tabs.js"))
        self.output(self.tabs)

    def dependencies(self, state: Any) -> object:
        # A model's facts tell whether it has experts, and so whether that tab is offered.
        examined = [resident.key for resident in self.service.pool.visible() if resident.facts]
        return examined, is_open(self.service), state.visit.wanted

    def draw(self, state: Any) -> Drawn:
        service = self.service
        offered = {tab: panel.is_offered() for panel, tab in self._tabs.items()}
        drawn = {tab: gr.update(visible=is_offered) for tab, is_offered in offered.items()}
        for tab in self.tabs.children:
            if str(tab.id) == state.visit.wanted and offered.get(tab, True):
                drawn[self.tabs] = gr.update(selected=tab.id)
        if state.visit.wanted:
            state.visit.wanted = ""
            state.touch()  # so that the same tab, wanted again at once, is a change
        masthead = macros("parts.html").masthead(
            service.registry.description,
            is_open(service),
            service.catalog.is_waiting,
        )
        classes = ["stepscope", "masthead"]
        if not is_open(service):
            classes.append("waiting-for-checkpoints")
        return drawn | {
            self._brand: macros("parts.html").brand(service.registry.title),
            self._masthead: gr.update(value=masthead, elem_classes=classes),
        }


def _place(kind: type[Panel[Any]]) -> int:
    return ORDER.index(kind.name) if kind.name in ORDER else len(ORDER)
