"""A suite file's bytes to records: text, CSV, JSON or Parquet, as people save them."""

import io
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, pairwise, zip_longest
from typing import Any, NamedTuple

from engines.errors import UserError
from engines.io.files import decoded, nesting
from stepscope import delimited
from stepscope.delimited import Header
from stepscope.service.requests import checked_text

MAX_CHOICES = 26  # and as many accepted answers
MAX_NESTING = 32  # a tool's schema alone may be a dozen deep
MAX_FIELDS = 200
HEADER_WITHIN = 20  # rows: a title may stand above the header

IsHeader = Callable[[list[str], bool], bool]  # of a row's plain names, and whether all must be known ones

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # in a table of one column, a comma is the prompt's own
_BETWEEN = re.compile(r"(?:[\s,\ufeff]++|(?:#|//).*+)*+")  # JSON values may have comments between them
_BETWEEN_MEMBERS = re.compile(r"[\s,:]*+")
_LISTS = ("items", "data", "examples", "questions", "prompts", "rows")


class SuiteError(UserError):
    """A suite that cannot be read, or that could be read in two ways."""


class Decimal(str):
    """A number with a point in it, kept as it is spelt, since 1.50 as an answer is not 1.5."""


class Record(NamedTuple):
    """One row of a file."""

    where: str  # for a message, such as "line 3"
    fields: dict[str, Any]  # by plain name
    line: int  # on which it begins, from 1; 0 in a file that has no lines
    raw: Any  # as the file has it: with its own names, or as a bare text or conversation
    container: str  # jsonl, json, parquet, text, or a table's delimiter


@lru_cache(maxsize=1024)  # every row has the same names
def plain_name(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def first_filled(fields: Mapping[str, Any], names: Sequence[str]) -> Any:
    for name in names:
        if name in fields and fields[name] not in (None, "", []):
            return fields[name]
    return None


def text_of(value: Any, what: str) -> str:
    if isinstance(value, list | dict):
        raise SuiteError(f"has a list or an object as its {what}. Make it text.")
    if value is None:
        return ""
    text = str(value) if isinstance(value, str) else json.dumps(value)
    return text if text.isascii() else checked_text(text, what, len(text))


def texts_of(value: Any, what: str) -> tuple[str, ...]:
    values = value if isinstance(value, list) else [value]
    if len(values) > MAX_CHOICES:
        raise SuiteError(f"has more than {MAX_CHOICES} {what}s. Drop some.")
    texts = (text_of(one, what) for one in values)
    return tuple(text for text in texts if text.strip())


def _refuse_gibberish(text: str) -> None:
    """Refuse text that was read as Western and is not.

    Western text has an accent here and there. Another script's bytes, read as Western, are accents in a row.
    """
    runs = list(re.finditer(r"[^\0-\x7f\xa0]+", text))
    long = [run for run in runs if len(set(run[0])) > 2]
    if 3 * sum(len(run[0]) for run in long) > sum(len(run[0]) for run in runs):
        line = text.count("\n", 0, long[0].start()) + 1
        raise SuiteError(
            f"it is not UTF-8, and line {line} is not Western text either: it may be GBK, Shift JIS or the like. "
            'Save it as UTF-8, which Excel calls "CSV UTF-8".'
        )


def clean_text(data: bytes) -> tuple[str, list[str]]:
    """Give a file's text, and a note of anything that was changed or assumed in reading it."""
    notes = []
    text, encoding = decoded(data)
    if text is None or data.startswith((b"PK\x03\x04", b"%PDF")):
        raise SuiteError("it is not a text file. Save it as CSV, JSONL or plain text.")
    if not encoding.startswith(("utf", "ascii")):
        _refuse_gibberish(text)
        notes.append("The file is not UTF-8, so it was read as Western text (Windows-1252).")
    text = text.rstrip("\0\x1a")
    if "\0" in text:
        raise SuiteError("it holds a NUL character, so it is not a text file. Save it as CSV, JSONL or text.")
    if "\xa0" in text:  # pasted from a web page, and unlike any space that the model has seen
        notes.append("No-break spaces were read as ordinary ones.")
    text = text.replace("\xa0", " ")
    fence = re.match(r"\s*+```\w*\n", text)
    if fence and text.rstrip().endswith("\n```"):  # pasted from a chat
        text = "\n" * fence[0].count("\n") + text.rstrip()[fence.end() : -3]
    return text, notes


def records(text: str, name: str, is_header: IsHeader) -> Iterator[Record]:
    """Read a file's rows. The name's ending decides the format. Without a known one, the first line does."""
    ending = name.lower().rpartition(".")[2]
    if ending in ("json", "jsonl", "ndjson") or re.match(r'\s*+(\[\s*+)?\{\s*+"', text):
        return _json_records(text)
    is_table = ending in ("csv", "tsv")
    header = _header(text, is_header, is_table)
    if header:
        return _rows(text, header)
    if is_table and text.strip():
        raise SuiteError(
            "it has no column called prompt. Make its first row the headings, such as: prompt,expected,category"
        )
    lines = enumerate((line.strip().strip("\ufeff") for line in io.StringIO(text)), start=1)
    return (Record(f"line {number}", {"text": line}, number, line, "text") for number, line in lines if line)


def _header(text: str, is_header: IsHeader, is_table: bool) -> Header | None:
    """Find the headings. Outside a table they must all be known, since "Question, what is love?" is a prompt."""
    possible = delimited.possible_headers(text, _DELIMITERS, HEADER_WITHIN if is_table else 1)
    found = (one for one in possible if is_header([plain_name(n[:200]) for n in one.names], not is_table))
    # A title may be the one word "Prompts": headings in several columns are likelier.
    best = min(
        found, key=lambda one: (sum(map(bool, one.names)) == 1, one.line, -len(one.names)), default=None
    )
    return replace(best, delimiter=_NO_DELIMITER) if best and len(best.names) == 1 else best


def _rows(text: str, header: Header) -> Iterator[Record]:
    names = [plain_name(name) for name in header.names]
    while not names[-1]:
        names.pop()
    _refuse_wide(f"line {header.line}", len(names))
    twice = [name for name in names if name and names.count(name) > 1]
    if twice:
        raise SuiteError(f"line {header.line} has two columns called {twice[0]}. Rename one.")
    delimiter = header.delimiter.replace(_NO_DELIMITER, ",")
    spelt = header.names[: len(names)]
    for line, row in delimited.rows(text, header):
        cells = [cell.strip(" \t\ufeff") for cell in row]
        if any(cells[len(names) :]):
            raise SuiteError(
                f"line {line} has {len(cells)} cells under {len(names)} headings. "
                f"Put quotes around a cell that holds {header.delimiter!r}."
            )
        raw = dict(zip_longest(spelt, cells[: len(spelt)], fillvalue=""))
        yield Record(f"line {line}", dict(zip(names, cells, strict=False)), line, raw, delimiter)


def _refuse_wide(where: str, fields: int) -> None:
    if fields > MAX_FIELDS:
        raise SuiteError(
            f"{where} has {fields:,} fields, and the limit is {MAX_FIELDS}. Drop the unused ones."
        )


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


# Parquet gives every object in a column the keys of all the others, such as another tool's arguments.
_FROM_PARQUET = json.JSONDecoder(
    object_hook=_without_nulls, parse_float=Decimal, parse_constant=lambda _: None
)


def parquet_records(data: bytes, most_rows: int, most_bytes: int) -> Iterator[Record]:
    import pyarrow  # slow to import
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(pyarrow.BufferReader(data))
        groups = [file.metadata.row_group(n) for n in range(file.metadata.num_row_groups)]
        columns = [group.column(n) for group in groups for n in range(group.num_columns)]
        _refuse_wide("it", len(file.schema_arrow.names))
        if file.metadata.num_rows > most_rows:
            raise SuiteError(f"it has more than {most_rows:,} items. Split it.")
        if sum(one.total_uncompressed_size + 8 * one.num_values for one in columns) > most_bytes:
            raise SuiteError(f"it unpacks to over {most_bytes / 1e6:g} MB. Split it.")
        rows = (row for batch in file.iter_batches(8, use_threads=False) for row in batch.to_pylist())
        for number, row in enumerate(rows, start=1):
            # As JSON would give it, whatever types the columns have.
            plain = _FROM_PARQUET.decode(json.dumps(row, default=str))
            fields = {plain_name(name): field for name, field in plain.items()}
            yield Record(f"row {number}", fields, 0, plain, "parquet")
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError):
        raise SuiteError("it is a damaged Parquet file. Save or copy it again.") from None


def _json_values(text: str) -> Iterator[tuple[int, int, Any]]:
    """Read one value after another, each with its line and its start. Decimals stay as they are spelt."""
    decoder = json.JSONDecoder(strict=False, parse_float=Decimal, parse_constant=lambda _: None)
    at, line = 0, 1
    while True:
        gap = _BETWEEN.match(text, at)
        if not gap or gap.end() == len(text):
            return
        line += gap[0].count("\n")
        try:
            value, at = decoder.raw_decode(text, gap.end())
        except json.JSONDecodeError as error:
            raise SuiteError(
                f"line {min(error.lineno, text.rstrip().count(chr(10)) + 1)} is not valid JSON ({error.msg}). "
                'Each line should be like {"prompt": "…", "expected": "…"}.'
            ) from None
        except ValueError:
            raise SuiteError(f"line {line} has a number that is too long. Put quotes around it.") from None
        yield line, gap.end(), value
        line += text.count("\n", gap.end(), at)


def _json_records(text: str) -> Iterator[Record]:
    if nesting(text.encode(errors="replace")) > MAX_NESTING:
        raise SuiteError(f"its values are nested more than {MAX_NESTING} deep. Flatten them.")
    for line, start, value in _json_values(text):
        rows = _rows_in(value)
        if rows is None:
            yield Record(f"line {line}", _json_fields(f"line {line}", value), line, value, "jsonl")
            continue
        starts = _starts_of_rows(text, start, value, rows)
        below = accumulate(text.count("\n", one, other) for one, other in pairwise([start, *starts]))
        for number, (row, lines) in enumerate(zip(rows, below, strict=True), start=1):
            yield Record(f"item {number}", _json_fields(f"item {number}", row), line + lines, row, "json")


def _starts_of_rows(text: str, start: int, value: Any, rows: list[Any]) -> list[int]:
    """List where each row begins, of the value that begins at `start` and is or holds them."""
    starts = _starts_of_members(text, start)
    if value is rows:
        return starts
    # An object's members are a key, its value, a key, and so on. Of two equal keys, the last counts.
    keys = [json.JSONDecoder(strict=False).raw_decode(text, at)[0] for at in starts[::2]]
    lists = [at for key, at in zip(keys, starts[1::2], strict=True) if value[key] is rows]
    return _starts_of_members(text, lists[-1])


def _starts_of_members(text: str, opening: int) -> list[int]:
    """List where each member begins, of the valid JSON list or object that opens there."""
    decoder = json.JSONDecoder(strict=False)
    starts, at = list[int](), opening + 1
    while True:
        gap = _BETWEEN_MEMBERS.match(text, at)
        assert gap
        if text[gap.end()] in "]}":
            return starts
        starts.append(gap.end())
        _, at = decoder.raw_decode(text, gap.end())


def _rows_in(value: Any) -> list[Any] | None:
    """Find the list of rows that a value is, or holds. Give None if it is one row itself."""
    if isinstance(value, dict) and "prompt" not in value:
        return next((value[key] for key in _LISTS if isinstance(value.get(key), list)), None)
    if not isinstance(value, list):
        return None
    is_conversation = value and all(
        isinstance(one, dict) and ("role" in one or "from" in one) for one in value
    )
    return None if is_conversation else value


def _json_fields(where: str, row: Any) -> dict[str, Any]:
    if isinstance(row, str):
        return {"text": row}
    if isinstance(row, list) and row and isinstance(row[0], dict):
        return {"messages": row}
    if not isinstance(row, dict):
        raise SuiteError(f'{where} should be like {{"prompt": "…", "expected": "…"}}.')
    _refuse_wide(where, len(row))
    return {plain_name(name): field for name, field in row.items()}
