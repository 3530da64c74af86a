"""Training logs, smoothed and thinned for the page's plot. The page does the drawing."""

import secrets
import tempfile
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from engines.errors import UserError
from stepscope.catalog.schema import Entry
from stepscope.curves import Log, Series, downsample, locate, read_log, smooth
from stepscope.service import Service
from stepscope.web import body, limited

POINTS = 700  # in one line: about a point for each pixel
MAX_LINES = 24  # from one log
MAX_UPLOAD = 100_000_000
KEPT_UPLOADS = 16
KEPT_POINTS = 10_000_000


class View(BaseModel):
    runs: list[str] = Field([], max_length=16)
    uploads: list[str] = Field([], max_length=KEPT_UPLOADS)
    metric: str | None = None  # a series' name; None for the losses
    smoothing: float = Field(0, ge=0, le=0.999)
    log_x: bool = False


def _thinned(x: np.ndarray, y: np.ndarray, view: View) -> dict[str, list[float | None]]:
    x, y = downsample(x, y, POINTS, log_x=view.log_x)
    return {"x": x.tolist(), "y": [None if np.isnan(value) else value for value in y.tolist()]}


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
        shown = [series for series in log.series if series.name == view.metric]
    notes = list(log.notes)
    if len(shown) > MAX_LINES:
        notes.append(f"Only the first {MAX_LINES} of this log's {len(shown)} lines are drawn.")
    return {
        "axis": log.x_counts or (shown or log.series)[0].x_axis,
        "lines": [_line(series, view) for series in shown[:MAX_LINES]],
        "markers": list(_markers(log, entries)) if view.metric is None else [],
        "metrics": [series.name for series in log.series if series.role == "other"][:200],
        "notes": notes,
    }


class Plots:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._uploads: OrderedDict[str, tuple[str, Log]] = (
            OrderedDict()
        )  # by a key that only the sender knows

    async def curves(self, request: Request) -> Response:
        view = await body(request, View)
        return JSONResponse({"plots": await run_in_threadpool(lambda: list(self._plots(view)))})

    async def upload(self, request: Request) -> Response:
        # Some formats name their series only in the file's name, so the name is kept.
        name = Path(request.query_params.get("name", "").replace("\0", "")).name[-60:].lstrip(".") or "log"
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, name)
            with path.open("wb") as file:
                async for block in limited(request, MAX_UPLOAD, "application/octet-stream"):
                    file.write(block)
            try:
                log = await run_in_threadpool(read_log, path)
            except UserError as error:
                raise UserError(str(error).replace(str(path), name)) from None
        key = secrets.token_urlsafe()
        self._uploads[key] = name, log
        while len(self._uploads) > KEPT_UPLOADS or (
            len(self._uploads) > 1 and self._kept_points() > KEPT_POINTS
        ):
            self._uploads.popitem(last=False)
        return JSONResponse({"key": key})

    def _kept_points(self) -> int:
        return sum(len(series.x) for _, log in self._uploads.values() for series in log.series)

    def _plots(self, view: View) -> Iterator[dict[str, Any]]:
        for run in self._service.catalog.registry.runs:
            for position, stage in enumerate(run.stages if run.id in view.runs else ()):
                about = {"run": run.label, "stage": stage.label, "position": position}
                try:
                    if log := self._service.catalog.log(run.id, stage.id):
                        yield about | plot(log, view, (e for e in run.checkpoints if e.stage == stage.id))
                except UserError as error:
                    yield about | {"error": str(error)}
        for key in view.uploads:
            if kept := self._uploads.get(key):
                yield {"run": kept[0], "stage": "", "position": 0} | plot(kept[1], view)
            else:
                yield {"run": "Your log", "error": "it is no longer kept here. Add it again."}
