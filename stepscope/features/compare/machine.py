"""The telemetry beside the panes, in their colours."""

from collections.abc import Callable
from typing import Any

from stepscope.components.live import Telemetry
from stepscope.components.sync import Drawn, Panel, State, Visit
from stepscope.service import Service, status

QUIET_SECONDS = 3  # between drawings, while nothing is being written or loaded


class MachinePanel(Panel[State]):
    name, State = "telemetry-panel", State

    def __init__(self, service: Service, letters: Callable[[Visit], dict[str, str]]) -> None:
        self._letters = letters  # by checkpoint
        super().__init__(service)

    def build(self) -> None:
        self._view = self.output(Telemetry())
        self.status()
        self.on_click(self._view, unload=self._unload)

    def _unload(self, state: Any, data: dict[str, Any]) -> None:
        if self.service.unload(data["model"], state.visit.visitor):
            state.say(f"{self.service.entry(data['model']).label} is unloaded.")

    def dependencies(self, state: Any) -> object:
        recent = self.service.meter.history()[-3:]
        is_quiet = not any(sample["tokens_per_second"] for sample in recent)
        moment = recent[-1]["time"] // (QUIET_SECONDS if is_quiet else 1) if recent else 0
        states = [resident.state for resident in self.service.pool.visible()]
        return moment, states, self._letters(state.visit), super().dependencies(state)

    def draw(self, state: Any) -> Drawn:
        resident, letters = status.states(self.service), self._letters(state.visit)
        colours = {
            resident[m].entry.id if m in resident else m: f"var(--pane-{letter})"
            for m, letter in letters.items()
        }
        return {self._view: self._view.draw(self.service, colours, can_unload=True)}
