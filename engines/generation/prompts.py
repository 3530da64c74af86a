"""Turn a request into the ids that the model gets, fitted to its context, and say what ends the reply."""

import re
import secrets
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace

from engines.errors import PromptError
from engines.events import Generate, Message, Score
from engines.generation import templates
from engines.generation.slot import shared_length
from engines.tokenizer import Tokenizer


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    end_ids: frozenset[int] = frozenset()  # empty for raw text, which runs on past the end of a document
    stop: tuple[str, ...] = ()
    conversation: bool = False
    notes: tuple[str, ...] = ()


def build(request: Generate, tokenizer: Tokenizer, context: int) -> Prompt:
    if request.prompt_ids:
        prompt = Prompt(known_ids(request.prompt_ids, tokenizer))
    elif not isinstance(request.prompt, str):
        prompt = _conversation(request.prompt, request, tokenizer, context)
    elif request.kind == "chat":
        prompt = _conversation([Message("user", request.prompt)], request, tokenizer, context)
    else:
        # With nothing to continue, a model starts a new document, which follows the end of the last.
        prompt = Prompt(encode_text(request.prompt, tokenizer) or sorted(tokenizer.end_ids)[:1])
    if not prompt.ids:
        raise PromptError("This model needs at least one character to continue. Type a prompt.")
    if request.strict:
        prompt = replace(prompt, end_ids=prompt.end_ids | tokenizer.end_ids)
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
    """The ids to run, and the position of the first one to score."""
    after = request.after
    if after is None:
        return known_ids(request.ids, tokenizer) or encode_text(request.text, tokenizer), 1
    if after.kind == "completer" and after.prompt and isinstance(after.prompt, str) and not request.ids:
        # A token may span the join, so the two are encoded as one text.
        ids, alone = encode_text(after.prompt + request.text, tokenizer), encode_text(after.prompt, tokenizer)
        return ids, max(1, shared_length(ids, alone))
    if after.prompt == "" and tokenizer.bos_id is None and not tokenizer.end_ids:
        return for_scoring(replace(request, after=None), tokenizer, context)  # nothing opens a document
    before = build(after, tokenizer, context).ids
    return before + (known_ids(request.ids, tokenizer) or tokenizer.encode(request.text)), len(before)


def known_ids(ids: Sequence[int], tokenizer: Tokenizer) -> list[int]:
    if unknown := [token_id for token_id in ids if not 0 <= token_id < tokenizer.size]:
        raise PromptError(
            f"There is no token {unknown[0]}: this model's ids run from 0 to {tokenizer.size - 1}."
        )
    return list(ids)


def encode_text(text: str, tokenizer: Tokenizer) -> list[int]:
    """Raw text, as a completer gets it."""
    return _with_bos(tokenizer.encode(text), tokenizer)


def tail(ids: list[int], count: int, tokenizer: Tokenizer) -> list[int]:
    """The last ids, `count` in all, keeping any BOS."""
    if len(ids) <= count:
        return list(ids)
    head = ids[:1] if ids[0] == tokenizer.bos_id else []
    return head + ids[len(ids) - count + len(head) :]


def _with_bos(ids: list[int], tokenizer: Tokenizer) -> list[int]:
    if tokenizer.bos_id is None or ids[:1] == [tokenizer.bos_id]:  # many templates write it themselves
        return ids
    return [tokenizer.bos_id, *ids]


def _template(request: Generate, tokenizer: Tokenizer) -> str:
    template = request.template or (tokenizer.chat_template if request.kind == "chat" else "roles")
    if not template:
        raise PromptError(
            "This chat model comes with no chat template. Set `template` to the one that it was trained "
            f"with ({', '.join(templates.BUILT_IN)}, or Jinja text), or set `kind: completer`."
        )
    if template == "nanochat" and "<|assistant_end|>" not in tokenizer.special:
        raise PromptError("The nanochat template needs nanochat's chat tokens, which this tokenizer lacks.")
    return template


def _conversation(
    messages: Sequence[Message], request: Generate, tokenizer: Tokenizer, context: int
) -> Prompt:
    template = _template(request, tokenizer)
    starts = [0, *[index for index, message in enumerate(messages) if message.role == "user"][1:]]

    def without(turns: int) -> list[int]:
        kept = [m for index, m in enumerate(messages) if index >= starts[turns] or m.role == "system"]
        return _with_bos(_encode_messages(template, kept, tokenizer), tokenizer)

    # Old turns give way to the reply, or its first words would slide the question out of the window.
    room = context - min(request.sampling.max_tokens, context // 4)
    ids = without(0)
    notes: tuple[str, ...] = ()
    if len(ids) > room and len(starts) > 1 and not request.strict:
        dropped = bisect_left(range(len(starts) - 1), True, lo=1, key=lambda n: len(without(n)) <= room)
        ids = without(dropped)
        what = "The oldest turn was" if dropped == 1 else f"The oldest {dropped} turns were"
        notes = (f"{what} dropped to fit the {context} tokens that this model can read.",)

    separator = templates.turn_separator(template, tokenizer)
    closing = {
        token_id for text, token_id in tokenizer.special.items() if separator.lstrip().startswith(text)
    }
    stop = () if closing or not separator.strip() else (_first_marker(separator),)
    return Prompt(ids, tokenizer.end_ids | closing, stop, conversation=True, notes=notes)


def _first_marker(separator: str) -> str:
    """A separator up to the end of its first line of text, such as a newline and "User:"."""
    text = separator.lstrip()
    return separator[: len(separator) - len(text)] + text.splitlines()[0].rstrip()


def _encode_messages(template: str, messages: Sequence[Message], tokenizer: Tokenizer) -> list[int]:
    """Control tokens come from the template alone: a visitor who types "<|im_end|>" has typed text."""
    typed = [text for text in tokenizer.special if any(text in message.content for message in messages)]
    if not typed:
        return tokenizer.encode(templates.render(template, messages, tokenizer), special=True)

    control = re.compile(
        "(" + "|".join(map(re.escape, sorted(tokenizer.special, key=len, reverse=True))) + ")"
    )
    nonce = secrets.token_hex(8)
    hidden = [
        replace(
            message, content=control.sub(lambda found: f"{nonce}{typed.index(found[0])};", message.content)
        )
        for message in messages
    ]
    ids = []
    for index, part in enumerate(control.split(templates.render(template, hidden, tokenizer))):
        if index % 2:
            ids.append(tokenizer.special[part])
        elif part:
            ids += tokenizer.encode(re.sub(rf"{nonce}(\d+);", lambda found: typed[int(found[1])], part))
    return ids
