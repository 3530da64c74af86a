"""The one decoder, which logs, suites, registries, templates and scored texts all go through."""

import random

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from engines.io.files import decode
from stepscope.curves import read_log

PRINTABLE = st.characters(exclude_categories=("Cc", "Cs"), exclude_characters="\ufeff\ufffe")
WESTERN = ["café’s", "— “yes”.", "step,loss,note\n1,2.5,café’s\n", "What is 5 € in £?\t4\n"]


@settings(max_examples=300)
@given(st.text(PRINTABLE | st.sampled_from("\n\t\x1b")), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
@example("é año?" * 5, "utf-8")
@example("{{ m.content }}<｜end▁of▁sentence｜>", "utf-8")
@example("# coding: cp1252\né", "utf-8")
def test_unicode_is_never_taken_for_something_else(text, encoding):
    assert decode(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16-be"])
def test_text_with_no_mark_is_read(encoding):
    texts = [f"a {text}" * count for text in WESTERN for count in (1, 2, 500)]
    assert [decode(text.encode(encoding)) for text in texts] == texts


def test_the_first_character_decides_nothing():
    assert decode("… café’s".encode("cp1252")) == "… café’s"


def test_random_bytes_are_no_text():
    assert decode(random.Random(0).randbytes(500)) is None


def test_a_log_that_is_cut_inside_a_character_is_read(tmp_path):
    lines = "".join(f" 10%|█▏▍ |\riter {step}: loss 2.5\n" for step in (1, 2, 3))
    (tmp_path / "train.log").write_bytes(f"{lines} 20%|█".encode()[:-1])
    assert read_log(tmp_path / "train.log").series[0].x.tolist() == [1, 2, 3]
