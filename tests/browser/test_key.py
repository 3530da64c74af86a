"""A page that is locked with a key."""

import json

import httpx
import pytest
from playwright.sync_api import expect

from scripts.launching import App
from tests.stepscope.api.test_locked import KEY
from tests.support.browsing import choose, opened
from tests.support.helpers import DEMO
from tests.support.model_standin import ModelStandin


@pytest.fixture
def app(tmp_path):
    with ModelStandin(endless=True) as far:
        toy = {"id": "toy", "source": str(DEMO / "pretrain/checkpoint-100")}
        endless = {"id": "endless", "source": far.url, "remote": "openai", "kind": "chat"}
        registry = {"version": 1, "runs": [{"id": "all", "checkpoints": [toy, endless]}]}
        (tmp_path / "registry.yaml").write_text(json.dumps(registry))
        with App("--registry", tmp_path / "registry.yaml", env={"STEPSCOPE_API_KEY": KEY}) as app:
            yield app


def test_a_visitor_enters_the_key_once_and_keeps_their_link(app, page):
    page.set_viewport_size({"width": 390, "height": 700})
    page.goto(f"{app.url}/?from=mail#here")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    for typed in ("wrong", KEY):
        page.get_by_label("Key").fill(typed)
        page.keyboard.press("Enter")
        if typed != KEY:
            expect(page.get_by_role("alert")).to_contain_text("not the key")
    opened(page, "compare")
    assert page.url.replace("&tab=compare", "").endswith("/?from=mail#here")
    choose(page, "Checkpoint in pane A", "endless")
    expect(page.get_by_text("which sends only text").first).to_be_visible()
    (cookie,) = page.context.cookies()
    assert cookie["httpOnly"] and KEY not in cookie["value"]
    headers = {"Cookie": f"{cookie['name']}={cookie['value']}", "Sec-Fetch-Site": "cross-site"}
    assert [httpx.get(app.url + path, headers=headers).status_code for path in ("/", "/status")] == [200, 401]

    # With a pass that no longer holds, the page says what it needs, and asks only once.
    wrong_keys = app.output.count("A wrong API key")
    page.context.add_cookies([cookie | {"value": "stale"}])
    expect(page.locator(".offline")).to_contain_text("This page needs its key again")
    page.get_by_label("Your words").press_sequentially("Is anyone there?", delay=200)
    assert app.output.count("A wrong API key") - wrong_keys <= 2  # a second request may have been on its way
    page.get_by_role("button", name="Reload").click()
    expect(page.get_by_label("Key")).to_be_visible()
