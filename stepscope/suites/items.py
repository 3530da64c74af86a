"""What a suite is, and what the fields of its file mean. It runs no model."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from engines.events import Message, ToolCall
from engines.identity import stamp_of
from engines.tools.spelling import functions_in
from stepscope.catalog import assets_folder
from stepscope.catalog.errors import quoted
from stepscope.catalog.registry.schema import GRADERS, Entry
from stepscope.delimited import TableError
from stepscope.service.requests import all_text_of
from stepscope.suites import choices, conversations, graders, marks, markups, tool_rows
from stepscope.suites.files import (
    Record,
    SuiteError,
    clean_text,
    first_filled,
    parquet_records,
    records,
    text_of,
    texts_of,
)
from stepscope.units import show_bytes

MAX_CATEGORY = 80  # characters
UNPACKED = 10  # times the limit on a file's size, for the data in a Parquet file
UNSORTED = "other"
DEFAULT_SUITE = "starter.jsonl"
SAMPLED = 64  # training rows that are also kept as the file has them

# The first of each that a record fills is the one that counts.
_PROMPT = ("prompt", "prompts", "question", "instruction", "input", "query", "text")
_EXPECTED = (
    *("expected", "expected_answer", "expected_answers", "expected_output", "answer", "answers", "answerkey"),
    *("correct", "correct_answer", "target", "completion", "reference", "output", "response", "gold"),
)
_LABEL = ("label_text", "label_name", "label", "labels")  # the answer, in a row that has no other
PROMPT_FIELDS, ANSWER_FIELDS = _PROMPT, (*_EXPECTED, *_LABEL)
_POSITION = ("answer_index", "answer_idx")  # count only beside choices
_CATEGORY = ("category", "subject", "topic", "group", "task", "tag")
_PATTERN = ("regex", "pattern")


@dataclass(frozen=True)
class Limits:
    size: int  # bytes in the file
    items: int
    characters: int  # in one item
    categories: int


OWNER = Limits(size=100_000_000, items=100_000, characters=200_000, categories=200)
TRAINING = Limits(size=500_000_000, items=1_000_000, characters=2_000_000, categories=1_000_000)
VISITOR = Limits(size=1_000_000, items=500, characters=10_000, categories=30)


@dataclass(frozen=True)
class Item:
    prompt: str
    expected: tuple[str, ...] = ()  # any of these is right
    choices: tuple[str, ...] = ()  # if there are any, `expected` is among them
    category: str = ""
    history: tuple[Message, ...] = ()  # the system prompt and the turns before `prompt`
    rejected: str | None = None  # of a preference pair, whose chosen answer is `expected`
    grader: str = ""  # one of the built-in ones, for this item alone
    tools: str = ""  # that the model is offered, as a request holds them
    after_prompt: tuple[Message, ...] = ()  # the calls that were made since `prompt`, and their results
    # The expected answer and any rejected one as turns, if either calls a tool. Their texts then spell the calls.
    answer_turns: tuple[Message, ...] = ()

    @property
    def messages(self) -> tuple[Message, ...]:
        """List all the turns that the model is given."""
        return (*self.history, Message("user", self.prompt), *self.after_prompt)

    @property
    def asked(self) -> str | tuple[Message, ...]:
        """Give what the model is asked: the prompt alone, or the conversation that it is part of."""
        return self.messages if self.history or self.uses_tools else self.prompt

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        """List the calls that the expected answer makes."""
        return self.answer_turns[0].tool_calls if self.answer_turns else ()

    @property
    def uses_tools(self) -> bool:
        """Say whether it has tools, or a call or a result anywhere."""
        return bool(self.tools or self.answer_turns) or any(turn.is_about_tools for turn in self.messages)

    @property
    def is_written(self) -> bool:
        """Say whether it asks for a reply, and not only which of its answers is the likelier."""
        return not self.choices and self.rejected is None


@dataclass(frozen=True)
class Suite:
    name: str
    items: tuple[Item, ...]
    notes: tuple[str, ...] = ()
    # Where each item is in its file, from 1. That is its line, or else its position among the file's rows: Parquet
    # has no lines, and a JSON list may be all on one.
    places: tuple[int, ...] = field(default=(), compare=False, repr=False)
    has_lines: bool = field(default=False, compare=False, repr=False)
    # Some training rows, each as it was read and as the file has it. `forms.py` writes more in their form.
    sampled: tuple[tuple[Item, Record], ...] = field(default=(), compare=False, repr=False)

    def place(self, position: int) -> int:
        """Give the number by which the owner finds `items[position]`."""
        return self.places[position] if self.places else position + 1

    @property
    def unit(self) -> str:
        """Name what `place` counts."""
        return "line" if self.has_lines else "row"

    @property
    def categories(self) -> list[str]:
        return list(dict.fromkeys(item.category for item in self.items if item.category))

    @property
    def samples(self) -> Sequence[Item]:
        """Give the first item of each category, or else the first few."""
        firsts = {item.category: item for item in reversed(self.items)}
        return [firsts[category] for category in self.categories] if len(firsts) > 1 else self.items[:8]


def shipped() -> dict[str, Path]:
    """List the suites that the page offers to everyone, the default one first."""
    paths = (path for path in (assets_folder() / "suites").iterdir() if path.is_file())
    offered = [
        path for path in paths if path.suffix in (".jsonl", ".json", ".csv", ".tsv", ".txt", ".parquet")
    ]
    return {path.name: path for path in sorted(offered, key=lambda path: (path.name != DEFAULT_SUITE, path))}


def read_suite(path: Path, *, is_training: bool = False) -> Suite:
    """Read a suite, whose rows end at their last tool call, or training rows, which end at their last answer."""
    limits = TRAINING if is_training else OWNER
    try:
        with path.open("rb") as file:
            return parse_suite(file.read(limits.size + 1), path.name, limits, is_training=is_training)
    except OSError as error:
        raise SuiteError(
            f"Cannot read {path}: {error.strerror}. Name a text, CSV, JSONL or Parquet file."
        ) from None


def suite_of(entry: Entry) -> Suite | None:
    """Give its run's own suite, which is read again when the file changes."""
    if not entry.suite:
        return None
    path = Path(entry.suite)
    return _as_of(path, stamp_of(path))


def read_training_rows(path: Path) -> Suite:
    """Give a server's training rows, which are read again when the file changes."""
    return _training_rows_as_of(path, stamp_of(path))


@lru_cache(maxsize=8)
def _as_of(path: Path, _stamp: object) -> Suite:
    return read_suite(path)


@lru_cache(maxsize=1)
def _training_rows_as_of(path: Path, _stamp: object) -> Suite:
    return read_suite(path, is_training=True)


def parse_suite(data: bytes, name: str, limits: Limits, *, is_training: bool = False) -> Suite:
    try:
        if len(data) > limits.size:
            raise SuiteError(f"it is larger than {show_bytes(limits.size)}. Split it.")
        if data.startswith(b"PAR1"):
            found, notes = parquet_records(data, limits.items, UNPACKED * limits.size), list[str]()
        else:
            text, notes = clean_text(data)
            found = records(text, name, _is_header)
        suite = _suite(name, found, limits, is_training)
    except (SuiteError, TableError) as error:
        use = "training rows" if is_training else "a suite"
        raise SuiteError(f"{name} cannot be used as {use}: {error}") from None
    return replace(suite, notes=(*notes, *suite.notes))


def _is_known(name: str) -> bool:
    known = (*_PROMPT, *_EXPECTED, *_LABEL, *_POSITION, *_CATEGORY, *_PATTERN, "grader", "id", "")
    return name in (*known, *choices.FIELDS, *conversations.FIELDS) or bool(
        choices.ONE_CHOICE.fullmatch(name)
    )


def _is_header(names: list[str], strictly: bool) -> bool:
    if strictly and not all(
        _is_known(name) or name in (*marks.OF_A_ROW, *tool_rows.FIELDS) for name in names
    ):
        return False
    return any(name in (*_PROMPT, *conversations.CONVERSATION, *conversations.CHOSEN) for name in names)


def _filled(fields: dict[str, Any], names: Sequence[str]) -> list[str]:
    return [name for name in names if name in fields and first_filled(fields, [name]) is not None]


class _Reader:
    """Turns a file's rows into items, and counts whatever it leaves out or takes apart."""

    def __init__(self, rows: Sequence[Record], limits: Limits, is_training: bool) -> None:
        self._limits = limits
        self._stop_at_call = not is_training
        self._stopped = 0
        self._not_offered: dict[str, None] = {}  # tools that a row calls, and does not list
        self._marking = marks.fields_that_mark(row.fields for row in rows)
        self._unused: dict[str, None] = {}
        self.bad = 0
        self._split = 0
        self._unsplit = 0

    def notes(self) -> list[str]:
        notes = []
        if self.bad:
            notes.append(f"Rows that are marked as bad examples are left out: {self.bad:,} of them.")
        if self._split:
            notes.append(
                f"Rows that are one whole training text were split into a prompt and its answer, without their "
                f"markup: {self._split:,} of them."
            )
        if self._unsplit:
            notes.append(
                f"Rows in a chat markup in which no answer was found are read as plain text: {self._unsplit:,} of "
                "them. Give those as messages."
            )
        if self._stopped:
            notes.append(
                "Rows that go on after a tool call are tested on their last call, and not on what follows it: "
                f"{self._stopped:,} of them."
            )
        if self._not_offered:
            names = ", ".join(map(quoted, list(self._not_offered)[:8]))
            notes.append(f"Some answers call a tool that is not among their row's tools: {names}.")
        if self._unused:
            notes.append(
                f"These fields are not used: {', '.join(name[:40] for name in list(self._unused)[:8])}."
            )
        return notes

    def item(self, fields: dict[str, Any]) -> Item | None:
        """Read one row. Give None for a bad example."""
        options = choices.choices_in(fields)
        try:
            chat = self._chat(fields, has_choices=bool(options))
        except conversations.BadExample:
            self.bad += 1
            return None
        if not chat.prompt.strip():
            raise SuiteError("has no prompt. Give it one, in a field called prompt, or take it out.")
        expected, grader = _grader(fields, texts_of(chat.answer, "answer"))
        category = " ".join(text_of(first_filled(fields, _CATEGORY), "category").split())
        of_tools = (chat.tools, chat.after_prompt, chat.answer_turns)
        item = Item(chat.prompt, expected, options, category, chat.history, chat.rejected, grader, *of_tools)
        if chat.stops_at_call:
            self._stopped += 1
        offered = functions_in(item.tools)
        self._not_offered |= {call.name: None for call in item.calls if offered and call.name not in offered}
        _check(item, self._limits)
        return item

    def _chat(self, fields: dict[str, Any], has_choices: bool) -> conversations.Chat:
        prompts = _filled(fields, _PROMPT)
        prompt = fields[prompts[0]] if prompts else None
        used = set(prompts[:1])
        if used == {"instruction"} and "input" in prompts and isinstance(prompt, str):  # as in Alpaca
            prompt += "\n\n" + text_of(fields["input"], "input")
            used.add("input")
        answers = _filled(fields, _EXPECTED)
        if len(answers) > 1 and "correct" in self._marking:
            answers = [name for name in answers if name != "correct"]
        if has_choices:
            answers += _filled(fields, (*_LABEL, *_POSITION))
        used.update(answers[:1])
        answer = fields[answers[0]] if answers else None
        chat = conversations.chat_in(fields, prompt, answer, stop_at_call=self._stop_at_call)
        used.update(name for name in tool_rows.FIELDS if tool_rows.is_read(fields.get(name)))
        labels = _filled(fields, _LABEL)
        if chat.answer is None and prompts == ["text"] and not chat.history:
            chat = self._taken_apart(chat, fields)
        if chat.answer is None and labels:
            chat = replace(chat, answer=fields[labels[0]])
            used.add(labels[0])
        elif chat.answer is not None and chat.rejected is None and not has_choices:
            marking = self._marking - used
            if marks.is_bad_row(fields, marking):
                raise conversations.BadExample
            used |= marking
        passed_over = {*prompts, *answers, *labels, *_filled(fields, _POSITION)}
        for name in fields:
            if name not in used and (name in passed_over or not _is_known(name)):
                self._unused[name] = None
        return chat

    def _taken_apart(self, chat: conversations.Chat, fields: dict[str, Any]) -> conversations.Chat:
        """Split a row that is one whole training text, or its answer would be in its prompt."""
        turns = markups.turns_in(chat.prompt)
        if turns:
            self._split += 1
            return conversations.chat_in(
                fields | {"messages": turns}, None, None, stop_at_call=self._stop_at_call
            )
        if markups.has_markup(chat.prompt):
            self._unsplit += 1
        return chat


def _check(item: Item, limits: Limits) -> None:
    if item.rejected is not None and not (item.expected and item.rejected.strip()):
        raise SuiteError("has an empty chosen or rejected answer. Fill it in or take it out.")
    said = (turn.content + turn.reasoning_content for turn in item.answer_turns)
    answers = (*item.expected, *item.choices, item.rejected or "", *said)
    size = sum(map(len, (*map(all_text_of, item.messages), *answers, item.grader, item.tools)))
    if size > limits.characters:
        raise SuiteError(f"has {size:,} characters, and the limit is {limits.characters:,}. Shorten it.")
    if len(item.category) > MAX_CATEGORY:
        raise SuiteError(f"has a category of more than {MAX_CATEGORY} characters. Shorten it.")
    if item.choices and len({choice.strip() for choice in item.choices}) < 2:
        raise SuiteError("has only one choice. Give two or more, like red|green|blue.")
    if item.choices and item.answer_turns:
        raise SuiteError("has both choices and a tool call as its answer. Keep one.")
    if item.choices and not item.expected:
        raise SuiteError("has choices but no right answer. Put it in a field called expected.")


def _grader(fields: dict[str, Any], expected: tuple[str, ...]) -> tuple[tuple[str, ...], str]:
    """Give the answers, and the row's own grader. A regular expression may be given in the answer's place."""
    name = text_of(fields.get("grader"), "grader").strip().lower()
    pattern = text_of(first_filled(fields, _PATTERN), "pattern")
    if name not in ("", *GRADERS):
        raise SuiteError(f"has the grader {quoted(name)}. Write one of {', '.join(GRADERS)}.")
    if name in ("regex", "not_regex") and not pattern:
        pattern = "|".join(f"(?:{one})" for one in expected) if len(expected) > 1 else "".join(expected)
        expected = ()
    if name in ("regex", "not_regex") or pattern:
        problem = graders.pattern_problem(pattern)
        if problem:
            raise SuiteError(problem)
        return expected, f"not_regex:{pattern}" if name == "not_regex" else f"regex:{pattern}"
    if name == "number" and not any(graders.last_number(one) is not None for one in expected):
        raise SuiteError("is graded as a number, but its answer has none. Give it one.")
    return expected, name


@contextmanager
def _at(where: str) -> Iterator[None]:
    try:
        yield
    except SuiteError as error:
        raise SuiteError(f"{where} {error}") from None


def _suite(name: str, found: Iterable[Record], limits: Limits, is_training: bool) -> Suite:
    rows = list(islice(found, limits.items + 1))
    if len(rows) > limits.items:
        raise SuiteError(f"it has more than {limits.items:,} items. Split it.")
    reader = _Reader(rows, limits, is_training)
    placed, positions = [], []
    for position, row in enumerate(rows):
        with _at(row.where):
            item = reader.item(row.fields)
        if item:
            placed.append((row.where, item))
            positions.append(position)
    if not placed and reader.bad:
        raise SuiteError("every row is marked as a bad example. Add some good ones.")
    if not placed:
        raise SuiteError("it has no prompts. Put one on each line.")
    items = _categorised(_with_choices_named(placed), limits)
    has_lines = len({row.line for row in rows} - {0}) == len(rows)
    places = tuple(rows[at].line if has_lines else at + 1 for at in positions)
    spread = range(0, len(items), math.ceil(len(items) / SAMPLED)) if is_training else range(0)
    sampled = tuple((items[at], rows[positions[at]]) for at in spread)
    return Suite(name, tuple(items), tuple(reader.notes()), places, has_lines, sampled)


def _with_choices_named(placed: list[tuple[str, Item]]) -> list[Item]:
    """Turn each answer that is a letter or a number into the choice that it stands for."""
    start = choices.counts_from(
        [(answer, item.choices) for _, item in placed if item.choices for answer in item.expected]
    )
    items = []
    for where, item in placed:
        if not item.choices:
            items.append(item)
            continue
        with _at(where):
            right = [choices.meant_by(answer, item.choices, start) for answer in item.expected]
        items.append(replace(item, expected=tuple(dict.fromkeys(right))))
    return items


def _categorised(items: list[Item], limits: Limits) -> list[Item]:
    """Spell each category as it is first spelt. If any item has one, give one to all."""
    spellings: dict[str, str] = {}
    for item in items:
        if item.category:
            spellings.setdefault(item.category.casefold(), item.category)
    if len(spellings) > limits.categories:
        raise SuiteError(f"it has more than {limits.categories} categories. Merge some.")
    if not spellings:
        return items
    spellings[""] = spellings.get(UNSORTED, UNSORTED)
    return [replace(item, category=spellings[item.category.casefold()]) for item in items]
