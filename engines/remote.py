"""The two protocols of a model on another server: a request to its JSON, and its stream to events.

Such a server speaks text, so there are no ids or routes, and at best a few probabilities. Nothing here touches the
network.
"""

import json
import math
import time
from dataclasses import dataclass, replace
from typing import Any, Literal

from engines.errors import ModelError
from engines.events import Candidate, Done, Generate, Message, Ready, Started, Token
from engines.generation.reply import TextStream
from engines.thought import parted
from engines.tools import remote as tools

Protocol = Literal["openai", "nanochat"]
Json = dict[str, Any]

CANNOT_FEED = (
    "This model runs on another server, which sends only text. So token probabilities, the token lens, "
    "scores, experts and memory are not available for it, and it may not share the other panes' randomness."
)
EXTENSIONS = ("top_k", "min_p", "repetition_penalty", "repeat_penalty")  # common, but not OpenAI's own
LOGPROBS = ("logprobs", "top_logprobs")
CHARACTERS_PER_TOKEN = 500  # far above any vocabulary's: a bound on a server that never stops
_NANOCHAT_NOTE = "nanochat's protocol has no seed, top-p, penalties or bias, so those settings do nothing."


@dataclass(frozen=True)
class HttpCall:
    path: str  # under the server's base address
    body: Json
    started: Started


def ready(protocol: Protocol, listed: Json) -> Ready:
    """Describe a remote model from `listed`, the server's record of it.

    A context or vocabulary of 0 is one that the server does not tell.
    """
    meta = listed["meta"] if isinstance(listed.get("meta"), dict) else {}  # llama-server's
    sizes = (listed.get("max_model_len") or meta.get("n_ctx"), meta.get("n_vocab"))
    context, vocabulary = (size if isinstance(size, int) else 0 for size in sizes)
    notes = (CANNOT_FEED, _NANOCHAT_NOTE) if protocol == "nanochat" else (CANNOT_FEED,)
    return Ready("remote", "not available", "remote", context, vocabulary, notes)


def call(protocol: Protocol, request: Generate, model: str | None) -> HttpCall:
    sampling, prompt, stop = request.sampling, request.prompt, request.sampling.stop
    body: Json = {"model": model} if model else {}
    if protocol == "nanochat":
        messages = _without_system((Message("user", prompt),) if isinstance(prompt, str) else prompt)
        body |= {  # its server refuses what is out of these ranges
            "temperature": min(sampling.temperature, 2),
            "max_tokens": min(sampling.max_tokens, 2048),
            "top_k": min(sampling.top_k, 200),
        }
        sent = _chat(body, messages)
        return replace(sent, started=replace(sent.started, notes=(tools.NOT_SENT,) if request.tools else ()))
    # Such a model gets the `roles` template.
    if not isinstance(prompt, str) and request.kind == "completer" and not request.tools:
        prompt = "".join(f"{m.role.capitalize()}: {m.content}\n" for m in prompt) + "Assistant:"
        stop = (*stop, "\nUser:")
    body |= {"stream": True, "stream_options": {"include_usage": True}, **({"stop": stop} if stop else {})}
    body |= {
        name: getattr(sampling, name) for name in ("max_tokens", "temperature", "top_p", "seed", "top_k")
    }
    # What is left out takes the server's own default: llama-server cuts at a min-p of 0.05, and vLLM takes its
    # penalties from the model's generation_config.json.
    body["min_p"] = 0
    body |= dict.fromkeys(("repetition_penalty", "repeat_penalty"), sampling.repetition_penalty)
    body |= {"frequency_penalty": sampling.frequency_penalty, "presence_penalty": sampling.presence_penalty}
    if sampling.logit_bias:
        body["logit_bias"] = {str(token_id): bias for token_id, bias in sampling.logit_bias}
    if isinstance(prompt, str):
        if request.remote_alternatives:
            body["logprobs"] = request.remote_alternatives
        return HttpCall("completions", body | {"prompt": request.prompt_ids or prompt}, Started(prompt, None))
    if request.remote_alternatives:
        body |= {"logprobs": True, "top_logprobs": request.remote_alternatives}
    if request.template_options:
        body["chat_template_kwargs"] = json.loads(request.template_options)
    return _chat(body | tools.fields(request), list(prompt), tools.marks(request))


def _chat(body: Json, messages: list[Message], call_marks: tuple[str, ...] = ()) -> HttpCall:
    sent = tools.messages_json(messages)
    given = {"tools": body["tools"], "messages": sent} if "tools" in body else sent
    shown = json.dumps(given, ensure_ascii=False, indent=1)  # the server's template is out of our sight
    started = Started(shown, None, is_chat=True, call_marks=call_marks)
    return HttpCall("chat/completions", body | {"messages": sent}, started)


def _without_system(messages: tuple[Message, ...]) -> list[Message]:
    """Move the system text into the first turn, and drop empty messages.

    nanochat takes no system role and no empty message. It was trained with that text opening the first turn.
    """
    system = "".join(f"{m.content}\n\n" for m in messages if m.role == "system")
    turns = [m for m in messages if m.role != "system" and m.content] or [Message("user", "")]
    return [Message(turns[0].role, system + turns[0].content), *turns[1:]]


def error_text(document: Any) -> str:
    """Return what a server said went wrong, in any of the shapes in use."""
    for key in ("error", "detail", "message"):
        if isinstance(document, dict) and document.get(key):
            return error_text(document[key])
    return document if isinstance(document, str) else json.dumps(document)


def is_about_context(said: str) -> bool:
    """Say whether another server refused a prompt for its length. Its words are all that vLLM gives for that."""
    return "maximum context length" in said


def _measured_tokens(chunk: Json) -> list[Token]:
    """Read a chunk's probabilities, as tokens with no text. Any that are malformed count as not given."""
    try:
        logprobs = chunk["choices"][0]["logprobs"]
        if "content" in logprobs:  # a chat's form, which llama-server also uses for completions
            rows = [(one, one["top_logprobs"]) for one in logprobs["content"]]
        else:
            columns = (logprobs[name] for name in ("tokens", "token_logprobs", "top_logprobs"))
            rows = [
                (
                    {"token": token, "logprob": logprob},
                    [{"token": other, "logprob": value} for other, value in likeliest.items()],
                )
                for token, logprob, likeliest in zip(*columns, strict=True)
            ]
        return [
            Token(-1, "", chosen=_candidate(chosen), alternatives=tuple(map(_candidate, others)))
            for chosen, others in rows
        ]
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
        return []


def _candidate(token: Json) -> Candidate:
    logprob = -math.inf if token["logprob"] is None else float(token["logprob"])  # JSON has no infinity
    if not logprob < 1e-3:
        raise ValueError("not the logarithm of a probability")
    spelt = token.get("bytes")
    piece = bytes(spelt) if isinstance(spelt, list) else token["token"].encode(errors="replace")
    return Candidate(-1, piece, logprob)


class Said(ModelError):
    """The server's own words, which may name things that a visitor should not see."""


class Listener:
    """The reader of one reply's stream. Give it each event's data until it is `over`, or the stream ends."""

    def __init__(self, protocol: Protocol, request: Generate, limit: int) -> None:
        self._protocol = protocol
        self._limit = limit  # tokens
        self._text = TextStream(request.sampling.stop)  # not every server applies them
        self._wants_logprobs = bool(request.remote_alternatives)
        self._count = self._characters = self._measured = 0
        self._first_at = self._last_at = 0.0
        self._reason: str | None = None
        self._usage: tuple[int, int] | None = None
        self._is_thinking = False
        self._said = ""
        self._calls = tools.StreamedCalls(request.tools)
        self.over = False

    def hear(self, data: str) -> list[Token]:
        if data == "[DONE]":
            self.over = True
            return []
        try:
            chunk = json.loads(data)
            text = self._text_of(chunk)
            piece = text.encode(errors="replace")
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise ModelError(
                f"The model's server does not speak the {self._protocol} protocol. The owner can check `remote`."
            ) from None
        measured = _measured_tokens(chunk)[: self._limit - self._measured] if self._wants_logprobs else []
        self._measured += len(measured)
        if not text:
            return measured
        self._last_at = time.perf_counter()
        self._first_at = self._first_at or self._last_at
        self._count += 1
        self._characters += len(text)
        token = Token(-1, self._text.feed(piece))
        self._said += token.text
        if self._text.stopped or self._characters > self._limit * CHARACTERS_PER_TOKEN:
            self.over, self._reason = True, "stop" if self._text.stopped else "length"
        return [*measured, token]

    def finish(self) -> Done:
        if not (self.over or self._reason):
            raise ModelError("The model's server broke off its reply. Try again.")
        count, seconds = self._usage[1] if self._usage else self._count, self._last_at - self._first_at
        is_cut = self._reason == "length" if self._reason else count >= self._limit
        # Tokens that arrive in one burst were not made in that time.
        speed = (count - 1) / seconds if seconds > 0.1 else None
        rest = self._text.finish()
        spelt, called = self._calls.finish(parted(self._said + rest).answer)
        if spelt and self._is_thinking:
            spelt = f"</think>{spelt}"
        reason: Literal["length", "stop"] = "length" if is_cut else "stop"
        return Done(reason, rest + spelt, speed, self._calls.notes, self._usage, called=called)

    def _text_of(self, chunk: Json) -> str:
        if chunk.get("error") or chunk.get("object") == "error":
            raise Said(error_text(chunk))
        if self._protocol == "nanochat":
            self.over = bool(chunk.get("done"))
            return "" if self.over else str(chunk["token"])
        usage = chunk.get("usage")
        if usage:
            self._usage = int(usage["prompt_tokens"]), int(usage["completion_tokens"])
        elif "choices" not in chunk:
            raise KeyError("choices")
        if not chunk.get("choices"):
            return ""
        choice = chunk["choices"][0]
        self._reason = choice.get("finish_reason") or self._reason
        said = choice.get("delta") or choice.get("message") or {}
        self._calls.hear(said.get("tool_calls") or ())
        thought = said.get("reasoning_content") or said.get("reasoning") or ""
        text = said.get("content") or ""
        # A thought that the server has set apart is marked as a local model marks it.
        if thought and not self._is_thinking:
            thought, self._is_thinking = f"<think>{thought}", True
        if text and self._is_thinking:
            text, self._is_thinking = f"</think>{text}", False
        return choice.get("text") or thought + text
