"""What a suite is, and what the fields of its file mean. It runs no model."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from engines.events import Message
from engines.identity import stamp_of
from stepscope.catalog import assets_folder
from stepscope.catalog.errors import quoted
from stepscope.catalog.registry.schema import GRADERS, Entry
from stepscope.delimited import TableError
from stepscope.service.requests import checked_text
from stepscope.suites import conversations, graders
from stepscope.suites.files import Record, SuiteError, clean_text, parquet_records, records
from stepscope.units import show_bytes

MAX_CHOICES = 26  # and as many accepted answers
MAX_CATEGORY = 80  # characters
UNPACKED = 10  # times the limit on a file's size, for the data in a Parquet file
UNSORTED = "other"
DEFAULT_SUITE = "starter.jsonl"

# The first of each that a record fills is the one that counts.
_PROMPT = ("prompt", "prompts", "question", "instruction", "input", "query", "text")
_EXPECTED = (
    *("expected", "expected_answer", "expected_answers", "expected_output", "answer", "answers", "answerkey"),
    *("correct", "correct_answer", "target", "completion", "reference", "output", "response", "gold"),
)
_POSITION = ("label", "answer_index", "answer_idx")  # count only beside choices
_CHOICES = ("choices", "options", "endings")
_CATEGORY = ("category", "subject", "topic", "group", "task", "tag")
_PATTERN = ("regex", "pattern")
_ONE_CHOICE = re.compile(r"(?:choice|option)_?([a-z]|\d{1,2})|([a-h])")


@dataclass(frozen=True)
class Limits:
    size: int  # bytes in the file
    items: int
    characters: int  # in one item
    categories: int


OWNER = Limits(size=100_000_000, items=100_000, characters=200_000, categories=200)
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

    @property
    def is_written(self) -> bool:
        """Whether it asks for a reply, and not only which of its answers is the likelier."""
        return not self.choices and self.rejected is None


@dataclass(frozen=True)
class Suite:
    name: str
    items: tuple[Item, ...]
    notes: tuple[str, ...] = ()

    @property
    def categories(self) -> list[str]:
        return list(dict.fromkeys(item.category for item in self.items if item.category))

    @property
    def samples(self) -> Sequence[Item]:
        """The first of each category, or else the first few."""
        firsts = {item.category: item for item in reversed(self.items)}
        return [firsts[category] for category in self.categories] if len(firsts) > 1 else self.items[:8]


def shipped() -> dict[str, Path]:
    """The suites that the page offers to everyone, the default one first."""
    paths = (path for path in (assets_folder() / "suites").iterdir() if path.is_file())
    offered = [
        path for path in paths if path.suffix in (".jsonl", ".json", ".csv", ".tsv", ".txt", ".parquet")
    ]
    return {path.name: path for path in sorted(offered, key=lambda path: (path.name != DEFAULT_SUITE, path))}


def read_suite(path: Path) -> Suite:
    try:
        with path.open("rb") as file:
            return parse_suite(file.read(OWNER.size + 1), path.name, OWNER)
    except OSError as error:
        raise SuiteError(
            f"Cannot read {path}: {error.strerror}. Name a text, CSV, JSONL or Parquet file."
        ) from None


def suite_of(entry: Entry) -> Suite | None:
    """Its run's own, read again when the file changes."""
    return _as_of(path := Path(entry.suite), stamp_of(path)) if entry.suite else None


@lru_cache(maxsize=8)
def _as_of(path: Path, _stamp: object) -> Suite:
    return read_suite(path)


def parse_suite(data: bytes, name: str, limits: Limits) -> Suite:
    try:
        if len(data) > limits.size:
            raise SuiteError(f"it is larger than {show_bytes(limits.size)}. Split it.")
        if data.startswith(b"PAR1"):
            found, notes = parquet_records(data, limits.items, UNPACKED * limits.size), list[str]()
        else:
            text, notes = clean_text(data)
            found = records(text, name, _is_header)
        items, unused = _items(found, limits, notes)
    except (SuiteError, TableError) as error:
        raise SuiteError(f"{name} cannot be used as a suite: {error}") from None
    if unused:
        notes.append(f"These fields are not used: {', '.join(unused)}.")
    return Suite(name, tuple(items), tuple(notes))


def _is_known(name: str) -> bool:
    return name in (
        *_PROMPT,
        *_EXPECTED,
        *_POSITION,
        *_CHOICES,
        *_CATEGORY,
        *_PATTERN,
        *conversations.FIELDS,
        "grader",
        "id",
        "",
    ) or bool(_ONE_CHOICE.fullmatch(name))


def _is_header(names: list[str], strictly: bool) -> bool:
    return any(name in (*_PROMPT, *conversations.CONVERSATION, *conversations.CHOSEN) for name in names) and (
        not strictly or all(map(_is_known, names))
    )


def _first(fields: dict[str, Any], names: Sequence[str]) -> Any:
    return next((fields[name] for name in names if fields.get(name) not in (None, "", [])), None)


def _text(value: Any, what: str) -> str:
    if isinstance(value, list | dict):
        raise SuiteError(f"has a list or an object as its {what}. Make it text.")
    text = value if isinstance(value, str) else "" if value is None else json.dumps(value)
    return text if text.isascii() else checked_text(text, what, OWNER.size)


def _texts(value: Any, what: str) -> tuple[str, ...]:
    values = value if isinstance(value, list) else [value]
    if len(values) > MAX_CHOICES:
        raise SuiteError(f"has more than {MAX_CHOICES} {what}s. Drop some.")
    return tuple(text for one in values if (text := _text(one, what)).strip())


def _choices(fields: dict[str, Any]) -> tuple[str, ...]:
    given = _first(fields, _CHOICES)
    if given is None:
        given = [field for name, field in fields.items() if _ONE_CHOICE.fullmatch(name)]
        while given and given[-1] in (None, ""):
            given.pop()
    elif isinstance(given, dict):  # {"A": …}, or {"text": […], "label": […]}
        given = given["text"] if isinstance(given.get("text"), list) else list(given.values())
    elif isinstance(given, str):
        given = _listed(given)
    choices = _texts(given, "choice")
    if isinstance(given, list) and len(choices) < len(given):  # a gap would shift the letters after it
        raise SuiteError("has an empty choice. Fill it in or take it out.")
    return choices


def _listed(cell: str) -> list[Any]:
    """Choices in one cell."""
    if cell.startswith("[") and cell.endswith("]"):
        found = re.finditer(r""""(?:[^"\\]|\\.)*+"|'[^']*+'|[^\s,][^,]*+""", cell[1:-1])
        quoted_ones = [one[0] for one in islice(found, MAX_CHOICES + 1)]
        try:
            return [json.loads(one) if one[0] == '"' else one.strip().strip("'") for one in quoted_ones]
        except ValueError:
            raise SuiteError("has choices that cannot be read. Write them like red|green|blue.") from None
    mark = next((mark for mark in "|\n;" if mark in cell.strip()), "|")
    return [choice.strip() for choice in cell.strip().strip(mark).split(mark)]


def _item(fields: dict[str, Any], limits: Limits) -> Item:
    choices, given = _choices(fields), _first(fields, _PROMPT)
    if isinstance(given, str) and given == fields.get("instruction") and fields.get("input"):  # as in Alpaca
        given += "\n\n" + _text(fields["input"], "input")
    chat = conversations.chat_in(fields, given, _first(fields, (*_EXPECTED, *(_POSITION if choices else ()))))
    prompt = chat.prompt
    if not prompt.strip():
        raise SuiteError("has no prompt. Give it one, in a field called prompt, or take it out.")
    expected, grader = _grader(fields, _texts(chat.answer, "answer"))
    if chat.rejected is not None and not (expected and chat.rejected.strip()):
        raise SuiteError("has an empty chosen or rejected answer. Fill it in or take it out.")
    earlier = (turn.content + turn.reasoning_content for turn in chat.history)
    category = " ".join(_text(_first(fields, _CATEGORY), "category").split())
    if (
        size := sum(map(len, (prompt, *expected, *choices, chat.rejected or "", grader, *earlier)))
    ) > limits.characters:
        raise SuiteError(f"has {size:,} characters, and the limit is {limits.characters:,}. Shorten it.")
    if len(category) > MAX_CATEGORY:
        raise SuiteError(f"has a category of more than {MAX_CATEGORY} characters. Shorten it.")
    if choices and len({choice.strip() for choice in choices}) < 2:
        raise SuiteError("has only one choice. Give two or more, like red|green|blue.")
    if choices and not expected:
        raise SuiteError("has choices but no right answer. Put it in a field called expected.")
    return Item(prompt, expected, choices, category, chat.history, chat.rejected, grader)


def _grader(fields: dict[str, Any], expected: tuple[str, ...]) -> tuple[tuple[str, ...], str]:
    """The answers, and the row's own grader. Where that is a regular expression, it may stand as the answer."""
    name, pattern = (
        _text(fields.get("grader"), "grader").strip().lower(),
        _text(_first(fields, _PATTERN), "pattern"),
    )
    if name not in ("", *GRADERS):
        raise SuiteError(f"has the grader {quoted(name)}. Write one of {', '.join(GRADERS)}.")
    if name == "regex" and not pattern:
        pattern, expected = (
            "|".join(f"(?:{one})" for one in expected) if expected[1:] else "".join(expected),
            (),
        )
    if name == "regex" or pattern:
        if problem := graders.pattern_problem(pattern):
            raise SuiteError(problem)
        return expected, f"regex:{pattern}"
    if name == "number" and not any(graders.last_number(one) is not None for one in expected):
        raise SuiteError("is graded as a number, but its answer has none. Give it one.")
    return expected, name


def _is_unwanted(fields: dict[str, Any]) -> bool:
    """KTO's data marks the completions that a model should not write."""
    return (
        "completion" in fields and str(fields.get("label")).lower() in ("false", "0") and not _choices(fields)
    )


def _items(found: Iterable[Record], limits: Limits, notes: list[str]) -> tuple[list[Item], list[str]]:
    """The items, and the names of some fields that mean nothing here."""
    items: list[tuple[str, Item]] = []
    names: dict[str, None] = {}
    categories: dict[str, str] = {}  # the first spelling of each
    unwanted = 0
    for where, fields in found:
        if len(items) == limits.items:
            raise SuiteError(f"it has more than {limits.items:,} items. Split it.")
        try:
            if _is_unwanted(fields):
                unwanted += 1
                continue
            item = _item(fields, limits)
        except SuiteError as error:
            raise SuiteError(f"{where} {error}") from None
        if item.category:
            item = replace(item, category=categories.setdefault(item.category.casefold(), item.category))
        if len(categories) > limits.categories:
            raise SuiteError(f"it has more than {limits.categories} categories. Merge some.")
        items.append((where, item))
        names |= dict.fromkeys(fields)
    if not items:
        raise SuiteError("it has no prompts. Put one on each line.")
    notes += [f"Completions that are labelled false are left out: {unwanted:,} of them."] * bool(unwanted)
    start = _counts_from([item for _, item in items])
    unsorted = categories.get(UNSORTED, UNSORTED) if categories else ""
    settled = [
        replace(item, expected=_right(where, item, start), category=item.category or unsorted)
        for where, item in items
    ]
    return settled, [name[:40] for name in names if not _is_known(name)][:8]


def _named(answer: str, choices: tuple[str, ...]) -> str | None:
    """The choice that an answer spells out."""
    for form in (str, str.strip, lambda text: text.strip().casefold()):
        if same := [choice for choice in choices if form(choice) == form(answer)]:
            return same[0]
    return None


def _number(answer: str) -> int | None:
    return int(found[1]) if (found := re.fullmatch(r"\s*([0-9]{1,2})(\.0)?\s*", answer)) else None


def _counts_from(items: list[Item]) -> int | None:
    """Where numbered answers start counting the choices; None if they are the choices themselves.

    The whole file decides, since among the choices 0, 4, 2 and 6 the answer 2 could be either.
    """
    answers = [(answer, item.choices) for item in items if item.choices for answer in item.expected]
    numbers = [(n, answer, choices) for answer, choices in answers if (n := _number(answer)) is not None]
    if len(numbers) < len(answers) or all(_named(answer, choices) for _, answer, choices in numbers):
        return None
    if any(number == 0 for number, _, _ in numbers):
        return 0
    if any(number >= len(choices) for number, _, choices in numbers):
        return 1
    raise SuiteError(
        "its answers are numbers, and nothing shows whether the first choice is 0 or 1. "
        "Write each right answer out, or give its letter."
    )


def _right(where: str, item: Item, start: int | None) -> tuple[str, ...]:
    if not item.choices:
        return item.expected
    right = []
    for answer in item.expected:
        number, letter = _number(answer), re.fullmatch(r"\s*\(?([A-Za-z])[).]?\s*", answer)
        if start is not None and number is not None:
            position = number - start
        elif choice := _named(answer, item.choices):
            position = item.choices.index(choice)
        else:
            position = ord(letter[1].lower()) - ord("a") if letter else -1
        if not 0 <= position < len(item.choices):
            raise SuiteError(
                f"{where} expects {quoted(answer)}, which is none of its choices. "
                "Write the right choice out, or give its letter."
            )
        right.append(item.choices[position])
    return tuple(dict.fromkeys(right))
