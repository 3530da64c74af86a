"""Training logs, the owner's and those that visitors drop on the page, smoothed and thinned for its plot."""

import asyncio
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request

from engines.errors import Busy, UserError
from stepscope.catalog.registry.schema import Entry
from stepscope.curves import Log, Series, downsample, locate, metric_of, smooth
from stepscope.curves.isolated_read import read_isolated
from stepscope.interface.kept import Kept
from stepscope.interface.web import limited, visitor_of
from stepscope.service import Service
from stepscope.units import show_bytes

MAX_UPLOAD = 100_000_000
MAX_SENDING_SECONDS = 300
ARRIVING, ARRIVING_EACH = 6, 2  # uploads under way: in all, and for one visitor
KEPT, KEPT_EACH = 64, 8
KEPT_POINTS = 20_000_000  # of 16 bytes each
POINTS = 700  # in one line: about a point for each pixel
MAX_LINES = 24  # from one log


class Uploads:
    def __init__(self) -> None:
        self.kept = Kept[tuple[str, Log]](
            "it is no longer kept here. Add it again.", KEPT, KEPT_EACH, KEPT_POINTS
        )
        self._arriving: list[str] = []
        self._reading = asyncio.Lock()  # one reader's memory at a time

    async def add(self, request: Request) -> str:
        visitor, declared = visitor_of(request), request.headers.get("content-length", "")
        if declared.isdecimal() and int(declared) > MAX_UPLOAD:
            raise UserError(f"That is too large: the limit is {show_bytes(MAX_UPLOAD)}.")
        if len(self._arriving) >= ARRIVING or self._arriving.count(visitor) >= ARRIVING_EACH:
            raise Busy("Other logs are still being read. Try again in a few seconds.")
        # Some formats name their series only in the file's name, so the name is kept.
        name = (
            re.sub(r".*[/\\]|[\0-\x1f]", "", request.query_params.get("name", ""))[-60:].lstrip(".") or "log"
        )
        self._arriving.append(visitor)
        try:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, name)
                with path.open("wb") as file:
                    async with asyncio.timeout(MAX_SENDING_SECONDS):
                        async for block in limited(request, MAX_UPLOAD, "application/octet-stream"):
                            file.write(block)
                async with self._reading:
                    log = await run_in_threadpool(read_isolated, path, MAX_UPLOAD)
        except (TimeoutError, ClientDisconnect):
            raise UserError(f"{name} did not arrive whole. Try again, or send a smaller file.") from None
        except OSError as error:
            raise UserError(f"{name} cannot be taken now ({error.strerror}). Try again later.") from None
        finally:
            self._arriving.remove(visitor)
        points = sum(len(series.x) for series in log.series)
        if points > KEPT_POINTS // 2:
            raise UserError(f"{name} has over {KEPT_POINTS // 2:,} points. Keep every tenth line.")
        return self.kept.add((name, log), visitor, points)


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


def plots(service: Service, uploads: Uploads, view: View) -> Iterator[dict[str, Any]]:
    for run in service.registry.runs:
        for position, stage in enumerate(run.stages if run.id in view.runs else ()):
            about = {"run": run.label, "stage": stage.label, "position": position}
            try:
                if log := service.log(run.id, stage.id):
                    yield about | plot(log, view, (e for e in run.checkpoints if e.stage == stage.id))
            except UserError as error:
                yield about | {"error": str(error)}
    for key in view.uploads:
        try:
            name, log = uploads.kept.get(key)
            yield {"run": name, "stage": "", "position": 0} | plot(log, view)
        except UserError as error:
            yield {"run": "Your log", "error": str(error)}
