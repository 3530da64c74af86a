"""Write new rows in the form of the owner's training data: with its fields, its roles, its markup and its file type.

One of their rows is the pattern, and its texts are replaced. A new row counts only if it reads back as it was meant.
"""

import csv
import io
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from engines.events import Message
from stepscope.suites import conversations, literals, marks, tool_rows
from stepscope.suites.files import Record, SuiteError, plain_name
from stepscope.suites.items import ANSWER_FIELDS, PROMPT_FIELDS, TRAINING, Item, Suite, parse_suite

FILLER = "replay"  # in a field that differs from row to row, such as a category
USUAL = 0.25  # of the rows, that must share a system prompt and tools for new rows to have them
_CONTAINERS = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".parquet": "parquet",
    ".csv": ",",
    ".tsv": "\t",
}
_NOT_TABLES = ("jsonl", "json", "parquet", "text")
_FORMULA = ("=", "+", "-", "@")  # a spreadsheet would run a cell that begins so


@dataclass(frozen=True)
class Example:
    """A row to write."""

    turns: tuple[Message, ...]  # up to the user's last one, with no system prompt
    answer: str
    rejected: str | None = None


_PROBE = Example((Message("user", "A question?"),), "An answer.", "Another answer.")


@dataclass(frozen=True)
class Form:
    item: Item  # the pattern, as it was read
    raw: Any  # and as the file has it
    container: str  # as in Record
    system: str = ""
    constant: frozenset[str] = frozenset()  # the fields that are the same in all rows

    @property
    def is_plain_text(self) -> bool:
        return not self.item.expected

    @property
    def is_preference(self) -> bool:
        return self.item.rejected is not None

    def row(self, example: Example) -> Any | None:
        """Spell an example as a row, or give None if this form cannot hold it."""
        row = self._spelt(example)
        is_table = self.container not in _NOT_TABLES
        if is_table and any(cell.lstrip().startswith(_FORMULA) for cell in _cells(row).values()):
            return None
        as_text = replace(self, container="jsonl") if self.container == "parquet" else self
        name = "rows.csv" if is_table else "rows"
        try:
            (item,) = parse_suite(as_text.file([row]), name, TRAINING, is_training=True).items
        except (SuiteError, ValueError):
            return None
        return row if _gist(item) == _gist(self._meant(example)) else None

    def file(self, rows: Sequence[Any]) -> bytes:
        if self.container == "text":
            return "".join(f"{row}\n" for row in rows).encode()
        if self.container == "jsonl":
            return "".join(f"{_json(row)}\n" for row in rows).encode()
        if self.container == "json":
            return ("[\n" + ",\n".join(map(_json, rows)) + "\n]\n").encode()
        if self.container == "parquet":
            return _parquet(list(map(_as_fields, rows)))
        table = io.StringIO()
        writer = csv.DictWriter(
            table, list(_as_fields(rows[0])), delimiter=self.container, lineterminator="\n"
        )
        writer.writeheader()
        writer.writerows(map(_cells, rows))
        return table.getvalue().encode()

    def _meant(self, example: Example) -> Item:
        *earlier, last = example.turns
        if self.is_plain_text:
            return Item(last.content + example.answer)
        system = [Message("system", self.system)] if self.system else []
        rejected = example.rejected if self.is_preference else None
        return Item(last.content, (example.answer,), history=(*system, *earlier), rejected=rejected)

    def _spelt(self, example: Example) -> Any:
        if not isinstance(self.raw, dict):
            return self._field("text" if isinstance(self.raw, str) else "messages", self.raw, example)
        return {name: self._field(plain_name(name), value, example) for name, value in self.raw.items()}

    def _field(self, name: str, value: Any, example: Example) -> Any:
        """Give what takes the place of one of the pattern's values."""
        if value in (None, "", []) or name in tool_rows.FIELDS:
            return value
        if name in conversations.SYSTEM:
            return value if self.system else ""
        old, new = "".join(self.item.expected[:1]), example.answer
        if name in conversations.REJECTED:
            old, new = self.item.rejected or "", example.rejected or ""
        if name == "history":
            texts = [turn.content for turn in example.turns[:-1]]
            return [list(pair) for pair in zip(texts[::2], texts[1::2], strict=False)]
        turns = _turns_in(value)
        if turns:
            spelt = self._turns(turns, example.turns, new)
            return _json(spelt) if isinstance(value, str) else spelt
        return self._text(name, value, example.turns[-1].content, old, new)

    def _text(self, name: str, value: Any, prompt: str, old: str, new: str) -> Any:
        is_answer = name in (*ANSWER_FIELDS, *conversations.CHOSEN, *conversations.REJECTED)
        if self.is_plain_text and value == self.item.prompt:
            return " ".join((prompt + new).split()) if self.container == "text" else prompt + new
        if is_answer and str(value).strip() == old.strip():
            return new
        first, _, rest = self.item.prompt.partition("\n\n")  # Alpaca has a prompt in two parts
        if name in PROMPT_FIELDS and value in (self.item.prompt, first):
            return prompt
        if (is_answer or name == "text") and isinstance(value, str) and old.strip() in value:
            opening, _, closing = value.rpartition(old.strip())
            if self.item.prompt not in opening:
                opening = "".join(opening.rsplit(rest, 1)) if rest else opening
                return prompt.join(opening.rsplit(first, 1)) + new + closing
            return prompt.join(opening.rsplit(self.item.prompt, 1)) + new + closing
        if name == "instruction":
            return prompt
        if name in PROMPT_FIELDS:
            return ""
        if name in self.constant or name in marks.OF_A_ROW or isinstance(value, int | float):
            return value
        return FILLER if isinstance(value, str) else None

    def _turns(
        self, old: list[dict[str, Any]], turns: Sequence[Message], answer: str
    ) -> list[dict[str, Any]]:
        """Spell that part of a conversation which the pattern has in one field: its prompt, its answer, or both."""
        by_role = {conversations.role_of(turn): turn for turn in old}
        spelt = [by_role["system"]] if self.system and "system" in by_role else []
        said = list(turns) if "user" in by_role else []
        if conversations.role_of(old[-1]) == "assistant":
            said.append(Message("assistant", answer))
        for turn in said:
            renamed = old[-1] | dict.fromkeys(old[-1].keys() & conversations.WHO, turn.role)
            spelt.append(_with_text(by_role.get(turn.role, renamed), turn.content))
        return spelt


def _with_text(pattern: Any, text: str) -> Any:
    """Put a text into a turn or a part of one. Its role, its type and any weight stay, and its other texts go."""
    if isinstance(pattern, list):
        return [_with_text(pattern[-1], text)]
    if not isinstance(pattern, dict):
        return text
    spelt = {}
    for key, value in pattern.items():
        if key.lower() in conversations.WHAT:
            spelt[key] = _with_text(value, text)
        elif key.lower() in (*conversations.WHO, "type") or isinstance(value, int | float):
            spelt[key] = value
    return spelt


def _turns_in(value: Any) -> list[dict[str, Any]]:
    """Give the turns that a field or a cell holds, or none if it is no conversation."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        try:
            value = literals.parse(value)
        except ValueError:
            return []
    is_turns = isinstance(value, list) and all(
        isinstance(one, dict) and conversations.role_of(one) for one in value
    )
    return value if is_turns else []


def _gist(item: Item) -> object:
    """Give what a row says, whatever the white space in it."""
    texts = [*(turn.content for turn in item.messages), *item.expected, item.rejected or ""]
    return [turn.role for turn in item.messages], [text.split() for text in texts]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _as_fields(row: Any) -> dict[str, Any]:
    if isinstance(row, dict):
        return row
    return {"text" if isinstance(row, str) else "messages": row}


def _cells(row: Any) -> dict[str, str]:
    fields = _as_fields(row).items()
    return {name: value if isinstance(value, str) else _json(value) for name, value in fields}


def _parquet(rows: list[dict[str, Any]]) -> bytes:
    import pyarrow  # slow to import
    from pyarrow import parquet

    written = io.BytesIO()
    parquet.write_table(pyarrow.Table.from_pylist(rows), written)
    return written.getvalue()


def _system_of(item: Item) -> str:
    return next((turn.content for turn in item.history if turn.role == "system"), "")


def _container(name: str, record: Record | None = None, train: str = "") -> str:
    """Choose a file's type by its name. One that ends as the training file does, or in no known way, is like it."""
    ending = PurePath(name).suffix.lower()
    if record and (ending == PurePath(train).suffix.lower() or ending not in _CONTAINERS):
        return record.container
    return _CONTAINERS.get(ending, "jsonl")


def usual_form(name: str, *, is_chat: bool, system: str = "") -> Form:
    """Give the form for a file with this name, where the owner's is not known: messages, or else plain text."""
    if not is_chat:
        return Form(Item("text"), {"text": "text"}, _container(name))
    history = (Message("system", system),) if system else ()
    turns = (*history, Message("user", "prompt"), Message("assistant", "answer"))
    raw = {"messages": [{"role": turn.role, "content": turn.content} for turn in turns]}
    return Form(Item("prompt", ("answer",), history=history), raw, _container(name), system)


def usual_system(train: Suite) -> str:
    """Give the system prompt that many of the rows share, if there is one."""
    ((system, times),) = Counter(_system_of(item) for item, _ in train.sampled).most_common(1)
    return system if times >= USUAL * len(train.sampled) else ""


def form_of(train: Suite, name: str) -> Form | None:
    """Find the form of some training rows, for a file with this name. Give None if new rows cannot take it."""
    system = usual_system(train)
    ((tools, _),) = Counter(item.tools for item, _ in train.sampled).most_common(1)
    fields = [record.fields for _, record in train.sampled]
    constant = frozenset(
        key for key, value in fields[0].items() if all(one.get(key) == value for one in fields)
    )

    def place(sample: tuple[Item, Record]) -> tuple[bool, bool, bool, int]:
        item, _ = sample
        return _system_of(item) != system, item.tools != tools, bool(item.calls), len(item.messages)

    for item, record in sorted(train.sampled, key=place):
        container = _container(name, record, train.name)
        form = Form(item, tool_rows.as_written(record.raw), container, system, constant)
        if form.row(_PROBE) is not None:
            return form
    return None
