"""A chat reply's Markdown as HTML that can do nothing: no raw HTML, no picture, and an address stays text."""

from functools import lru_cache

from markdown_it import MarkdownIt
from markupsafe import Markup

from stepscope.components.wording import visible

MAX_CHARACTERS = 50_000  # a longer reply stays plain

_parser = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])
_parser.disable(["link", "image", "autolink", "reference", "entity", "lheading"])
_PLAIN = {"paragraph_open", "paragraph_close", "inline", "text", "softbreak"}


@lru_cache(maxsize=256)
def formatted(text: str) -> Markup | None:
    """None for a text with no formatting, which is better shown as it is."""
    blocks = _parser.parse(visible(text)) if len(text) <= MAX_CHARACTERS else []
    if {one.type for block in blocks for one in (block, *(block.children or ()))} <= _PLAIN:
        return None
    for block in blocks:
        if block.type.startswith("heading"):  # a reply has no place in the page's outline
            block.tag, block.attrs = "p", {"class": "title"} if block.nesting > 0 else {}
        elif block.type == "fence":
            block.info = ""  # it would become a class name
    return Markup(_parser.renderer.render(blocks, _parser.options, {}))
