"""What Python draws, without a browser."""

import json
import logging
from dataclasses import replace

import numpy as np
import plotly.graph_objects as go
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engines.errors import UserError
from engines.events import Candidate, Done, Started, Token
from stepscope.components import curve, share, wording
from stepscope.components.markup import macros
from stepscope.components.turn import Turn, mark_parting, put_branch, switch_branch
from stepscope.curves import Log, LogSeries
from stepscope.features.evaluate import charts
from stepscope.features.report import report
from stepscope.service import Service, Settings, make_ask

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def service():
    with Service(Settings()) as service:
        yield service


def written(service, pieces, texts=None, model="demo-100", ending=""):
    turn = Turn(service, make_ask(model, "A", {}, seed=1), "A")
    turn.absorb(Started("A", 1))
    for at, piece in enumerate(pieces):
        chosen, other = Candidate(at, piece, -0.5), Candidate(400, b"\xf0\x9f", -2)
        turn.absorb(
            Token(at, texts[at] if texts else piece.decode(), chosen=chosen, alternatives=(chosen, other))
        )
    turn.absorb(Done("length", ending))
    return turn


def shown(turn):
    return [json.loads(line)[0] for line in turn.lines.splitlines()]


def test_text_that_was_held_back_goes_to_the_tokens_that_spell_it(service):
    turn = written(
        service,
        [b"a", b"\nX", b"y", b"\xf0\x9f", b"\x98\x80", b"\n"],
        ["a", "", "\nXy", "", "😀", ""],
        ending="\n",
    )
    assert shown(turn) == ["a", "\nX", "y", "", "😀", "\n"]
    assert "part\xa0of\xa0a\xa0symbol" in turn.card(3) and "\\x" not in turn.card(3)


@given(
    st.lists(st.tuples(st.binary(max_size=3), st.text("ab<\n", max_size=3)), min_size=1),
    st.text("ab", max_size=2),
)
def test_the_tokens_shown_always_add_up_to_the_reply(service, tokens, ending):
    turn = written(service, *zip(*tokens, strict=True), ending=ending)
    assert "".join(shown(turn)) == "".join(turn.texts) == turn.text


def test_replies_part_at_the_token_that_holds_the_first_other_character(service):
    turns = [written(service, pieces) for pieces in ([b"ab", b"cd"], [b"a", b"b", b"ce"], [b"abc"])]
    mark_parting(turns)
    assert [turn.parts_at for turn in turns] == [1, 2, None]
    mark_parting(same := [turns[0], written(service, [b"abcd"])])
    assert [turn.parts_at for turn in same] == [None, None]


def test_no_message_is_lost_by_picking_tokens_and_going_back(service):
    first, second = original = [written(service, [b"a", b"b"]) for _ in range(2)]
    turns = list(original)
    put_branch(turns, first, picked := first.forked(1, 400))
    assert (turns, picked.ask.reply_ids, picked.seed) == ([picked], (0, 400), 1)
    turns.append(later := written(service, [b"c"]))
    put_branch(turns, picked, again := first.forked(0, 400))
    switch_branch(turns, again)
    assert turns == [first, second]
    switch_branch(turns, first)
    assert turns == [picked, later]


def test_a_link_that_was_cut_short_says_so(service):
    asked = [share.Asked.of(0, written(service, [b"a"]))]
    packed = share.encode([], asked).removeprefix("replay=")
    assert share.replay_of({"replay": [packed]}) == asked
    with pytest.raises(UserError, match="cut short"):
        share.replay_of({"replay": [packed[:-12]]})
    asked[0].settings["max_tokens"] = -(10**9)
    with pytest.raises(UserError, match="changed"):
        share.replay_of({"replay": [share.encode([], asked).removeprefix("replay=")]})


def test_a_visitor_is_told_the_cause_and_the_owner_the_cure(caplog):
    message = "a/b is gated. Accept its terms on the Hub, and set HF_TOKEN to a token of that account."
    with caplog.at_level(logging.WARNING):
        assert wording.failure(message).startswith("a/b is gated. Try another checkpoint")
    assert caplog.messages == [message]
    assert wording.failure("It is in use. Try again.") == "It is in use. Try again."


def test_a_long_timeline_can_be_saved(service):
    turns = [written(service, [b" word"] * 1024) for _ in range(5)]
    html = report.render(service, "timeline", [[report.Card(str(n), turns) for n in range(9)]])
    assert html.count("> word</span>") == 9 * 5 * 1024


@pytest.mark.parametrize(
    "options", [curve.CurveOptions(), curve.CurveOptions(None, 0, True, True), curve.CurveOptions("lr")]
)
def test_the_figures_are_plotlys(service, options):
    plots, _ = curve.logged(service, ["demo"])
    odd = [
        LogSeries(name, role, "step", np.arange(3.0), np.array([2, np.nan, 0]))
        for name, role in (("loss", "train_loss"), ("lr", "other"))
    ]
    pins = [curve.Pin("demo-0", "A", "var(--pane-A)"), curve.Pin("demo-30", "2")]
    figures, _ = curve.figures([*plots, curve.Plot("<b>", Log("csv", tuple(odd)))], pins, options)
    scored = {
        "model": "m",
        "label": "",
        "run": "",
        "stage": "",
        "step": 1,
        "scores": {"x": {"value": 1, "low": None, "high": None}},
    }
    figures.append(charts.score_figure({"name": "x", "unit": "%"}, [scored]))
    assert len(figures) > 1 and all(go.Figure(figure).data for figure in figures)
    assert "NaN" not in json.dumps(figures)


def test_a_reply_whose_words_can_be_clicked_is_shown_as_tokens_even_if_it_has_formatting(service):
    turn = written(service, [b"A **bold", b"** word"], model="demo-chat-400")
    turn.started = replace(turn.started, is_chat=True)
    pane = macros("turn.html").pane
    assert 'class="rendered"' in pane([turn], "")
    assert 'class="rendered"' not in pane([turn], "", follows=True)
