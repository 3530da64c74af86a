"""The Evaluate tab's routes. A visitor's suite and its results are kept in memory, under keys that only they know."""

import asyncio
import json
import logging
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from engines.errors import Busy, UserError
from stepscope.features.evaluate import export, suites, summary
from stepscope.features.evaluate.running import Checkpoint, Evaluation, InMemory, Store
from stepscope.features.evaluate.suites import VISITOR, Suite
from stepscope.interface.kept import Kept
from stepscope.interface.page_streams import Message, Say, Working
from stepscope.interface.web import body, limited, post, visitor_of
from stepscope.service import Service
from stepscope.service.requests import MAX_MODELS
from stepscope.service.results import event_json

MAX_RUNNING = 4  # evaluations at once, each of another visitor
KEPT, KEPT_EACH = 32, 4  # uploads, and likewise evaluations: in all, and for one visitor
UPDATE_SECONDS = 0.1

log = logging.getLogger(__name__)


class _Run(BaseModel):
    suite: str
    models: list[str] = Field(min_length=1, max_length=MAX_MODELS)


class _Compare(BaseModel):
    evaluation: str
    baseline: str
    model: str


class _Export(BaseModel):
    evaluation: str
    what: Literal["scores", "items", "json"]
    baseline: str | None = None  # the pair that is on screen
    model: str | None = None


def _describe(key: str, suite: Suite) -> Message:
    """With the first item of each category, to show what is asked."""
    firsts = {item.category: item for item in reversed(suite.items)}
    samples = [firsts[category] for category in suite.categories] or suite.items
    about = {"id": key, "name": suite.name, "items": len(suite.items), "categories": suite.categories}
    return about | {"notes": suite.notes, "samples": [vars(item) for item in samples[:6]]}


def _shipped() -> Iterator[tuple[str, Suite]]:
    for name, path in suites.shipped().items():
        try:
            yield name, suites.read_suite(path)
        except UserError as error:
            log.warning("%s", error)


def _work(evaluation: Evaluation, visitor: str, left: threading.Event, say: Say) -> None:
    said_at, last = 0.0, None

    def on_change(checkpoint: Checkpoint) -> None:
        nonlocal said_at, last
        if checkpoint.finished:
            say({"type": "checkpoint", **summary.describe(evaluation, checkpoint)})
        elif checkpoint is not last or time.monotonic() - said_at >= UPDATE_SECONDS:
            said_at, last = time.monotonic(), checkpoint
            loading = checkpoint.progress and event_json(checkpoint.progress)
            say({"type": "working", "model": last.entry.id, "done": len(last.results), "loading": loading})

    evaluation.run(on_change, visitor=visitor, cancel=left)


def _pair(evaluation: Evaluation, baseline: str, model: str) -> tuple[Checkpoint, Checkpoint]:
    done = {one.entry.id: one for one in evaluation.complete}
    if not {baseline, model} <= done.keys():
        raise UserError("Only checkpoints that have finished the test can be compared.")
    return done[baseline], done[model]


class _Tab:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._shipped = dict(_shipped())
        self._store = Store()
        self._uploads = Kept[tuple[Suite, InMemory]](
            "That file is no longer kept here. Add it again.", KEPT, KEPT_EACH
        )
        self._evaluations = Kept[Evaluation](
            "These results are no longer kept here. Run the test again.", KEPT, KEPT_EACH
        )
        self._running: set[str] = set()

    def suites(self, _: Request) -> Response:
        offered = [_describe(name, suite) for name, suite in self._shipped.items()]
        limits = vars(VISITOR) | {"models": MAX_MODELS}
        return JSONResponse({"suites": offered, "metrics": summary.describe_metrics(), "limits": limits})

    async def upload(self, request: Request) -> Response:
        name = Path(request.query_params.get("name", "").replace("\0", "")).name[-60:] or "Your file"
        data = b"".join([block async for block in limited(request, VISITOR.size, "application/octet-stream")])
        suite = await run_in_threadpool(suites.parse_suite, data, name, VISITOR)
        return JSONResponse(_describe(self._uploads.add((suite, InMemory()), visitor_of(request)), suite))

    async def run(self, request: Request) -> Response:
        wanted, visitor = await body(request, _Run), visitor_of(request)
        shipped = self._shipped.get(wanted.suite)
        suite, store = (shipped, self._store) if shipped else self._uploads.get(wanted.suite)

        def prepare() -> Evaluation:
            entries = {entry.id: entry for entry in map(self._service.catalog.get, wanted.models)}
            order = self._service.catalog.ranks()
            in_order = sorted(entries.values(), key=lambda entry: order.get(entry.id, 0))
            return Evaluation(self._service, suite, in_order, store)

        evaluation, left = await run_in_threadpool(prepare), threading.Event()
        await self._take_place(visitor)
        key = self._evaluations.add(evaluation, visitor)

        def work(say: Say) -> Message:
            try:
                notes = summary.notes_on(evaluation)
                say({"type": "started", "evaluation": key, "items": len(evaluation.items), "notes": notes})
                _work(evaluation, visitor, left, say)
            finally:
                self._running.discard(visitor)
            return {"type": "done"}

        return Working(work, left)

    async def _take_place(self, visitor: str) -> None:
        for _ in range(30):  # one that was just stopped takes a moment to end
            if visitor not in self._running:
                break
            await asyncio.sleep(0.05)
        if visitor in self._running:
            raise Busy("You already have a test running. Stop it, or wait until it ends.")
        if len(self._running) >= MAX_RUNNING:
            raise Busy(f"{MAX_RUNNING} other visitors' tests are running. Try again in a moment.", 15)
        self._running.add(visitor)

    def compare(self, wanted: _Compare, _: str) -> Message:
        evaluation = self._evaluations.get(wanted.evaluation)
        pair = _pair(evaluation, wanted.baseline, wanted.model)
        comparison = summary.compare(evaluation, *pair, summary.CONFIDENCE, summary.WORST)
        return comparison | {"drops": summary.drops(evaluation)}

    def export(self, wanted: _Export, _: str) -> Response:
        evaluation = self._evaluations.get(wanted.evaluation)
        if wanted.what == "items":
            return Response(export.to_csv(export.item_rows(evaluation)), media_type="text/csv")
        pairs = [_pair(evaluation, wanted.baseline, wanted.model)] if wanted.baseline and wanted.model else []
        report = summary.summarise(evaluation, pairs=pairs, worst=None)
        if wanted.what == "scores":
            return Response(export.to_csv(export.score_rows(report)), media_type="text/csv")
        whole = report | {"drops": summary.drops(evaluation), "results": list(export.item_rows(evaluation))}
        return Response(json.dumps(whole), media_type="application/json")


def routes(service: Service) -> list[BaseRoute]:
    tab = _Tab(service)
    return [
        Route("/evaluate/suites", tab.suites),
        Route("/evaluate/suite", tab.upload, methods=["POST"]),
        Route("/evaluate/run", tab.run, methods=["POST"]),
        post("/evaluate/compare", _Compare, tab.compare),
        post("/evaluate/export", _Export, tab.export),
    ]
