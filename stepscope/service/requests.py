"""Check what an interface was sent, and say in one line what is wrong with it."""

import json
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from engines.errors import UserError
from engines.events import Generate, Message, Sampling
from engines.thought import SWITCHES
from engines.tools import spelling
from stepscope.catalog.registry.schema import Entry

MAX_CHARACTERS = 200_000  # in a prompt, or in all of a conversation's messages
MAX_SCORED_CHARACTERS = 5_000_000
MAX_MESSAGES = 1000
MAX_TOKENS = 8192
MAX_BIASES = 1024
MAX_OPTIONS = 10_000  # characters of a chat template's variables
_NOT_OPTIONS = ("messages", "add_generation_prompt", "tools", "documents")
MAX_EXAGGERATION = 10
MAX_MODELS = 16  # in one comparison


@dataclass(frozen=True)
class Ask:
    """One model's part in a comparison."""

    model: str
    prompt: str | tuple[Message, ...]
    sampling: Sampling
    system: str = ""  # for a chat model that is given plain text
    reply_ids: tuple[int, ...] = ()  # the rest are as in Generate
    alternatives: int | None = None
    routes: bool = True
    by_owner: bool = False
    template_options: str = ""
    exaggerate: float = 0.0
    since: str = ""
    tools: str | None = None  # None leaves a chat model with its run's own


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_pairs(value: Any) -> Any:
    return list(value.items()) if isinstance(value, dict) else value


_Bias = tuple[Annotated[int, Field(ge=0)], Annotated[float, Field(ge=-100, le=100)]]


class _Sampling(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    max_tokens: int = Field(Sampling.max_tokens, ge=1, le=MAX_TOKENS)
    temperature: float = Field(Sampling.temperature, ge=0, le=5)
    top_k: int = Field(Sampling.top_k, ge=0)
    top_p: float = Field(Sampling.top_p, gt=0, le=1)
    repetition_penalty: float = Field(Sampling.repetition_penalty, ge=0.1, le=10)
    seed: int = Field(ge=-(2**63), lt=2**64)
    stop: Annotated[tuple[Annotated[str, Field(max_length=200)], ...], BeforeValidator(_as_list)] = Field(
        (), max_length=16
    )
    frequency_penalty: float = Field(0.0, ge=-2, le=2)
    presence_penalty: float = Field(0.0, ge=-2, le=2)
    logit_bias: Annotated[tuple[_Bias, ...], BeforeValidator(_as_pairs)] = Field((), max_length=MAX_BIASES)


class _Exaggeration(BaseModel):
    exaggerate: float = Field(0.0, ge=0, le=MAX_EXAGGERATION)
    since: str = ""


def _join_parts(content: Any) -> Any:
    """Join a message's text, which Gradio and OpenAI clients may send as a list of parts."""
    if isinstance(content, list) and all(
        isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
    ):
        return "".join(part["text"] for part in content)
    return content


class _Message(BaseModel):
    role: Literal["system", "user", "assistant", "tool"]
    content: Annotated[str | None, BeforeValidator(_join_parts)] = None
    reasoning_content: str | None = None
    tool_calls: list[Any] | None = Field(None, max_length=spelling.MAX_TOOLS)
    tool_call_id: str | None = None
    name: str | None = None


_MESSAGES: TypeAdapter[list[_Message]] = TypeAdapter(
    Annotated[list[_Message], Field(min_length=1, max_length=MAX_MESSAGES)]
)


def new_seed() -> int:
    return secrets.randbelow(1_000_000)  # short enough to type back in


def explain(error: ValidationError, subject: str = "") -> UserError:
    problem = error.errors()[0]
    where = ".".join(str(part) for part in (subject, *problem["loc"]) if part != "")
    return UserError(f"{where or 'The request'}: {problem['msg'][0].lower()}{problem['msg'][1:]}.")


def checked_text(text: Any, what: str, limit: int = MAX_CHARACTERS) -> str:
    if not isinstance(text, str):
        raise UserError(f"The {what} must be text.")
    if len(text) > limit:
        raise UserError(f"The {what} has {len(text):,} characters, and the limit is {limit:,}. Shorten it.")
    # JSON can carry half of a surrogate pair, which no tokenizer takes.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _template_options(given: Any) -> str:
    """Check `chat_template_kwargs`, and spell it as JSON. It may not set the turns or the tokenizer's variables."""
    if given is None or given == {}:
        return ""
    if not isinstance(given, dict):
        raise UserError('chat_template_kwargs must be an object, such as {"enable_thinking": false}.')
    taken = [name for name in given if name in _NOT_OPTIONS or name.endswith("_token")]
    if taken:
        raise UserError(f"chat_template_kwargs cannot set {taken[0]!r:.40}. Leave it out.")
    return checked_text(
        json.dumps(given, ensure_ascii=False, sort_keys=True), "chat_template_kwargs", MAX_OPTIONS
    )


def checked_messages(raw: Any) -> tuple[Message, ...]:
    try:
        parsed = _MESSAGES.validate_python(raw)
    except ValidationError as error:
        raise explain(error, "messages") from None
    messages = tuple(_message(one, place) for place, one in enumerate(parsed))
    checked_text("".join(map(all_text_of, messages)), "conversation")
    return messages


def all_text_of(message: Message) -> str:
    """Join all that a message holds, for a limit on its size."""
    calls = (call.name + call.arguments + call.id for call in message.tool_calls)
    return "".join([message.content, message.reasoning_content, message.tool_call_id, message.name, *calls])


def _message(given: _Message, place: int) -> Message:
    if given.content is None and not given.tool_calls:
        raise UserError(f"messages.{place}.content: it must be text.")
    if given.tool_calls and given.role != "assistant":
        raise UserError(f"messages.{place}.tool_calls: only the assistant makes calls.")
    try:
        calls = spelling.calls_of(given.tool_calls or [])
    except ValueError as error:
        raise UserError(f"messages.{place}.tool_calls has a call that cannot be read: {error}.") from None
    content, thought, call_id, name = (
        checked_text(text or "", "conversation")
        for text in (given.content, given.reasoning_content, given.tool_call_id, given.name)
    )
    if given.role == "tool":
        return Message("tool", content, tool_call_id=call_id, name=name)
    return Message(given.role, content, thought, calls)


def checked_tools(given: Any) -> str:
    """Check a list of tools, or its JSON, and spell it as a request holds it."""
    try:
        return checked_text(spelling.tools_text(given) if given else "", "list of tools")
    except ValueError as error:
        raise UserError(f"The tools cannot be used: {error}. Write them like {spelling.EXAMPLE}.") from None


def make_ask(model: str, prompt: Any, settings: dict[str, Any], *, seed: int, system: Any = "") -> Ask:
    """Check a prompt, which is text or messages, and its settings. One of None takes its default, such as `seed`."""
    given = {name: value for name, value in settings.items() if value is not None}
    options = _template_options(given.pop("chat_template_kwargs", None))
    tools = checked_tools(given.pop("tools")) if "tools" in given else None
    try:
        more = _Exaggeration(
            **{name: given.pop(name) for name in _Exaggeration.model_fields if name in given}
        )
        sampling = Sampling(**dict(_Sampling.model_validate({"seed": seed} | given)))
    except ValidationError as error:
        raise explain(error) from None
    prompt = checked_messages(prompt) if isinstance(prompt, list) else checked_text(prompt, "prompt")
    return Ask(
        model,
        prompt,
        sampling,
        checked_text(system or "", "system prompt"),
        template_options=options,
        tools=tools,
        **dict(more),
    )


def to_generate(entry: Entry, ask: Ask) -> Generate:
    """Make the engine's request: a chat model gets turns, and its run's system prompt and tools if it has none."""
    prompt = ask.prompt
    if isinstance(prompt, str) and entry.kind == "chat":
        prompt = (Message("user", prompt),)
    if not isinstance(prompt, str):
        system = ask.system
        if not system and entry.kind == "chat" and all(message.role != "system" for message in prompt):
            system = entry.system
        if system:
            prompt = (Message("system", system), *prompt)
    return Generate(
        prompt,
        ask.sampling,
        entry.kind,
        entry.template,
        ask.template_options,
        reply_ids=ask.reply_ids,
        alternatives=ask.alternatives,
        routes=ask.routes,
        by_owner=ask.by_owner,
        exaggerate=ask.exaggerate,
        since=ask.since,
        tools=own_tools(entry) if ask.tools is None else ask.tools,
    )


def own_tools(entry: Entry) -> str:
    """Give the tools that a checkpoint gets when a request names none. A completer gets none."""
    return entry.tools if entry.kind == "chat" else ""


def exaggerating(asks: Sequence[Ask]) -> list[Ask]:
    """Say from which model each ask of a comparison exaggerates: by default the first, which stays as it is."""
    if not asks:
        return []
    since = asks[0].since
    if not since and len(asks) > 1:
        since = asks[0].model
    return [
        replace(ask, since=since, exaggerate=0.0 if ask.model == since else ask.exaggerate) for ask in asks
    ]


def thinking(entries: Iterable[Entry], is_on: bool) -> dict[str, Any]:
    """Give the setting for `make_ask` that turns thinking on or off, if any of these has the switch."""
    has_switch = any(entry.thinking_switch for entry in entries)
    return {"chat_template_kwargs": dict.fromkeys(SWITCHES, is_on)} if has_switch else {}
