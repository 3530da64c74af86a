"""A row of chat data, in any of the forms that trainers take, as turns before an answer."""

import json
import re
from dataclasses import dataclass, field, replace
from os.path import commonprefix
from typing import Any

from engines.events import Message, ToolCall
from engines.tools.spelling import UNLISTED, calls_text
from stepscope.service.requests import MAX_MESSAGES, checked_text
from stepscope.suites import literals, marks, tool_rows
from stepscope.suites.files import SuiteError, first_filled

CONVERSATION = ("messages", "conversations", "conversation", "chat", "dialog", "dialogue", "contents")
SYSTEM = ("system", "system_prompt", "system_message", "system_instruction", "systeminstruction")
CHOSEN = ("chosen", "chosen_response", "preferred_output")
REJECTED = ("rejected", "rejected_response", "rejected_messages", "non_preferred_output")
FIELDS = (*CONVERSATION, *SYSTEM, *CHOSEN, *REJECTED, "history")
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "ai", "bard", "bing"), "assistant"),
    **dict.fromkeys(tool_rows.CALL_ROLES, "assistant"),
    **dict.fromkeys(tool_rows.RESULT_ROLES, "tool"),
}
WHO, WHAT = ("role", "from"), ("content", "value", "text", "parts")
_TEXT_PARTS = ("text", "input_text", "output_text")
_THOUGHT_PARTS = ("thinking", "reasoning")
_IN_A_CELL = re.compile(r"""\s*+\[?\s*+\{\s*+["']+(role|from|content|value|parts)["']+\s*:""", re.IGNORECASE)
_EXAMPLE = '[{"role": "user", "content": "…"}, {"role": "assistant", "content": "…"}]'


class BadExample(Exception):
    """Every answer in the row is marked as one that a model should not learn."""


@dataclass(frozen=True)
class _Turn:
    role: Any
    content: str
    thought: str = ""
    is_bad: bool = field(default=False, compare=False)
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""  # these two are a result's
    name: str = ""

    @property
    def message(self) -> Message:
        return Message(self.role, self.content, self.thought, self.calls, self.call_id, self.name)


Turns = tuple[_Turn, ...]


@dataclass(frozen=True)
class Chat:
    history: tuple[Message, ...]  # before the last question, with the system prompt
    prompt: str
    answer: Any = None  # as the file has it, where that is no conversation
    rejected: str | None = None
    tools: str = ""  # these three are as in Item
    after_prompt: tuple[Message, ...] = ()
    answer_turns: tuple[Message, ...] = ()
    stops_at_call: bool = False  # its answer is a call, and the assistant's later turns are left out


def _parsed(cell: str, what: str) -> Any:
    try:
        return literals.parse(cell)
    except ValueError:
        raise SuiteError(f"has {what} that cannot be read. Write it as JSON, like {_EXAMPLE}.") from None


def _text_and_thought(given: Any) -> tuple[str, str]:
    """Join a turn's parts, which may be strings, or objects as OpenAI, Gemini, torchtune and others spell them."""
    if given is None:
        raise SuiteError(f"has a turn with no text. Write each like {_EXAMPLE}.")
    if isinstance(given, list):
        parts = [_text_and_thought(part) for part in given]
        return "".join(text for text, _ in parts), "".join(thought for _, thought in parts)
    if not isinstance(given, dict):
        return checked_text(given if isinstance(given, str) else json.dumps(given), "turn", 10**9), ""
    kind = str(given.get("type") or given.get("content_type") or "text").lower()
    inside = next((given[name] for name in (*WHAT, kind) if given.get(name) is not None), None)
    if inside is None or kind not in (*_TEXT_PARTS, *_THOUGHT_PARTS):
        raise SuiteError(
            "has a turn with a picture, a file or another part that is not text. Keep only rows of text, "
            "and give any calls as tool_calls."
        )
    text, thought = _text_and_thought(inside)
    if kind in _THOUGHT_PARTS or given.get("thought") is True:
        return "", text
    return text, thought


def _content(given: Any) -> str:
    return _text_and_thought(given)[0]


def role_of(turn: dict[str, Any]) -> str:
    """Name a turn's role as we do, or give "" if it has none that is known."""
    who = first_filled({str(name).lower(): value for name, value in turn.items()}, WHO)
    return _ROLES.get(str(who).strip().lower(), "")


def _turn(given: Any) -> Turns:
    """Read one turn. A tool's gives a turn for each result in it."""
    fields = {}
    if isinstance(given, dict):
        fields = {str(name).strip().lower(): value for name, value in given.items()}
    who = first_filled(fields, WHO)
    if who is None:
        raise SuiteError(f"has a turn that does not say whose it is. Write each like {_EXAMPLE}.")
    spelt = str(who).strip().lower()
    role = _ROLES.get(spelt)
    if role is None:
        raise SuiteError(
            f"has a turn of the role {str(who)!r:.30}. "
            "Keep only rows whose turns are the system's, the user's, the assistant's and a tool's."
        )
    said = next((fields[name] for name in WHAT if fields.get(name) is not None), None)
    if role == "tool":
        return _results(said, fields)
    is_bad = marks.is_bad_turn(fields)
    if spelt in tool_rows.CALL_ROLES:
        thought, calls = tool_rows.calls_after_thought(said)
        return (_Turn(role, "", _content(thought), is_bad, calls),)
    made = first_filled(fields, ("tool_calls", "function_call"))
    calls = tool_rows.calls_in(made) if made else ()
    if calls and role != "assistant":
        raise SuiteError(f"has tool calls in a turn of the role {str(who)!r:.30}. Make it the assistant's.")
    text, thought = _text_and_thought("" if calls and said is None else said)
    thought = thought or _content(first_filled(fields, ("reasoning_content", "thinking")) or "")
    return (_Turn(role, text, thought, is_bad, calls),)


def _results(said: Any, fields: dict[str, Any]) -> Turns:
    """Read a tool's turn, whose content may be any JSON."""
    parts = said if isinstance(said, list) else []
    is_in_parts = parts and all(isinstance(part, dict) and part.get("type") in _TEXT_PARTS for part in parts)
    if isinstance(said, dict | list) and not is_in_parts:
        said = json.dumps(tool_rows.as_written(said), ensure_ascii=False)
    call_id, name = (_content(fields.get(key) or "") for key in ("tool_call_id", "name"))
    results = tool_rows.results_in(_content(said))
    return tuple(_Turn("tool", result, call_id=call_id, name=name) for result in results)


def _with_calls_joined(turns: Turns) -> Turns:
    """Join calls to the assistant's turn just before them, since ms-swift gives each of parallel calls a turn."""
    joined: list[_Turn] = []
    for turn in turns:
        if joined and joined[-1].role == "assistant" and turn.calls and not turn.content:
            joined[-1] = replace(joined[-1], calls=joined[-1].calls + turn.calls)
        else:
            joined.append(turn)
    return tuple(joined)


def _with_tags_read(turn: _Turn) -> _Turn:
    """Take Hermes' calls out of the text of an assistant's turn."""
    if turn.role != "assistant" or turn.calls:
        return turn
    text, calls = tool_rows.tagged_calls(turn.content)
    return replace(turn, content=text, calls=calls)


def _turns(given: Any, what: str, *, surely: bool = False) -> Turns | None:
    """Read a conversation. Give None for something else, such as plain text or a list of accepted answers."""
    if isinstance(given, str) and (surely or _IN_A_CELL.match(given)):
        given = _parsed(given, what)
    if isinstance(given, dict):
        given = given.get("messages", [given])
    is_turns = isinstance(given, list) and any(
        isinstance(one, dict) and {str(name).lower() for name in one} & set(WHO) for one in given
    )
    if not (is_turns or surely):
        return None
    if not isinstance(given, list) or len(given) > MAX_MESSAGES:
        raise SuiteError(
            f"has {what} that is no list of up to {MAX_MESSAGES:,} turns. Write it like {_EXAMPLE}."
        )
    return _with_calls_joined(tuple(turn for one in given for turn in _turn(one)))


def _pairs(history: Any) -> Turns:
    """Read Alpaca's history: [[question, answer], ...]."""
    given = _parsed(history, "a history") if isinstance(history, str) else history
    turns = _turns(given, "a history")
    if turns:
        return turns
    if not (isinstance(given, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in given)):
        raise SuiteError('has a history that cannot be read. Write it like [["question", "answer"]].')
    if 2 * len(given) > MAX_MESSAGES:
        raise SuiteError(f"has a history of more than {MAX_MESSAGES:,} turns. Shorten it.")
    return tuple(
        turn
        for asked, said in given
        for turn in (_Turn("user", _content(asked)), _Turn("assistant", _content(said)))
    )


def _up_to_the_answer(turns: Turns) -> tuple[Turns, _Turn]:
    """Take the assistant's last turn that is not marked as bad for the answer, and give the turns before it too."""
    good = [at for at, turn in enumerate(turns) if turn.role == "assistant" and not turn.is_bad]
    if not good:
        raise BadExample
    return turns[: good[-1]], turns[good[-1]]


def _answer(given: Any, before: Turns, what: str, *, is_preference: bool = False) -> tuple[Turns, Any]:
    """Read an answer, which may be a conversation that goes on from `before`, or that repeats it first."""
    turns = _turns(given, what)
    if turns is None:
        return before, given
    if turns[-1].role != "assistant":
        raise SuiteError(f"has {what} that does not end with the assistant's turn. End it with the answer.")
    earlier, answer = (turns[:-1], turns[-1]) if is_preference else _up_to_the_answer(turns)
    if turns[0].role == "assistant" or not before or before[-1].role != "user":
        return (*before, *earlier), answer
    if turns[0].role == "system":
        return earlier, answer
    return (*(turn for turn in before if turn.role == "system"), *earlier), answer


def _opening(fields: dict[str, Any], prompt: Any) -> Turns:
    """Read the row's conversation, or else its prompt as the user's turn."""
    whole = first_filled(fields, CONVERSATION)
    turns = _turns(whole, "a conversation", surely=True) if whole else _turns(prompt, "a prompt")
    if turns is not None:
        return turns
    if isinstance(prompt, list | dict):
        raise SuiteError(f"has a list or an object as its prompt. Make it text, or turns like {_EXAMPLE}.")
    return () if prompt is None else (_Turn("user", _content(prompt)),)


def _preference(turns: Turns, chosen: Any, rejected: Any) -> tuple[Turns, _Turn, _Turn]:
    if chosen is None or rejected is None:
        raise SuiteError("has only one of chosen and rejected. Give both.")
    if not turns and isinstance(chosen, str) and isinstance(rejected, str) and not _IN_A_CELL.match(chosen):
        prompt = re.sub(r"\s*\S*$", "", commonprefix([chosen, rejected]))  # the prompt is all that they share
        turns, chosen, rejected = (
            (_Turn("user", _content(prompt)),),
            chosen[len(prompt) :],
            rejected[len(prompt) :],
        )
    others, rejected = _answer(rejected, turns, "a rejected answer", is_preference=True)
    turns, chosen = _answer(chosen, turns, "a chosen answer", is_preference=True)
    if others != turns:
        raise SuiteError(
            "has a chosen and a rejected answer that differ before their last turn. Take it out."
        )
    chosen, rejected = (
        one if isinstance(one, _Turn) else _Turn("assistant", _content(one)) for one in (chosen, rejected)
    )
    return turns, chosen, rejected


def chat_in(fields: dict[str, Any], prompt: Any, expected: Any, *, stop_at_call: bool = True) -> Chat:
    """Read a row, whose `prompt` and `expected` are given, under whatever names it has them.

    With `stop_at_call`, a row in which the assistant calls a tool has its last call as its answer.
    """
    chosen, rejected = first_filled(fields, CHOSEN), first_filled(fields, REJECTED)
    turns = _opening(fields, prompt)
    if first_filled(fields, CONVERSATION) and any(turn.role == "assistant" for turn in turns):
        has_no_other_answer = chosen is None and expected is None
        if turns[-1].role == "assistant" or has_no_other_answer:
            turns, expected = _up_to_the_answer(turns)
    if chosen is None and rejected is None:
        turns, expected = _answer(expected, turns, "an answer")
    else:  # ms-swift gives the chosen answer as an ordinary one
        turns, expected, rejected = _preference(turns, expected if chosen is None else chosen, rejected)
    history, system = first_filled(fields, ("history",)), first_filled(fields, SYSTEM)
    if history:
        turns = (*_pairs(history), *turns)
    if system and all(turn.role != "system" for turn in turns):
        turns = (_Turn("system", _content(system)), *turns)
    tools = tool_rows.tools_in(fields)
    if any(turn.role == "system" and tool_rows.lists_tools(turn.content) for turn in turns):
        tools = UNLISTED
    if tools or any(turn.role == "tool" for turn in turns):
        turns = tuple(map(_with_tags_read, turns))
        expected, rejected = _with_calls_read(expected), _with_calls_read(rejected)
    calling = [at for at, turn in enumerate(turns) if turn.calls and not turn.is_bad]
    ends_in_text = isinstance(expected, _Turn) and not expected.calls and rejected is None
    if stop_at_call and calling and ends_in_text:
        return replace(_chat(turns[: calling[-1]], turns[calling[-1]], None, tools), stops_at_call=True)
    return _chat(turns, expected, rejected, tools)


def _with_calls_read(answer: Any) -> Any:
    """Find the calls in an answer of a row that has tools. One that has none stays as it is."""
    if isinstance(answer, _Turn):
        return _with_tags_read(answer)
    text, calls = tool_rows.calls_as_answer(answer)
    return _Turn("assistant", _content(text), calls=calls) if calls else answer


def _spelt(answer: Any) -> Any:
    if not isinstance(answer, _Turn):
        return answer
    return calls_text(answer.calls) if answer.calls else answer.content


def _chat(turns: Turns, expected: Any, rejected: Any, tools: str) -> Chat:
    """Part the turns before an answer at the user's last one. Only calls and their results may follow that."""
    questions = [at for at, turn in enumerate(turns) if turn.role == "user"]
    if turns and not (questions and turns[-1].role in ("user", "tool")):
        raise SuiteError("has no user's turn just before its answer. Give it one, or take it out.")
    at = questions[-1] if questions else 0
    messages = tuple(turn.message for turn in turns)
    answers = tuple(one.message for one in (expected, rejected) if isinstance(one, _Turn))
    return Chat(
        history=messages[:at],
        prompt=turns[at].content if turns else "",
        answer=_spelt(expected),
        rejected=_spelt(rejected),
        tools=tools,
        after_prompt=messages[at + 1 :],
        answer_turns=answers if any(answer.tool_calls for answer in answers) else (),
    )
