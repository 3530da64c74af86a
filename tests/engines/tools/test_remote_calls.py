"""Tools on their way to another server, and its calls on their way back."""

import json

import pytest

from engines import remote
from engines.events import Generate, Message, ToolCall
from engines.tools import remote as tools
from engines.tools.spelling import plain_call, tools_text

ASKED = Generate((Message("user", "Hi"),), kind="chat", tools=tools_text([{"name": "f"}, {"name": "g"}]))
CALLS = [{"name": "f", "arguments": {"a": 1}}, {"name": "g", "arguments": {}}]


def delta(arguments, name=None, **more):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **more}]}


def heard(*deltas):
    listener = remote.Listener("openai", ASKED, 99)
    for one in deltas:
        listener.hear(json.dumps({"choices": [{"delta": one}]}))
    listener.hear("[DONE]")
    return listener.finish()


@pytest.mark.parametrize(
    "deltas",
    [
        [
            delta("", "f", index=0, id="x"),
            delta('{"a"', index=0),
            delta(": 1}", index=0),
            delta("", "g", index=1),
        ],
        [delta('{"a": 1}', "f", index=0, id="x"), delta("{}", "g", index=0, id="y")],
        [delta({"a": 1}, "f"), delta({}, "g")],
    ],
    ids=["in pieces", "all numbered 0", "not numbered"],
)
def test_calls_are_gathered(deltas):
    called = heard({"content": "Wait."}, *deltas).called
    assert (called.text, list(map(plain_call, called.calls))) == ("Wait.", CALLS)


def test_a_call_that_was_cut_is_broken():
    called = heard(delta('{"a"', "f", index=0)).called
    assert (called.calls, called.is_broken) == ((), True)


def test_a_call_that_the_server_left_as_text_is_no_call_and_is_said_to_be_there():
    done = heard({"content": f"<tool_call>{json.dumps(CALLS[0])}</tool_call>"})
    assert (done.called.calls, done.notes) == ((), (tools.LEFT_AS_TEXT,))


def test_the_server_gets_the_tools_and_an_id_on_every_call_and_result():
    turns = (Message("assistant", "", tool_calls=(ToolCall("f"), ToolCall("g"))), *[Message("tool", "1")] * 2)
    body = remote.call("openai", Generate(ASKED.prompt + turns, kind="chat", tools=ASKED.tools), "m").body
    _, calling, *results = body["messages"]
    assert body["tools"] == json.loads(ASKED.tools)
    assert [one["tool_call_id"] for one in results] == [call["id"] for call in calling["tool_calls"]]
    assert len({one["tool_call_id"] for one in results}) == 2


def test_a_protocol_with_no_tools_says_so():
    assert remote.call("nanochat", ASKED, None).started.notes == (tools.NOT_SENT,)
