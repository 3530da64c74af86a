"""A request that a visitor watches: its events arrive as they come, and a recording of them may be stored."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from pydantic import BaseModel, ConfigDict

from engines.errors import UserError
from engines.events import Done, Event, Generate, Ready, Score, Scored, Started, Token
from engines.identity import digest
from stepscope.catalog.registry.schema import Entry
from stepscope.service.batch.requests import BatchRequest, Step, Steps, Target
from stepscope.service.privacy import for_visitor
from stepscope.service.results import Answer


class _Stored(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    ready: Ready
    started: Started | None = None
    tokens: list[Token] = []
    done: Done | None = None
    scored: Scored | None = None


@dataclass
class Recording:
    events: list[Event] = field(default_factory=list)
    answer: Answer | None = None  # if it was made just now, and did not fail
    is_stored: bool = False  # so nobody has heard its events yet


@dataclass(frozen=True)
class LiveRequest(BatchRequest[Recording]):
    request: Generate | Score
    is_kept: bool
    hear: Callable[[Event], None] = field(compare=False)

    def steps(self, target: Target) -> Steps[Recording]:
        recording = Recording()

        def record(event: Event) -> None:
            recording.events.append(event)
            self.hear(event)

        try:
            recording.answer = yield Step(self.request, on_event=record)
        except UserError:  # its channel has heard why, and the checkpoint's other channels go on
            recording.answer = None
        return recording

    def key(self, entry: Entry, keys: Mapping[str, str]) -> str | None:
        if not self.is_kept or entry.init:  # random weights are drawn at each load
            return None
        return digest(self.request)

    def dump(self, answer: Recording) -> str | None:
        if not (answer.answer and answer.answer.ready):
            return None
        stored = _Stored(
            ready=answer.answer.ready,  # which by now has the check's verdict
            started=answer.answer.started,
            tokens=[event for event in answer.events if isinstance(event, Token)],
            done=next((event for event in answer.events if isinstance(event, Done)), None),
            scored=answer.answer.scored,
        )
        return stored.model_dump_json()

    def load(self, stored: str, entry: Entry) -> Recording | None:
        try:
            kept = _Stored.model_validate_json(stored)
        except ValueError:
            return None
        done = kept.done and replace(kept.done, tokens_per_second=None)  # that speed was another day's
        events = (for_visitor(kept.ready, entry), kept.started, *kept.tokens, done, kept.scored)
        return Recording([event for event in events if event], is_stored=True)
