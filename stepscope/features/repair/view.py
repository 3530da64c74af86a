"""The repair of the run whose findings are shown: a button, and then the chart, whose points open in Compare."""

from collections.abc import Callable
from typing import Any

from stepscope.catalog.registry.schema import TrainingRun
from stepscope.components.markup import macros
from stepscope.components.sync import DATA, Drawn, Panel, State, View, Visit
from stepscope.features.repair import chart, wording
from stepscope.features.repair.damage import counted_as_damage
from stepscope.features.repair.idle_job import repairer_of
from stepscope.service import Service

show = macros("repair/view.html")


class RepairState(State):
    """A visit keeps nothing here, since a repair belongs to its run."""


class RepairView(Panel[RepairState]):
    """`shown_run` gives the run that a visit is looking at, or None while nothing of it may be shown."""

    name, State = "repair", RepairState

    def __init__(self, service: Service, shown_run: Callable[[Visit], TrainingRun | None]) -> None:
        self._shown_run, self._repairer = shown_run, repairer_of(service)
        super().__init__(service)

    def build(self) -> None:
        self._view = self.output(View())
        self.on_click(self._view, search=self._search, open=self._open)
        self.on(self._view.select, self._open, DATA)

    def _search(self, state: RepairState, _: Any) -> None:
        run = self._shown_run(state.visit)
        if run:
            self._repairer.want(run)

    def _open(self, state: RepairState, data: dict[str, Any]) -> None:
        """Open a point in Compare, on one of the review's own prompts."""
        run = self._shown_run(state.visit)
        status = self._repairer.status(run) if run else None
        for point in status.repair.points if status and status.repair else ():
            if point.model == data.get("value") and point.example:
                example = point.example
                link = {"model": [example.against, point.model], "prompt": [example.prompt], "think": ["0"]}
                link |= {name: [str(value)] for name, value in example.settings.items()}
                state.visit.show("compare", link | {"start": ["1"]})

    def dependencies(self, state: RepairState) -> object:
        run = self._shown_run(state.visit)
        if not run:
            return None
        status = self._repairer.status(run)
        return run.id, self._repairer.review_of(run), status and (status.repair, status.doing, status.error)

    def draw(self, state: RepairState) -> Drawn:
        run = self._shown_run(state.visit)
        review = self._repairer.review_of(run) if run else None
        if not (run and review and counted_as_damage(review)):
            return {self._view: ""}
        status = self._repairer.status(run)
        if not (status and status.repair):
            return {self._view: show.offer(status)}
        repair = status.repair
        figure = chart.figure_of(repair) if repair.points else None
        return {
            self._view: show.outcome(repair, figure, wording.rows_of(repair), self.service.settings.is_public)
        }
