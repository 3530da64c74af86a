"""A model that thinks "hm" and then answers in Markdown, through every interface."""

import openai
import pytest
from gradio_client import Client
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from engines.thought import parted
from scripts.launching import App
from stepscope.components.markdown import formatted
from stepscope.service import Service, Settings
from stepscope.suites.items import Item
from tests.evaluate.running import measure
from tests.support import tiny
from tests.support.browsing import axe_findings, go, visit

ANSWER = "**ok** <img src=x onerror=alert(1)>"
HELLO = [{"role": "user", "content": "Hello"}]
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}\n{{ m.content.split('</think>')[-1] }}<turn>{% endfor %}"
    "{% if add_generation_prompt %}assistant\n"
    "{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"
)


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    tok = tiny.tokenizer(chat_template=TEMPLATE)
    tok.add_special_tokens({"additional_special_tokens": ["<think>", "</think>"]})
    tok.add_tokens([ANSWER])
    model = tiny.scripted(tok, [260, *tok.encode("hm"), 261, 262, 259])
    return tiny.save(model, tmp_path_factory.mktemp("run") / "thinker", tok)


@pytest.fixture(scope="module")
def app(thinker):
    with App(thinker) as app:
        yield app


@pytest.mark.parametrize(
    ("reply", "prompt", "parts"),
    [
        ("<think>\nhm\n</think>\n\nok", "", ("hm", "ok", False)),
        ("hm</think>ok", "assistant\n<think>\n", ("hm", "ok", False)),
        ("<think>hm", "", ("hm", "", True)),
        ("Write <think> first", "", ("", "Write <think> first", False)),
        ("ok", "<think></think>", ("", "ok", False)),
    ],
)
def test_where_a_thought_ends(reply, prompt, parts):
    assert parted(reply, prompt) == parts


@given(
    st.lists(st.sampled_from(["<think>", "</think>", "<", "</th", " ", "\n", "a"]), max_size=8).map("".join)
)
def test_both_parts_only_grow(reply):
    whole = parted(reply)
    for cut in range(len(reply)):
        early = parted(reply[:cut], ended=False)
        assert whole.thought.startswith(early.thought) and whole.answer.startswith(early.answer)


def test_markdown_can_fetch_and_run_nothing():
    html = formatted(
        '# A\n![x](http://a/b.png) [c](javascript:d) <script>e</script>\n```f" onclick="\ng\n```'
    )
    assert "<code>g" in html
    assert not any(word in html for word in ("<img", "<a", "<script", 'onclick="', "<h1"))
    assert formatted("Two plain\nlines.") is None


def test_a_thought_is_not_graded(thinker):
    with Service(Settings(sources=(str(thinker),), threads=1)) as service:
        (result,) = measure(service, None, [Item("Hi", (ANSWER,))], None, batched=True)
    assert (result.thought, result.reply, result.ended) == ("hm", ANSWER, True)


@pytest.mark.slow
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
