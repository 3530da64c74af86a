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
from engines.events import Done, Failed, Progress, Ready, Started, Token
from engines.spec import Kind
from stepscope.api import wire
from stepscope.api.openai.routes import routes as openai_routes
from stepscope.catalog import Entry
from stepscope.catalog.sources import Url, parse_source
from stepscope.curves import Log, LogError, Series, downsample
from stepscope.interface.web import visitor_of
from stepscope.service import Service, Stream, make_ask, new_seed
from stepscope.service.privacy import without_paths
from stepscope.service.requests import checked_text
from stepscope.service.status import describe, status

POINTS = 300
SSE = "text/event-stream"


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
    if entry.remote:
        return None
    source = parse_source(entry.source)
    return source.name if isinstance(source, Url) else PurePosixPath(str(source)).name


async def _texts(request: Request, stream: Stream) -> AsyncGenerator[list[str]]:
    """Each token's text, from the moment that the model has accepted the prompt."""
    async with aclosing(stream.async_batches(wire.UPDATE_SECONDS)) as batches:
        async for batch in batches:
            events = [event for _, event in batch]
            for ready in (event for event in events if isinstance(event, Ready)):
                request.state.ready = ready
            texts = [event.text for event in events if isinstance(event, Token | Done) and event.text]
            last = events[-1] if events else None
            failed = isinstance(last, Failed) or (
                isinstance(last, Done) and last.finish_reason == "cancelled"
            )
            if texts or (not failed and any(isinstance(event, Started) for event in events)):
                yield texts
            if failed:
                assert isinstance(last, Failed | Done)
                raise wire.error_of(last)


async def _reply(request: Request, parts: AsyncGenerator[str], media_type: str) -> Response:
    response = await wire.streamed(request, parts, media_type)
    return wire.with_check(response, getattr(request.state, "ready", None))


def _progress(progress: Progress) -> dict[str, Any]:
    if progress.stage != "downloading":
        return {"status": "loading", **asdict(progress)}
    percent = round(100 * progress.done / progress.total, 1) if progress.total else 0
    return {"status": "downloading", "pct": percent, **asdict(progress)}


class _Routes:
    def __init__(self, service: Service) -> None:
        self._service = service

    def status(self, _: Request) -> Response:
        return wire.Json(status(self._service))

    def models(self, _: Request) -> Response:
        entries = self._service.entries
        return wire.Json([{"id": e.id, "kind": e.kind, "label": e.label, "file": _file(e)} for e in entries])

    def metadata(self, request: Request) -> Response:
        return wire.Json(metadata(self._service, request.query_params.get("model")))

    async def load(self, request: Request) -> Response:
        entry = self._service.entry((await wire.read(request, _Model)).model)
        steps = self._loading(entry, visitor_of(request))

        async def events() -> AsyncGenerator[str]:
            async with aclosing(steps):
                async for step in steps:
                    yield wire.event(step | {"model": entry.id})

        async def outcome() -> Response:
            last = [step async for step in steps if step["status"] in ("ready", "error")][-1]
            if last["status"] == "error":
                return wire.Json({"error": last["message"]}, 500)
            return wire.Json({"status": "resident", "model": entry.id})

        if SSE in request.headers.get("accept", ""):
            return await wire.streamed(request, events(), SSE)
        return await wire.while_connected(request, outcome())

    async def unload(self, request: Request) -> Response:
        entry = self._service.entry((await wire.read(request, _Model)).model)
        was_loaded = await run_in_threadpool(self._service.unload, entry.id, visitor_of(request))
        return wire.Json({"status": "unloaded", "model": entry.id, "was_loaded": was_loaded})

    async def generate(self, request: Request) -> Response:
        body = await wire.read(request, _Generate)
        settings = body.model_dump(exclude={"model", "prompt"})

        async def text() -> AsyncGenerator[str]:
            async with aclosing(
                self._ask(request, body, checked_text(body.prompt, "prompt"), settings)
            ) as parts:
                async for texts in parts:
                    yield "".join(texts)

        return await _reply(request, text(), "text/plain")

    async def nanochat(self, request: Request) -> Response:
        body = await wire.read(request, _Nanochat)
        settings = {
            "temperature": min(max(body.temperature, 0), 2),
            "max_tokens": min(max(body.max_tokens, 1), 2048),
            "top_k": min(max(body.top_k, 0), 200),
            "seed": body.seed,
        }

        async def events() -> AsyncGenerator[str]:
            begun = False
            try:
                async with aclosing(self._ask(request, body, body.messages, settings)) as parts:
                    async for texts in parts:
                        begun = True
                        # nanochat numbers its workers, and calls them GPUs on any device.
                        yield "".join(wire.event({"token": text, "gpu": 0}) for text in texts)
            except UserError as error:
                if not begun:
                    raise
                yield wire.event({"error": str(error)})
            else:
                yield wire.event({"done": True})

        return await _reply(request, events(), SSE)

    def _ask(
        self, request: Request, body: _Model, prompt: Any, settings: dict[str, Any]
    ) -> AsyncGenerator[list[str]]:
        ask = make_ask(self._service.entry(body.model).id, prompt, settings, seed=new_seed())
        return _texts(request, self._service.compare([ask], visitor_of(request)))

    async def _loading(self, entry: Entry, visitor: str) -> AsyncGenerator[dict[str, Any]]:
        cached = not entry.remote and (await run_in_threadpool(describe, self._service, entry))["downloaded"]
        async with aclosing(self._service.load(entry.id, visitor).async_batches(1)) as batches:
            async for batch in batches:
                if cached:
                    cached = False
                    yield {"status": "cached"}
                for _, event in batch:
                    if isinstance(event, Progress):
                        yield _progress(event)
                    elif isinstance(event, Ready):
                        yield {
                            "status": "ready",
                            "runtime": event.runtime,
                            "precision": event.precision,
                            "check": event.check,
                        }
                    elif isinstance(event, Failed | Done):
                        yield {"status": "error", "message": str(wire.error_of(event))}


async def _refuse(request: Request, error: UserError) -> Response:
    status, headers = wire.status_of(error)
    return wire.refusal(request.url.path, status, without_paths(str(error)), headers)


EXCEPTION_HANDLERS: dict[Any, Callable[..., Any]] = {UserError: _refuse}


def routes(service: Service) -> list[BaseRoute]:
    """For an app that has EXCEPTION_HANDLERS."""
    handlers = _Routes(service)
    return [
        *openai_routes(service),
        Route("/status", handlers.status),
        Route("/health", handlers.status),
        Route("/models", handlers.models),
        Route("/metadata", handlers.metadata),
        Route("/load", handlers.load, methods=["POST"]),
        Route("/unload", handlers.unload, methods=["POST"]),
        Route("/generate", handlers.generate, methods=["POST"]),
        Route("/chat/completions", handlers.nanochat, methods=["POST"]),
    ]
