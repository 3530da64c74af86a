"""One prompt and its reply, as the page and the report show them."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Protocol
from weakref import WeakValueDictionary

from engines.events import Done, Event, Message, Token
from stepscope.components import wording
from stepscope.components.markup import macros
from stepscope.service import Answer, Ask, Service

ALTERNATIVES = 5
AFTER_PICK = 32  # tokens, at least, that follow one picked near the length limit
TOKEN_BYTES = 2000  # that a token takes in memory, with its alternatives


class Inspectable(Protocol):
    def card(self, index: int) -> str:
        """What the token lens shows for one token, as HTML."""


# By an id that cannot be guessed, for as long as something else keeps them.
inspectable: WeakValueDictionary[str, Inspectable] = WeakValueDictionary()


def register(text: Inspectable) -> str:
    inspectable[key := secrets.token_urlsafe(12)] = text
    return key


class Turn(Answer):
    """`prompt` is the visitor's last message, and `ask` the whole request."""

    __eq__, __hash__ = object.__eq__, object.__hash__  # two alike replies are still two turns

    def __init__(self, service: Service, ask: Ask, prompt: str, number: int = 0) -> None:
        super().__init__(ask.model, ask.sampling.seed)
        self.service, self.ask, self.prompt = service, replace(ask, alternatives=ALTERNATIVES), prompt
        self.entry = service.entry(ask.model)
        self.number = number  # of its round: the turns that were asked together share it
        self.id = register(self)
        self.tokens: list[Token] = []
        self.texts: list[str] = []  # what each token added to the reply
        self.lines = ""  # JSON, a line for each token whose text is settled. It only grows.
        self.branches: list[list[Turn]] = []  # its other versions, each with the turns that followed that one
        self.can_fork = False
        self.parts_at: int | None = None  # the first token at which its round's replies differ
        self.unwanted = False  # it is to be stopped
        self._settled = 0

    @property
    def ended(self) -> bool:
        return bool(self.done or self.error)

    @property
    def is_cut(self) -> bool:
        return not self.error and (not self.done or self.done.finish_reason == "cancelled")

    @property
    def failed_check(self) -> bool:
        return bool(self.ready and self.ready.check_id in self.service.checks.failed())

    @property
    def weight(self) -> int:
        """Bytes, roughly."""
        exact = len(self.started.prompt) if self.started else 0
        tokens = len(self.tokens) if self.ended else self.ask.sampling.max_tokens
        routes = 8 * sum(map(len, self.tokens[0].experts)) if self.tokens else 0
        return (
            2 * exact
            + (TOKEN_BYTES + routes) * tokens
            + sum(turn.weight for branch in self.branches for turn in branch)
        )

    def absorb(self, event: Event) -> None:
        if self.ended:
            return
        super().absorb(event)
        if isinstance(event, Token):
            self.tokens.append(event)
            self.texts.append("")
        if isinstance(event, Token | Done):
            self._share_out(event.text)
        if self.ended or (isinstance(event, Token) and event.end_of_text):
            while self._settled < len(self.tokens):
                self._settle()

    def _share_out(self, text: str) -> None:
        """Text may come late: half a character is held back, and so is what may begin a stop string."""
        while text and self._settled < len(self.tokens):
            at, chosen = self._settled, self.tokens[self._settled].chosen
            owed = chosen.piece.decode(errors="ignore")[len(self.texts[at]) :] if chosen else text
            if owed.startswith(text) and owed != text:
                self.texts[at] += text
                return
            is_last = at == len(self.tokens) - 1
            paid = text if is_last else owed if text.startswith(owed) else ""
            self.texts[at] += paid
            text = text[len(paid) :]
            self._settle()
        if text and self.tokens:
            self.texts[-1] += text
            self.lines += json.dumps([wording.visible(text)]) + "\n"

    def _settle(self) -> None:
        token, text = self.tokens[self._settled], wording.visible(self.texts[self._settled])
        sure = token.chosen and wording.level(token.chosen.logprob)
        self.lines += json.dumps([text, sure, *[True] * token.end_of_text]) + "\n"
        self._settled += 1

    def card(self, index: int) -> str:
        token = self.tokens[index]
        choices = list(token.alternatives)
        if token.chosen and all(other.id != token.id for other in choices):
            choices.append(token.chosen)
        return str(macros("turn.html").card(self, index, token.chosen, choices))

    def forked(self, index: int, token_id: int) -> "Turn":
        """The same request with another token at `index`. The dice after it are the same."""
        ids = (*(token.id for token in self.tokens[:index]), token_id)
        sampling = replace(
            self.ask.sampling, max_tokens=max(self.ask.sampling.max_tokens, len(ids) + AFTER_PICK)
        )
        return Turn(
            self.service, replace(self.ask, sampling=sampling, reply_ids=ids), self.prompt, self.number
        )


def conversation(turns: Sequence[Turn], prompt: str) -> list[dict[str, str]]:
    """A thought goes beside its answer, for the template to keep or leave out."""
    messages = []
    for turn in (turn for turn in turns if turn.text and not turn.error):
        thought, answer, _ = turn.parts
        said = {"role": "assistant", "content": answer} | ({"reasoning_content": thought} if thought else {})
        messages += [{"role": "user", "content": turn.prompt}, said]
    return [*messages, {"role": "user", "content": prompt}]


def earlier_turns(messages: Sequence[Message]) -> str:
    """As a link holds the turns before a prompt."""
    plain = [
        {name: value for name, value in vars(one).items() if value or name == "content"} for one in messages
    ]
    return json.dumps(plain, ensure_ascii=False) if messages else ""


def put_branch(turns: list[Turn], old: Turn, new: Turn) -> None:
    """`new` has a picked token. It takes the place of `old`, which becomes a branch with the turns after it."""
    at = turns.index(old)
    for turn in turns[at:]:
        turn.unwanted = True
    is_passing = (
        turns[at:] == [old] and old.ask.reply_ids
    )  # a pick that nothing followed gives way to the next
    new.branches, new.can_fork = [*old.branches, *[turns[at:]] * (not is_passing)], True
    old.branches, turns[at:] = [], [new]


def switch_branch(turns: list[Turn], old: Turn) -> Turn:
    """The next branch is shown, and this one waits behind the others, so that no message is ever dropped."""
    at, (shown, *waiting) = turns.index(old), old.branches
    for turn in turns[at:]:
        turn.unwanted = True
    old.branches, shown[0].branches, turns[at:] = [], [*waiting, turns[at:]], shown
    return shown[0]


def mark_parting(turns: Sequence[Turn]) -> None:
    """Where the replies of one round first differ. It goes by characters, so tokenizers may differ."""
    texts = [turn.text for turn in turns if not turn.error]
    same = sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, zip(*texts, strict=False)))
    waiting = any(len(turn.text) == same and not turn.ended for turn in turns)
    differ = len({text[same] for text in texts if len(text) > same}) > 1 or not waiting
    for turn in turns:
        turn.parts_at, end = None, 0
        for index, text in enumerate(turn.texts if differ and len(texts) > 1 else ()):
            if (end := end + len(text)) > same:
                turn.parts_at = index
                break
