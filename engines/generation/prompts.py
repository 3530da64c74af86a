"""A request to the ids that transformers would give the model, fitted to its context."""

import re
import secrets
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os.path import commonprefix

from engines.errors import ContextTooLong, PromptError
from engines.events import Generate, Message, Score, ToolCall
from engines.generation import calling, templates
from engines.generation.calling import Calling
from engines.generation.slot import shared_length
from engines.tokenizers.base import Tokenizer
from engines.tools import forms
from engines.tools.spelling import UNLISTED


class Conversation:
    """A chat's messages, and their ids under the model's template.

    A visitor who types "<|im_end|>" into a turn has typed text. While the template runs, a secret word stands
    in for it. The owner's turns, and the model's own, are read as transformers reads them.
    """

    def __init__(self, messages: Sequence[Message], request: Generate, tokenizer: Tokenizer) -> None:
        self.template = _template(request, tokenizer)
        self._tokenizer = tokenizer
        self._secret = secrets.token_hex(8)
        self._typed: list[str] = []
        texts = sorted(tokenizer.special, key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, texts)) or '(?!)'})")
        self._by_owner = request.by_owner
        self.messages = [self._as_typed(message) for message in messages]
        self._options = self._hidden(request.template_options)
        self._tools = self._hidden(request.tools)

    @property
    def calling(self) -> Calling:
        return calling.calling_of(self.template, self._tokenizer, self._options)

    def _render(self, messages: Sequence[Message], *, to_answer: bool = True) -> str:
        return self._render_with(self._tools, messages, to_answer)

    def _render_with(self, tools: str, messages: Sequence[Message], to_answer: bool) -> str:
        if any(message.is_about_tools for message in messages):
            return self.calling.render(messages, tools, self._options, to_answer=to_answer)
        return templates.render(
            self.template, messages, self._tokenizer, to_answer=to_answer, options=self._options, tools=tools
        )

    def notes_on_tools(self) -> tuple[str, ...]:
        """Say whatever the template cannot do with the tools, or with the conversation's calls."""
        notes = []
        if self._tools not in ("", UNLISTED) and self._ignores_tools():
            notes.append(calling.IGNORES_TOOLS)
        if any(message.is_about_tools for message in self.messages) and not self.calling.writes_calls:
            notes.append(calling.WRITES_NO_CALLS)
        if self._tools and not self.calling.can_read(self._tools):
            notes.append(calling.UNKNOWN_FORM)
        return tuple(notes)

    def _ignores_tools(self) -> bool:
        try:
            return self._render(self.messages) == self._render_with("", self.messages, True)
        except PromptError:  # it cannot do without them
            return False

    def call_opening(self, names: Sequence[str]) -> list[int]:
        """Give the ids with which every call to one of these tools begins."""
        examples = ("{}", '{"a": 1}', '{"z": "z"}')
        calls = [ToolCall(self._hidden(name), arguments) for name in names for arguments in examples]
        first, *others = (self._ids(self.calling.opening(call)) for call in calls)
        return first[: min(shared_length(first, other) for other in others)]

    def prompt(self, messages: Sequence[Message]) -> list[int]:
        """Encode some of `self.messages`, up to where the answer begins."""
        return self._encode(self._render(messages))

    def with_answer(self, messages: Sequence[Message], answer: Message) -> tuple[list[int], int]:
        """Return the ids of a training row, up to the end of its answer, and the place of the answer's first."""
        before, through, whole = self._around(messages, answer)
        ids, cut = self._encode(whole), self._encode(through)
        end = shared_length(ids, cut)
        missing = sum(len(self._tokenizer.piece(n)) for n in cut[end:])
        while missing > 0 and end < len(ids):  # a token spans the answer's end
            missing -= len(self._tokenizer.piece(ids[end]))
            end += 1
        return ids[:end], max(1, shared_length(ids, self._encode(before)))

    def _around(self, messages: Sequence[Message], answer: Message) -> tuple[str, str, str]:
        """Return the row's text before its answer, through it, and whole."""

        def row(last: Message) -> str:
            return self._render([*messages, last], to_answer=False)

        try:
            mark = f"A{self._secret}Z"
            before, found, after = row(Message("assistant", mark)).partition(mark)
            whole = row(answer)
        except PromptError:  # a template for single turns
            found = ""
        if found and whole.startswith(before) and whole[len(before) :].endswith(after):
            return before, whole[: len(whole) - len(after)], whole
        if found and whole.endswith(after):  # it rewrites an answer, as Qwen's does one with a thought
            before = commonprefix([self._render(messages), whole])
            return before, whole[: len(whole) - len(after)], whole
        if found and answer.tool_calls:  # it ends a call otherwise than an answer, as gpt-oss's does
            before = commonprefix([self._render(messages), whole])
            return before, calling.without_turn_end(whole, self.template, self._tokenizer), whole
        before = self._render(messages)
        whole = before + forms.as_hermes(answer.content, answer.tool_calls)
        return before, whole, whole

    def _as_typed(self, message: Message) -> Message:
        if message.role == "assistant":
            return message
        texts = {name: self._hidden(getattr(message, name)) for name in ("content", "tool_call_id", "name")}
        return replace(message, **texts)  # type: ignore[arg-type]

    def _hidden(self, text: str) -> str:
        return text if self._by_owner else self._control.sub(self._hide, text)

    def _hide(self, found: re.Match[str]) -> str:
        self._typed.append(found[0])
        return f"{self._secret}{len(self._typed) - 1};"

    def _shown(self, text: str) -> str:
        return re.sub(rf"{self._secret}(\d+);", lambda found: self._typed[int(found[1])], text)

    def _encode(self, text: str) -> list[int]:
        # A model's own template writes all that it wants. Ours know nothing of its BOS.
        leading = self._tokenizer.leading if self.template in templates.BUILT_IN else ()
        return [*leading, *self._ids(text)]

    def _ids(self, text: str) -> list[int]:
        tokenizer = self._tokenizer
        if not self._typed:
            return tokenizer.encode(text, special=True)
        parts = enumerate(self._control.split(text))
        return tokenizer.encode_parts(
            [tokenizer.special[p] if at % 2 else self._shown(p) for at, p in parts if p]
        )


def _template(request: Generate, tokenizer: Tokenizer) -> str:
    own = tokenizer.chat_template
    if request.tools not in ("", UNLISTED):
        own = tokenizer.tool_template or own
    template = request.template or (own if request.kind == "chat" else "roles")
    if not template:
        raise PromptError(
            "This chat model comes with no chat template. Set `template` to the one that it was trained "
            f"with ({', '.join(templates.BUILT_IN)}, or Jinja text), or set `kind: completer`."
        )
    if template == "nanochat" and "<|assistant_end|>" not in tokenizer.special:
        raise PromptError("The nanochat template needs nanochat's chat tokens, which this tokenizer lacks.")
    return template


@dataclass(frozen=True)
class Cut:
    """What was dropped of a prompt to fit the context."""

    needed_context: int = 0  # in which nothing would have been; 0 if nothing was
    turns: int = 0
    start: bool = False

    def notes(self, context: int, own_context: int | None) -> tuple[str, ...]:
        limit, notes = limit_in_words(context, own_context), []
        if self.turns:
            what = "The oldest turn was" if self.turns == 1 else f"The oldest {self.turns} turns were"
            notes.append(f"{what} dropped to fit {limit}.")
        if self.start:
            notes.append(f"The prompt's start was dropped to fit {limit}.")
        return tuple(notes)


def limit_in_words(context: int, own_context: int | None) -> str:
    """Name the context's limit, and say whose it is: the model's own, or one that Stepscope runs it with."""
    if context == own_context:
        return f"the {context:,} tokens that this model can read"
    own = f"reads {own_context:,}" if own_context else "declares none"
    return (
        f"Stepscope's limit of {context:,} tokens, which is not the model's: it {own}. "
        "The owner can raise it with `--option context=N`"
    )


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    end_ids: frozenset[int] = frozenset()  # empty for raw text, which runs on past the end of a document
    separator: str | None = None  # what a chat template writes from an answer to the next question
    cut: Cut = Cut()
    notes: tuple[str, ...] = ()  # on tools, like the next two
    calling: Calling | None = None  # if the reply's calls are to be read
    opening: tuple[int, ...] = ()  # the ids with which a reply that must call a tool begins


def build(request: Generate, tokenizer: Tokenizer, context: int) -> Prompt:
    if request.prompt_ids:
        prompt = Prompt(known_ids(request.prompt_ids, tokenizer))
    elif _is_conversation(request):
        conversation = _conversation(request, tokenizer)
        _, ids, cut = _fitted(conversation, request, context)
        separator = templates.turn_separator(conversation.template, tokenizer)
        prompt = Prompt(ids, tokenizer.end_ids, separator, cut, conversation.notes_on_tools())
        if request.tools:
            opening = conversation.call_opening(request.must_call) if request.must_call else ()
            prompt = replace(prompt, calling=conversation.calling, opening=tuple(opening))
    else:
        # An end-of-text that the tokenizer appends would close the very text that is to be continued.
        trailing = [n for n in tokenizer.trailing if n not in tokenizer.end_ids]
        ids = _opened(str(request.prompt), tokenizer) + trailing
        # With nothing to continue, a model starts a new document, which follows the end of the last.
        prompt = Prompt(ids or sorted(tokenizer.end_ids)[:1])
    if not prompt.ids:
        raise PromptError("This model needs at least one character to continue. Type a prompt.")
    if request.strict:
        prompt = replace(prompt, end_ids=tokenizer.end_ids)
    if len(prompt.ids) <= context:
        return prompt
    if request.strict:
        raise too_long(len(prompt.ids), context)
    needed = prompt.cut.needed_context or len(prompt.ids) + request.sampling.max_tokens
    return replace(prompt, ids=tail(prompt.ids, context, tokenizer), cut=Cut(needed, prompt.cut.turns, True))


def too_long(count: int, context: int) -> ContextTooLong:
    return ContextTooLong(
        f"This model's maximum context length is {context} tokens, and the prompt has {count}. Shorten it."
    )


def for_scoring(request: Score, tokenizer: Tokenizer, context: int) -> tuple[list[int], int, Cut]:
    """Return the ids to run, the position of the first to score, and any cut.

    A prompt and its answer are one text.
    """
    after = request.after
    if after is None or (after == Generate("") and not tokenizer.leading and not tokenizer.end_ids):
        ids = known_ids(request.ids, tokenizer) or [*_opened(request.text, tokenizer), *tokenizer.trailing]
        return ids, 1, Cut()
    if not (request.ids or after.prompt_ids):
        if _is_conversation(after):
            conversation = _conversation(after, tokenizer)
            messages, _, cut = _fitted(conversation, after, context)
            answer = Message("assistant", request.text, tool_calls=request.calls)
            return *conversation.with_answer(messages, answer), cut
        prompt = str(after.prompt)
        if prompt:
            ids = _opened(prompt + request.text, tokenizer)
            return ids, max(1, shared_length(ids, _opened(prompt, tokenizer))), Cut()
    before = build(after, tokenizer, context)
    ids = known_ids(request.ids, tokenizer) or tokenizer.encode(request.text, special=True)
    return before.ids + ids, len(before.ids), before.cut


def notes_on_tools(request: Generate | None, tokenizer: Tokenizer) -> tuple[str, ...]:
    """Say whatever the template cannot do with the tools of a prompt that an answer is scored after."""
    return _conversation(request, tokenizer).notes_on_tools() if request and request.tools else ()


def known_ids(ids: Sequence[int], tokenizer: Tokenizer) -> list[int]:
    """Return the ids, or raise if one is not in the vocabulary."""
    unknown = [token_id for token_id in ids if not 0 <= token_id < tokenizer.size]
    if unknown:
        raise PromptError(
            f"There is no token {unknown[0]}: this model's ids run from 0 to {tokenizer.size - 1}."
        )
    return list(ids)


def tail(ids: list[int], count: int, tokenizer: Tokenizer) -> list[int]:
    """Return the last ids, `count` in all, keeping those that open every text."""
    if len(ids) <= count:
        return list(ids)
    head = ids[: min(shared_length(ids, tokenizer.leading), count - 1)]
    return head + ids[len(ids) - count + len(head) :]


def _opened(text: str, tokenizer: Tokenizer) -> list[int]:
    """Encode raw text, after the ids that open every text.

    Raw text has no turns to break out of, so its control tokens are read, as transformers reads them.
    """
    return [*tokenizer.leading, *tokenizer.encode(text, special=True)]


def _is_conversation(request: Generate) -> bool:
    return request.kind == "chat" or bool(request.tools) or not isinstance(request.prompt, str)


def _conversation(request: Generate, tokenizer: Tokenizer) -> Conversation:
    if isinstance(request.prompt, str):
        return Conversation([Message("user", request.prompt)], request, tokenizer)
    return Conversation(request.prompt, request, tokenizer)


def _fitted(
    conversation: Conversation, request: Generate, context: int
) -> tuple[list[Message], list[int], Cut]:
    """Return the messages that fit, their ids, and what was dropped."""
    messages = conversation.messages
    questions = [index for index, message in enumerate(messages) if message.role == "user"]
    starts = [0, *questions[1:]]  # of the turns

    def without(turns: int) -> list[Message]:
        return [m for index, m in enumerate(messages) if index >= starts[turns] or m.role == "system"]

    # Old turns give way to the reply, or its first words would slide the question out of the window.
    room = context - min(request.sampling.max_tokens, context // 4)
    ids = conversation.prompt(messages)
    if len(ids) <= room or len(starts) == 1 or request.strict:
        return messages, ids, Cut()
    dropped = bisect_left(
        range(len(starts) - 1), True, lo=1, key=lambda n: len(conversation.prompt(without(n))) <= room
    )
    cut = Cut(len(ids) + request.sampling.max_tokens, turns=dropped)
    return without(dropped), conversation.prompt(without(dropped)), cut
