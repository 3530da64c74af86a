"""The pieces of a reply in OpenAI's JSON, whole or as a stream."""

import json
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from engines.errors import UserError
from stepscope.api.choices import Choices, Measured, Piece, offsets
from stepscope.api.openai_requests import Order
from stepscope.api.wire import event, openai_error, status_of

Json = dict[str, Any]
FIRST_SIGN_SECONDS = 45  # until then a failure gets its own status; proxies drop a silent request at 60
SIGN_SECONDS = 10


def _spelled(piece: bytes) -> str:
    try:
        return piece.decode()
    except UnicodeDecodeError:  # part of a character, as OpenAI writes it
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in piece)


def _chat_token(piece: bytes, logprob: float | None) -> Json:
    return {"token": _spelled(piece), "logprob": logprob, "bytes": list(piece)}


def _likeliest(token: Measured) -> dict[str, float] | None:
    """With the token itself, as in OpenAI's. Where two ids are spelled alike, the likelier one stands."""
    if token.logprob is None:
        return None
    found: dict[str, float] = {}
    for other in token.alternatives:
        found.setdefault(_spelled(other.piece), other.logprob)
    found.setdefault(_spelled(token.piece), token.logprob)
    return found


class Reply:
    def __init__(self, order: Order, choices: Choices) -> None:
        self._order = order
        self._choices = choices
        self._characters = [0] * len(order.requests)
        chat = "chat.completion.chunk" if order.stream else "chat.completion"
        self._head = {
            "id": f"{'chatcmpl' if order.is_chat else 'cmpl'}-{secrets.token_hex(12)}",
            "object": chat if order.is_chat else "text_completion",
            "created": int(time.time()),
            "model": order.entry.id,
        }

    async def whole(self) -> str:
        """As JSON. Each choice is written as soon as it ends, since its objects are ten times its text."""
        heard: defaultdict[int, list[Piece]] = defaultdict(list)
        written = [""] * len(self._order.requests)
        async with aclosing(self._choices.pieces()) as batches:
            async for pieces in batches:
                for piece in pieces:
                    heard[piece.choice].append(piece)
                    if piece.finish_reason:
                        written[piece.choice] = json.dumps(
                            self._finished(heard.pop(piece.choice)), allow_nan=False
                        )
        rest = self._head | {"usage": self._choices.usage(), "telemetry": self._choices.telemetry()}
        return f'{{"choices": [{", ".join(written)}], {json.dumps(rest, allow_nan=False)[1:]}'

    def _finished(self, pieces: list[Piece]) -> Json:
        text, tokens = "".join(p.text for p in pieces), tuple(t for p in pieces for t in p.tokens)
        message = {"message": {"role": "assistant", "content": text, "refusal": None}}
        choice = self._choice(message if self._order.is_chat else {"text": text}, pieces[0].choice, tokens)
        return choice | {"finish_reason": pieces[-1].finish_reason}

    async def events(self) -> AsyncGenerator[str]:
        """An event for each token, and one write for all that came together."""
        due, begun = time.monotonic() + FIRST_SIGN_SECONDS, False
        try:
            async with aclosing(self._choices.pieces()) as batches:
                async for pieces in batches:
                    if pieces or time.monotonic() > due:
                        due, begun = time.monotonic() + SIGN_SECONDS, True
                        yield "".join(map(self._chunk, pieces)) if pieces else ": waiting for the model\n\n"
        except UserError as error:
            if not begun:
                raise
            yield event(openai_error(status_of(error)[0], str(error)))
            return
        totals = {"choices": [], "usage": self._choices.usage(), "telemetry": self._choices.telemetry()}
        yield (event(self._head | totals) if self._order.include_usage else "") + "data: [DONE]\n\n"

    def _chunk(self, piece: Piece) -> str:
        if self._order.is_chat:
            role = {"role": "assistant"} if piece.opens else {}
            content: Json = {"delta": {} if piece.finish_reason else role | {"content": piece.text}}
        elif piece.opens and not self._order.echo:
            return ""
        else:
            content = {"text": piece.text}
        choice = self._choice(content, piece.choice, piece.tokens or None)
        chunk = self._head | {"choices": [choice | {"finish_reason": piece.finish_reason}]}
        if self._order.include_usage:
            chunk["usage"] = None
        if piece.finish_reason:
            chunk["telemetry"] = self._choices.telemetry()
        return event(chunk)

    def _choice(self, content: Json, index: int, tokens: tuple[Measured, ...] | None) -> Json:
        wanted = tokens is not None and self._order.requests[index].alternatives is not None
        return {
            "index": index,
            **content,
            "logprobs": self._logprobs(index, tokens or ()) if wanted else None,
        }

    def _logprobs(self, index: int, tokens: tuple[Measured, ...]) -> Json:
        if self._order.is_chat:
            content = [
                _chat_token(token.piece, token.logprob)
                | {"top_logprobs": [_chat_token(other.piece, other.logprob) for other in token.alternatives]}
                for token in tokens
            ]
            return {"content": content, "refusal": None}
        starts, self._characters[index] = offsets(tokens, self._characters[index])
        return {
            "tokens": [_spelled(token.piece) for token in tokens],
            "token_logprobs": [token.logprob for token in tokens],
            "top_logprobs": [_likeliest(token) for token in tokens],
            "text_offset": starts,
        }
