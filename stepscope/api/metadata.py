"""A run's training logs as stats JSON, whatever format they were written in, for GET /metadata."""

import math
from dataclasses import asdict
from typing import Any, get_args

from engines.spec import Kind
from stepscope.catalog import Entry
from stepscope.curves import Log, LogError, Series, downsample
from stepscope.service import Service

POINTS = 300


def metadata(service: Service, model: str | None) -> dict[str, Any]:
    """By kind; null for a kind that the run has no readable log of."""
    chosen = service.entry(model)
    run = next(run for run in service.registry.runs if run.id == chosen.run)
    found: dict[str, Any] = dict.fromkeys(get_args(Kind))
    for kind, stage in dict.fromkeys((entry.kind, entry.stage) for entry in (chosen, *run.checkpoints)):
        try:
            log = None if found[kind] else service.log(run.id, stage)
        except LogError:  # the catalog tells the owner
            continue
        if log and log.main_loss:
            entries = [entry for entry in run.checkpoints if entry.stage == stage]
            found[kind] = _stats(log, log.main_loss, kind, entries)
    return found


def _stats(log: Log, loss: Series, kind: Kind, entries: list[Entry]) -> dict[str, Any]:
    by_tokens = loss.x_axis == "tokens"
    marks = [asdict(mark) for mark in log.marks] or [
        entry.model_dump(include={"step", "tokens_seen", "loss", "lr"}) | {"tag": entry.id}
        for entry in entries
    ]
    steps = [mark["step"] or 0 for mark in marks] + ([] if by_tokens or log.x_counts else [int(loss.x[-1])])
    derived = {
        "kind": "sft" if kind == "chat" else "pretrain",
        "x_axis": log.x_counts or ("tokens_seen" if by_tokens else "step"),
        "total_steps": max(steps, default=None),
        "total_tokens": int(loss.x[-1]) if by_tokens else None,
        "checkpoints": marks,
    }
    stated = {name: log.header[name] for name in derived if name in log.header and name != "checkpoints"}
    curves = {"curve": _points(loss)}
    if validation := next((s for s in log.series if s.role == "val_loss" and s is not loss), None):
        curves["val_curve"] = _points(validation)
    return derived | {name: None if value != value else value for name, value in stated.items()} | curves


def _points(series: Series) -> list[list[float | None]]:
    xs, ys = downsample(series.x, series.y, POINTS)
    return [
        [int(x) if x.is_integer() else x, y if math.isfinite(y) else None]
        for x, y in zip(xs.tolist(), ys.tolist(), strict=True)
    ]
