"""The tensor-train example's gauges, on their way to a client and to the page."""

import json
import re
import shutil

import httpx
import pytest
import yaml
from playwright.sync_api import expect

from scripts.launching import ROOT, App
from tests.examples.test_tensor_train import EXAMPLE, PROBES
from tests.support.browsing import choose, go, visit


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    folder = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("example") / "copy")
    registry = yaml.safe_load((folder / "registry.yaml").read_text())
    registry["runs"].append(
        {
            "id": "plain",
            "checkpoints": [
                {"id": f"toy-{n}", "source": str(ROOT / f"assets/demo/pretrain/checkpoint-{n}")}
                for n in (0, 30)
            ],
        }
    )
    registry["selection"] = ["toy-0", "toy-30"]
    (folder / "registry.yaml").write_text(yaml.safe_dump(registry, sort_keys=False))
    with (folder / "model/modeling_tensor_train.py").open("a") as code:
        code.write(
            f"\nimport json, os\njson.dump(dict(os.environ), open({str(folder.parent / 'seen')!r}, 'w'))\n"
        )
    secrets = {"HF_TOKEN": "made-up-secret", "OTHER_API_KEY": "made-up-secret"}
    with App("--registry", folder / "registry.yaml", env=secrets) as running:
        running.seen = folder.parent / "seen"
        yield running


def test_clients_get_the_gauges_and_the_code_gets_no_secrets(app):
    body = {
        "model": "tensor-train",
        "messages": [{"role": "user", "content": "Who are you?"}],
        "temperature": 0,
    }
    reply = httpx.post(f"{app.url}/v1/chat/completions", json=body, timeout=300).json()
    assert reply["choices"][0]["message"]["content"] == "I am a small model whose rank changes as I write."
    telemetry = httpx.get(f"{app.url}/v1/telemetry").json()
    assert {name: reply["telemetry"][name] for name in PROBES}.items() <= telemetry.items()
    assert (telemetry["target_budget"], telemetry["vocab_size"], telemetry["num_layers"]) == (0.4, 256, 2)
    assert telemetry["active_tt_rank"] in (1, 2, 4, 8, 16)
    environment = json.loads(app.seen.read_text())
    assert environment["HF_HUB_OFFLINE"] == "1"
    assert "made-up-secret" not in environment.values()


def test_the_page_plots_them_once_a_model_has_them(app, page):
    view = visit(page, app)
    panel = page.locator(".probes")
    expect(panel).to_be_hidden()
    choose(view, "Checkpoint in pane A", "Tensor train, step")
    page.get_by_label("Your words").fill("Who are you?")
    go(view)
    expect(page.locator(".turn .ending")).to_have_count(2)
    expect(panel.locator("h3")).to_have_text([name.replace("_", " ") for name in PROBES])
    expect(panel.locator("[data-key=target_budget] li")).to_have_text(["A0.4"])
    expect(panel.locator(".place")).to_have_text(re.compile(r"Token (\d+) of \1"))
    line = panel.locator("[data-key=active_tt_rank] .trace path").get_attribute("d")
    assert len(set(re.findall(r"V([\d.]+)", line))) >= 2

    panel.get_by_role("slider").press("Home")
    expect(panel.locator(".place")).to_contain_text("Token 1 of")
    panel.get_by_role("slider").press("ArrowRight")  # the first token is the template's space
    expect(panel.locator(".place")).to_contain_text("Token 2 of")
    expect(panel.locator("mark")).to_have_text(page.locator(".turn .words").first.inner_text().strip()[0])
    choose(view, "Checkpoint in pane A", "toy-0")
    expect(panel).to_be_hidden()
