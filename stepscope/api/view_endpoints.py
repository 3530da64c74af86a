"""The gradio_client endpoints behind the Timeline and Diff tabs. The docstrings are shown on the API page."""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import asdict
from typing import Any

import gradio as gr
from starlette.concurrency import run_in_threadpool

from engines.errors import UserError
from engines.events import Done, Failed, Progress, Sampling
from stepscope.catalog.schema import Entry
from stepscope.service import Service, diff, logs, timeline
from stepscope.service.privacy import without_paths
from stepscope.web import visitor_of

Json = dict[str, Any]
UPDATE_SECONDS = 0.1


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise gr.Error(without_paths(str(error)), print_exception=False) from None


def _result(entry: Entry, samples: list[timeline.Sample]) -> Json:
    """The first sample's keys, as in /compare, with the checkpoint's place in training and every sample."""
    replies = [sample.to_json() | {"cached": sample.cached} for sample in samples]
    place = entry.model_dump(include={"label", "stage", "step", "tokens_seen", "loss"})
    measured = samples[0].measured
    return replies[0] | place | {"samples": replies, "measured": measured and asdict(measured)}


class ViewEndpoints:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def timeline(
        self,
        request: gr.Request,
        run: str | None = None,
        prompt: str = "",
        max_tokens: int = timeline.TOKENS,
        temperature: float = Sampling.temperature,
        seed: int | None = None,
        top_k: int = Sampling.top_k,
        top_p: float = Sampling.top_p,
        repetition_penalty: float = Sampling.repetition_penalty,
        stop: list[str] | None = None,
        system: str | None = None,
        models: list[str] | None = None,
        samples: int = 1,
        measure: bool = False,
    ) -> AsyncIterator[Json]:
        """One prompt through a spread of a run's checkpoints, or through `models`. Streams the results so far.

        Replies with a given seed are cached. `measure` also scores one fixed text at each checkpoint.
        """
        settings = {"max_tokens": max_tokens, "temperature": temperature, "seed": seed, "top_k": top_k}
        settings |= {"top_p": top_p, "repetition_penalty": repetition_penalty}

        def plan() -> timeline.Timeline:
            if not isinstance(run, str | None):  # Gradio hands on whatever the client sent
                raise UserError("run must be a run's id, as text. To name checkpoints, use models.")
            spread = () if models else timeline.spread_of(logs.find_run(self._service, run).checkpoints)
            chosen = models or [entry.id for entry in spread]
            more: Json = {"system": system, "samples": samples, "measure": bool(measure)}
            return timeline.plan(self._service, chosen, prompt, {**settings, "stop": stop}, **more)

        with plain_errors():
            planned = await run_in_threadpool(plan)
            lanes = timeline.samples_for(planned)
            stream = timeline.start(self._service, planned, visitor_of(request))
            async with aclosing(stream.async_batches(UPDATE_SECONDS)) as batches:
                async for batch in batches:
                    for lane, event in batch:
                        lanes[lane].absorb(event)
                    cards = enumerate(planned.entries)
                    yield {"results": [_result(e, lanes[n * samples : (n + 1) * samples]) for n, e in cards]}

    async def score(
        self, request: gr.Request, models: list[str] | str, text: str, prompt: str | None = None
    ) -> AsyncIterator[Json]:
        """How likely each checkpoint finds each token of a text, with KL from the first checkpoint.

        With a prompt, the text is scored as the answer to it. Streams progress; the last value has "results".
        """
        with plain_errors():
            chosen = [models] if isinstance(models, str) else models
            planned = await run_in_threadpool(diff.plan, self._service, chosen, text, prompt)
            stream = diff.start(self._service, planned, visitor_of(request))
            state: Json = {"scored": 0, "of": len(planned.entries), "progress": None}
            async with aclosing(stream.async_batches(UPDATE_SECONDS)) as batches:
                async for batch in batches:
                    for lane, event in batch:
                        state["progress"] = asdict(event) if isinstance(event, Progress) else None
                        state["scored"] += isinstance(event, Done)
                        if isinstance(event, Failed):
                            raise UserError(f"{planned.entries[lane].id}: {event.message}")
                        if isinstance(event, diff.Compared):
                            state |= event.result
                    yield dict(state)


def register(service: Service) -> None:
    endpoints = ViewEndpoints(service)
    for name in ("timeline", "score"):
        gr.api(getattr(endpoints, name), api_name=name, concurrency_limit=None)
