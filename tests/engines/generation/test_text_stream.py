from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from engines.generation.reply import TextStream

LETTERS = "ab\né日🙂"


def streamed(data, cuts, stop=()):
    stream = TextStream(stop)
    edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    parts = [stream.feed(data[start:end]) for start, end in pairwise(edges)]
    return [*parts, stream.finish()], stream.stopped


@given(st.text(LETTERS), st.lists(st.integers(0, 200)))
def test_characters_come_whole_however_the_bytes_are_cut(text, cuts):
    parts, _ = streamed(text.encode(), cuts)
    assert "".join(parts) == text


@given(st.binary(), st.lists(st.integers(0, 200)))
def test_broken_bytes_read_as_they_would_all_at_once(data, cuts):
    assert "".join(streamed(data, cuts)[0]) == data.decode(errors="replace")


@given(
    st.text(LETTERS, max_size=40),
    st.lists(st.text(LETTERS, min_size=1, max_size=3), max_size=3),
    st.lists(st.integers(0, 200)),
)
def test_a_reply_ends_where_a_stop_string_first_completes(text, stop, cuts):
    expected, found = text, False
    for end in range(len(text) + 1):
        if ended := [string for string in stop if text[:end].endswith(string)]:
            expected, found = text[: end - max(map(len, ended))], True
            break
    parts, stopped = streamed(text.encode(), cuts, stop)
    assert ("".join(parts), stopped) == (expected, found)


def test_only_a_possible_stop_string_is_held_back():
    stream = TextStream(["\nUser:"])
    assert [stream.feed(piece) for piece in (b"Hi", b".\nUs", b"e it")] == ["Hi", ".", "\nUse it"]
