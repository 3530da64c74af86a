"""OpenAI's two request bodies, turned into the engine's requests. What we cannot honour is refused by name."""

from dataclasses import dataclass, fields, replace
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from engines.errors import UserError
from engines.events import Generate, Sampling
from engines.tools.spelling import functions_in
from stepscope.catalog.registry.schema import Entry
from stepscope.service import Service, make_ask, new_seed
from stepscope.service.abilities import abilities_of
from stepscope.service.requests import MAX_CHARACTERS, MAX_TOKENS

MAX_CHOICES = 128  # prompts times `n`
MAX_ALTERNATIVES = 20
MAX_PROBABILITIES = 250_000  # in one call's reply
CHAT_TOKENS = 512  # OpenAI's default is the whole context, which on two cores is minutes
COMPLETION_TOKENS = 16  # OpenAI's own

NO_FUNCTIONS = "`functions` is not read, so the model was not told of them. Send them as `tools`."
# Each with the values that ask for nothing. Any other field that we do not know is ignored, as `user` is.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "function_call": ("none", "auto"),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "audio": (),
    "web_search_options": (),
    "best_of": (1,),
    "suffix": ("",),
}


class UnsupportedParameter(UserError):
    def __init__(self, param: str, message: str) -> None:
        super().__init__(message)
        self.param = param


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class _Body(BaseModel):
    model_config = ConfigDict(extra="allow")

    model: str | None = None
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    n: int = Field(1, ge=1, le=MAX_CHOICES)
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = Field(0, ge=-1)  # vLLM's clients write -1 for no limit
    repetition_penalty: float = 1.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    logit_bias: dict[int, float] | None = None
    seed: int | None = None
    stop: Any = None


class ChatBody(_Body):
    messages: list[dict[str, Any]]
    max_tokens: int = CHAT_TOKENS
    max_completion_tokens: int | None = Field(None, ge=1, le=MAX_TOKENS)
    logprobs: bool = False
    chat_template_kwargs: Any = None
    tools: list[Any] | None = None
    tool_choice: Any = None
    parallel_tool_calls: bool = True
    top_logprobs: int = Field(0, ge=0, le=MAX_ALTERNATIVES)


class CompletionBody(_Body):
    prompt: Any
    max_tokens: int = Field(COMPLETION_TOKENS, ge=0, le=MAX_TOKENS)
    logprobs: int | None = Field(None, ge=0, le=MAX_ALTERNATIVES)
    echo: bool = False


@dataclass(frozen=True)
class Call:
    """What one call asks of one model."""

    entry: Entry
    requests: list[Generate]  # one for each choice; a prompt's `n` choices are neighbours
    n: int
    stream: bool
    include_usage: bool
    is_chat: bool
    echo: bool = False
    notes: tuple[str, ...] = ()
    prompt_only: bool = False  # `max_tokens` was 0
    most_calls: int | None = None  # in one reply


def chat_call(service: Service, body: ChatBody) -> Call:
    """The call that a chat completion's body asks for."""
    entry = _entry(service, body)
    if body.top_logprobs and not body.logprobs:
        raise UserError("top_logprobs needs logprobs to be true.")
    messages = [_message(message, place) for place, message in enumerate(body.messages)]
    settings = _settings(body, body.max_completion_tokens or body.max_tokens)
    settings["chat_template_kwargs"] = body.chat_template_kwargs
    # A client gets calls only to the tools that it sent, and so never the run's own.
    settings["tools"] = [] if body.tool_choice == "none" else body.tools or []
    request = service.request_for(make_ask(entry.id, messages, settings, seed=new_seed()))
    request = replace(request, must_call=_must_call(body.tool_choice, list(functions_in(request.tools))))
    requests = _choices(entry, [request], body.n, body.top_logprobs if body.logprobs else None)
    _limit_probabilities(requests, echo=False)
    usage = bool(body.stream_options.include_usage)
    notes = (NO_FUNCTIONS,) if (body.model_extra or {}).get("functions") else ()
    most_calls = None if body.parallel_tool_calls else 1
    return Call(entry, requests, body.n, body.stream, usage, is_chat=True, notes=notes, most_calls=most_calls)


def _must_call(choice: Any, offered: list[str]) -> tuple[str, ...]:
    """Name the tools of which `tool_choice` says that one must be called."""
    match choice:
        case None | "none" | "auto":
            return ()
        case "required" if offered:
            return tuple(offered)
        case "required":
            raise UserError("tool_choice is required, but there are no tools. Send some.")
        case {"type": "function", "function": {"name": str(name)}}:
            if name not in offered:
                raise UserError(f"tool_choice names {name!r:.80}, which is not among the tools.")
            return (name,)
    raise UnsupportedParameter(
        "tool_choice", "tool_choice must be none, auto, required, or one function by its name."
    )


def completion_call(service: Service, body: CompletionBody) -> Call:
    """The call that a completion's body asks for. Its prompt is raw text, even to a chat checkpoint."""
    entry, seed = _entry(service, body), new_seed()
    settings = _settings(body, max(1, body.max_tokens))
    requests = []
    for prompt in _prompts(body.prompt):
        ask = make_ask(entry.id, prompt if isinstance(prompt, str) else "", settings, seed=seed)
        request = replace(service.request_for(ask), prompt=ask.prompt, kind="completer", tools="")
        requests.append(request if isinstance(prompt, str) else replace(request, prompt_ids=tuple(prompt)))
    if not abilities_of(entry).scores and any(request.prompt_ids for request in requests):
        raise UnsupportedParameter(
            "prompt", f"{entry.id} runs on another server, so send it text and not token ids."
        )
    requests = _choices(entry, requests, body.n, body.logprobs)
    _limit_probabilities(requests, body.echo)
    usage = bool(body.stream_options.include_usage)
    prompt_only = body.max_tokens == 0
    return Call(
        entry, requests, body.n, body.stream, usage, is_chat=False, echo=body.echo, prompt_only=prompt_only
    )


def _entry(service: Service, body: _Body) -> Entry:
    for name, value in (body.model_extra or {}).items():
        if name in _UNSUPPORTED and value not in _UNSUPPORTED[name] and (name, value) != ("best_of", body.n):
            raise UnsupportedParameter(name, f"Stepscope does not support {name}. Leave it out.")
    return service.entry(body.model)


def _settings(body: _Body, max_tokens: int) -> dict[str, Any]:
    given = body.model_dump(include={field.name for field in fields(Sampling)})
    settings = given | {"max_tokens": max_tokens, "top_k": max(0, body.top_k)}
    if body.top_p == 0:  # only the likeliest token is left
        settings |= {"top_p": 1, "top_k": 1}
    return settings


def _choices(entry: Entry, requests: list[Generate], n: int, alternatives: int | None) -> list[Generate]:
    if len(requests) * n > MAX_CHOICES:
        raise UserError(f"That is {len(requests) * n} choices, and the limit is {MAX_CHOICES}. Send fewer.")
    if not abilities_of(entry).scores and alternatives is not None:
        raise UnsupportedParameter(
            "logprobs", f"{entry.id} runs on another server, so logprobs are not available."
        )
    choices = []
    for request in requests:
        for offset in range(n):
            seed = request.sampling.seed
            sampling = replace(request.sampling, seed=(seed + offset) % 2**64 if offset else seed)
            choices.append(replace(request, sampling=sampling, alternatives=alternatives, strict=True))
    return choices


def _limit_probabilities(requests: list[Generate], echo: bool) -> None:
    """Refuse a call whose reply could hold too many probabilities."""
    total = 0
    for request in requests:
        if request.alternatives is None:
            continue
        tokens = request.sampling.max_tokens
        if echo:  # a text is counted at a token for every two bytes
            tokens += len(request.prompt_ids) or len(str(request.prompt).encode()) // 2
        total += tokens * (1 + request.alternatives)
    if total > MAX_PROBABILITIES:
        raise UserError(
            f"That asks for up to {total:,} probabilities, and the limit is {MAX_PROBABILITIES:,} in one call. "
            "Lower n, max_tokens or the number of logprobs, or send fewer prompts."
        )


def _message(message: dict[str, Any], place: int) -> dict[str, Any]:
    role, content = message.get("role"), message.get("content")
    if role == "function" or message.get("function_call"):
        raise UnsupportedParameter(
            "messages", f"Message {place} is a function call in the old form. Use tools and tool_calls."
        )
    for part in content if isinstance(content, list) else ():
        if isinstance(part, dict) and part.get("type", "text") != "text":
            raise UnsupportedParameter(
                "messages",
                f"Stepscope does not support images, audio or files, and message {place} has a part of type "
                f"{part['type']!r:.40}. Send text parts only.",
            )
    return message | {"role": "system" if role == "developer" else role}


def _are_ids(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(type(item) is int for item in value)


def _prompts(given: Any) -> list[str | list[int]]:
    prompts = [given] if isinstance(given, str) or _are_ids(given) else given
    if not (
        isinstance(prompts, list) and prompts and all(isinstance(p, str) or _are_ids(p) for p in prompts)
    ):
        raise UserError("prompt must be text, a list of token ids, or a list of either.")
    if len(prompts) > MAX_CHOICES:
        raise UserError(f"That is {len(prompts):,} prompts, and the limit is {MAX_CHOICES}. Send fewer.")
    if any(isinstance(prompt, list) and len(prompt) > MAX_CHARACTERS for prompt in prompts):
        raise UserError(f"A prompt may have at most {MAX_CHARACTERS:,} token ids. Shorten it.")
    return prompts
