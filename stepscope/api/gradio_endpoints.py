"""The gradio_client endpoints: plain arguments in, JSON out. The docstrings are shown on the API page."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

import gradio as gr

from engines.errors import UserError
from engines.events import Sampling
from stepscope import features
from stepscope.interface.web import plain_errors, sampling_settings, visitor_of
from stepscope.service import Answer, Ask, Service, Stream, make_ask, new_seed, status
from stepscope.service.requests import MAX_MODELS, exaggerating
from stepscope.service.results import compared

Json = dict[str, Any]
UPDATE_SECONDS = 0.2  # each update costs Gradio and its client about three milliseconds of a core
_OWN = ("models", "load", "unload", "chat", "compare", "curves", "telemetry")


async def _follow(stream: Stream, answers: list[Answer]) -> AsyncGenerator[Json]:
    """Keep `answers` up to date. Gradio notices a client that has left only between updates, so none is skipped."""
    async with aclosing(stream.async_batches(UPDATE_SECONDS)) as batches:
        async for batch in batches:
            for channel, event in batch:
                answers[channel].absorb(event)
            yield compared(answers)


def _name(given: Any) -> str | None:
    """Check that a name is text. Gradio hands on whatever JSON the client sent, whatever the annotation says."""
    if given is not None and not isinstance(given, str):
        raise UserError("A checkpoint or a run is named by its id, as text. /models lists them.")
    return given


class _Endpoints:
    """Each public method is the endpoint of that name."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def _id_of(self, model: str | None) -> str:
        return self._service.entry(_name(model)).id

    def _answering(self, asks: list[Ask], request: gr.Request) -> AsyncGenerator[Json]:
        answers = [Answer(ask.model, ask.sampling.seed) for ask in asks]
        return _follow(self._service.compare(asks, visitor_of(request)), answers)

    def models(self) -> list[Json]:
        """The checkpoints on offer, run by run, in training order."""
        return status.models(self._service)

    async def load(self, request: gr.Request, model: str | None = None) -> AsyncIterator[Json]:
        """Download and load a checkpoint. Streams its progress; the last value has status "resident"."""
        with plain_errors():
            answer = Answer(self._id_of(model))
            stream = self._service.load(answer.model, visitor_of(request))
            async with aclosing(_follow(stream, [answer])) as updates:
                async for update in updates:
                    (result,) = update["results"]
                    if answer.error:
                        raise UserError(answer.error)
                    stage = answer.progress.stage if answer.progress else "loading"
                    state = {"status": "resident" if answer.ready else stage, "model": answer.model}
                    yield state | {"progress": result["progress"]} | answer.engine_json()

    def unload(self, request: gr.Request, model: str | None = None) -> Json:
        """Free a checkpoint's memory. Refused while it is in use."""
        with plain_errors():
            was_loaded = self._service.unload(self._id_of(model), visitor_of(request))
            return {"status": "unloaded", "model": self._id_of(model), "was_loaded": was_loaded}

    async def chat(
        self,
        request: gr.Request,
        model: str | None = None,
        messages: list[dict[str, str]] | None = None,
        max_tokens: int = Sampling.max_tokens,
        temperature: float = Sampling.temperature,
        seed: int | None = None,
        top_k: int = Sampling.top_k,
        top_p: float = Sampling.top_p,
        repetition_penalty: float = Sampling.repetition_penalty,
        stop: list[str] | None = None,
    ) -> AsyncIterator[Json]:
        """One checkpoint answers a conversation: a list of {"role", "content"}. Streams the reply so far."""
        settings = sampling_settings(max_tokens, temperature, seed, top_k, top_p, repetition_penalty, stop)
        with plain_errors():
            ask = make_ask(self._id_of(model), messages or [], settings, seed=new_seed())
            async with aclosing(self._answering([ask], request)) as updates:
                async for update in updates:
                    (result,) = update["results"]
                    if result["error"]:
                        raise UserError(result["error"])
                    yield result

    async def compare(
        self,
        request: gr.Request,
        models: list[str],
        prompt: str,
        max_tokens: int = Sampling.max_tokens,
        temperature: float = Sampling.temperature,
        seed: int | None = None,
        top_k: int = Sampling.top_k,
        top_p: float = Sampling.top_p,
        repetition_penalty: float = Sampling.repetition_penalty,
        stop: list[str] | None = None,
        system: str | None = None,
        exaggerate: float = 0,
        since: str | None = None,
    ) -> AsyncIterator[Json]:
        """One prompt through several checkpoints, with shared randomness. Streams the results so far.

        `exaggerate` adds that many times what each has learnt since the first, or since `since`.
        """
        settings = sampling_settings(max_tokens, temperature, seed, top_k, top_p, repetition_penalty, stop)
        with plain_errors():
            if not isinstance(models, list) or len(models) > MAX_MODELS:
                raise UserError(f"models must be a list of 1 to {MAX_MODELS} checkpoint ids.")
            drawn = new_seed()
            ids = [self._id_of(model) for model in models]
            settings |= {"exaggerate": exaggerate, "since": since and self._id_of(since)}
            asks = exaggerating(
                [make_ask(model, prompt, settings, seed=drawn, system=system) for model in ids]
            )
            async with aclosing(self._answering(asks, request)) as updates:
                async for update in updates:
                    yield update

    def curves(self, run: str | None = None) -> Json:
        """Every point of a run's training logs. Takes a run's id, or one of its checkpoints'."""
        with plain_errors():
            return status.curves(self._service, _name(run))

    def telemetry(self) -> Json:
        """Memory by model over time, speed, queue and evictions."""
        return status.telemetry(self._service)


def register(service: Service) -> None:
    """Add the endpoints to the Blocks that is being built. The pool does the queueing, not Gradio."""
    own = _Endpoints(service)
    endpoints = {name: getattr(own, name) for name in _OWN}
    for part in features.parts("endpoint"):
        endpoints |= part.endpoints(service)
    for name, function in endpoints.items():
        gr.api(function, api_name=name, concurrency_limit=None)
