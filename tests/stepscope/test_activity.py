"""What a long command shows on stderr."""

import sys

import pytest

from stepscope.catalog.registry.schema import Entry
from stepscope.interface.activity import Activity
from stepscope.service.batch import Outcome, ReplyRequest


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def test_a_log_gets_a_line_now_and_then_with_the_time_left_at_the_pace_since_loading(capsys):
    clock = Clock()
    with Activity(clock) as activity:
        for clock.now, done in [(1, 0), (40, 10), (45, 20), (50, 30), (55, 40)]:
            activity.show("step 8: answering", done, 300)
        clock.now = 60
        activity.show("step \x1b[2J16: answering", 50, 60, may_grow=True)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert printed.err.splitlines() == [
        "step 8: answering",
        "step 8: answering (about 3 min left)",
        r"step \x1b[2J16: answering (at least 10 s left)",
    ]


def test_a_terminal_gets_one_line_that_is_redrawn_and_what_is_said_stays(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("FORCE_COLOR", "1")
    with Activity() as activity:
        activity.show("[red]step 8[/]: answering", 1, 2)
        activity.say("Found [this]")
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "[red]step 8[/]: answering" in printed.err
    assert "Found [this]\n" in printed.err
    assert printed.err.endswith("\x1b[2K")  # the line is erased


@pytest.mark.long
def test_stored_answers_of_a_batch_do_not_count_towards_its_pace(capsys):
    clock = Clock()

    class HalfStored:
        def run(self, work, on_change, on_progress):
            ((entry, requests),) = work
            outcome = Outcome(0, entry, requests, reused=50)
            for clock.now, answered in [(0, 50), (5, 60), (15, 70)]:
                outcome.answers = dict.fromkeys(requests[:answered])
                on_change(outcome)
            return [outcome]

    entry = Entry(id="m", label="M", source="x", run="r")
    Activity(clock).follow(HalfStored(), [(entry, map(ReplyRequest, map(str, range(100))))], "scoring")
    assert capsys.readouterr().err.splitlines()[-1] == "m: scoring (about 30 s left)"
