"""Our pieces in somebody else's Blocks, under a plain `launch()`."""

import os
import re
import subprocess
import sys
from contextlib import suppress

import gradio as gr
import httpx
from gradio_client import Client
from playwright.sync_api import expect

from scripts.launching import ROOT, free_port
from stepscope import ui
from stepscope.service import Service, Settings
from tests.support.browsing import choose, pins
from tests.support.helpers import until
from tests.support.visiting import click_curve


def test_the_example_has_its_own_theme_and_tab_and_our_pane_curve_and_diff(page, tmp_path):
    url, example = f"http://127.0.0.1:{(port := free_port())}", ROOT / "examples/blocks_app.py"
    env = os.environ | {
        "GRADIO_SERVER_PORT": str(port),
        "GRADIO_TEMP_DIR": str(tmp_path),
        "PYTHONPATH": str(ROOT),
    }

    def is_up():
        with suppress(httpx.TransportError):
            return httpx.get(url).is_success

    with subprocess.Popen([sys.executable, example], env=env, cwd=tmp_path) as app:
        try:
            until(is_up, 120)
            page.goto(url)
            expect(pins(page)).to_have_text(["A"])
            click_curve(page, page, 0.99)
            expect(page.get_by_label("Checkpoint")).to_have_value(re.compile("Toy, step 3,000"))
            choose(page, "Checkpoint", "Toy chat, step 400")
            for count, words in enumerate(("Who are you?", "Speak as ROMEO."), start=1):
                page.get_by_role("textbox", name="Prompt").fill(words)
                page.keyboard.press("Enter")
                expect(page.locator(".ending")).to_have_count(count)
            expect(page.locator(".exact").last).to_contain_text("Who are you?")
            page.locator(".reply .token", has_text="e").last.click()
            expect(page.locator(".token-card")).to_contain_text("Its likeliest choices")
            violet = page.evaluate("getComputedStyle(document.body).getPropertyValue('--primary-600')")
            assert (
                page.locator(".chat").evaluate("(chat) => getComputedStyle(chat).getPropertyValue('--own')")
                == violet
            )

            page.get_by_role("tab", name="Diff").click()
            page.get_by_role("button", name="Measure").click()
            expect(page.locator(".verdict")).to_contain_text("less surprised")
        finally:
            app.terminate()
    assert not list((ROOT / "stepscope").rglob("*.pyi"))
    assert example.read_text().partition("import sys")[2] in (ROOT / "docs/blocks.md").read_text()


def test_the_other_components_take_the_values_that_the_docs_name(demo_app):
    scored = Client(demo_app.url, verbose=False).predict(
        ["demo-0", "demo-3000"], "ROMEO: Ay", api_name="/score"
    )
    with Service(Settings()) as service, gr.Blocks() as demo:
        page = ui.Page(service)
        with page.tabs, gr.Tab("Mine", id="mine") as mine:
            heat, machine = ui.TokenHeatMap(scored), ui.Telemetry(lambda: service, every=1)
            assert ui.ExpertMap([]).value["html"] == ""
    assert "Toy, step 3,000" in heat.value["html"] and "of their cap" in machine.value["html"]
    assert page.tabs.children[-1] is mine and not demo.get_api_info()["unnamed_endpoints"]
