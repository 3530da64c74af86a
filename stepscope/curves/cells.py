"""Numbers as people and spreadsheets write them in a cell. Where a mark could mean two things, it asks."""

import math
import re
import unicodedata
from collections.abc import Sequence

from stepscope.curves import names
from stepscope.curves.series import LogError
from stepscope.curves.table import Table

MISSING = {"", "-", "--", "–", "—", "na", "n/a", "#n/a", "<na>", "null", "none", "nil", "no log", "\\n", "?"}
NOT_FINITE = {"#num!", "#div/0!", "∞", "-∞"}
WRAPPED = re.compile(r"(?:tensor|np\.float\d+)\(([^,()]+)(?:,.*)?\)|(.+?) ?%|'(.+)|=\"(.+)\"")
GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(?:(?:,\d\d)*[, '’]\d{3})+(?:\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(?:[. '’]\d{3})+(?:,\d*)?"),
}
FRACTION = re.compile(r"[-+]?\d*([.,])\d+(?:[eE][-+]?\d+)?|[-+]?[\d., '’]+[., '’]\d{3}([.,])\d{1,2}")
EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is a thousand in London and about one in Berlin


def number(cell: str, decimal: str = ".") -> float | None:
    """Read a cell's number. Give None if it says "no value", and raise ValueError if it is no number."""
    cell = unicodedata.normalize("NFKC", cell).strip()
    if cell.lower() in MISSING:
        return None
    if cell.lower() in NOT_FINITE:
        return math.nan
    wrapped = WRAPPED.fullmatch(cell)
    if wrapped:
        cell = wrapped[wrapped.lastindex or 0]
    if GROUPED[decimal].fullmatch(cell):
        cell = re.sub(rf"[^-+\d{decimal}]", "", cell)
    return float(cell.replace(decimal, "."))


def is_number(cell: str) -> bool:
    for decimal in ".,":
        try:
            return number(cell, decimal) is not None
        except ValueError:
            continue
    return False


def ungrouped(cell: str) -> str:
    return re.sub(r"[.,]", "", cell) if EITHER.fullmatch(cell.strip()) else cell


def add_texts(
    table: Table, name: str, rows: Sequence[int], texts: Sequence[str], decimal: str, unit: str
) -> None:
    """Add the numbers among `texts`. Anything else is an error only where the loss curve depends on it."""
    if names.is_counter(name):
        # A step may come with its total, as "10/60".
        texts = [re.sub(r"^(\d+) ?/ ?\d+$", r"\1", text) for text in texts]
    needed = names.is_needed(name) and any(re.search(r"\d", text) for text in texts)
    if not needed and not any(map(is_number, texts[:20])):
        return  # such as a date, or the name of a loss function
    found = {}
    for row, text in zip(rows, texts, strict=True):
        try:
            found[row] = number(text, decimal)
        except ValueError:
            if needed:
                raise LogError(
                    f"{unit} {row + 1} has {text!r:.40} for {name}. Write a number there, or leave it empty."
                ) from None
    numbers = {row: value for row, value in found.items() if value is not None}
    table.add(name, list(numbers), list(numbers.values()))


def decimal_marks(sample: dict[str, Sequence[str]], delimiter: str) -> dict[str, str]:
    """Find each column's decimal mark: the one that its own cells show, or else the one that the others show."""
    shown = {name: _marks_shown(texts) for name, texts in sample.items()}
    # A spreadsheet that could not read 6.0e-4 leaves it as it was, so that says less of other columns.
    plain = [text for texts in sample.values() for text in texts if "e" not in text.lower()]
    elsewhere = _marks_shown(plain) or set().union(*shown.values())
    # Spreadsheets separate with semicolons where the comma is taken for decimals.
    commas = any(
        "," in text for name, texts in sample.items() if not names.is_counter(name) for text in texts
    )
    by_delimiter = {","} if delimiter == ";" and commas else set()
    marks = {}
    for name, texts in sample.items():
        doubtful = [text for text in texts if "," in text and is_number(text)]
        candidates = shown[name] or elsewhere or by_delimiter
        marks[name] = min(candidates) if len(candidates) == 1 else "."
        settled = candidates == {","} or shown[name] == {"."}
        if doubtful and not settled and names.is_needed(name) and not names.is_counter(name):
            raise LogError(
                f'the comma in "{doubtful[0]}" under {name} could mark decimals or thousands. '
                "Save the file with decimal points and no thousands marks."
            )
    return marks


def _marks_shown(texts: Sequence[str]) -> set[str]:
    fractions = (FRACTION.fullmatch(text) for text in map(str.strip, texts) if not EITHER.fullmatch(text))
    return {found[1] or found[2] for found in fractions if found}
