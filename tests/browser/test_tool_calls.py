"""A run that was trained to call tools, for programs and on the page."""

import json
import re
import threading
from urllib.parse import parse_qs

import httpx
import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion
from playwright.sync_api import expect

from engines.events import Message, ToolCall
from engines.tools.spelling import tools_text
from scripts.launching import App
from scripts.page_client import PageClient
from stepscope.catalog import Entry
from stepscope.components import share
from stepscope.components.surroundings import Surroundings
from stepscope.service import Answer, make_ask, remote
from stepscope.service.requests import to_generate
from tests.support.browsing import axe_findings, go, unfold, visit
from tests.support.tool_run import RUN, TOOLS

BOTH_QUAYS = [{"role": "user", "content": "Boats from the north quay and the old quay?"}]
SMALL_TALK = [{"role": "user", "content": "Who are you?"}]
SAILINGS = [("next_sailing", {"quay": "north"}), ("next_sailing", {"quay": "old"})]


@pytest.fixture(scope="module")
def app():
    with App(RUN / "out", "--suite", RUN / "suite.jsonl", "--threads", 1) as app:
        yield app


@pytest.fixture(scope="module")
def http(app):
    with httpx.Client(base_url=app.url, timeout=120) as client:
        yield client


@pytest.fixture(scope="module")
def ask(app):
    """Ask with the official client, whole and as a stream. The two must agree."""

    def ask(messages, **more):
        asked = {"model": "out-200", "messages": messages, "temperature": 0, "tools": TOOLS} | more
        whole = sdk.chat.completions.create(**asked)
        ChatCompletion.model_validate(whole.to_dict())
        state = ChatCompletionStreamState()
        for chunk in sdk.chat.completions.create(**asked, stream=True):
            state.handle_chunk(chunk)
        streamed = state.current_completion_snapshot.choices[0]
        choice = whole.choices[0]
        assert (streamed.message.content or "") == (choice.message.content or "")
        assert (calls(streamed), streamed.finish_reason) == (calls(choice), choice.finish_reason)
        return choice

    with openai.OpenAI(base_url=f"{app.url}/v1", api_key="x", max_retries=0) as sdk:
        yield ask


def calls(choice):
    return [
        (one.function.name, json.loads(one.function.arguments)) for one in choice.message.tool_calls or ()
    ]


def test_a_call_and_its_result_go_round(ask):
    question = [{"role": "user", "content": "When is the next boat from the old quay?"}]
    choice = ask(question)
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    assert calls(choice) == SAILINGS[1:]
    result = {"role": "tool", "tool_call_id": choice.message.tool_calls[0].id, "content": "18:00"}
    answer = ask([*question, choice.message, result])
    assert (answer.finish_reason, answer.message.content) == ("stop", "It leaves at 18:00.")


def test_parallel_calls_have_ids_of_their_own_and_can_be_turned_off(ask):
    choice = ask(BOTH_QUAYS)
    assert calls(choice) == SAILINGS
    assert len({one.id for one in choice.message.tool_calls}) == 2
    assert calls(ask(BOTH_QUAYS, parallel_tool_calls=False)) == SAILINGS[:1]


def test_tool_choice(ask):
    assert calls(ask(SMALL_TALK)) == []
    assert calls(ask(SMALL_TALK, tool_choice="required"))
    named = {"type": "function", "function": {"name": "next_sailing"}}
    assert calls(ask(SMALL_TALK, tool_choice=named))[0][0] == "next_sailing"
    assert calls(ask(BOTH_QUAYS, tool_choice="none")) == []


def test_a_call_that_is_cut_short_comes_as_text(ask):
    choice = ask(BOTH_QUAYS, max_tokens=3)
    assert (choice.finish_reason, calls(choice)) == ("length", [])
    assert choice.message.content.startswith("<tool_call>")


def test_another_server_gets_the_tools_and_its_calls_are_read(app):
    far = Entry(id="out-200", label="Far", run="r", source=app.url, remote="openai", kind="chat")
    asked = make_ask(far.id, BOTH_QUAYS, {"temperature": 0, "tools": TOOLS}, seed=0)
    answer = Answer(far.id)
    remote.run(far, to_generate(far, asked), answer.absorb, threading.Event())
    assert [(call.name, json.loads(call.arguments)) for call in answer.calls] == SAILINGS


def test_a_pane_shows_a_call_and_takes_its_result(app, page):
    view = visit(page, app, model=["out-base", "out-200"], temperature=0)
    box, pane = view.locator("textarea").first, view.locator(".chat").nth(1)
    box.fill("When is the next boat from the old quay?")
    go(view)
    expect(pane.locator(".call")).to_have_text("Asks to run next_sailing quayold")
    expect(pane).to_contain_text("Offered 3 tools")  # the suite's
    assert axe_findings(page, ".turn") == []

    view.get_by_label("Send as the tool's result").check()
    box.fill("07:30")
    go(view)
    expect(pane.locator(".turn").nth(1)).to_contain_text("It leaves at 07:30.")
    expect(pane.locator(".exact").nth(1)).to_contain_text("</tool_call><|im_end|>\n<|im_start|>tool\n07:30")

    unfold(view, "Settings")
    view.get_by_label("Tools").fill('[{"name": ')
    box.fill("Who are you?")
    go(view)
    expect(view).to_contain_text("The tools cannot be used: it is not valid JSON")
    view.get_by_label("Tools").fill('[{"name": "<img src=x>"}]')
    go(view)
    expect(pane.locator(".exact").nth(2)).to_contain_text("system\n<img src=x>: \n<|im_end|>")


def test_the_evaluate_tab_scores_calls(http):
    tab = PageClient(http, "evaluate")
    tab.press("Run the test")
    assert re.search(r"Calls when it should\D*45%\D*45%\D*100%\D*75%", tab.wait())


def test_a_link_writes_a_call_and_its_result_again_and_diff_gets_both(http):
    question = "When is the next boat from the old quay?"
    settings = {"temperature": 0, "tools": TOOLS[:1]}
    asked = [
        share.Asked(place=0, number=at, prompt=text, system="", settings=settings, is_result=at == 2)
        for at, text in enumerate([question, "18:00"], start=1)
    ]
    link = parse_qs(share.encode([("model", "out-200"), ("model", "out-300")], asked))
    tab = PageClient(http, "compare", **link)
    tab.press("Compare")
    assert "The tool's result18:00" in tab.wait()
    assert "Offered 1 tool " in tab.words

    call = Message("assistant", "", tool_calls=(ToolCall("next_sailing", '{"quay": "old"}'),))
    around = Surroundings(later=(call, Message("tool", "18:00")), tools=tools_text(TOOLS))
    assert Surroundings.from_link(around.for_link()) == around
    text = "It leaves at 18:00."
    diff = PageClient(
        http,
        "diff",
        model=["out-10", "out-200"],
        prompt=question,
        text=text,
        earlier=around.for_link(),
        start=1,
    )
    assert "comes with 2 other messages, and tools" in diff.wait()
    assert f"The answer “{text}”" in diff.words
