"""One prompt through a run, a checkpoint at a time. The Timeline tab, its endpoint and the report draw it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from engines.errors import UserError
from engines.events import Event, Failed, Generate, Ready, Score, Scored
from stepscope.catalog import assets_folder
from stepscope.catalog.registry.schema import Entry
from stepscope.catalog.spread import spread_of
from stepscope.components.turn import ALTERNATIVES, Turn
from stepscope.service import status
from stepscope.service.abilities import abilities_of
from stepscope.service.batch import Outcome
from stepscope.service.batch.recording import LiveRequest, Recording
from stepscope.service.requests import Ask, checked_text, make_ask, new_seed
from stepscope.service.results import Stream
from stepscope.service.service import Service
from stepscope.service.sweep import Sweep, checked_entries

MAX_SAMPLES = 5
MAX_TOKENS = 1024
TOKENS = 64  # unless asked otherwise
EXAMPLE_SEED = 1


@dataclass(frozen=True)
class Cached:
    """The reply that follows was made earlier, by the same weights from the same request."""


@dataclass(frozen=True)
class MeasuredLoss:
    """A checkpoint's score on the fixed text. It comes on the channel of its first sample."""

    loss: float | None = None  # nats per token
    bits_per_byte: float | None = None
    error: str | None = None


@dataclass(frozen=True)
class TimelinePlan:
    """What to run. Its stream has a channel for each sample of each checkpoint, checkpoint by checkpoint."""

    ask: Ask
    entries: list[Entry]
    requests: list[list[Generate]]
    seeded: bool  # nobody will ask again with a seed that was drawn, so those replies are not kept
    measure: bool

    @property
    def seeds(self) -> list[int]:
        return [request.sampling.seed for requests in self.requests for request in requests]

    def only(self, index: int) -> "TimelinePlan":
        return replace(self, entries=[self.entries[index]], requests=[self.requests[index]])


class Sample(Turn):
    """A channel's events, folded."""

    cached = False
    measured: MeasuredLoss | None = None

    def absorb(self, event: Event | Cached | MeasuredLoss) -> None:
        if isinstance(event, Cached):
            self.cached = True
        elif isinstance(event, MeasuredLoss):
            self.measured = event
        else:
            super().absorb(event)


def samples_for(service: Service, timeline: TimelinePlan) -> list[Sample]:
    """Make an empty sample for each channel of the timeline's stream."""
    samples = []
    for entry, requests in zip(timeline.entries, timeline.requests, strict=True):
        for request in requests:
            ask = replace(timeline.ask, model=entry.id, sampling=request.sampling)
            samples.append(Sample(service, ask, str(ask.prompt)))
    return samples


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
) -> TimelinePlan:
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
    return TimelinePlan(ask, entries, requests, settings.get("seed") is not None, measure)


def start(service: Service, timeline: TimelinePlan, visitor: str = "") -> Stream:
    return Sweep(service, len(timeline.seeds), visitor).start(lambda sweep: _Broadcast(sweep, timeline).run())


class _Broadcast:
    """Runs a timeline as one batch, and tells each of the sweep's channels what is its own."""

    def __init__(self, sweep: Sweep, timeline: TimelinePlan) -> None:
        self._sweep = sweep
        self._timeline = timeline
        self._samples = len(timeline.requests[0])
        self._asked = [self._requests(index) for index in range(len(timeline.entries))]
        self._told: set[tuple[int, LiveRequest]] = set()  # after the index of its checkpoint

    def run(self) -> None:
        work = zip(self._timeline.entries, self._asked, strict=True)
        self._sweep.batch().run(work, self._on_change, self._on_progress)

    def _channels(self, index: int) -> range:
        return range(index * self._samples, (index + 1) * self._samples)

    def _requests(self, index: int) -> list[LiveRequest]:
        timeline, channels = self._timeline, self._channels(index)
        requests = [
            LiveRequest(request, timeline.seeded, partial(self._hear_reply, index, channel))
            for channel, request in zip(channels, timeline.requests[index], strict=True)
        ]
        if timeline.measure and abilities_of(timeline.entries[index]).scores:
            requests.append(LiveRequest(Score(fixed_text()), True, partial(self._hear_score, channels[0])))
        elif timeline.measure:
            self._sweep.put(
                channels[0], MeasuredLoss(error="It runs on another server, which sends only text.")
            )
        return requests

    def _hear_reply(self, index: int, channel: int, event: Event) -> None:
        self._sweep.put(channel, event)
        if isinstance(event, Ready):  # its own download is over, so the line is free for the next
            self._download_next(index)

    def _hear_score(self, channel: int, event: Event) -> None:
        if isinstance(event, Scored | Failed):
            self._sweep.put(channel, _measured(event))

    def _download_next(self, index: int) -> None:
        if index + 1 < len(self._timeline.entries):
            self._sweep.download(self._timeline.entries[index + 1], self._channels(index + 1)[0])

    def _on_progress(self, outcome: Outcome) -> None:
        if outcome.progress:
            for channel in self._channels(outcome.index):
                self._sweep.put(channel, outcome.progress)
            if outcome.key:  # its files are all here
                self._download_next(outcome.index)

    def _on_change(self, outcome: Outcome) -> None:
        self._sweep.wait_for_download(outcome.entry)
        for channel, request in enumerate(self._asked[outcome.index], self._channels(outcome.index)[0]):
            if (outcome.index, request) in self._told:
                continue
            if request in outcome.answers:
                self._told.add((outcome.index, request))
                self._replay(channel, request, outcome[request])
            elif outcome.failure:
                request.hear(Failed(outcome.failure.message))

    def _replay(self, channel: int, request: LiveRequest, recording: Recording) -> None:
        if not recording.is_stored:
            return
        if isinstance(request.request, Generate):
            self._sweep.put(channel, Cached())
        for event in recording.events:
            request.hear(event)


def _measured(event: Scored | Failed) -> MeasuredLoss:
    if isinstance(event, Failed):
        return MeasuredLoss(error=event.message)
    nats = -math.fsum(event.logprobs)
    size = sum(len(piece) for piece in event.pieces[event.start :])
    return MeasuredLoss(nats / len(event.logprobs), nats / math.log(2) / size)


def of_sources(service: Service, sources: Sequence[str], count: int) -> list[Entry]:
    """Choose the checkpoints to show: all that were named one by one, and a spread of a whole run."""
    if not sources:
        return spread_of(status.find_run(service, None).checkpoints, count)
    found = [
        spread_of(service.catalog.add_all(source, with_base=len(sources) == 1), count) for source in sources
    ]
    entries = {entry.id: entry for entries in found for entry in entries}
    return service.catalog.in_training_order(list(entries.values()))
