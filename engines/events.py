"""What can be asked of a model, and the events that it answers with. Every face renders these."""

from dataclasses import dataclass, field
from typing import Literal

from engines.spec import Kind


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant"]
    content: str


@dataclass(frozen=True)
class Sampling:
    max_tokens: int = 128
    temperature: float = 0.8  # 0 always takes the likeliest token
    top_k: int = 50  # 0 keeps every token
    top_p: float = 1.0
    repetition_penalty: float = 1.0
    seed: int = 0
    stop: tuple[str, ...] = ()


@dataclass(frozen=True)
class Generate:
    """Continue raw text, or answer a conversation. Entries that share weights may differ in kind and template."""

    prompt: str | tuple[Message, ...]
    sampling: Sampling = field(default_factory=Sampling)
    kind: Kind = "completer"
    template: str | None = None  # a built-in template's name, or Jinja text


@dataclass(frozen=True)
class Score:
    """Measure how likely the model finds each token of a text."""

    text: str


Request = Generate | Score


@dataclass(frozen=True)
class Progress:
    """A step on the way to a loaded model. `done` and `total` are bytes; a total of 0 is unknown."""

    stage: Literal["waiting", "downloading", "converting", "loading"]
    done: int = 0
    total: int = 0
    bytes_per_second: float = 0.0
    detail: str = ""


@dataclass(frozen=True)
class Ready:
    """The model is loaded, and this is what runs it."""

    runtime: str
    precision: str
    device: str
    context: int
    vocab_size: int
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Started:
    """The exact prompt that the model got."""

    prompt: str
    prompt_tokens: int
    notes: tuple[str, ...] = ()  # what was dropped to fit the context


@dataclass(frozen=True)
class Token:
    """One sampled id. Its text is held back while it may be half a character or the start of a stop string."""

    id: int
    text: str
    end_of_text: bool = False  # a completer passed over the end of a document


@dataclass(frozen=True)
class Done:
    finish_reason: Literal["stop", "length", "cancelled"]
    text: str = ""  # what was still held back
    tokens_per_second: float | None = None  # after the first token
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Scored:
    token_ids: tuple[int, ...]
    logprobs: tuple[float, ...]  # of each id after the first


@dataclass(frozen=True)
class Failed:
    message: str


Event = Progress | Ready | Started | Token | Done | Scored | Failed
FINAL = (Done, Scored, Failed)  # a request's last event is one of these
