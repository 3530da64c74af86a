"""A row of chat data, in any of the forms that trainers take, as turns before an answer."""

import ast
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any

from engines.events import Message
from stepscope.service.requests import MAX_MESSAGES, checked_text
from stepscope.suites.files import SuiteError

CONVERSATION = ("messages", "conversations", "conversation", "chat", "dialog", "dialogue")
SYSTEM = ("system", "system_prompt", "system_message")
CHOSEN, REJECTED = ("chosen", "chosen_response"), ("rejected", "rejected_response")
FIELDS = (*CONVERSATION, *SYSTEM, *CHOSEN, *REJECTED, "history")
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "ai", "bard", "bing"), "assistant"),
}
_WHO, _WHAT = ("role", "from"), ("content", "value", "text")
_IN_A_CELL = re.compile(r"""\s*\[?\s*\{\s*["']+(role|from|content|value)["']+\s*:""", re.IGNORECASE)
_EXAMPLE = '[{"role": "user", "content": "…"}, {"role": "assistant", "content": "…"}]'

Turns = tuple[Message, ...]


@dataclass(frozen=True)
class Chat:
    history: Turns  # before the last question, with the system prompt
    prompt: str
    answer: Any = None  # as the file has it, where that is no conversation
    rejected: str | None = None


def _parsed(cell: str, what: str) -> Any:
    """A table keeps a list as JSON, or as Python or numpy print it."""
    with suppress(ValueError, RecursionError):
        return json.loads(cell, strict=False)
    try:
        return ast.literal_eval(re.sub(r"\}\n \{", "}, {", cell.strip()))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise SuiteError(f"has {what} that cannot be read. Write it as JSON, like {_EXAMPLE}.") from None


def _content(given: Any) -> str:
    if isinstance(given, list):
        if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in given):
            raise SuiteError("has a turn with a picture or a file in it. Keep only rows of text.")
        given = "".join(part["text"] for part in given)
    if given is None or isinstance(given, dict):
        raise SuiteError(f"has a turn with no text. Write each like {_EXAMPLE}.")
    return checked_text(given if isinstance(given, str) else json.dumps(given), "turn", 10**9)


def _turn(given: Any) -> Message:
    fields = (
        {str(name).strip().lower(): value for name, value in given.items()} if isinstance(given, dict) else {}
    )
    who, what = (
        next((fields[n] for n in names if fields.get(n) is not None), None) for names in (_WHO, _WHAT)
    )
    if who is None:
        raise SuiteError(f"has a turn that does not say whose it is. Write each like {_EXAMPLE}.")
    role: Any = _ROLES.get(str(who).strip().lower())
    if role is None or fields.get("tool_calls"):
        raise SuiteError(
            f"has a turn of the role {str(who)!r:.30}{' that calls a tool' * bool(role)}. "
            "Keep only rows whose turns are the system's, the user's and the assistant's text."
        )
    thought = fields.get("reasoning_content") or fields.get("thinking") or ""
    return Message(role, _content(what), _content(thought))


def _turns(given: Any, what: str, *, surely: bool = False) -> Turns | None:
    """None for something that is no conversation, such as plain text or a list of accepted answers."""
    if isinstance(given, str) and (surely or _IN_A_CELL.match(given)):
        given = _parsed(given, what)
    listed = [given] if isinstance(given, dict) else given
    is_turns = isinstance(listed, list) and any(
        isinstance(one, dict) and {str(name).lower() for name in one} & set(_WHO) for one in listed
    )
    if not (is_turns or surely):
        return None
    if not isinstance(listed, list) or len(listed) > MAX_MESSAGES:
        raise SuiteError(
            f"has {what} that is no list of up to {MAX_MESSAGES:,} turns. Write it like {_EXAMPLE}."
        )
    return tuple(map(_turn, listed))


def _pairs(history: Any) -> Turns:
    """Alpaca's: [[question, answer], ...]."""
    given = _parsed(history, "a history") if isinstance(history, str) else history
    if turns := _turns(given, "a history"):
        return turns
    if not (isinstance(given, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in given)):
        raise SuiteError('has a history that cannot be read. Write it like [["question", "answer"]].')
    return tuple(
        turn
        for asked, said in given
        for turn in (Message("user", _content(asked)), Message("assistant", _content(said)))
    )


def _first(fields: dict[str, Any], names: tuple[str, ...]) -> Any:
    return next((fields[name] for name in names if fields.get(name) not in (None, "", [])), None)


def _answer(given: Any, before: Turns, what: str) -> tuple[Turns, Any]:
    """An answer may be a conversation that goes on from `before`, or that repeats it first."""
    if (turns := _turns(given, what)) is None:
        return before, given
    if turns[-1].role != "assistant":
        raise SuiteError(f"has {what} that does not end with the assistant's turn. End it with the answer.")
    is_whole = turns[0].role != "assistant" and before[-1:] != () and before[-1].role == "user"
    systems = tuple(turn for turn in before if turn.role == "system" and turns[0].role != "system")
    return ((*systems, *turns[:-1]) if is_whole else (*before, *turns[:-1])), turns[-1].content


def chat_in(fields: dict[str, Any], prompt: Any, expected: Any) -> Chat:
    """`prompt` and `expected` are the row's, under whatever names. The last assistant turn is the answer."""
    whole, chosen, rejected = (_first(fields, names) for names in (CONVERSATION, CHOSEN, REJECTED))
    if (chosen is None) != (rejected is None):
        raise SuiteError("has only one of chosen and rejected. Give both.")
    turns = _turns(whole, "a conversation", surely=True) if whole else _turns(prompt, "a prompt")
    if (
        turns is None
        and prompt is None
        and isinstance(chosen, str)
        and isinstance(rejected, str)
        and not _IN_A_CELL.match(chosen)
    ):
        prompt = re.sub(r"\s*\S*$", "", commonprefix([chosen, rejected]))  # the prompt is all that they share
        chosen, rejected = chosen[len(prompt) :], rejected[len(prompt) :]
    if turns is None:
        if isinstance(prompt, list | dict):
            raise SuiteError(
                f"has a list or an object as its prompt. Make it text, or turns like {_EXAMPLE}."
            )
        turns = (Message("user", _content(prompt)),) if prompt is not None else ()
    elif whole and any(turn.role == "assistant" for turn in turns):
        last = max(at for at, turn in enumerate(turns) if turn.role == "assistant")
        if last == len(turns) - 1 or (chosen is None and expected is None):
            turns, expected = turns[:last], turns[last].content
    if chosen is not None:
        others, rejected = _answer(rejected, turns, "a rejected answer")
        turns, expected = _answer(chosen, turns, "a chosen answer")
        if others != turns:
            raise SuiteError(
                "has a chosen and a rejected answer that differ before their last turn. Take it out."
            )
        expected, rejected = _content(expected), _content(rejected)
    else:
        turns, expected = _answer(expected, turns, "an answer")
    if history := _first(fields, ("history",)):
        turns = (*_pairs(history), *turns)
    if (system := _first(fields, SYSTEM)) and all(turn.role != "system" for turn in turns):
        turns = (Message("system", _content(system)), *turns)
    if turns and turns[-1].role != "user":
        raise SuiteError("has no user's turn just before its answer. Give it one, or take it out.")
    return Chat(turns[:-1], turns[-1].content if turns else "", expected, rejected)
