"""A server shows nothing of a private suite, although its owner has scored and reviewed with it."""

import json

import httpx
import pytest
from gradio_client import Client

from scripts.launching import App
from tests.stepscope.features.space.test_canaries import CANARY, SYSTEM_NOTICE, owners_folder


@pytest.fixture
def owner(tmp_path):
    yield from owners_folder(tmp_path)


def test_a_server_that_others_can_reach_shows_nothing_of_a_private_suite(owner, page):
    with App("--registry", owner / "registry.yaml", "--allowed-hosts", "proxy.example") as app:
        assert "The suite canary-name.jsonl stays private" in app.output
        assert SYSTEM_NOTICE in app.output
        for tab, words in (
            ("compare", "Once upon a time"),
            ("evaluate", "The starter test"),
        ):
            page.goto(f"{app.url}/?tab={tab}")
            page.get_by_text(words).locator("visible=true").first.wait_for()
            assert not CANARY.search(page.content().encode())
        for route in ("config", "status", "models", "metadata", "v1/models"):
            assert not CANARY.search(httpx.get(f"{app.url}/{route}").raise_for_status().content)
        page.goto("about:blank")
        client = Client(app.url, verbose=False, analytics_enabled=False)
        review = client.predict("mine", api_name="/review")
        client.close()
    assert review["finished"]
    assert not CANARY.search(json.dumps(review).encode())
