"""From a file's bytes to clean lines, however it was saved or captured. It knows no log format."""

import re
from collections.abc import Iterator

from engines.io.files import decode
from stepscope.curves.series import LogError

CUT_SHORT = "The last line is cut short and is left out."
ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[(][A-Z])")
NUMBER = re.compile(r"[-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d*)?|\bnan\b|-?\binf\b", re.IGNORECASE)
STRAYS = str.maketrans("\xa0\u202f−", "  -", "\0\ufeff\u200b")
BLOCK = 1 << 18  # characters parsed at a time: enough to amortise Python's overhead, and still in cache


def clean_text(data: bytes) -> str:
    """Give a log's text without colours or stray characters. A progress bar's carriage return ends a line too."""
    text = decode(data)
    if text is None:
        raise LogError("it is a binary file and no TensorBoard event file. Give a JSON, CSV or text log.")
    return ESCAPES.sub("", text).translate(STRAYS)


def first_lines(text: str) -> list[str]:
    """Give enough of the start to recognise a format by."""
    return [line.strip() for line in text[:BLOCK].split("\n") if line.strip()][:200]


def blocks(text: str) -> Iterator[str]:
    """Give the text in runs of whole lines, without the newline between one run and the next."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + BLOCK)
        end = len(text) if end < 0 else end
        yield text[start:end]
        start = end + 1


def whole_lines(
    text: str, *, fixed_digits: bool = False, decimal_comma: bool = False
) -> tuple[str, list[str]]:
    """Give the text without a last line that stops in the middle of a number, and a note if there was one.

    Many whole files also lack the final newline, so the lines before have to show that something is missing.
    `fixed_digits` says that the format always prints the same number of decimals.
    """
    tail = text[-BLOCK:].replace(",", ".") if decimal_comma else text[-BLOCK:]
    *earlier, last = tail.split("\n")[-200:]
    if earlier and _is_cut(last, earlier, lines_needed=1 if fixed_digits else 8):
        return text[: -len(last)], [CUT_SHORT]
    return text, []


def _is_cut(last: str, earlier: list[str], lines_needed: int) -> bool:
    if last.count('"') % 2 or re.search(r"\d(\.|[eE][-+]?|[eE][-+]0)$", last[-5:]):
        return True
    if not last[-1:].isdigit():
        return False
    outline = NUMBER.sub("#", last)
    outlines = [NUMBER.sub("#", line.rstrip()) for line in earlier]
    alike = [line for line, other in zip(earlier, outlines, strict=True) if other == outline]
    if not alike:
        return any(other.startswith(outline) for other in outlines)
    usual = min(map(_decimals, alike))
    return len(alike) >= lines_needed and usual >= 2 and _decimals(last) < usual


def _decimals(line: str) -> int:
    """Count the characters after the point of the line's last number, an exponent included."""
    return len(NUMBER.findall(line)[-1].partition(".")[2])


def skipped(line_numbers: list[int]) -> list[str]:
    """Give the note that goes with leaving lines out, if any were."""
    if len(line_numbers) > 1:
        return [f"{len(line_numbers):,} lines cannot be read and are left out, from line {line_numbers[0]}."]
    return [f"Line {number} cannot be read and is left out." for number in line_numbers]
