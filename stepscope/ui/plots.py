"""Training logs, smoothed and thinned for the page's plot. The page does the drawing."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from engines.errors import UserError
from stepscope.catalog.schema import Entry
from stepscope.curves import Log, Series, downsample, locate, metric_of, smooth
from stepscope.service import Service
from stepscope.ui.uploads import Uploads
from stepscope.web import body

POINTS = 700  # in one line: about a point for each pixel
MAX_LINES = 24  # from one log


class View(BaseModel):
    runs: list[str] = Field([], max_length=16)
    uploads: list[str] = Field([], max_length=16)
    metric: str | None = None  # one of a plot's `metrics`; None for the losses
    smoothing: float = Field(0, ge=0, le=0.999)
    log_x: bool = False


def _thinned(x: np.ndarray, y: np.ndarray, view: View) -> dict[str, list[float | None]]:
    x, y = downsample(x, y, POINTS, log_x=view.log_x)
    return {"x": x.tolist(), "y": [value if np.isfinite(value) else None for value in y.tolist()]}


def _line(series: Series, view: View) -> dict[str, Any]:
    gaps = series.x[np.isnan(series.y)]
    # Validation is measured rarely and on much data: smoothing it would only make it lag.
    smoothed = view.smoothing > 0 and series.role != "val_loss" and len(series.x) > 50
    return {
        "name": series.name,
        "role": series.role,
        "run": series.run,
        "raw": _thinned(series.x, series.y, view),
        "smooth": _thinned(series.x, smooth(series.y, view.smoothing), view) if smoothed else None,
        "gaps": gaps[:: max(1, len(gaps) // 100)].tolist(),
    }


def _markers(log: Log, entries: Iterable[Entry]) -> Iterator[dict[str, Any]]:
    for entry in entries:
        if place := locate(log, entry.step, entry.tokens_seen):
            yield {"id": entry.id, "label": entry.label, "x": place.x, "y": place.y}


def plot(log: Log, view: View, entries: Iterable[Entry] = ()) -> dict[str, Any]:
    if view.metric is None:
        shown = [series for series in log.series if series.role != "other"]
    else:
        shown = [series for series in log.series if view.metric in (series.name, metric_of(series))]
    notes = list(log.notes)
    if len(shown) > MAX_LINES:
        notes.append(f"Only the first {MAX_LINES} of this log's {len(shown)} lines are drawn.")
    return {
        "axis": log.x_counts or (shown or log.series)[0].x_axis,
        "lines": [_line(series, view) for series in shown[:MAX_LINES]],
        "markers": list(_markers(log, entries)) if view.metric is None else [],
        "metrics": list(dict.fromkeys(metric_of(s) for s in log.series if s.role == "other"))[:200],
        "notes": notes,
    }


class Plots:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._uploads = Uploads()

    async def curves(self, request: Request) -> Response:
        view = await body(request, View)
        return JSONResponse({"plots": await run_in_threadpool(lambda: list(self._plots(view)))})

    async def upload(self, request: Request) -> Response:
        return JSONResponse({"key": await self._uploads.add(request)})

    def _plots(self, view: View) -> Iterator[dict[str, Any]]:
        for run in self._service.registry.runs:
            for position, stage in enumerate(run.stages if run.id in view.runs else ()):
                about = {"run": run.label, "stage": stage.label, "position": position}
                try:
                    if log := self._service.log(run.id, stage.id):
                        yield about | plot(log, view, (e for e in run.checkpoints if e.stage == stage.id))
                except UserError as error:
                    yield about | {"error": str(error)}
        for key in view.uploads:
            try:
                name, log = self._uploads.kept.get(key)
                yield {"run": name, "stage": "", "position": 0} | plot(log, view)
            except UserError as error:
                yield {"run": "Your log", "error": str(error)}
