"""Check what an interface was sent, and say in one line what is wrong with it."""

import secrets
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from engines.errors import UserError
from engines.events import Message, Sampling

MAX_CHARACTERS = 200_000  # in a prompt, or in all of a conversation's messages
MAX_SCORED_CHARACTERS = 5_000_000
MAX_MESSAGES = 1000
MAX_TOKENS = 8192
MAX_BIASES = 1024
MAX_MODELS = 16  # in one comparison


@dataclass(frozen=True)
class Ask:
    """One model's part in a comparison."""

    model: str
    prompt: str | tuple[Message, ...]
    sampling: Sampling
    system: str = ""  # for a chat model that is given plain text
    reply_ids: tuple[int, ...] = ()  # these four are as in Generate
    alternatives: int | None = None
    routes: bool = True
    by_owner: bool = False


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


def _join_parts(content: Any) -> Any:
    """Gradio and OpenAI clients may send a message's text as a list of parts."""
    if isinstance(content, list) and all(
        isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
    ):
        return "".join(part["text"] for part in content)
    return content


class _Message(BaseModel):
    role: Literal["system", "user", "assistant"]
    content: Annotated[str, BeforeValidator(_join_parts)]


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


def _messages(raw: Any) -> tuple[Message, ...]:
    try:
        parsed = _MESSAGES.validate_python(raw)
    except ValidationError as error:
        raise explain(error, "messages") from None
    checked_text("".join(message.content for message in parsed), "conversation")
    return tuple(Message(message.role, checked_text(message.content, "message")) for message in parsed)


def make_ask(model: str, prompt: Any, settings: dict[str, Any], *, seed: int, system: Any = "") -> Ask:
    """`prompt` is text or a list of messages. A setting of None takes its default; the default seed is `seed`."""
    try:
        given = {name: value for name, value in settings.items() if value is not None}
        sampling = Sampling(**dict(_Sampling.model_validate({"seed": seed} | given)))
    except ValidationError as error:
        raise explain(error) from None
    prompt = _messages(prompt) if isinstance(prompt, list) else checked_text(prompt, "prompt")
    return Ask(model, prompt, sampling, checked_text(system or "", "system prompt"))
