"""Other people's text stays text in the Markdown that a command writes."""

import random

import pytest
from markdown_it import MarkdownIt

from stepscope.interface import markdown

PIECES = [
    *"`*_[]()<>|\\~&#!$-+=. \na1",
    "```",
    "<img src=x>",
    "![a](b)",
    "&amp;",
    "1. ",
    "@you",
    "http://a.b",
]
READER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def inlines(source):
    return [token.children for token in READER.parse(source) if token.type == "inline"]


def test_text_and_code_read_back_as_they_were_in_a_paragraph_and_in_a_table():
    dice = random.Random(0)
    for _ in range(300):
        words = "".join(dice.choices(PIECES, k=dice.randint(1, 9))) + "z"
        for written in (markdown.text(words), markdown.code(words)):
            assert READER.parse(written)[0].type == "paragraph_open"
            _, _, cell, beside = inlines(markdown.table(["a", "b"], [[written, "end"]]))
            assert beside[0].content == "end"
            for found in (cell, *inlines(written)):
                assert {token.type for token in found} <= {"text", "code_inline"}
                shown = "".join(token.content for token in found).replace("\u200b", "")
                assert shown.strip() == words.replace("\n", "↵").strip()


@pytest.mark.long
def test_what_github_would_link_or_notify_is_code():
    assert markdown.text("Ask @kim about #12 at www.a.b") == "Ask `@kim` about `#12` at `www.a.b`"
