"""What the page says while a run has nothing saved, or its check is still going."""

import re

import httpx
import pytest
from playwright.sync_api import expect

from scripts.launching import App
from tests.stepscope.pool.test_checks import altered, shift_keys
from tests.stepscope.pool.test_live_run import save
from tests.support import tiny
from tests.support.browsing import visit


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


def test_an_early_reply_says_so_everywhere_and_is_marked_when_the_check_fails(home, tmp_path, page):
    models = [altered(tmp_path / name, shift_keys) for name in ("one", "two")]
    tiny.edit(tmp_path / "two/config.json", layer_norm_epsilon=2e-5)
    with App(*models, env={"STEPSCOPE_HOME": home, "STEPSCOPE_CHECK": 1}) as app:
        reply = httpx.post(f"{app.url}/v1/completions", json={"model": "one", "prompt": "a"}, timeout=120)
        assert reply.headers["X-Stepscope-Check"] == reply.json()["telemetry"]["check"] == "being checked"
        visit(page, app)
        page.locator(".composer textarea").first.fill("ROMEO:")
        page.keyboard.press("Enter")
        expect(page.locator(".turn .notice").last).to_contain_text("failed its check", timeout=180_000)


def test_a_server_waits_in_an_empty_folder_and_no_other_model_stands_in(tmp_path, page):
    (run := tmp_path / "out").mkdir()
    with App(run) as app:
        assert app.status()["model"] is None
        refused = httpx.post(f"{app.url}/generate", json={"prompt": "a"})
        assert "No checkpoint has been saved yet" in refused.text
        page.goto(app.url)
        expect(page.get_by_text("has not saved a checkpoint yet")).to_be_visible()
        save(run, 30)
        expect(page.get_by_label("Checkpoint in pane A")).to_have_value(re.compile("^out, step 30 "))
        expect(page.get_by_text("has not saved a checkpoint yet")).to_be_hidden()
