"""A request's events on their way to an interface, plain or async, and the answer that they add up to."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from engines.events import Done, Event, Failed, Progress, Ready, Scored, Started, Token, ToolCall
from engines.thought import Parted, parted
from engines.tools.spelling import calls_text, plain_call

Batch = list[tuple[int, Event]]  # each event after its channel


class Stream:
    """The events of some channels. Leaving a loop early cancels the work, which frees its models."""

    def __init__(self, channels: int) -> None:
        self.cancelled = [threading.Event() for _ in range(channels)]
        self._lock = threading.Lock()
        self._open = channels
        self._pending: Batch = []
        self._speaking: set[int] = set()
        self._urgent = threading.Event()
        self._wake: Callable[[], None] = lambda: None  # an event loop, which cannot wait on that

    def put(self, channel: int, event: Event) -> None:
        with self._lock:
            self._pending.append((channel, event))
            if not isinstance(event, Token):
                self._hurry()
            elif channel not in self._speaking:  # a first token is never kept waiting
                self._speaking.add(channel)
                self._hurry()

    def cancel(self) -> None:
        for cancelled in self.cancelled:
            cancelled.set()

    def close_channel(self) -> None:
        with self._lock:
            self._open -= 1
            self._hurry()

    def batches(self, interval: float = 0.05) -> Iterator[Batch]:
        """Yield the events in lists. Tokens gather for `interval`, and a quiet interval gives an empty list."""
        try:
            more = True
            while more:
                self._urgent.wait(interval)
                batch, more = self._take()
                yield batch
        finally:
            self.cancel()

    async def async_batches(self, interval: float = 0.05) -> AsyncGenerator[Batch]:
        loop, woken = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # the server has shut down
                loop.call_soon_threadsafe(woken.set)

        self._wake = wake
        try:
            more = True
            while more:
                if not self._urgent.is_set():
                    timer = loop.call_later(interval, woken.set)
                    await woken.wait()
                    timer.cancel()
                woken.clear()
                batch, more = self._take()
                yield batch
        finally:
            self.cancel()

    def _hurry(self) -> None:
        if not self._urgent.is_set():
            self._urgent.set()
            self._wake()

    def _take(self) -> tuple[Batch, bool]:
        with self._lock:
            self._urgent.clear()
            batch, self._pending = self._pending, []
            return batch, self._open > 0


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
        events = (self.ready, self.started, self.done, *self._scores)
        return list(dict.fromkeys(note for event in events if event for note in event.notes))

    @property
    def needed_context(self) -> int:
        """The context in which nothing of the request would have been dropped, or 0 if nothing was."""
        events = (self.started, self.done, *self._scores)
        return max((event.needed_context for event in events if event), default=0)

    @property
    def _scores(self) -> tuple[Scored, ...]:
        if self.scored:
            return (self.scored,)
        return self.done.scores if self.done else ()

    @property
    def parts(self) -> Parted:
        """The thought and the answer. A completer's text, or a reply to raw text, is all answer."""
        if not (self.started and self.started.is_chat):
            return Parted("", self.text)
        return parted(self.text, self.started.prompt, ended=bool(self.done or self.error))

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        """The tool calls that were read from it, once it has ended."""
        return self.done.called.calls if self.done and self.done.called else ()

    @property
    def said(self) -> str:
        """The answer without those calls."""
        return self.done.called.text if self.done and self.done.called else self.parts.answer

    @property
    def said_and_called(self) -> str:
        """The answer with its calls as plain JSON, whatever form the model wrote them in."""
        return f"{self.said}\n{calls_text(self.calls)}".lstrip() if self.calls else self.parts.answer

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
            "thought": self.parts.thought,
            "answer": self.said,
            "tool_calls": [plain_call(call) for call in self.calls],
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


def collect(stream: Stream, answers: list[Answer], stop: Callable[[], bool]) -> list[Answer]:
    """Fill in `answers`. A completer's ends with its document, since what follows is another one."""
    ended: set[int] = set()
    for batch in stream.batches(interval=0.1):
        for channel, event in batch:
            if channel not in ended:
                answers[channel].absorb(event)
            if isinstance(event, Token) and event.end_of_text:
                ended.add(channel)
                stream.cancelled[channel].set()
        if stop():
            stream.cancel()
    return answers


def caveats(answers: Sequence[Answer]) -> list[str]:
    """Say why a difference between answers to the same words may not come from the weights."""
    given = {one.started.prompt for one in answers if one.started and one.started.prompt_tokens is not None}
    counts = {one.started.prompt_tokens for one in answers if one.started} - {None}
    precisions = list(
        dict.fromkeys(one.ready.precision for one in answers if one.ready and one.ready.vocab_size)
    )
    found = []
    if len(given) > 1:
        kinds = {one.started.is_chat for one in answers if one.started}
        if len(kinds) > 1:
            why = "only a chat model gets a template"
        elif all(kinds):
            why = "their chat templates or system prompts differ"
        else:
            why = "they open or cut a text differently"
        found.append(f"These were given different prompts, because {why}.")
    elif len(counts) > 1:
        found.append("These read the prompt as different tokens, because their tokenizers differ.")
    if len(precisions) > 1:
        found.append(f"These ran in different precisions: {' and '.join(precisions)}.")
    return [f"{words} So a difference between them may not come from training." for words in found]


def compared(answers: Sequence[Answer]) -> dict[str, Any]:
    """Give a comparison's answers and caveats as JSON."""
    notes = caveats(answers)
    return {"results": [one.to_json() | {"notes": [*one.notes, *notes]} for one in answers], "notes": notes}
