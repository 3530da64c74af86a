"""One prompt and its reply, as the page and the report show them."""

import copy
import json
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from engines.events import Done, Event, Message, Token, ToolCall
from engines.tools.spelling import functions_in, message_json
from stepscope.components import wording
from stepscope.components.inspectable import register
from stepscope.components.markup import macros
from stepscope.service import Answer, Ask, Service
from stepscope.service.results import caveats

ALTERNATIVES = 5
AFTER_PICK = 32  # tokens, at least, that follow one picked near the length limit
TOKEN_BYTES = 2000  # that a token takes in memory, with its alternatives


class Turn(Answer):
    """A turn is one reply. `prompt` is the message that it answers, and `ask` the whole request."""

    __eq__, __hash__ = object.__eq__, object.__hash__  # two alike replies are still two turns

    def __init__(self, service: Service, ask: Ask, prompt: str, number: int = 0) -> None:
        super().__init__(ask.model, ask.sampling.seed)
        self.service, self.ask, self.prompt = service, replace(ask, alternatives=ALTERNATIVES), prompt
        self.entry = service.entry(ask.model)
        self.number = number  # of its round: the turns that were asked together share it
        self.id = register(self)
        self.tokens: list[Token] = []
        self.texts: list[str] = []  # what each token added to the reply
        self.lines = ""  # JSON, a line for each token whose text is complete. It only grows.
        self.branches: list[list[Turn]] = []  # its other versions, each with the turns that followed that one
        self.can_fork = False
        # The tokens that were picked by hand. The last of the forced ones always was.
        self.picked_at: list[int] = [len(ask.reply_ids) - 1] if ask.reply_ids else []
        self.parts_at: int | None = None  # the first token at which its round's replies differ
        self.unwanted = False  # it is to be stopped
        self._complete = 0  # tokens whose text is all there, and which `lines` has

    @property
    def ended(self) -> bool:
        return bool(self.done or self.error)

    @property
    def is_cut(self) -> bool:
        return not self.error and (not self.done or self.done.finish_reason == "cancelled")

    @property
    def answers_result(self) -> bool:
        """Whether `prompt` was sent as a tool's result, and not as the user's words."""
        return not isinstance(self.ask.prompt, str) and self.ask.prompt[-1].role == "tool"

    @property
    def tool_names(self) -> list[str]:
        return list(functions_in(self.ask.tools or ""))

    @property
    def shown_calls(self) -> list[tuple[str, dict[str, str]]]:
        """List each call's name and arguments. Text has no quotes, unless it would pass for another type."""
        return [
            (call.name, {key: _shown(value) for key, value in json.loads(call.arguments).items()})
            for call in self.calls
        ]

    @property
    def failed_check(self) -> bool:
        return bool(self.ready and self.ready.check_id in self.service.checks.failed())

    @property
    def weight(self) -> int:
        """Estimate the bytes that it takes in memory."""
        exact = len(self.started.prompt) if self.started else 0
        tokens = len(self.tokens) if self.ended else self.ask.sampling.max_tokens
        routes = 8 * sum(map(len, self.tokens[0].experts)) if self.tokens else 0
        branches = sum(turn.weight for branch in self.branches for turn in branch)
        return 2 * exact + (TOKEN_BYTES + routes) * tokens + branches

    def copy(self) -> Self:
        """Make a turn of its own for a duplicated browser tab. One that is being written ends there, as stopped."""
        copied = copy.copy(self)
        copied.id = register(copied)
        copied.tokens, copied.texts = list(self.tokens), list(self.texts)
        copied.token_ids = list(self.token_ids)
        copied.branches = [[turn.copy() for turn in branch] for branch in self.branches]
        copied.absorb(Done("cancelled"))
        return copied

    def absorb(self, event: Event) -> None:
        if self.ended:
            return
        # Another server's calls come at the end.
        if isinstance(event, Done) and event.text and not self.tokens:
            self.absorb(Token(-1, event.text))
            event = replace(event, text="")
        super().absorb(event)
        if isinstance(event, Token):
            self.tokens.append(event)
            self.texts.append("")
        if isinstance(event, Token | Done):
            self._share_out(event.text)
        if self.ended or (isinstance(event, Token) and event.end_of_text):
            while self._complete < len(self.tokens):
                self._write_line()

    def _share_out(self, text: str) -> None:
        """Give new text to the tokens that it belongs to.

        Text may come late: half a character is held back, and so is what may begin a stop string.
        """
        while text and self._complete < len(self.tokens):
            at, chosen = self._complete, self.tokens[self._complete].chosen
            missing = chosen.piece.decode(errors="ignore")[len(self.texts[at]) :] if chosen else text
            if missing.startswith(text) and missing != text:
                self.texts[at] += text
                return
            if at == len(self.tokens) - 1:
                share = text
            elif text.startswith(missing):
                share = missing
            else:
                share = ""
            self.texts[at] += share
            text = text[len(share) :]
            self._write_line()
        if text and self.tokens:
            self.texts[-1] += text
            self.lines += json.dumps([wording.visible(text)]) + "\n"

    def _write_line(self) -> None:
        token, text = self.tokens[self._complete], wording.visible(self.texts[self._complete])
        line: list[object] = [text, wording.level(token.chosen.logprob) if token.chosen else None]
        if token.end_of_text:
            line.append(True)
        self.lines += json.dumps(line) + "\n"
        self._complete += 1

    def card(self, index: int) -> str:
        token = self.tokens[index]
        choices = list(token.alternatives)
        if token.chosen and all(other.id != token.id for other in choices):
            choices.append(token.chosen)
        return str(macros("turn.html").card(self, index, token.chosen, choices))

    def forked(self, index: int, token_id: int) -> "Turn":
        """Make the same request with another token at `index`. The dice after it are the same."""
        ids = (*(token.id for token in self.tokens[:index]), token_id)
        sampling = replace(
            self.ask.sampling, max_tokens=max(self.ask.sampling.max_tokens, len(ids) + AFTER_PICK)
        )
        ask = replace(self.ask, sampling=sampling, reply_ids=ids)
        turn = Turn(self.service, ask, self.prompt, self.number)
        turn.picked_at = [at for at in self.picked_at if at < index] + [index]
        return turn


def _shown(value: Any) -> str:
    if isinstance(value, str) and value.strip():
        try:
            json.loads(value)
        except (ValueError, RecursionError):
            return value
    return json.dumps(value, ensure_ascii=False)


def conversation(turns: Sequence[Turn], prompt: str, *, is_result: bool = False) -> list[dict[str, Any]]:
    """List the messages of these turns, and then the new prompt, which may be the result of the last one's calls."""
    messages: list[Message] = []
    calls: tuple[ToolCall, ...] = ()
    for turn in turns:
        if turn.error or not turn.text:
            continue
        messages += _sent(turn.prompt, calls if turn.answers_result else ())
        # Some templates want an id of nine letters or digits. These are the same each time, so a link repeats.
        calls = tuple(replace(call, id=f"c{len(messages):04}{at:04}") for at, call in enumerate(turn.calls))
        # A thought goes beside its answer, for the template to keep or leave out.
        messages.append(Message("assistant", turn.said, turn.parts.thought, calls))
    return list(map(message_json, [*messages, *_sent(prompt, calls if is_result else ())]))


def _sent(text: str, calls: Sequence[ToolCall]) -> list[Message]:
    """Make the visitor's words their own turn, or the result of these calls: a line for each, if they have as many."""
    if not calls:
        return [Message("user", text)]
    lines = text.strip().splitlines()
    results = lines if len(lines) == len(calls) else [text] * len(calls)
    return [
        Message("tool", result, tool_call_id=call.id, name=call.name)
        for call, result in zip(calls, results, strict=True)
    ]


def put_branch(turns: list[Turn], old: Turn, new: Turn) -> None:
    """Put `new`, which has a picked token, in the place of `old`. That becomes a branch with the turns after it."""
    at = turns.index(old)
    replaced = turns[at:]
    for turn in replaced:
        turn.unwanted = True
    new.branches = list(old.branches)
    # A pick that nothing followed gives way to the next, as long as another version is there to go back to.
    if not (replaced == [old] and old.picked_at and old.branches):
        new.branches.append(replaced)
    new.can_fork = True
    old.branches = []
    turns[at:] = [new]


def switch_branch(turns: list[Turn], old: Turn) -> Turn:
    """Show the next branch. This one waits behind the others, so that no message is ever dropped."""
    at = turns.index(old)
    shown, *waiting = old.branches
    for turn in turns[at:]:
        turn.unwanted = True
    old.branches = []
    shown[0].branches = [*waiting, turns[at:]]
    turns[at:] = shown
    return shown[0]


def mark_parting(turns: Sequence[Turn]) -> None:
    """Mark where the replies of one round first differ. It goes by characters, so tokenizers may differ."""
    for turn in turns:
        turn.parts_at = None
    texts = [turn.text for turn in turns if not turn.error]
    if len(texts) < 2:
        return
    same = len(os.path.commonprefix(texts))
    next_characters = {text[same] for text in texts if len(text) > same}
    is_one_behind = any(len(turn.text) == same and not turn.ended for turn in turns)
    if is_one_behind and len(next_characters) < 2:
        return
    for turn in turns:
        end = 0
        for index, text in enumerate(turn.texts):
            end += len(text)
            if end > same:
                turn.parts_at = index
                break


def round_caveats(turns: Sequence[Turn]) -> list[str]:
    """Say why the replies of one round may differ for some other reason than their weights."""
    histories = [() if isinstance(turn.ask.prompt, str) else turn.ask.prompt[:-1] for turn in turns]
    if len(set(histories)) < 2:
        return caveats(turns)
    questions = {tuple(one.content for one in history if one.role == "user") for history in histories}
    if len(questions) > 1:
        why = "These have different histories: they were not all given the same earlier messages."
    else:
        why = "These have different histories: each read its own earlier replies."
    return [f"{why} So a difference between them may come from that, and not from training."]
