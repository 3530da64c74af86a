"""The spine, end to end: real models download, load and stream side by side, on the page and to gradio_client."""

import re
import shutil

import pytest
import yaml
from gradio_client import Client
from gradio_client.exceptions import AppError
from playwright.sync_api import expect

from scripts import llama_tools
from scripts.launching import App
from tests.support.browsing import choose, go, slide, spoken, unfold, visit
from tests.support.helpers import DEMO, until
from tests.support.hub_standin import HubStandin

BASE, CHAT = "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "What is the capital of France?"


@pytest.fixture(scope="module")
def hub(hub_model):
    with HubStandin() as hub:
        for repo in (BASE, CHAT):
            hub.add(repo, hub_model(repo))
        hub.add("someone/smol-GGUF", {"smol-q8_0.gguf": llama_tools.converted(CHAT)})
        hub.add("someone/gated", DEMO / "pretrain/checkpoint-0", gated=True)
        yield hub


@pytest.fixture(scope="module")
def app(hub, tmp_path_factory):
    folder = tmp_path_factory.mktemp("side")
    corrupt = shutil.copytree(DEMO / "pretrain", folder / "hidden-folder") / "checkpoint-0"
    (corrupt / "model.safetensors").write_bytes((corrupt / "model.safetensors").read_bytes()[:5000])
    entries = [
        {"id": "base", "source": f"hf://{BASE}", "kind": "completer"},
        {"id": "chat", "source": f"hf://{CHAT}", "kind": "chat"},
        {"id": "gguf", "source": "hf://someone/smol-GGUF/smol-q8_0.gguf", "kind": "chat"},
        {"id": "missing", "source": "hf://someone/nothing"},
        {"id": "gated", "source": "hf://someone/gated"},
        {"id": "corrupt", "source": str(corrupt)},
        {
            "id": "huge",
            "source": str(shutil.copytree(DEMO / "pretrain", folder / "huge") / "checkpoint-0"),
            "context": 9000000,
        },
    ]
    config = folder / "huge/checkpoint-0/config.json"
    config.write_text(config.read_text().replace('"n_positions": 256', '"n_positions": 9000000'))
    registry = {
        "version": 1,
        "selection": ["base", "chat", "gguf"],
        "runs": [{"id": "run", "checkpoints": entries}],
    }
    (folder / "registry.yaml").write_text(yaml.safe_dump(registry))
    env = {
        "HF_ENDPOINT": hub.url,
        "HF_HOME": folder / "hf",
        "HF_HUB_CACHE": folder / "hf",
        "STEPSCOPE_HOME": folder,
    }
    with App("--registry", folder / "registry.yaml", "--ram", "4GB", env=env) as app:
        yield app
    shutil.rmtree(folder)


def test_a_download_shows_its_bytes_and_can_be_cancelled(app, hub, page):
    hub.bytes_per_second = 4_000_000
    pane = visit(page, app).locator(".letter-C")
    pane.get_by_role("button", name="Load", exact=True).click()
    expect(pane.locator(".numbers")).to_contain_text("of 145 MB")
    expect(pane.locator(".numbers")).to_contain_text("left")
    pane.get_by_role("button", name="Cancel").click()
    expect(pane.locator(".loading")).to_be_hidden()
    until(lambda: not app.status()["resident"])
    hub.bytes_per_second = None


def test_three_kinds_of_model_answer_one_prompt_on_the_page(app, page):
    view = visit(page, app)
    expect(view.locator(".pane:visible")).to_have_count(3)
    unfold(view, "Settings")
    slide(view, "temperature", 0)
    slide(view, "max_tokens", 16)
    view.get_by_label("Your words").fill(QUESTION)
    go(view)
    expect(page.locator(".pane .ending")).to_have_count(3, timeout=300_000)

    base, chat, gguf = page.locator(".pane:visible").all()
    expect(base.locator(".given")).to_have_text(QUESTION)
    for pane in (chat, gguf):
        expect(pane.locator(".reply")).to_contain_text("Paris")
        pane.get_by_text("Exact prompt").click()
        expect(pane.locator(".exact")).to_contain_text(f"<|im_start|>user\n{QUESTION}<|im_end|>")
    expect(gguf.locator(".tags dl")).to_contain_text("llama.cpp · Q8_0")


def test_gradio_client_does_the_same(app):
    client = Client(app.url, verbose=False)
    job = client.submit(["base", "chat", "gguf"], QUESTION, 16, 0, api_name="/compare")
    base, chat, gguf = job.result()["results"]
    assert len(job.outputs()) > 2
    assert (base["prompt"], len(base["token_ids"]), base["finish_reason"]) == (QUESTION, 16, "length")
    assert "Paris" in chat["text"] and "Paris" in gguf["text"]
    assert chat["prompt"] == gguf["prompt"] and chat["prompt_tokens"] == gguf["prompt_tokens"]

    messages = [{"role": "user", "content": "My name is Ada."}, {"role": "assistant", "content": "Hello."}]
    messages.append({"role": "user", "content": "What is my name?"})
    assert "Ada" in client.predict("chat", messages, 16, 0, api_name="/chat")["text"]
    assert client.predict("gguf", api_name="/unload")["was_loaded"]
    assert {r["id"] for r in client.predict(api_name="/telemetry")["resident"]} == {"base", "chat"}
    assert client.predict("gguf", api_name="/load")["status"] == "resident"
    with pytest.raises(AppError, match="no model called"):
        client.predict(str(DEMO / "pretrain/checkpoint-0"), api_name="/load")


def test_a_model_that_cannot_run_says_why_in_its_pane(app, page):
    pane = visit(page, app).locator(".letter-A")
    for model, words in {
        "missing": "someone/nothing",
        "gated": "gated",
        "corrupt": "truncated",
        "huge": "too large",
    }.items():
        choose(pane, "Checkpoint in pane A", model)
        pane.get_by_role("button", name="Load", exact=True).click()
        expect(pane.locator(".body > .notice")).to_contain_text(words)
        expect(pane.locator(".body > .notice")).not_to_contain_text(re.compile("hidden-folder|HF_TOKEN|`"))
    assert "set HF_TOKEN" in app.output  # the owner is told
    go(page)
    expect(spoken(page)).to_contain_text("huge could not answer", timeout=300_000)
