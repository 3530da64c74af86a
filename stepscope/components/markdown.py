"""Format a chat reply for reading, without changing what it says.

A Markdown parser cannot be used for this. A reply is as often code, a sum or a path as it is Markdown, and a parser
reads `2*3*4` as 234, renumbers a countdown, and drops backslashes and table cells. So only three things that can
hardly be anything but markup are taken off the screen: the fences of a code block, the rules of a regular table, and
the asterisks around a bold phrase. Every other character stays where it was written, and no HTML, link or picture is
made from a reply.
"""

import re
from functools import lru_cache

from markupsafe import Markup, escape

from stepscope.components.wording import visible

MAX_CHARACTERS = 50_000  # a longer reply stays plain

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_FENCE = re.compile(r" *(?P<ticks>`{3,})(?P<language>[^`]*)")
_TABLE_RULE = re.compile(r":?-+:?")
_HEADING = re.compile(r"#{2,6} +\S")  # after a single "#" comes a comment in code as often as a title
_LIST_ITEM = re.compile(r" *(?:[-*+]|\d+[.)]) ")
_INLINE = re.compile(
    r"""
    (?P<code> (?<!`) `[^`\n]+` (?!`) )
    | (?<!\S) (?<![\d)]\ )                       # not a power, as in "2 **3** 4"
      \*\* (?P<bold> [^\W_] [^*`\n\\/]* )
      (?<=[\w.:!?%)]) \*\* (?=$|\s|[.,:;!?](?!\w))
    """,
    re.VERBOSE,
)

Block = tuple[Markup, int]  # its HTML, and the number of the line after it


@lru_cache(maxsize=256)
def formatted(text: str) -> Markup | None:
    """Return the reply as HTML, or None if it has nothing to format."""
    if len(text) > MAX_CHARACTERS:
        return None
    text = visible(text)
    lines = _LINE.findall(text)
    blocks = []
    at = 0
    while at < len(lines):
        html, at = _code_block(lines, at) or _table(lines, at) or (_line(lines[at]), at + 1)
        blocks.append(html)
    whole = Markup().join(blocks)
    return None if whole == escape(text) else whole


def _code_block(lines: list[str], start: int) -> Block | None:
    """Read the code block that opens at this line. One that is never closed runs to the end."""
    opening = _FENCE.fullmatch(lines[start])
    if not opening:
        return None
    end = start + 1
    while end < len(lines) and lines[end].strip() != opening["ticks"]:
        end += 1
    code = "".join(lines[start + 1 : end])
    if not code.strip():
        return None
    language = opening["language"].strip()
    label = Markup('<span class="language">{}</span>').format(language) if language else ""
    return Markup("<pre>{}<code>{}</code></pre>").format(label, code), end + 1


def _cells(line: str) -> list[str]:
    """Split a table's row into its cells. A line in which a "|" may be something else has none."""
    row = line.strip()
    if not (row.startswith("|") and row.endswith("|")) or "\\|" in row or "||" in row:
        return []
    cells = [cell.strip() for cell in row[1:-1].split("|")]
    if any(cell.count("`") % 2 for cell in cells):
        return []
    return cells


def _table(lines: list[str], start: int) -> Block | None:
    """Read the table that opens at this line. It ends before the first row that does not fit its header."""
    header = _cells(lines[start])
    if len(header) < 2 or start + 1 == len(lines):
        return None
    rules = _cells(lines[start + 1])
    if len(rules) != len(header) or not all(_TABLE_RULE.fullmatch(rule) for rule in rules):
        return None
    rows = [_row("th", header)]
    end = start + 2
    while end < len(lines) and len(_cells(lines[end])) == len(header):
        rows.append(_row("td", _cells(lines[end])))
        end += 1
    return Markup("<table>{}</table>").format(Markup().join(rows)), end


def _row(tag: str, cells: list[str]) -> Markup:
    drawn = [Markup("<{0}>{1}</{0}>").format(tag, _inline(cell)) for cell in cells]
    return Markup("<tr>{}</tr>").format(Markup().join(drawn))


def _line(line: str) -> Markup:
    if _HEADING.match(line):
        hashes, title = line.split(" ", 1)
        return Markup('<p class="title"><span>{}</span> {}</p>').format(hashes, _inline(title))
    if _LIST_ITEM.match(line):
        return Markup('<p class="item">{}</p>').format(_inline(line))
    return _inline(line)


def _inline(text: str) -> Markup:
    pieces = []
    at = 0
    for found in _INLINE.finditer(text):
        pieces.append(escape(text[at : found.start()]))
        pieces.append(_span(found))
        at = found.end()
    pieces.append(escape(text[at:]))
    return Markup().join(pieces)


def _span(found: re.Match[str]) -> Markup:
    if found["code"]:
        # The backticks stay, since they mean something in SQL and in a shell.
        return Markup("<code>{}</code>").format(found["code"])
    words = found["bold"]
    if words[0].islower() and " " in words:
        # It may be code that only looks like a bold phrase: "pass **kwargs or char** argv".
        return escape(found[0])
    return Markup("<strong>{}</strong>").format(words)
