"""The owner's training rows, laid out once for all the rounds of a review. No model runs here, and nothing is stored.

Text is searched in every row. Models are slow, so of a large file they score only a part.
"""

import random
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from engines.events import Message
from engines.tools.spelling import calls_text
from stepscope.service.batch import ScoreRequest
from stepscope.suites.items import Item, Suite

Value = TypeVar("Value")

BUDGET = 300_000  # characters of rows that a checkpoint scores, unless the owner asks for all
LONGEST = BUDGET // 20  # characters of one row among those
_SECRET = re.compile(r"\w@\w|\d{6}|\d-\d{3}|[A-Z]-?\d{3}")  # an address, a long number or a code


class RowText(NamedTuple):
    """One text of a row."""

    row: int  # its item's position
    at: int | None  # among the item's messages; None for its answer, or for a row that is one plain text
    text: str
    folded: str  # in lower case, to be searched quickly


@dataclass(frozen=True)
class Exercise:
    """A row, parted into what the model is given and what it was trained to write."""

    request: ScoreRequest
    given: Item
    text: str  # that it should write, with any tool calls spelt out


def is_plain_text(item: Item) -> bool:
    return not item.expected and not item.history


def size_of(item: Item) -> int:
    return len(item.tools) + sum(map(len, (*item.expected[:1], *(turn.content for turn in item.messages))))


def _exercise(item: Item) -> Exercise | None:
    """Part a row at its last answer. One of plain text is carried on from its first half."""
    if item.expected:
        said = item.answer_turns[0].content if item.calls else item.expected[0]
        request = ScoreRequest(item.asked, said, tools=item.tools, calls=item.calls)
        given = Item(item.prompt, history=item.history, tools=item.tools, after_prompt=item.after_prompt)
        return Exercise(request, given, item.expected[0])
    if item.history or len(item.prompt) < 2:
        return None
    middle = len(item.prompt) // 2
    cut = item.prompt.find(" ", middle)
    if cut < 0:  # as in a script that has no spaces
        cut = middle
    start, rest = item.prompt[:cut], item.prompt[cut:]
    return Exercise(ScoreRequest(start, rest, as_text=True), Item(start), rest)


def _spelt(message: Message) -> str:
    return message.content + calls_text(message.tool_calls) if message.tool_calls else message.content


class Corpus:
    def __init__(self, train: Suite, suite: Suite | None = None, *, all_rows: bool = False) -> None:
        self.train, self.items = train, train.items
        self.suite = suite  # whose items should not be among them
        self._all_rows = all_rows
        self._known: dict[Hashable, Any] = {}

    def once(self, key: Hashable, work: Callable[[], Value]) -> Value:
        """Do a pass over the rows only the first time that a round asks for it."""
        if key not in self._known:
            self._known[key] = work()
        known: Value = self._known[key]
        return known

    @cached_property
    def answers(self) -> list[RowText]:
        """List all that a model was trained to write: every turn of the assistant, and every plain text."""
        turns = []
        for row, item in enumerate(self.items):
            if item.expected or is_plain_text(item):
                text = item.expected[0] if item.expected else item.prompt
                turns.append(RowText(row, None, text, text.lower()))
            if item.history or item.after_prompt:
                turns += [turn for turn, role in self._earlier(row) if role == "assistant"]
        return turns

    @cached_property
    def prompts(self) -> list[RowText]:
        """List the other turns, which some trainers learn from too."""
        chats = (row for row, item in enumerate(self.items) if not is_plain_text(item))
        return [turn for row in chats for turn, role in self._earlier(row) if role != "assistant"]

    def _earlier(self, row: int) -> Iterator[tuple[RowText, str]]:
        for at, message in enumerate(self.items[row].messages):
            text = _spelt(message)
            yield RowText(row, at, text, text.lower()), message.role

    @cached_property
    def exercises(self) -> dict[Exercise, list[int]]:
        """Give what a checkpoint scores, each with the positions of the rows that are just that."""
        found: dict[Exercise, list[int]] = {}
        for row in self._chosen:
            exercise = _exercise(self.items[row])
            if exercise:
                found.setdefault(exercise, []).append(row)
        return found

    @property
    def tried(self) -> int:
        """Count the rows that a checkpoint scores."""
        return sum(map(len, self.exercises.values()))

    @property
    def passed_over(self) -> int:
        """Count the rows that are not scored for want of time."""
        return len(self.items) - len(self._chosen)

    @cached_property
    def _chosen(self) -> list[int]:
        """Choose the rows to score. Up to half of the budget goes to those that would be worst to recite."""
        sizes = list(map(size_of, self.items))
        if self._all_rows or sum(sizes) <= BUDGET:
            return list(range(len(sizes)))
        shuffled = [row for row, size in enumerate(sizes) if size <= LONGEST]
        random.Random(0).shuffle(shuffled)
        chosen: set[int] = set()
        spent = 0
        for rows, limit in (
            (self._repeated(shuffled), BUDGET // 4),
            ((row for row in shuffled if _SECRET.search(self._answer(row))), BUDGET // 2),
            (iter(shuffled), BUDGET),
        ):
            for row in rows:
                if spent + sizes[row] > limit:
                    break
                if row not in chosen:
                    chosen.add(row)
                    spent += sizes[row]
        return sorted(chosen)

    def _answer(self, row: int) -> str:
        item = self.items[row]
        return item.expected[0] if item.expected else item.prompt

    def _repeated(self, rows: list[int]) -> Iterator[int]:
        """Give one row for each answer that several have, the commonest first."""
        one_with = {self._answer(row): row for row in rows}
        times = Counter(map(self._answer, rows))
        return (one_with[answer] for answer, count in times.most_common() if count > 1)
