"""A suite file's bytes to records: text, CSV or JSON, as people save them. What a field means is suites.py's job."""

import codecs
import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from engines.errors import UserError

MAX_NESTING = 16
MAX_FIELDS = 200
HEADER_WITHIN = 20  # rows: a title may stand above the header

Record = tuple[str, dict[str, Any]]  # where it is, such as "line 3", and its fields by plain name
IsHeader = Callable[[list[str], bool], bool]  # of a row's plain names, and whether all must be known ones

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # in a table of one column, a comma is the prompt's own
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_BETWEEN = re.compile(r"(?:[\s,\ufeff]++|(?:#|//).*+)*+")  # JSON values may have comments between them
_LISTS = ("items", "data", "examples", "questions", "prompts", "rows")
csv.field_size_limit(max(csv.field_size_limit(), 2**30))  # a long cell is refused later, with its line


class SuiteError(UserError):
    """A suite that cannot be read, or that could be read in two ways."""


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def decode(data: bytes) -> tuple[str, list[str]]:
    """The text with plain newlines, and a note if its encoding had to be guessed."""
    notes, head = [], data[:4096]
    even, odd = head[::2].count(0), head[1::2].count(0)
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32"
    elif head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif max(even, odd) > 0.3 * len(head) and min(even, odd) < 0.02 * len(head):
        encoding = "utf-16-be" if even > odd else "utf-16-le"
    else:
        encoding = "utf-8-sig"
    binary = SuiteError("it is not a text file. Save it as CSV, JSONL or plain text.")
    if head.startswith((b"PK\x03\x04", b"PAR1", b"%PDF", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise binary
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if encoding != "utf-8-sig" or re.search(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}", data):
            line = data.count(b"\n", 0, error.start) + 1
            raise SuiteError(f"line {line} is not valid text. Save the file as UTF-8.") from None
        text = data.decode("cp1252", errors="replace")
        notes = ["The file is not UTF-8, so it was read as Windows-1252. Check any accented letters."]
    text = text.rstrip("\0\x1a")
    if "\0" in text:
        raise SuiteError("it holds a NUL character, so it is not a text file. Save it as CSV, JSONL or text.")
    if "\xa0" in text:  # pasted from a web page, and unlike any space that the model has seen
        notes.append("No-break spaces were read as ordinary ones.")
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")
    if (fence := re.match(r"\s*+```\w*\n", text)) and text.rstrip().endswith("\n```"):  # pasted from a chat
        text = "\n" * fence[0].count("\n") + text.rstrip()[fence.end() : -3]
    return text, notes


def records(text: str, name: str, is_header: IsHeader) -> Iterator[Record]:
    """The name's ending decides the format. Without a known one, the first line does."""
    ending = name.lower().rpartition(".")[2]
    if ending in ("json", "jsonl", "ndjson") or re.match(r'\s*+(\[\s*+)?\{\s*+"', text):
        return _json_records(text)
    is_table = ending in ("csv", "tsv")
    if header := _header(text, is_header, is_table):
        return _rows(text, *header)
    if is_table and text.strip():
        raise SuiteError(
            "it has no column called prompt. Make its first row the headings, such as: prompt,expected,category"
        )
    lines = enumerate((line.strip().strip("\ufeff") for line in io.StringIO(text)), start=1)
    return ((f"line {number}", {"prompt": line}) for number, line in lines if line)


def _header(text: str, is_header: IsHeader, is_table: bool) -> tuple[int, str] | None:
    """How many lines stand above the headings, and what parts them.

    In a file that is not called a table, "Question, what is love?" is a prompt, so every heading must be known.
    """
    found = []
    lines = ((skip, line) for skip, line in enumerate(io.StringIO(text[:100_000])) if line.strip())
    for skip, line in islice(lines, HEADER_WITHIN if is_table else 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
            if is_header(names := [plain_name(cell) for cell in cells], not is_table):
                # A title may be the one word "Prompts": headings in several columns are likelier.
                parting = delimiter if len(names) > 1 else _NO_DELIMITER
                found.append((sum(map(bool, names)) == 1, skip, -len(names), parting))
    best = min(found, key=lambda one: one[:3], default=None)
    return best and (best[1], best[3])


def _rows(text: str, skip: int, delimiter: str) -> Iterator[Record]:
    lines = islice(io.StringIO(text), skip, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    names: list[str] = []
    line = skip + 1
    try:
        for row in reader:
            cells = [cell.strip(" \t\ufeff") for cell in row]
            if not names:
                names = [plain_name(cell) for cell in cells]
                while not names[-1]:
                    names.pop()
                _refuse_wide(f"line {line}", len(names))
                if twice := [name for name in names if name and names.count(name) > 1]:
                    raise SuiteError(f"line {line} has two columns called {twice[0]}. Rename one.")
            elif any(cells[len(names) :]):
                raise SuiteError(
                    f"line {line} has {len(cells)} cells under {len(names)} headings. "
                    f"Put quotes around a cell that holds {delimiter!r}."
                )
            elif any(cells) and not _repeats(cells, names):  # files may be joined
                yield f"line {line}", dict(zip(names, cells, strict=False))
            line = skip + reader.line_num + 1
    except csv.Error:
        raise SuiteError(
            f'line {line} has a quote that is not closed where its cell ends. Inside quotes, write " as "".'
        ) from None


def _repeats(cells: list[str], names: list[str]) -> bool:
    return len(cells) >= len(names) and all(
        plain_name(c[:50]) == n for c, n in zip(cells, names, strict=False)
    )


def _refuse_wide(where: str, fields: int) -> None:
    if fields > MAX_FIELDS:
        raise SuiteError(
            f"{where} has {fields:,} fields, and the limit is {MAX_FIELDS}. Drop the unused ones."
        )


def _refuse_deep(text: str) -> None:
    depth = 0
    for bracket in re.finditer(r"[\[\]{}]", _STRING.sub("", text)):
        depth += 1 if bracket[0] in "[{" else -1
        if depth > MAX_NESTING:
            raise SuiteError(f"its values are nested more than {MAX_NESTING} deep. Flatten them.")


def _json_values(text: str) -> Iterator[tuple[int, Any]]:
    """One value after another, each with its line. Decimals stay as they are spelt."""
    decoder = json.JSONDecoder(strict=False, parse_float=str, parse_constant=lambda _: None)
    at, line = 0, 1
    while (gap := _BETWEEN.match(text, at)) and gap.end() < len(text):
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
        yield line, value
        line += text.count("\n", gap.end(), at)


def _json_records(text: str) -> Iterator[Record]:
    _refuse_deep(text)
    for line, value in _json_values(text):
        if isinstance(value, dict) and "prompt" not in value:
            value = next((value[key] for key in _LISTS if isinstance(value.get(key), list)), value)
        is_list = isinstance(value, list)
        for number, one in enumerate(value if is_list else [value], start=1):
            where = f"item {number}" if is_list else f"line {line}"
            if not isinstance(one, dict | str):
                raise SuiteError(f'{where} should be like {{"prompt": "…", "expected": "…"}}.')
            fields = {"prompt": one} if isinstance(one, str) else one
            _refuse_wide(where, len(fields))
            yield where, {plain_name(name): field for name, field in fields.items()}
