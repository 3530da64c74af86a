"""A lane's events, folded into the result that programs get."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from engines.events import Candidate, Done, Event, Failed, Progress, Ready, Scored, Started, Token
from stepscope.service.stream import Stream


def event_json(event: Event) -> dict[str, Any]:
    """An event for the page. A token's bytes become text, with any part of a character written as \\xNN."""

    def plain(value: Any) -> Any:
        if isinstance(value, bytes):
            return value.decode(errors="backslashreplace")
        if isinstance(value, Candidate):
            return {name: plain(part) for name, part in vars(value).items()}
        if isinstance(value, tuple) and value and not isinstance(value[0], int | float | str):
            return [plain(part) for part in value]
        return value

    return {"type": type(event).__name__.lower()} | {
        name: plain(value) for name, value in vars(event).items() if name != "stamp"
    }


@dataclass
class Answer:
    model: str
    seed: int | None = None
    progress: Progress | None = None  # while the model is on its way
    ready: Ready | None = None
    started: Started | None = None
    text: str = ""
    token_ids: list[int] = field(default_factory=list)
    done: Done | None = None
    scored: Scored | None = None
    error: str | None = None

    def absorb(self, event: Event) -> None:
        self.progress = event if isinstance(event, Progress) else None
        match event:
            case Ready():
                self.ready = event
            case Started():
                self.started = event
            case Token():
                self.text += event.text
                if event.id >= 0:  # a remote server sends only text
                    self.token_ids.append(event.id)
            case Done():
                self.text += event.text
                self.done = event
            case Scored():
                self.scored = event
            case Failed():
                self.error = event.message

    @property
    def notes(self) -> list[str]:
        return [note for event in (self.ready, self.started, self.done) if event for note in event.notes]

    def engine_json(self) -> dict[str, Any]:
        return {
            "runtime": self.ready and self.ready.runtime,
            "precision": self.ready and self.ready.precision,
            "check": self.ready and self.ready.check,
            "kl": self.ready and self.ready.kl,
            "notes": self.notes,
        }

    def to_json(self) -> dict[str, Any]:
        usage = self.done and self.done.usage
        return {
            "model": self.model,
            "text": self.text,
            "token_ids": list(self.token_ids),
            "finish_reason": "error" if self.error else self.done and self.done.finish_reason,
            "tokens_per_second": self.done and self.done.tokens_per_second,
            **self.engine_json(),
            "seed": self.seed,
            "prompt": self.started and self.started.prompt,
            "prompt_tokens": usage[0] if usage else self.started and self.started.prompt_tokens,
            "progress": self.progress and asdict(self.progress),
            "error": self.error,
        }


def collect(
    stream: Stream,
    answers: list[Answer],
    stop: Callable[[], bool],
    on_progress: Callable[[Progress], None] = lambda _: None,
) -> list[Answer]:
    """Fill in `answers`. A completer's ends with its document, since what follows is another one."""
    ended: set[int] = set()
    for batch in stream.batches(interval=0.1):
        for lane, event in batch:
            if isinstance(event, Progress):
                on_progress(event)
            if lane not in ended:
                answers[lane].absorb(event)
            if isinstance(event, Token) and event.end_of_text:
                ended.add(lane)
                stream.cancelled[lane].set()
        if stop():
            stream.cancel()
    return answers
