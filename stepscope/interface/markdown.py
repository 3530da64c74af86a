"""Pieces of Markdown for a pull request or a model card, in which other people's text stays text."""

import re
from collections.abc import Iterable, Sequence

from stepscope.interface.terminal import plain

_MARKUP = re.compile(r"[\\`*\[\]<>~&$#{}]|(?<![^\W_])_|_(?![^\W_])|^[-+](?!\d)|^=")
_NUMBERED = re.compile(r"^(\d+)([.)](?: |$))")
# GitHub makes links, mentions and emoji of these after it has read the escapes, so only a code span stops it.
_LINKED = re.compile(r"(?i)(\S*(?:://|www\.|@\w|#\d|\bGH-\d|:[\w+-]+:)\S*)")


def _one_line(words: str) -> str:
    return plain("↵".join(words.splitlines())).replace("\t", " ").encode(errors="replace").decode()


def code(words: str) -> str:
    """Put text in a code span that it cannot close."""
    line = _one_line(words)
    if not line.strip():
        return "(nothing)"
    fence = "`" * (1 + max(map(len, re.findall(r"`+", line)), default=0))
    padding = " " if "`" in line else ""
    return f"{fence}{padding}{line}{padding}{fence}"


def _escaped(words: str) -> str:
    words = _MARKUP.sub(r"\\\g<0>", words).replace("|", "&#124;")
    return _NUMBERED.sub(r"\1\\\2", words)


def text(words: str) -> str:
    """Escape text, so that it shows as it is, on one line."""
    pieces = _LINKED.split(_one_line(words).strip())  # every second one would become a link
    return "".join(code(piece) if place % 2 else _escaped(piece) for place, piece in enumerate(pieces))


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Lay out cells that are Markdown already."""

    def line(cells: Sequence[str]) -> str:
        # A table is cut into cells before anything else is read, so even a code span's bars need escaping.
        # A space of no width keeps a backslash in the text from cancelling ours.
        escaped = (cell.replace("\\|", "\\\u200b|").replace("|", "\\|") for cell in cells)
        return "| " + " | ".join(escaped) + " |"

    return "\n".join([line(headings), line(["---"] * len(headings)), *map(line, rows)])
