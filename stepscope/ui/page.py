"""The whole page: the masthead, and a tab for each feature that has one."""

import atexit
from contextlib import ExitStack
from typing import Any

import gradio as gr

from stepscope import features
from stepscope.components.available import is_open
from stepscope.components.markup import macros
from stepscope.components.sync import Drawn, Link, Panel, State, View
from stepscope.service import Service, Settings, hosting

ORDER = (
    "compare",
    "findings",
    "timeline",
    "diff",
    "experts",
    "evaluate",
    "blind",
)  # any other tab comes after these


def start(*sources: str, **settings: Any) -> Service:
    """The checkpoints of these sources, or else the registry's, until Python exits. `settings` are `Settings`."""
    stack = ExitStack()
    service = stack.enter_context(Service(Settings(sources=sources, **settings)))
    atexit.register(stack.close)
    service.start()
    features.start_idle_jobs(service)
    return service


class Page(Panel[State]):
    """To add a tab: `with page.tabs, gr.Tab("Mine", id="mine"): ...`"""

    name, State = "shell", State

    def build(self) -> None:
        self._warning = hosting.unused_gpu()
        self._masthead = self.output(View())
        self._tabs: dict[Panel[Any], Any] = {}
        kinds = sorted(
            (part.TAB for part in features.parts("page")),
            key=lambda kind: (*ORDER, kind.name).index(kind.name),
        )
        with gr.Tabs() as self.tabs:
            for kind in kinds:
                has_rule = kind.is_offered is not Panel.is_offered
                with gr.Tab(
                    kind.label, id=kind.name, visible=not has_rule, elem_id=f"tab-{kind.name}"
                ) as tab:
                    if not self._tabs:
                        self._headlines = self.output(View(elem_classes="headlines"))
                    self._tabs[kind(self.service)] = self.output(tab)

        self.output(self.tabs)
        self.on_click(self._headlines, open=self._follow_headline)

    def _follow_headline(self, state: Any, data: dict[str, Any]) -> None:
        tab = {panel.name: tab for panel, tab in self._tabs.items()}[data["tab"]]
        state.form |= {"tab": tab.id, "headlines": []}
        state.effects["focus"] = f"#{tab.elem_id}-button"

    def begin(self, state: Any, link: Link) -> None:
        state.form["tab"] = link.get("tab", [""])[0]
        # They are read once, so that nothing moves under the visitor's pointer later.
        panels = self._tabs if is_open(self.service) and not state.form["tab"] else ()
        state.form["headlines"] = [(one.name, *words) for one in panels if (words := one.headline())]

    def dependencies(self, state: Any) -> object:
        return [resident.key for resident in self.service.pool.visible() if resident.facts]

    def draw(self, state: Any) -> Drawn:
        service = self.service
        offered = {tab: panel.is_offered() for panel, tab in self._tabs.items()}
        drawn = {tab: gr.update(visible=is_offered) for tab, is_offered in offered.items()}
        wanted = state.form.pop("tab", "")
        for tab in self.tabs.children:
            if str(tab.id) == wanted and offered.get(tab, True):
                drawn[self.tabs] = gr.update(selected=tab.id)
        masthead = macros("parts.html").masthead(
            service.registry.title,
            service.registry.description,
            self._warning,
            is_open(service),
            service.catalog.is_waiting,
        )
        return drawn | {
            self._headlines: macros("parts.html").headlines(state.form["headlines"]),
            self._masthead: gr.update(
                value=masthead,
                elem_classes=["stepscope", *["waiting-for-checkpoints"] * (not is_open(service))],
            ),
        }
