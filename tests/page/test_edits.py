import pytest

from stepscope.components.sync.edits import merge_text, merge_ticks


@pytest.mark.parametrize(
    ("was", "now", "current", "merged"),
    [
        ("hello", "hello!", "hello", "hello!"),  # nothing crossed it
        ("hello", "hellow", "", "w"),  # the message was sent
        ("hellow", "hellowo", "w", "wo"),
        ("hellowo", "hellow", "wo", "w"),
        ("hello", "b", "", "b"),  # all of it was typed over
        ("mine", "mine!", "An example", "mine!"),
    ],
)
def test_text_that_crossed_a_change_keeps_what_was_typed(was, now, current, merged):
    assert merge_text(was, now, current) == merged


def test_ticks_that_crossed_a_change_apply_to_the_new_list():
    assert merge_ticks(["a", "b"], ["b", "c"], ["a", "x"]) == ["x", "c"]
