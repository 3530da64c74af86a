import re

import httpx
import pytest

from scripts.launching import ROOT
from scripts.page_client import PageClient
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


def test_the_sync_layer_names_no_tab_and_knows_nothing_of_turns():
    files = [*ROOT.glob("stepscope/components/sync/*.py"), *ROOT.glob("assets/page/sync/*")]
    named = re.compile(r"""["'#.](compare|findings|timeline|diff|experts|evaluate|blind|shell)\b|\bTurn\b""")
    assert len(files) > 10
    assert [path.name for path in files if named.search(path.read_text())] == []


def test_an_event_that_comes_again_is_handled_once_and_its_changes_are_repeated(site):
    calls = []
    http = httpx.Client(base_url=site.url, timeout=60, event_hooks={"request": [calls.append]})
    tab = PageClient(http, "compare")
    tab.press("+ Add a pane")
    again = http.send(calls[-1]).json()  # as if the first answer had been lost
    classes = [change["value"] for change in again["changes"] if change["name"] == "elem_classes"]
    assert ["stage", "count-3"] in classes
    assert ["stage", "count-4"] not in classes
