"""One prompt through a run, a checkpoint at a time. Drawing it is the interfaces' job."""

import math
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from engines.errors import UserError
from engines.events import Done, Event, Failed, Generate, Progress, Ready, Request, Score, Scored
from engines.identity import Identity
from stepscope.catalog import assets_folder
from stepscope.catalog.registry.schema import Entry
from stepscope.catalog.spread import spread_of
from stepscope.components.turn import ALTERNATIVES, Turn
from stepscope.features.timeline.reply_cache import ReplyCache, replies_key
from stepscope.service import status
from stepscope.service.privacy import for_visitor
from stepscope.service.requests import Ask, checked_text, make_ask, new_seed
from stepscope.service.results import Stream
from stepscope.service.service import Service
from stepscope.service.settings import home
from stepscope.service.storing import identify, key_as_run, key_if_unchecked
from stepscope.service.sweep import Sweep, checked_entries

MAX_SAMPLES = 5
MAX_TOKENS = 1024
TOKENS = 64  # unless asked otherwise
EXAMPLE_SEED = 1


@dataclass(frozen=True)
class Cached:
    """The reply that follows was made earlier, by the same weights from the same request."""


@dataclass(frozen=True)
class Measured:
    """A checkpoint's score on the fixed text. It comes on the channel of its first sample."""

    loss: float | None = None  # nats per token
    bits_per_byte: float | None = None
    error: str | None = None


@dataclass(frozen=True)
class Timeline:
    """Its stream has a channel for each sample of each checkpoint, checkpoint by checkpoint."""

    ask: Ask
    entries: list[Entry]
    requests: list[list[Generate]]
    seeded: bool  # nobody will ask again with a seed that was drawn, so those replies are not kept
    measure: bool

    @property
    def seeds(self) -> list[int]:
        return [request.sampling.seed for requests in self.requests for request in requests]

    def only(self, index: int) -> "Timeline":
        return replace(self, entries=[self.entries[index]], requests=[self.requests[index]])


class Sample(Turn):
    """A channel's events, folded."""

    cached = False
    measured: Measured | None = None

    def absorb(self, event: Event | Cached | Measured) -> None:
        if isinstance(event, Cached):
            self.cached = True
        elif isinstance(event, Measured):
            self.measured = event
        else:
            super().absorb(event)


def samples_for(service: Service, timeline: Timeline) -> list[Sample]:
    pairs, ask = zip(timeline.entries, timeline.requests, strict=True), timeline.ask
    asks = [replace(ask, model=entry.id, sampling=r.sampling) for entry, requests in pairs for r in requests]
    return [Sample(service, one, str(ask.prompt)) for one in asks]


def has_log(service: Service, entries: Sequence[Entry]) -> bool:
    runs = {entry.run for entry in entries}
    return any(stage.log for run in service.registry.runs if run.id in runs for stage in run.stages)


def fixed_text() -> str:
    return (assets_folder() / "measure.txt").read_text(encoding="utf-8")


def plan(
    service: Service,
    models: Any,
    prompt: Any,
    settings: dict[str, Any],
    *,
    system: Any = "",
    samples: Any = 1,
    measure: bool = False,
    by_owner: bool = False,
) -> Timeline:
    """Check what was asked. Sample n has the seed plus n, at every checkpoint."""
    entries = checked_entries(service, models)
    if type(samples) is not int or not 1 <= samples <= MAX_SAMPLES:
        raise UserError(f"samples must be a whole number from 1 to {MAX_SAMPLES}.")
    ask = make_ask("", checked_text(prompt, "prompt"), settings, seed=new_seed(), system=system)
    if ask.sampling.max_tokens > MAX_TOKENS:
        raise UserError(f"A timeline's replies can have up to {MAX_TOKENS:,} tokens. Lower max_tokens.")
    ask = replace(ask, alternatives=ALTERNATIVES, routes=False, by_owner=by_owner)
    samplings = [replace(ask.sampling, seed=ask.sampling.seed + number) for number in range(samples)]
    requests = [
        [service.request_for(replace(ask, model=entry.id, sampling=sampling)) for sampling in samplings]
        for entry in entries
    ]
    return Timeline(ask, entries, requests, settings.get("seed") is not None, measure)


def start(service: Service, timeline: Timeline, visitor: str = "") -> Stream:
    def work(sweep: Sweep) -> None:
        for index in range(len(timeline.entries)):
            sweep.check()
            _visit(sweep, timeline, index)

    return Sweep(service, len(timeline.seeds), visitor).start(work)


def _visit(sweep: Sweep, timeline: Timeline, index: int) -> None:
    entry, samples = timeline.entries[index], len(timeline.requests[index])
    first_channel, cache = index * samples, ReplyCache(home() / "replies")
    marks = _marks(sweep.service, entry)
    channels: dict[Request, int] = {
        request: first_channel + n for n, request in enumerate(timeline.requests[index])
    }
    if timeline.measure and entry.remote:
        sweep.put(first_channel, Measured(error="It runs on another server, which sends only text."))
    elif timeline.measure:
        channels[Score(fixed_text())] = first_channel

    def repeats(request: Request) -> bool:
        return timeline.seeded or isinstance(request, Score)

    def tell(request: Request, event: Event) -> None:
        if isinstance(request, Generate) or isinstance(event, Progress):
            sweep.put(channels[request], event)
        elif isinstance(event, Scored | Failed):
            sweep.put(first_channel, _measured(event))

    wanted = []
    for request in channels:
        kept = next(filter(None, (cache.get(mark, request) for mark in marks if repeats(request))), None)
        if kept is None:
            wanted.append(request)
        elif isinstance(request, Generate):
            sweep.put(channels[request], Cached())
        for event in kept or ():
            tell(request, _replayed(event, entry))
    if not wanted:
        return

    heard: list[list[Event]] = [[] for _ in wanted]

    def hear(number: int, event: Event) -> None:
        tell(wanted[number], event)
        if not isinstance(event, Progress):
            heard[number].append(event)
        # Once this one's own download is over, the line is free for the next.
        if (marks or not isinstance(event, Progress)) and index + 1 < len(timeline.entries):
            sweep.download(timeline.entries[index + 1], first_channel + samples)

    sweep.run(entry, wanted, hear)
    for request, events in zip(wanted, heard, strict=True):
        if repeats(request):
            _keep(sweep.service, entry, cache, request, events)


def _identity(service: Service, entry: Entry) -> Identity | None:
    """None also for weights that are drawn at each load."""
    with suppress(UserError, OSError):  # loading it will say what is wrong
        return None if entry.init else identify(service, entry)
    return None


def _marks(service: Service, entry: Entry) -> list[str]:
    """The keys under which its replies may be in the cache."""
    with suppress(UserError, OSError):
        if identity := _identity(service, entry):
            key = replies_key(service, identity)
            return [key, key_if_unchecked(key, service, identity)]
    return []


def _keep(service: Service, entry: Entry, cache: ReplyCache, request: Request, events: list[Event]) -> None:
    """Once the model has passed its check, and only if it was loaded from the files that are there now."""
    ready, identity = next((e for e in events if isinstance(e, Ready)), None), _identity(service, entry)

    def put(key: str, verdict: Future[Ready | None]) -> None:
        if settled := verdict.result():
            cache.put(key_as_run(key, settled), request, [settled if e is ready else e for e in events])

    if ready and identity and ready.stamp == identity.stamp:
        service.checks.final_ready(ready).add_done_callback(partial(put, replies_key(service, identity)))


def _replayed(event: Event, entry: Entry) -> Event:
    """Without its speed, which was another day's, or the paths that a note for the owner may hold."""
    return replace(event, tokens_per_second=None) if isinstance(event, Done) else for_visitor(event, entry)


def _measured(event: Scored | Failed) -> Measured:
    if isinstance(event, Failed):
        return Measured(error=event.message)
    nats, size = -math.fsum(event.logprobs), sum(map(len, event.pieces[event.start :]))
    return Measured(nats / len(event.logprobs), nats / math.log(2) / size)


def of_sources(service: Service, sources: Sequence[str], count: int) -> list[Entry]:
    """Checkpoints that were named one by one are all kept; a whole run gets a spread."""
    if not sources:
        return spread_of(status.find_run(service, None).checkpoints, count)
    found = [
        spread_of(service.catalog.add_all(source, with_base=len(sources) == 1), count) for source in sources
    ]
    entries = {entry.id: entry for entries in found for entry in entries}
    return service.catalog.in_training_order(list(entries.values()))
