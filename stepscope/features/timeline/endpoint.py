"""The timeline for gradio_client. The docstring is shown on the API page."""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import asdict
from typing import Any

import gradio as gr
from starlette.concurrency import run_in_threadpool

from engines.errors import UserError
from engines.events import Sampling
from stepscope.catalog.registry.schema import Entry
from stepscope.catalog.spread import spread_of
from stepscope.components import timeline
from stepscope.interface.web import plain_errors, sampling_settings, visitor_of
from stepscope.service import Service, status

Json = dict[str, Any]
UPDATE_SECONDS = 0.1


def _result(entry: Entry, samples: list[timeline.Sample]) -> Json:
    """The first sample's keys, as in /compare, with the checkpoint's place in training and every sample."""
    replies = [sample.to_json() | {"cached": sample.cached} for sample in samples]
    place = entry.model_dump(include={"label", "stage", "step", "tokens_seen", "loss", "val_loss"})
    measured = samples[0].measured
    return replies[0] | place | {"samples": replies, "measured": measured and asdict(measured)}


def endpoints(service: Service) -> dict[str, Callable[..., Any]]:
    async def run_timeline(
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
        settings = sampling_settings(max_tokens, temperature, seed, top_k, top_p, repetition_penalty, stop)

        def plan() -> timeline.TimelinePlan:
            if not isinstance(run, str | None):  # Gradio hands on whatever the client sent
                raise UserError("run must be a run's id, as text. To name checkpoints, use models.")
            spread = () if models else spread_of(status.find_run(service, run).checkpoints)
            chosen = models or [entry.id for entry in spread]
            more: Json = {"system": system, "samples": samples, "measure": bool(measure)}
            return timeline.plan(service, chosen, prompt, settings, **more)

        with plain_errors():
            planned = await run_in_threadpool(plan)
            channels = timeline.samples_for(service, planned)
            stream = timeline.start(service, planned, visitor_of(request))
            async with aclosing(stream.async_batches(UPDATE_SECONDS)) as batches:
                async for batch in batches:
                    for channel, event in batch:
                        channels[channel].absorb(event)
                    cards = enumerate(planned.entries)
                    yield {
                        "results": [_result(e, channels[n * samples : (n + 1) * samples]) for n, e in cards]
                    }

    return {"timeline": run_timeline}
