"""What can be asked of a model, and the events that it answers with. Every interface renders these."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from engines.errors import Cause, Code, ContextTooLong, ModelError, PromptError, UserError
from engines.spec import Kind

Experts = tuple[tuple[int, ...], ...]  # for one token: per expert layer, the experts that the router chose


def _spelt(value: Any, if_set: tuple[str, ...]) -> str:
    """Spell a dataclass as usual, but some fields only if they are set, since stored answers' keys hold this text."""
    named = {one.name: getattr(value, one.name) for one in fields(value)}
    shown = (f"{name}={held!r}" for name, held in named.items() if held or name not in if_set)
    return f"{type(value).__name__}({', '.join(shown)})"


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str = "{}"  # a JSON object
    id: str = ""


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    content: str
    reasoning_content: str = ""  # an assistant's thought, which its template keeps or leaves out
    tool_calls: tuple[ToolCall, ...] = ()  # an assistant's
    tool_call_id: str = ""  # these two say which call a tool's result answers
    name: str = ""

    @property
    def is_about_tools(self) -> bool:
        return self.role == "tool" or bool(self.tool_calls)

    def __repr__(self) -> str:
        return _spelt(self, if_set=("tool_calls", "tool_call_id", "name"))


@dataclass(frozen=True)
class Sampling:
    max_tokens: int = 128
    temperature: float = 0.8  # 0 always takes the likeliest token
    top_k: int = 50  # 0 keeps every token
    top_p: float = 1.0
    repetition_penalty: float = 1.0
    seed: int = 0
    stop: tuple[str, ...] = ()
    frequency_penalty: float = 0.0  # taken from a token's logit for each time that the reply has used it
    presence_penalty: float = 0.0  # and this once
    logit_bias: tuple[tuple[int, float], ...] = ()  # ids, and what is added to their logits


@dataclass(frozen=True)
class Generate:
    """Continue raw text, or answer a conversation. Entries that share weights may differ in kind and template."""

    prompt: str | tuple[Message, ...]
    sampling: Sampling = field(default_factory=Sampling)
    kind: Kind = "completer"
    template: str | None = None  # a built-in template's name, or Jinja text
    template_options: str = ""  # a JSON object of further variables for it
    prompt_ids: tuple[int, ...] = ()  # given instead of `prompt`, and used as they are
    reply_ids: tuple[int, ...] = ()  # the reply starts with these; sampling takes over after them
    alternatives: int | None = None  # report each token's probability, with this many of the likeliest
    # Ask another server for the same. Its tokens have no ids, and it may give none.
    remote_alternatives: int = 0
    routes: bool = False  # report each token's experts
    strict: bool = False  # refuse a prompt that does not fit, and stop a completer at end-of-text
    by_owner: bool = False  # control tokens in the user's and the system's turns are then read as such
    exaggerate: float = 0.0  # add this many times what it has learnt, token by token
    since: str = ""  # the id of the model that it has learnt that since, which the sender has `Follow` it
    # A JSON list, for the template. With any list, even an empty one, the reply's calls are read.
    tools: str = ""
    must_call: tuple[str, ...] = ()  # the reply is begun as a call to one of these

    def __repr__(self) -> str:
        return _spelt(self, if_set=("tools", "must_call"))


@dataclass(frozen=True)
class Score:
    """Measure how likely the model finds each token of a text."""

    text: str
    after: Generate | None = None  # the text is the reply to this prompt; an empty one opens a new document
    ids: tuple[int, ...] = ()  # given instead of `text`, and used as they are
    alternatives: int = 0  # report this many of the likeliest tokens at each position
    routes: bool = False
    strict: bool = False  # refuse a text that does not fit in one window
    cut: bool = False  # or score only as much of it as does
    keep: Path | None = None  # write every position's whole distribution to this new file
    against: Path | None = None  # measure KL from the distributions that another model kept
    stepwise: int = 0  # run this many of the last tokens one at a time, as a reply is run
    filler: int = 0  # put this many unscored tokens before the text, so that it stands late in the context
    calls: tuple[ToolCall, ...] = ()  # that the reply makes after `text`, as the template writes them
    whole: bool = False  # send back every position's whole distribution, which suits only a short text

    def __repr__(self) -> str:
        return _spelt(self, if_set=("calls", "whole"))


@dataclass(frozen=True)
class Exam:
    """Score some answers to one prompt, and perhaps write the greedy reply, reading the prompt only once.

    It ends with a Done that has the scores. It reuses every cached token that it can, so it is quicker than its
    parts would be one by one, and repeats less exactly.
    """

    scores: tuple[Score, ...]
    reply: Generate | None = None
    routes: bool = False


@dataclass(frozen=True)
class Follow:
    """An exaggerated reply's text so far. As a request, it and each one fed after it are answered with `Chances`."""

    ids: tuple[int, ...]
    vocabulary: bytes  # its digest
    routes: bool = False
    reply: int | None = None  # its number. In the reply's own worker, the two then feed each other directly.


@dataclass(frozen=True)
class Chances:
    logprobs: Any  # of every token that could come next


Request = Generate | Score | Exam | Follow


@dataclass(frozen=True)
class Progress:
    """A step on the way to a loaded model. `done` and `total` are bytes; a total of 0 is unknown."""

    stage: Literal["waiting", "downloading", "converting", "loading"]
    done: int = 0
    total: int = 0
    bytes_per_second: float = 0.0
    detail: str = ""  # shown instead of the stage's name
    position: int = 0  # in the queue, while waiting


@dataclass(frozen=True)
class Ready:
    """The model is loaded, and this is what runs it."""

    runtime: str
    precision: str
    device: str
    context: int
    vocab_size: int
    notes: tuple[str, ...] = ()
    check: Literal["being checked", "checked", "not checked"] | None = None  # None: we rounded nothing
    kl: float | None = None  # the mean from float32, once it is checked
    check_id: str = ""  # while it is being checked: what the verdict will be known by
    stamp: str = ""  # of the files that it was loaded from


@dataclass(frozen=True)
class Started:
    """The exact prompt that the model got."""

    prompt: str
    prompt_tokens: int | None  # a remote server tells it only at the end
    notes: tuple[str, ...] = ()  # what was dropped to fit the context
    is_chat: bool = False  # it came from a chat model's template, so the reply may open with a thought
    needed_context: int = 0  # if any of it was dropped: the tokens that it and its reply could have taken
    call_marks: tuple[str, ...] = ()  # the texts with which a tool call may begin, if calls are to be read


@dataclass(frozen=True)
class Candidate:
    """A token, and how likely the model itself found it, before temperature and the other settings."""

    id: int
    piece: bytes  # may be part of a character
    logprob: float


@dataclass(frozen=True)
class Token:
    """One sampled id. Its text is held back while it may be half a character or the start of a stop string."""

    id: int
    text: str
    end_of_text: bool = False  # a completer passed over the end of a document
    chosen: Candidate | None = None  # these three come only when asked for
    alternatives: tuple[Candidate, ...] = ()  # likeliest first
    experts: Experts = ()  # of the forward pass that produced this token
    probes: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Called:
    """An answer, taken apart into its tool calls and its other text."""

    text: str
    calls: tuple[ToolCall, ...] = ()
    is_broken: bool = False  # it began a call that cannot be read, which is still in `text`


@dataclass(frozen=True)
class Done:
    finish_reason: Literal["stop", "length", "cancelled"]
    text: str = ""  # what was still held back
    tokens_per_second: float | None = None  # after the first token
    notes: tuple[str, ...] = ()
    usage: tuple[int, int] | None = None  # prompt and reply tokens, as a remote server counted them
    undeclared_end: str = ""  # the token that it stopped at, if the model's settings do not name it as an end
    scores: tuple["Scored", ...] = ()  # these two are an Exam's
    margin: float | None = None  # the least by which a token of the reply beat the next likeliest, in nats
    needed_context: int = 0  # as in Started, if the reply lost sight of the start
    called: Called | None = None  # None if it had no tools, or the form of its calls is not known


@dataclass(frozen=True)
class Scored:
    token_ids: tuple[int, ...]
    logprobs: tuple[float, ...]  # of each id from `start` on; so are `alternatives` and `kl`, if asked for
    start: int = 1  # the ids before it are the prompt, or a first token, which nothing predicts
    pieces: tuple[bytes, ...] = ()  # of every id
    alternatives: tuple[tuple[Candidate, ...], ...] = ()
    kl: tuple[float, ...] | None = None  # KL(`against` ‖ this model) in nats; None if the tokens differ
    experts: tuple[Experts, ...] = ()  # that read each id, from the one before `start` to the last
    notes: tuple[str, ...] = ()  # what was dropped of the prompt
    needed_context: int = 0  # if it was not read in one piece: the tokens that it would have taken
    distributions: bytes = b""  # if asked for: float16 log-probabilities, as (positions, vocabulary)


@dataclass(frozen=True)
class Gauges:
    """What a runtime measures of itself, such as its expert cache. It belongs to no request."""

    values: Mapping[str, Any]


@dataclass(frozen=True)
class Failed:
    message: str
    cause: Cause = "model"
    code: Code | None = None

    @classmethod
    def of(cls, error: UserError) -> "Failed":
        return cls(str(error), error.cause, error.code)

    def as_error(self) -> UserError:
        """Return the error to raise for this failure, in the process that it was sent to."""
        if self.code == "context_length":
            return ContextTooLong(self.message)
        return PromptError(self.message) if self.cause == "prompt" else ModelError(self.message)


Event = Progress | Ready | Started | Token | Done | Scored | Gauges | Failed | Follow | Chances
FINAL = (Done, Scored, Failed)  # a request's last event is one of these
