"""The plain HTTP routes, on the page's port. They keep the shapes that small single-model servers made common."""

import math
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import asdict
from pathlib import PurePosixPath
from typing import Any, get_args

from pydantic import AliasChoices, BaseModel, ConfigDict, Field
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from engines.errors import UserError
from engines.events import Done, Progress, Ready, Started, Token
from engines.spec import Kind
from stepscope.api import wire
from stepscope.api.openai.routes import routes as openai_routes
from stepscope.catalog import Entry
from stepscope.catalog.sources import Url, parse_source
from stepscope.curves import Log, LogError, LogSeries, downsample
from stepscope.interface.web import visitor_of
from stepscope.service import Ask, Service, make_ask, new_seed
from stepscope.service.abilities import abilities_of
from stepscope.service.privacy import without_paths
from stepscope.service.requests import checked_text
from stepscope.service.status import status

POINTS = 300


def _metadata(service: Service, model: str | None) -> dict[str, Any]:
    """The stats of a model's run, by kind. A kind that the run has no readable log of gets null."""
    chosen = service.entry(model)
    run = next(run for run in service.registry.runs if run.id == chosen.run)
    found: dict[str, Any] = dict.fromkeys(get_args(Kind))
    for kind, stage in dict.fromkeys((entry.kind, entry.stage) for entry in (chosen, *run.checkpoints)):
        if found[kind]:
            continue
        try:
            log = service.log(run.id, stage)
        except LogError:  # the catalog tells the owner
            continue
        if log and log.main_loss:
            entries = [entry for entry in run.checkpoints if entry.stage == stage]
            found[kind] = _stats(log, log.main_loss, kind, entries)
    return found


def _stats(log: Log, loss: LogSeries, kind: Kind, entries: list[Entry]) -> dict[str, Any]:
    by_tokens = loss.x_axis == "tokens"
    marks = [asdict(mark) for mark in log.marks] or [
        entry.model_dump(include={"step", "tokens_seen", "loss", "lr"}) | {"tag": entry.id}
        for entry in entries
    ]
    steps = [mark["step"] or 0 for mark in marks]
    if not (by_tokens or log.x_counts):
        steps.append(int(loss.x[-1]))
    derived = {
        "kind": "sft" if kind == "chat" else "pretrain",
        "x_axis": log.x_counts or ("tokens_seen" if by_tokens else "step"),
        "total_steps": max(steps, default=None),
        "total_tokens": int(loss.x[-1]) if by_tokens else None,
        "checkpoints": marks,
    }
    stated = {name: log.header[name] for name in derived if name in log.header and name != "checkpoints"}
    curves = {"curve": _points(loss)}
    validation = next((s for s in log.series if s.role == "val_loss" and s is not loss), None)
    if validation:
        curves["val_curve"] = _points(validation)
    return derived | wire.finite(stated) | curves


def _points(series: LogSeries) -> list[list[float | None]]:
    xs, ys = downsample(series.x, series.y, POINTS)
    return [
        [int(x) if x.is_integer() else x, y if math.isfinite(y) else None]
        for x, y in zip(xs.tolist(), ys.tolist(), strict=True)
    ]


class _Model(BaseModel):
    model: str | None = None


class _Generate(_Model):
    prompt: Any
    max_tokens: int = 100
    temperature: float = 0.8
    top_k: int = Field(50, validation_alias=AliasChoices("topk", "top_k"))
    seed: int | None = None


class _Nanochat(_Model):
    model_config = ConfigDict(allow_inf_nan=False)

    messages: list[Any]
    max_tokens: int = 512
    temperature: float = 0.8
    top_k: int = 50
    seed: int | None = None


def _file(entry: Entry) -> str | None:
    """The last part of the source. The rest is the owner's business."""
    if not abilities_of(entry).runs_here:
        return None
    source = parse_source(entry.source)
    return source.name if isinstance(source, Url) else PurePosixPath(str(source)).name


async def _reply(service: Service, request: Request, ask: Ask, media_type: str) -> Response:
    """Stream a reply as plain text or as nanochat's events, once the model has accepted the prompt."""
    ready, cuts = None, list[str]()

    def written(text: str) -> str:
        # nanochat numbers its workers, and calls them GPUs on any device.
        return wire.event({"token": text, "gpu": 0}) if media_type == wire.SSE else text

    async def parts() -> AsyncGenerator[str]:
        nonlocal ready
        stream = service.compare([ask], visitor_of(request))
        async with aclosing(stream.async_batches(wire.UPDATE_SECONDS)) as batches:
            async for batch in batches:
                events = [event for _, event in batch]
                ready = next((event for event in events if isinstance(event, Ready)), ready)
                cuts.extend(note for event in events if isinstance(event, Started) for note in event.notes)
                texts = [event.text for event in events if isinstance(event, Token | Done) and event.text]
                error = wire.error_of(events[-1]) if events else None
                if texts or (not error and any(isinstance(event, Started) for event in events)):
                    yield "".join(map(written, texts))
                if error:
                    raise error
        if media_type == wire.SSE:
            yield wire.event({"done": True})

    response = await wire.streamed(request, parts(), media_type)
    if cuts:
        response.headers[wire.CUT_HEADER] = " ".join(cuts)
    return wire.with_check(response, ready)


async def _loading(service: Service, entry: Entry, visitor: str) -> AsyncGenerator[dict[str, Any]]:
    """Load a checkpoint, and give each step of that as /load reports it."""
    cached = abilities_of(entry).runs_here and await run_in_threadpool(service.catalog.is_local, entry)
    async with aclosing(service.load(entry.id, visitor).async_batches(1)) as batches:
        async for batch in batches:
            if cached:
                cached = False
                yield {"status": "cached"}
            for _, event in batch:
                error = wire.error_of(event)
                if isinstance(event, Progress) and event.stage == "downloading":
                    percent = round(100 * event.done / event.total, 1) if event.total else 0
                    yield {"status": "downloading", "pct": percent, **asdict(event)}
                elif isinstance(event, Progress):
                    yield {"status": "loading", **asdict(event)}
                elif isinstance(event, Ready):
                    engine = {"runtime": event.runtime, "precision": event.precision, "check": event.check}
                    yield {"status": "ready", **engine}
                elif error:
                    yield {"status": "error", "message": str(error)}


async def _refuse(request: Request, error: UserError) -> Response:
    status, headers = wire.status_of(error)
    return wire.refusal(request.url.path, status, without_paths(str(error)), headers)


EXCEPTION_HANDLERS: dict[Any, Callable[..., Any]] = {UserError: _refuse}


class _Handlers:
    """One method for each route."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def health(self, _: Request) -> Response:
        return wire.Json(status(self._service))

    def models(self, _: Request) -> Response:
        entries = self._service.entries
        return wire.Json([{"id": e.id, "kind": e.kind, "label": e.label, "file": _file(e)} for e in entries])

    def metadata(self, request: Request) -> Response:
        return wire.Json(_metadata(self._service, request.query_params.get("model")))

    async def load(self, request: Request) -> Response:
        body = await wire.read(request, _Model)
        entry = self._service.entry(body.model)
        steps = _loading(self._service, entry, visitor_of(request))

        async def events() -> AsyncGenerator[str]:
            async with aclosing(steps):
                async for step in steps:
                    yield wire.event(step | {"model": entry.id})

        async def outcome() -> Response:
            last = [step async for step in steps if step["status"] in ("ready", "error")][-1]
            if last["status"] == "error":
                return wire.Json({"error": last["message"]}, 500)
            return wire.Json({"status": "resident", "model": entry.id})

        if wire.SSE in request.headers.get("accept", ""):
            return await wire.streamed(request, events(), wire.SSE)
        return await wire.while_connected(request, outcome())

    async def unload(self, request: Request) -> Response:
        body = await wire.read(request, _Model)
        entry = self._service.entry(body.model)
        was_loaded = await run_in_threadpool(self._service.unload, entry.id, visitor_of(request))
        return wire.Json({"status": "unloaded", "model": entry.id, "was_loaded": was_loaded})

    async def generate(self, request: Request) -> Response:
        body = await wire.read(request, _Generate)
        prompt = checked_text(body.prompt, "prompt")
        settings = body.model_dump(exclude={"model", "prompt"})
        ask = make_ask(self._service.entry(body.model).id, prompt, settings, seed=new_seed())
        return await _reply(self._service, request, ask, "text/plain")

    async def nanochat(self, request: Request) -> Response:
        body = await wire.read(request, _Nanochat)
        settings = {
            "temperature": min(max(body.temperature, 0), 2),
            "max_tokens": min(max(body.max_tokens, 1), 2048),
            "top_k": min(max(body.top_k, 0), 200),
            "seed": body.seed,
        }
        ask = make_ask(self._service.entry(body.model).id, body.messages, settings, seed=new_seed())
        return await _reply(self._service, request, ask, wire.SSE)


def routes(service: Service) -> list[BaseRoute]:
    """All of our routes, OpenAI's included. The app that serves them needs EXCEPTION_HANDLERS."""
    handlers = _Handlers(service)
    return [
        *openai_routes(service),
        Route("/status", handlers.health),
        Route("/health", handlers.health),
        Route("/models", handlers.models),
        Route("/metadata", handlers.metadata),
        Route("/load", handlers.load, methods=["POST"]),
        Route("/unload", handlers.unload, methods=["POST"]),
        Route("/generate", handlers.generate, methods=["POST"]),
        Route("/chat/completions", handlers.nanochat, methods=["POST"]),
    ]
