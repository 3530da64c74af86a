"""No character of a reply vanishes or changes its meaning when it is formatted."""

import html
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepscope.components.markdown import formatted

LITERAL = [
    "The total is 2*3*4 = 24 seats.",
    "2**3**2 and 2 **3** 4 and a ** b ** c",
    "SELECT COUNT(*), t.* FROM `t` WHERE a*b > c*d",
    "Define __init__ and __repr__ in _the_ class.",
    "def f(*args, **kwargs): return g(**kwargs)",
    "pass **kwargs or char** argv",
    "    # the base",
    "# next",
    "## Load data",
    r"C:\Users\*.txt, \\server\_share\[1]\ and \(x\)",
    "ls **/*.py src/** ~/a~~b~~ *foo*",
    "&lt; &amp; <b>x</b> [a](b) ![c](d) <http://e>",
    "[1]: http://example.org",
    "5. five\n4. four\n3. three",
    "1945. The war ended.",
    "007) Bond",
    "- 5\n+ 3\n* 2",
    "> 3",
    ">>> 1 + 1",
    "---",
    "===",
    "~~~",
    "|x| + |y|",
    "a | b\n--|--\n1 | 2 | 3",
    "ends with a backslash\\",
    "``a`b``",
    "",
]
literal = st.sampled_from(LITERAL)
cell = st.sampled_from(["a*b*c", "__x__", r"C:\a", "1945.", "-", "`x`", "<b>", "2**3"])
rows = st.lists(st.lists(cell, min_size=2, max_size=2), min_size=1, max_size=3)
odd_row = st.sampled_from(["", "| 1 | 2 | 3 |", r"| a \| b |", "| `a|b` |", "| a || b |", "| 1 | 2"])


def shown(text):
    drawn = formatted(text)
    return text if drawn is None else html.unescape(re.sub(r"<[^>]*>", "", str(drawn)))


def table(cells, last):
    header, *body = (f"| {' | '.join(row)} |\n" for row in cells)
    written = f"{header}|---|:-:|\n{''.join(body)}{last}\n\n"
    return written, "".join(map("".join, cells)) + f"{last}\n\n"


# Each piece is what the model writes, and what a reader must then see.
pieces = st.one_of(
    literal.map(lambda text: (f"{text}\n", f"{text}\n")),
    literal.map(lambda text: (f"- **Note:** {text}\n", f"- Note: {text}\n")),
    literal.map(lambda text: (f"```py\n**x** {text}\n```\n", f"py**x** {text}\n")),
    st.builds(table, rows, odd_row),
)


@pytest.mark.long
@settings(max_examples=300)
@given(st.lists(pieces, max_size=5))
def test_only_fences_table_rules_and_the_stars_of_a_bold_phrase_leave_the_screen(parts):
    assert shown("".join(written for written, _ in parts)) == "".join(seen for _, seen in parts)


@given(st.lists(literal, max_size=4).map("\n".join))
def test_code_sums_and_paths_are_whole_at_every_moment_of_a_stream(text):
    for end in range(len(text) + 1):
        assert shown(text[:end]) == text[:end]


@pytest.mark.long
@given(st.lists(pieces, max_size=3))
def test_half_written_markup_hides_nothing_but_markup(parts):
    text = "".join(written for written, _ in parts)
    for end in range(len(text) + 1):
        assert re.sub(r"[\s`|*:-]", "", shown(text[:end])) == re.sub(r"[\s`|*:-]", "", text[:end])


@pytest.mark.parametrize(
    ("text", "drawn"),
    [
        ("It is **24**.", "<strong>24</strong>"),
        ("1. **Rest well**: sleep", "<strong>Rest well</strong>"),
        ("### Steps", '<p class="title">'),
        ("```\nx = 1", "<pre><code>x = 1"),
        ("| a | b |\n|---|---|\n| 1 | 2 |", "<td>2</td>"),
    ],
)
def test_plain_markup_is_formatted(text, drawn):
    assert drawn in formatted(text)


def test_markdown_can_fetch_and_run_nothing():
    html = formatted(
        '# A\n![x](http://a/b.png) [c](javascript:d) <script>e</script>\n```f" onclick="\ng\n```'
    )
    assert "<code>g" in html
    assert not any(word in html for word in ("<img", "<a", "<script", 'onclick="', "<h1"))
    assert formatted("Two plain\nlines.") is None
