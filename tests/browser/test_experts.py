import json
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from gradio_client import Client
from playwright.sync_api import expect

from engines.events import Score, Token
from scripts.launching import App
from stepscope.service import Service, Settings, make_ask
from tests.engines.experts.small import DESIGN
from tests.support import generated_moe
from tests.support.browsing import axe_findings, choose, go, tab_to, visit
from tests.support.helpers import DEMO
from tests.support.range_server import RangeServer
from tests.support.visiting import client

ANY_IMPACT = ("minor", "moderate", "serious", "critical")


@pytest.fixture(scope="module")
def site(small_moe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    giant = generated_moe.shards(replace(generated_moe.KIMI_STYLE, layers=61), "giant")
    with RangeServer(generated_moe.shards(DESIGN) | giant, 200e6) as server:
        checkpoints = {
            "demand": {"source": server.url, "expert_cache": "3MB"},
            "dense": {"source": DEMO / "pretrain" / "checkpoint-100"},
            "whole": {"source": small_moe},
            "other": {"source": generated_moe.write(replace(DESIGN, seed=1), folder / "other")},
            "narrow": {"source": generated_moe.write(replace(DESIGN, experts=8), folder / "narrow")},
            "giant": {
                "source": server.url.replace("generated.gguf", next(iter(giant))),
                "expert_cache": "1GB",
            },
        }
        listed = [{"id": name, "label": name.title(), **fields} for name, fields in checkpoints.items()]
        registry = {
            "version": 1,
            "selection": ["demand", "dense"],
            "runs": [{"id": "all", "checkpoints": listed}],
        }
        (folder / "registry.yaml").write_text(json.dumps(registry, default=str))
        with App("--registry", folder / "registry.yaml", env={"STEPSCOPE_HOME": folder}) as app:
            app.server, app.registry = server, folder / "registry.yaml"
            yield app


@pytest.fixture(scope="module")
def service(site):
    """The same models, asked directly."""
    with Service(Settings(registry=site.registry)) as service:
        yield service


def events(stream):
    return [event for batch in stream.batches() for _, event in batch]


def test_the_panel_shows_the_routes_that_the_reply_took(site, service, page):
    go(visit(page, site, model=["demand", "dense"], prompt="Hello", seed=3))
    expect(page.locator(".turn:not(.writing)")).to_have_count(2)
    card = page.locator(".routing")
    expect(card.get_by_role("heading")).to_have_text("A4 of 16 experts active")
    expect(page.locator(".no-experts .view")).to_have_text("B is a dense model: it has no experts.")
    written = events(service.compare([make_ask("demand", "Hello", {}, seed=3)]))
    routes = [list(map(list, event.experts)) for event in written if isinstance(event, Token)]

    def listed(route):
        return [f"Layer {row + 1}: {', '.join(map(str, picked))}" for row, picked in enumerate(route)]

    card.get_by_text("as a list").click()
    expect(card.locator("li")).to_have_text(listed(routes[-1]))
    token = page.locator(".pane").first.locator(".token:not(:empty)").nth(2)
    token.dispatch_event("click")
    expect(card.locator("li")).to_have_text(listed(routes[int(token.get_attribute("data-index"))]))

    card.locator("canvas").first.press("ArrowRight")
    count = sum(0 in route[0] for route in routes)
    expect(card.locator(".readout").first).to_contain_text(
        f"Layer 1, expert 0: {count} of {len(routes)} tokens"
    )
    expect(card.locator(".cache .key")).to_contain_text("11 in memory")
    assert not axe_findings(page, ".live-experts", ANY_IMPACT)

    by_id = {resident["id"]: resident["experts"] for resident in site.status()["resident"]}
    assert by_id["dense"]["has_experts"] is False
    assert (by_id["demand"]["last_token"], by_id["demand"]["counts"][0][0]) == (routes[-1], count)
    told = Client(site.url, verbose=False).predict(api_name="/telemetry")["resident"]
    assert {resident["id"]: resident["experts"] for resident in told} == by_id


def overlap(service, *texts):
    """Over the layers, the mean of the load that two texts have in common."""
    scored = (
        events(service.launch([(service.entry("whole"), Score(text, routes=True))]))[-1] for text in texts
    )
    routes = [np.array(one.experts) for one in scored]
    loads = [np.eye(DESIGN.experts)[one].mean(axis=(0, 2)) for one in routes]
    return np.minimum(*loads).sum(axis=1).mean()


def test_the_tab_compares_topics_prompts_and_checkpoints_and_shows_routing_live(site, service, page):
    page.set_viewport_size({"width": 390, "height": 800})
    view = visit(page, site, "experts")
    overlaps = view.locator(".verdict dd:not(.more)")
    choose(view, "Model", "Whole")
    go(view)
    expect(view.locator(".reading h2")).to_have_text(["Code", "Maths", "Prose"])
    texts = view.locator("textarea:visible").evaluate_all("boxes => boxes.map((box) => box.value)")
    wanted = [f"{overlap(service, *pair):.0%}" for pair in combinations(texts, 2)]
    assert overlaps.all_text_contents() == wanted
    assert overlap(service, "I like music", "I like musk") < 1  # the last token counts too
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert not axe_findings(page, "#tab-experts", ANY_IMPACT)

    view.get_by_label("Two prompts").check()
    expect(overlaps).to_have_count(0)
    for name in ("Prompt 1", "Prompt 2"):
        view.get_by_label(name).fill("The same <b>words</b>")
    go(view)
    expect(overlaps).to_have_text(["100%"])
    expect(view.locator(".by-token .text")).to_contain_text("<b>words</b")

    view.get_by_label("Two checkpoints").check()
    view.get_by_label("The text that both read").fill("A short text")
    choose(view, "and", "Other")
    go(view)
    expect(view.locator(".reading h2")).to_have_text(["Whole", "Other"])
    expect(overlaps).not_to_have_text(["100%"])
    for model, message in {
        "narrow": "Narrow has 3 layers of 8 experts",
        "dense": "Dense is a dense model",
    }.items():
        choose(view, "and", model.title())
        go(view)
        expect(view.get_by_role("alert")).to_contain_text(message)

    view.get_by_label("Live, as it writes").check()
    tab_to(page, view.get_by_role("button", name="Watch it write"))
    expect(view.locator(".go")).to_be_enabled()
    expect(view.get_by_role("listbox")).to_have_count(0)
    page.keyboard.press("Enter")
    expect(view.locator(".routing .caption")).to_contain_text("click any word")
    expect(view.locator(".ending")).to_be_visible()
    assert not axe_findings(page, "#tab-experts", ANY_IMPACT)


def test_a_very_large_model_waits_for_a_yes(site, page):
    pane, before = visit(page, site).locator(".letter-A"), site.server.bytes_sent
    choose(pane, "Checkpoint in pane A", "Giant")
    pane.get_by_role("button", name="Load", exact=True).click()
    expect(page.locator(".plan")).to_contain_text("It can run, but it cannot chat")
    expect(page.locator(".plan")).to_contain_text("Each token needs 6.94 GB of experts")
    page.get_by_role("button", name="Not now").click()
    expect(page.locator(".plan")).to_have_count(0)
    assert site.server.bytes_sent - before < 40e6
    assert "giant" not in [resident["id"] for resident in site.status()["resident"]]

    site.server.bytes_per_second = 5e6
    pane.get_by_role("button", name="Load", exact=True).click()
    page.get_by_role("button", name="Load it").click()
    expect(pane.locator(".loading")).to_contain_text("of 5.97 GB")
    pane.get_by_role("button", name="Cancel").click()
    expect(pane.locator(".loading")).to_be_hidden()


def test_a_text_past_the_limit_is_refused(site):
    tab = client(site, "experts")
    tab.fill("Code", "a" * 4001)
    tab.press("Compare routing")
    assert "limit is 4,000" in tab.words
