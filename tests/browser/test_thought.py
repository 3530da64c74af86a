"""A model that thinks "hm" and then answers in Markdown, for programs and on the page."""

import openai
import pytest
from gradio_client import Client
from playwright.sync_api import expect

from scripts.launching import App
from tests.engines.test_thought import ANSWER, save_thinker
from tests.support.browsing import axe_findings, go, visit

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    with App(save_thinker(tmp_path_factory.mktemp("run"))) as app:
        yield app


def test_programs_get_the_thought_apart_and_can_turn_it_off(app):
    sdk = openai.OpenAI(base_url=f"{app.url}/v1", api_key="x", max_retries=0)
    asked = {"model": "thinker", "messages": HELLO, "temperature": 0}
    message = sdk.chat.completions.create(**asked).choices[0].message
    assert (message.reasoning_content, message.content) == ("hm", ANSWER)
    deltas = [c.choices[0].delta.model_dump() for c in sdk.chat.completions.create(**asked, stream=True)]
    joined = ["".join(delta.get(name) or "" for delta in deltas) for name in ("reasoning_content", "content")]
    assert joined == ["hm", ANSWER]
    reply = sdk.chat.completions.create(
        **asked, extra_body={"chat_template_kwargs": {"enable_thinking": False}}
    )
    assert (reply.choices[0].message.content, reply.usage.completion_tokens) == (ANSWER, 1)

    client = Client(app.url, verbose=False)
    chat = [*HELLO, {"role": "assistant", "content": "Yes"}]
    scored = client.predict(models=["thinker"], text=chat, api_name="/score")["results"][0]
    assert "".join(scored["tokens"][scored["start"] :]) == "Yes"
    client.close()


def test_the_page_folds_the_thought_and_formats_the_answer(app, page):
    view = visit(page, app, model="thinker")
    view.locator("textarea").first.fill("Hello")
    go(view)
    pane = view.locator(".chat").first
    expect(pane.locator(".markdown strong")).to_have_text("ok")
    expect(pane.locator(".markdown")).to_contain_text("<img src=x")
    expect(pane.locator(".thought p")).to_be_hidden()
    pane.get_by_text("Its thought").click()
    expect(pane.locator(".thought p")).to_have_text("hm")
    assert axe_findings(page, ".turn") == []
    pane.get_by_text("Raw text").click()
    expect(pane.locator(".reply")).to_be_visible()
    expect(pane.locator(".reply")).to_have_text(f"<think>hm</think>{ANSWER}")

    view.get_by_label("Think first").uncheck()
    view.locator("textarea").first.fill("Again")
    go(view)
    expect(pane.locator(".exact").nth(1)).to_contain_text(f"assistant\n{ANSWER}<turn>user\nAgain")
    expect(pane.locator(".thought")).to_have_count(1)
