"""Run one OpenAI call through the service, and write its choices as OpenAI's JSON, whole or as a stream."""

import codecs
import json
import secrets
import string
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

from engines.events import (
    Called,
    Candidate,
    Done,
    Event,
    Failed,
    Generate,
    Ready,
    Score,
    Scored,
    Started,
    Token,
    ToolCall,
)
from engines.thought import Parted, parted
from engines.tools.forms import before_calls
from engines.tools.spelling import call_json
from stepscope.api import wire
from stepscope.api.openai.requests import Call
from stepscope.api.wire import UPDATE_SECONDS, error_of
from stepscope.service import Service
from stepscope.service.abilities import abilities_of

AT_ONCE = 4  # choices; a model decodes this many together
Json = dict[str, Any]
FIRST_SIGN_SECONDS = 45  # until then a failure gets its own status; proxies drop a silent request at 60
SIGN_SECONDS = 10
NOT_CALLED = (
    "The model was begun on the call that tool_choice asks for, but did not write one that can be read."
)


@dataclass(frozen=True)
class ScoredToken:
    """A token with its probability. Nothing predicts the first one of a prompt."""

    piece: bytes
    logprob: float | None = None
    alternatives: tuple[Candidate, ...] = ()


@dataclass(frozen=True)
class Piece:
    """What one event adds to one choice."""

    choice: int
    text: str = ""
    tokens: tuple[ScoredToken, ...] = ()  # only if probabilities were asked for
    opens: bool = False
    finish_reason: str | None = None
    thought: str = ""
    calls: tuple[ToolCall, ...] = ()


class _ThoughtSplitter:
    """Shares a chat reply's pieces out between its thought and its answer."""

    def __init__(self, started: Started) -> None:
        self._prompt, self._text = started.prompt, ""
        self._told = Parted("", "")

    def __call__(self, piece: Piece, *, ended: bool = False) -> Piece:
        if self._told.answer:  # no thought comes after that
            return piece
        self._text += piece.text
        before, self._told = self._told, parted(self._text, self._prompt, ended=ended)
        return replace(piece, text=self._told.answer, thought=self._told.thought[len(before.thought) :])


class _CallHolder:
    """Holds back whatever of an answer may be a tool call. Only the whole reply tells whether it is one."""

    def __init__(self, marks: tuple[str, ...]) -> None:
        self._marks = marks
        self._answer = self._told = ""

    def __call__(self, piece: Piece) -> Piece:
        self._answer += piece.text
        before, self._told = self._told, before_calls(self._answer, self._marks)
        return replace(piece, text=self._told[len(before) :])

    def finish(self, piece: Piece, called: Called | None) -> Piece:
        """Give the last piece, with all the text that is still owed."""
        if not (called and called.calls):
            return replace(piece, text=(self._answer + piece.text)[len(self._told) :])
        calls = tuple(replace(call, id=call.id or _new_call_id()) for call in called.calls)
        return replace(piece, text=called.text.removeprefix(self._told.lstrip()), calls=calls)


def _new_call_id() -> str:
    """Make an id of nine letters and digits, which is all that Mistral's templates take back."""
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))


class CallRunner:
    """Runs one call's choices, a few at a time, and counts what its reply reports."""

    def __init__(self, service: Service, call: Call, visitor: str) -> None:
        self._service = service
        self._call = call
        self._visitor = visitor
        self._asked_at = self._started_at = time.monotonic()
        self._prompt_tokens = [0] * len(call.requests)
        self._reply_tokens = [0] * len(call.requests)
        self._scores: dict[int, Scored | Failed] = {}
        self._ended: set[int] = set()  # at an end-of-text that was reported as a token
        self._splitters: dict[int, _ThoughtSplitter] = {}
        self._holders: dict[int, _CallHolder] = {}
        self.ready: Ready | None = None
        self._speed: float | None = None
        self._notes = dict.fromkeys(call.notes)
        self._probes: Mapping[str, Any] = {}

    async def pieces(self) -> AsyncGenerator[list[Piece]]:
        """Give the new pieces, perhaps none, at short intervals. A failure comes after the pieces before it."""
        call = self._call
        # Here, one batch slot is left for other visitors.
        at_once = AT_ONCE - 1 if abilities_of(call.entry).runs_here else AT_ONCE
        for first in range(0, len(call.requests), at_once):
            requests = call.requests[first : first + at_once]
            if call.echo and requests[0].alternatives is not None:
                async with aclosing(self._score(first, requests)) as waits:
                    async for _ in waits:
                        yield []
                # Evaluation harnesses ask for one token and drop the last probability, so there must be one even
                # where it is end-of-text, which a strict request keeps to itself. Scoring has checked the length.
                if requests[0].sampling.max_tokens == 1:
                    requests = [replace(request, strict=False) for request in requests]
            stream = self._service.launch([(call.entry, request) for request in requests], self._visitor)
            async with aclosing(stream.async_batches(UPDATE_SECONDS)) as batches:
                async for batch in batches:
                    pieces: list[Piece] = []
                    for channel, event in batch:
                        error = error_of(event)
                        if error:
                            if any(not piece.opens for piece in pieces):
                                yield pieces
                            raise error
                        pieces += self._absorb(first + channel, event)
                    yield pieces

    def totals(self) -> Json:
        prompt, reply = sum(self._prompt_tokens[:: self._call.n]), sum(self._reply_tokens)
        usage = {"prompt_tokens": prompt, "completion_tokens": reply, "total_tokens": prompt + reply}
        return {"usage": usage, "telemetry": self.telemetry()}

    def telemetry(self) -> dict[str, Any]:
        now = time.monotonic()
        # One token has no speed of its own.
        overall = sum(self._reply_tokens) / max(now - self._started_at, 1e-9)
        return wire.finite(self._probes) | {
            "latency_seconds": now - self._asked_at,
            "tokens_per_second": self._speed or overall,
            "runtime": self.ready and self.ready.runtime,
            "precision": self.ready and self.ready.precision,
            "check": self.ready and self.ready.check,
            "notes": list(self._notes),
            "seed": self._call.requests[0].sampling.seed,
        }

    async def _score(self, first: int, requests: list[Generate]) -> AsyncGenerator[None]:
        """Score the prompts. That comes first, so that the reply finds its prompt already in the KV cache."""
        scores = [
            Score(str(r.prompt), ids=r.prompt_ids, alternatives=r.alternatives or 0, strict=True)
            for r in requests
        ]
        stream = self._service.launch([(self._call.entry, score) for score in scores], self._visitor)
        async with aclosing(stream.async_batches(UPDATE_SECONDS)) as batches:
            async for batch in batches:
                for channel, event in batch:
                    error = error_of(event)
                    if isinstance(event, Scored) or (isinstance(event, Failed) and event.cause == "prompt"):
                        self._scores[first + channel] = event
                    elif error:
                        raise error
                yield

    def _absorb(self, choice: int, event: Event) -> Iterator[Piece]:
        """Take note of one event of a choice, and give the pieces that it adds to the reply."""
        if isinstance(event, Started | Done) or (isinstance(event, Ready) and event.check_id):
            self._notes |= dict.fromkeys(event.notes)
        match event:
            case Ready() if not self.ready:
                self.ready = event
                # A remote server may have done all of its work by the time that it first answers.
                runs_here = abilities_of(self._call.entry).runs_here
                self._started_at = time.monotonic() if runs_here else self._asked_at
            case Started():
                if event.is_chat:
                    self._splitters[choice] = _ThoughtSplitter(event)
                if event.call_marks:
                    self._holders[choice] = _CallHolder(event.call_marks)
                self._prompt_tokens[choice] = event.prompt_tokens or 0
                yield self._echo(choice, event) if self._call.echo else Piece(choice, opens=True)
            case Token() if not self._call.prompt_only:
                yield from self._token(choice, event)
            case Done():
                yield from self._done(choice, event)

    def _split(self, piece: Piece, *, ended: bool = False) -> Piece:
        splitter = self._splitters.get(piece.choice)
        return splitter(piece, ended=ended) if splitter else piece

    def _token(self, choice: int, token: Token) -> Iterator[Piece]:
        self._reply_tokens[choice] += 1
        self._probes = token.probes or self._probes
        if token.end_of_text:
            self._ended.add(choice)
        piece = Piece(choice, token.text)
        if token.chosen:
            piece = replace(
                piece, tokens=(ScoredToken(token.chosen.piece, token.chosen.logprob, token.alternatives),)
            )
        piece = self._split(piece)
        if choice in self._holders:
            piece = self._holders[choice](piece)
        if piece.tokens or piece.text or piece.thought:
            yield piece

    def _done(self, choice: int, done: Done) -> Iterator[Piece]:
        self._speed = done.tokens_per_second or self._speed
        if done.usage:
            self._prompt_tokens[choice], self._reply_tokens[choice] = done.usage
        if self._call.prompt_only:
            self._reply_tokens[choice] = 0
            yield Piece(choice, finish_reason="length")
            return
        rest = self._split(Piece(choice, done.text), ended=True)
        if choice in self._holders:
            rest = self._holders.pop(choice).finish(rest, done.called)
            rest = replace(rest, calls=rest.calls[: self._call.most_calls])
        if rest.text or rest.thought or rest.calls:
            yield rest
        if self._call.requests[choice].must_call and not rest.calls:
            self._notes[NOT_CALLED] = None
        reason = "stop" if choice in self._ended else done.finish_reason
        yield Piece(choice, finish_reason="tool_calls" if rest.calls and reason == "stop" else reason)

    def _echo(self, choice: int, started: Started) -> Piece:
        request, scored = self._call.requests[choice], self._scores.pop(choice, None)
        text = started.prompt if request.prompt_ids else str(request.prompt)
        if scored is None:
            return Piece(choice, text, opens=True)
        if isinstance(scored, Failed):
            if started.prompt_tokens != 1:  # a lone token cannot be scored, and need not be
                raise scored.as_error()
            return Piece(choice, text, (ScoredToken(started.prompt.encode()),), opens=True)
        others = scored.alternatives or [()] * len(scored.logprobs)
        rest = map(ScoredToken, scored.pieces[scored.start :], scored.logprobs, others)
        return Piece(choice, text, (*map(ScoredToken, scored.pieces[: scored.start]), *rest), opens=True)


def _spelled(piece: bytes) -> str:
    try:
        return piece.decode()
    except UnicodeDecodeError:  # part of a character, as OpenAI writes it
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in piece)


def _chat_token(piece: bytes, logprob: float | None) -> Json:
    return {"token": _spelled(piece), "logprob": logprob, "bytes": list(piece)}


def _likeliest(token: ScoredToken) -> dict[str, float] | None:
    """The alternatives and the token itself, by spelling. Of two ids spelled alike, the likelier one stands."""
    if token.logprob is None:
        return None
    found: dict[str, float] = {}
    for other in token.alternatives:
        found.setdefault(_spelled(other.piece), other.logprob)
    found.setdefault(_spelled(token.piece), token.logprob)
    return found


def _delta(piece: Piece) -> Json:
    if piece.finish_reason:
        return {}
    delta: Json = {"role": "assistant"} if piece.opens else {}
    if piece.thought:
        delta["reasoning_content"] = piece.thought
    if piece.calls:
        delta["tool_calls"] = [{"index": at, **call_json(call)} for at, call in enumerate(piece.calls)]
    return delta | {"content": piece.text}


class ResponseWriter:
    """Writes a runner's pieces in OpenAI's shapes."""

    def __init__(self, call: Call, runner: CallRunner) -> None:
        self._call = call
        self._runner = runner
        self._characters = [0] * len(call.requests)
        chat = "chat.completion.chunk" if call.stream else "chat.completion"
        self._head = {
            "id": f"{'chatcmpl' if call.is_chat else 'cmpl'}-{secrets.token_hex(12)}",
            "object": chat if call.is_chat else "text_completion",
            "created": int(time.time()),
            "model": call.entry.id,
        }

    async def whole(self) -> str:
        """The whole reply as JSON. A choice is written as it ends, since its objects are ten times its text."""
        heard: defaultdict[int, list[Piece]] = defaultdict(list)
        written = [""] * len(self._call.requests)
        async with aclosing(self._runner.pieces()) as batches:
            async for pieces in batches:
                for piece in pieces:
                    heard[piece.choice].append(piece)
                    if piece.finish_reason:
                        written[piece.choice] = self._finished(heard.pop(piece.choice))
        rest = self._head | self._runner.totals()
        return f'{{"choices": [{", ".join(written)}], {json.dumps(rest, allow_nan=False)[1:]}'

    def _finished(self, pieces: list[Piece]) -> str:
        text, tokens = "".join(p.text for p in pieces), tuple(t for p in pieces for t in p.tokens)
        message: Json = {"message": {"role": "assistant", "content": text, "refusal": None}}
        calls = [call_json(call) for piece in pieces for call in piece.calls]
        if calls:
            message["message"] |= {"content": text or None, "tool_calls": calls}
        thought = "".join(piece.thought for piece in pieces)
        if thought:
            message["message"]["reasoning_content"] = thought
        choice = self._choice(message if self._call.is_chat else {"text": text}, pieces[-1], tokens)
        return json.dumps(choice, allow_nan=False)

    async def events(self) -> AsyncGenerator[str]:
        """An event for each token, and one write for all that came together."""
        due = time.monotonic() + FIRST_SIGN_SECONDS
        async with aclosing(self._runner.pieces()) as batches:
            async for pieces in batches:
                if pieces or time.monotonic() > due:
                    due = time.monotonic() + SIGN_SECONDS
                    yield "".join(map(self._chunk, pieces)) if pieces else ": waiting for the model\n\n"
        totals = self._head | {"choices": []} | self._runner.totals()
        usage = wire.event(totals) if self._call.include_usage else ""
        yield f"{usage}data: [DONE]\n\n"

    def _chunk(self, piece: Piece) -> str:
        if self._call.is_chat:
            content: Json = {"delta": _delta(piece)}
        elif piece.opens and not self._call.echo:
            return ""
        else:
            content = {"text": piece.text}
        chunk = self._head | {"choices": [self._choice(content, piece, piece.tokens or None)]}
        if self._call.include_usage:
            chunk["usage"] = None
        if piece.finish_reason:
            chunk["telemetry"] = self._runner.telemetry()
        return wire.event(chunk)

    def _choice(self, content: Json, last: Piece, tokens: tuple[ScoredToken, ...] | None) -> Json:
        wanted = self._call.requests[last.choice].alternatives is not None
        logprobs = self._logprobs(last.choice, tokens) if wanted and tokens is not None else None
        return {"index": last.choice, **content, "logprobs": logprobs, "finish_reason": last.finish_reason}

    def _logprobs(self, index: int, tokens: tuple[ScoredToken, ...]) -> Json:
        if self._call.is_chat:
            content = [
                _chat_token(token.piece, token.logprob)
                | {"top_logprobs": [_chat_token(other.piece, other.logprob) for other in token.alternatives]}
                for token in tokens
            ]
            return {"content": content, "refusal": None}
        decoder, starts = codecs.getincrementaldecoder("utf-8")("replace"), []
        for token in tokens:  # the character at which each begins
            starts.append(self._characters[index])
            self._characters[index] += len(decoder.decode(token.piece))
        return {
            "tokens": [_spelled(token.piece) for token in tokens],
            "token_logprobs": [token.logprob for token in tokens],
            "top_logprobs": [_likeliest(token) for token in tokens],
            "text_offset": starts,
        }
