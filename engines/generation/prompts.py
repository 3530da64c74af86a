"""Turn a request into the ids that the model gets, fitted to its context, and say what ends the reply."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace

from engines.errors import PromptError
from engines.events import Generate, Message, Score
from engines.generation import templates
from engines.generation.conversation import Conversation
from engines.generation.slot import shared_length
from engines.tokenizer import Tokenizer


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    end_ids: frozenset[int] = frozenset()  # empty for raw text, which runs on past the end of a document
    separator: str | None = (
        None  # in a conversation: what the template writes from an answer to the next question
    )
    notes: tuple[str, ...] = ()


def build(request: Generate, tokenizer: Tokenizer, context: int) -> Prompt:
    if request.prompt_ids:
        prompt = Prompt(known_ids(request.prompt_ids, tokenizer))
    elif conversation := _conversation(request, tokenizer):
        _, ids, notes = _fitted(conversation, request, context)
        separator = templates.turn_separator(conversation.template, tokenizer)
        prompt = Prompt(ids, tokenizer.end_ids, separator, notes)
    else:
        # An end-of-text that the tokenizer appends would close the very text that is to be continued.
        ids = _opened(str(request.prompt), tokenizer) + [
            n for n in tokenizer.trailing if n not in tokenizer.end_ids
        ]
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
    note = (
        f"The prompt is longer than the {context} tokens that this model can read, so its start was dropped."
    )
    return replace(prompt, ids=tail(prompt.ids, context, tokenizer), notes=(*prompt.notes, note))


def too_long(count: int, context: int) -> PromptError:
    return PromptError(
        f"This model's maximum context length is {context} tokens, and the prompt has {count}. Shorten it."
    )


def for_scoring(request: Score, tokenizer: Tokenizer, context: int) -> tuple[list[int], int]:
    """The ids to run, and the position of the first one to score. A prompt and its answer are one text."""
    after = request.after
    if after is None or (after == Generate("") and not tokenizer.leading and not tokenizer.end_ids):
        return known_ids(request.ids, tokenizer) or [
            *_opened(request.text, tokenizer),
            *tokenizer.trailing,
        ], 1
    if not (request.ids or after.prompt_ids):
        if conversation := _conversation(after, tokenizer):
            return conversation.with_answer(_fitted(conversation, after, context)[0], request.text)
        if prompt := str(after.prompt):
            ids = _opened(prompt + request.text, tokenizer)
            return ids, max(1, shared_length(ids, _opened(prompt, tokenizer)))
    before = build(after, tokenizer, context).ids
    return before + (known_ids(request.ids, tokenizer) or tokenizer.encode(request.text, special=True)), len(
        before
    )


def known_ids(ids: Sequence[int], tokenizer: Tokenizer) -> list[int]:
    if unknown := [token_id for token_id in ids if not 0 <= token_id < tokenizer.size]:
        raise PromptError(
            f"There is no token {unknown[0]}: this model's ids run from 0 to {tokenizer.size - 1}."
        )
    return list(ids)


def tail(ids: list[int], count: int, tokenizer: Tokenizer) -> list[int]:
    """The last ids, `count` in all, keeping those that open every text."""
    if len(ids) <= count:
        return list(ids)
    head = ids[: min(shared_length(ids, tokenizer.leading), count - 1)]
    return head + ids[len(ids) - count + len(head) :]


def _opened(text: str, tokenizer: Tokenizer) -> list[int]:
    """Raw text has no turns to break out of, so its control tokens are read, as transformers reads them."""
    return [*tokenizer.leading, *tokenizer.encode(text, special=True)]


def _conversation(request: Generate, tokenizer: Tokenizer) -> Conversation | None:
    if not isinstance(request.prompt, str):
        return Conversation(request.prompt, request, tokenizer)
    return (
        Conversation([Message("user", request.prompt)], request, tokenizer)
        if request.kind == "chat"
        else None
    )


def _fitted(
    conversation: Conversation, request: Generate, context: int
) -> tuple[list[Message], list[int], tuple[str, ...]]:
    """The messages that fit, their ids, and a note of what was dropped."""
    messages = conversation.messages
    starts = [0, *[index for index, message in enumerate(messages) if message.role == "user"][1:]]

    def without(turns: int) -> list[Message]:
        return [m for index, m in enumerate(messages) if index >= starts[turns] or m.role == "system"]

    # Old turns give way to the reply, or its first words would slide the question out of the window.
    room = context - min(request.sampling.max_tokens, context // 4)
    ids = conversation.prompt(messages)
    if len(ids) <= room or len(starts) == 1 or request.strict:
        return messages, ids, ()
    dropped = bisect_left(
        range(len(starts) - 1), True, lo=1, key=lambda n: len(conversation.prompt(without(n))) <= room
    )
    what = "The oldest turn was" if dropped == 1 else f"The oldest {dropped} turns were"
    note = f"{what} dropped to fit the {context} tokens that this model can read."
    return without(dropped), conversation.prompt(without(dropped)), (note,)
