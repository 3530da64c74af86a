"""Logs as JSON records: JSON Lines, lists, and the `log_history` of transformers' trainer_state.json."""

import re
from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from pydantic_core import from_json  # about twice as fast as the json module on floats

from stepscope.curves import cells, names
from stepscope.curves.series import Log, LogError
from stepscope.curves.table import LABELS, Table, log_with_roles, table_log
from stepscope.curves.text import CUT_SHORT, blocks, skipped

BATCH = 4096
TRAILING_COMMA = re.compile(r",(?=\s*+[}\]])")
PYTHON_FLOATS = re.compile(r"(?<=:)\s*-?(?:nan|inf)\b")


def parse(text: str) -> Any:
    """Read JSON with bare NaN and Infinity, as Python writes it, or raise ValueError."""
    try:
        return from_json(text)
    except ValueError:
        if not TRAILING_COMMA.search(text):
            raise
    return from_json(TRAILING_COMMA.sub(" ", text))  # left behind by editing the file by hand


def recognises(lines: list[str]) -> bool:
    objects = sum(bool(_record(line)) for line in lines)
    return objects > 0 and objects >= len(lines) / 3


def read_lines(text: str) -> Log:
    table, first_row, broken = Table(), 0, []
    for block in blocks(text):
        lines = block.split("\n")
        try:
            records = parse(f"[{','.join(line or '{}' for line in lines)}]")
        except ValueError:
            records = []
        if len(records) != len(lines):
            records = [_record(line) for line in lines]
            broken += [first_row + index + 1 for index, record in enumerate(records) if record is None]
        add_records(table, records, first_row, "line")
        first_row += len(lines)
    cut = broken[-1:] == [text.rstrip().count("\n") + 1] if broken else False
    return table_log("jsonl", table, [*skipped(broken[:-1]), CUT_SHORT] if cut else skipped(broken))


def read_list(records: list[Any]) -> Log:
    return table_log("json", records_table(records))


def read_lists(document: dict[str, Any]) -> Log:
    lists = {name: values for name, values in document.items() if isinstance(values, list) and values}
    steps = names.x_candidates(lists)
    if not steps:
        for values in lists.values():
            if isinstance(values[0], dict) and names.x_candidates(values[0]):
                return read_list(values)
        raise LogError(
            'it is JSON with no "curve", no "log_history" and no list of steps. Give the run\'s log.'
        )
    table = Table()
    for name, values in lists.items():
        if len(values) == len(lists[steps[0]]):
            _add(table, name, range(len(values)), values, "entry")
        elif names.role_of(name) != "other":
            raise LogError(f'"{name}" and "{steps[0]}" differ in length. Put null where a step has no value.')
    return table_log("json", table)


def records_table(records: list[Any]) -> Table:
    table = Table()
    for start in range(0, len(records), BATCH):
        add_records(table, records[start : start + BATCH], start, "entry")
    return table


def add_records(table: Table, records: list[Any], first_row: int, unit: str) -> None:
    by_keys = defaultdict(list)
    for index, record in enumerate(records):
        if isinstance(record, dict):
            by_keys[tuple(record)].append(index)
    for keys, indices in by_keys.items():
        alike, rows = [records[index] for index in indices], [first_row + index for index in indices]
        for name in keys:
            _add(table, name.strip(), rows, list(map(itemgetter(name), alike)), unit)


def _record(line: str) -> dict[str, Any] | None:
    """Read one line's record. Give None for a damaged line."""
    if not line.strip() or line.lstrip().startswith(("#", "//", "```")):
        return {}
    try:
        record = parse(PYTHON_FLOATS.sub("NaN", line.rstrip(", ")))
    except ValueError:
        return None
    return record if isinstance(record, dict) else None


def _add(table: Table, name: str, rows: Sequence[int], values: list[Any], unit: str) -> None:
    types = set(map(type, values))
    if types <= {int, str} and names.key(name) in LABELS:
        table.label(name, rows, list(map(str, values)))
    elif types <= {int, float}:
        try:
            table.add(name, rows, values)
        except OverflowError:
            raise LogError(f"{name} holds a number of more than 300 digits. Remove it.") from None
    elif types == {dict}:
        nested = defaultdict(list)
        for row, value in zip(rows, values, strict=True):
            for inner, item in value.items():
                nested[inner].append((row, item))
        for inner, pairs in nested.items():
            # A step is a step wherever it is nested.
            full = inner if names.x_candidates([inner]) else f"{name}/{inner}"
            _add(table, full, [row for row, _ in pairs], [item for _, item in pairs], unit)
    elif types == {str}:
        cells.add_texts(table, name, rows, values, ".", unit)
    elif len(types) > 1:
        for kind in types & {int, float, str, dict}:
            picked = [index for index, value in enumerate(values) if type(value) is kind]
            _add(table, name, [rows[i] for i in picked], [values[i] for i in picked], unit)


def read_trainer_state(history: Any) -> Log:
    if not isinstance(history, list):
        raise LogError('"log_history" must be a list of rows. Give the file as the Trainer wrote it.')
    table = records_table(history)
    if "step" not in table.parts or "train_loss" not in table.parts or len(table.get("train_loss")[0]) > 1:
        return table_log("trainer_state", table)
    # A run too short to log a loss still ends with its average.
    return log_with_roles("trainer_state", table, {"train_loss": "other"})
