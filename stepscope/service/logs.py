"""The training logs of the runs on offer."""

from collections.abc import Iterator
from typing import Any

from engines.errors import UserError
from stepscope.catalog.schema import Run
from stepscope.curves import to_json
from stepscope.service.service import Service


def find_run(service: Service, name: str | None) -> Run:
    """The run with this id, or the run of this checkpoint; with no name, the run that the page opens on."""
    registry = service.registry
    runs = {run.id: run for run in registry.runs}
    if name in runs:
        return runs[name]
    try:
        return runs[service.entry(name or next(iter(registry.selection), None)).run]
    except UserError:
        raise UserError(
            f"There is no run or checkpoint named {name!r}. The runs are: {', '.join(runs)}."
        ) from None


def curves(service: Service, name: str | None) -> dict[str, Any]:
    """Every point of every stage of a run."""
    run = find_run(service, name)

    def series() -> Iterator[dict[str, Any]]:
        for stage in run.stages:
            if log := service.log(run.id, stage.id):
                yield from (one | {"stage": stage.id} for one in to_json(log)["series"])

    return {"run": run.id, "series": list(series())}
