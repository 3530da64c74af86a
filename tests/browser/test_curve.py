"""A real server and browser, on a run that is still training and on a repository of 150 branches."""

import gzip
import json
import re
import shutil

import httpx
import pytest
from playwright.sync_api import expect

from scripts.launching import App
from tests.support.browsing import after_any_pick, choose, unfold, visit
from tests.support.helpers import DEMO, until
from tests.support.hub_standin import HubStandin
from tests.support.visiting import client

OTHER = "step;loss;learning_rate\n1;7,5;0,1\n2;NaN;0,2\n3;6,5;0,3\n4;6,25;0,4\n"


def save(out, step):
    shutil.copytree(DEMO / f"pretrain/checkpoint-{step}", out / f"checkpoint-{step}")
    with (out / "metrics.jsonl").open("a") as log:
        log.writelines(
            json.dumps({"step": n, "loss": 900 / n, "lr": n / 1e5}) + "\n" for n in (step - 5, step)
        )


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    out, tokenizer = folder / "out", {path.name: path for path in DEMO.glob("pretrain/tokenizer*")}
    for step in (30, 100):
        save(out, step)
    for path in tokenizer.values():
        shutil.copy(path, out)
    with HubStandin() as hub:
        last = {path.name: path for path in DEMO.glob("pretrain/checkpoint-3000/*")}
        for branch in ("main", *(f"step{n}000" for n in range(1, 151))):
            hub.add("a/suite", last | tokenizer, revision=branch)
        env = {"HF_ENDPOINT": hub.url, "MODELS_DIR": folder / "models", "STEPSCOPE_HOME": folder / "home"}
        with App(out, "hf://a/suite", env=env) as app:
            yield app, out, hub


def lines(page):
    """The plot's named traces."""
    traces = page.evaluate(
        "[...document.querySelectorAll('.curve .plot')].flatMap(p => p.data ?? []).map(t => [t.name, t.x, t.y])"
    )
    return {name: list(zip(x, y, strict=True)) for name, x, y in traces if name}


def test_a_run_grows_on_the_open_page(served, page):
    app, out, _ = served
    page.goto(app.url)
    assert until(lambda: lines(page).get("checkpoints")) == [(30, 30), (100, 9)]
    save(out, 300)
    until(lambda: lines(page)["checkpoints"][-1] == (300, 3))
    expect(page.get_by_label("Checkpoint in pane B")).to_have_value(re.compile("step 100"))
    choose(page, "Checkpoint in pane A", "step 300")

    page.get_by_label("Checkpoint in pane B").click()
    page.get_by_label("Checkpoint in pane B").clear()
    page.keyboard.type("step 1,000", delay=20)  # Gradio filters at a key, so `fill` would not search
    expect(page.get_by_role("option")).to_have_count(3)
    httpx.post(f"{app.url}/load", json={"model": "out-30"}, timeout=120).raise_for_status()
    expect(page.locator(".residents")).to_contain_text("idle")
    expect(page.get_by_role("option")).to_have_count(3)  # another visitor's load has not undone the search


def test_a_dropped_log_overlays_with_its_gaps_for_its_sender_only(served, page):
    app = served[0]
    page.goto(app.url)
    until(lambda: lines(page))

    def drop(name, text):
        make = "([name, text]) => { const d = new DataTransfer(); d.items.add(new File([text], name)); return d }"
        page.dispatch_event(".curve", "drop", {"dataTransfer": page.evaluate_handle(make, [name, text])})

    drop("notes.txt", "no numbers")
    expect(page.locator(".curve .notice")).to_contain_text("Cannot read notes.txt as a training log")
    drop("mine.csv", OTHER)
    assert until(lambda: lines(page).get("mine.csv: on its practice text")) == [
        (1, 7.5),
        (2, None),
        (3, 6.5),
        (4, 6.25),
    ]
    assert [x for x, _ in lines(page)["gaps"]] == [2]
    drop("mine.csv", "step,loss\n20,300\n40,300\n90,300\n")
    until(lambda: "mine.csv (2): on its practice text" in lines(page))
    before = page.get_by_label("Checkpoint in pane B").input_value()
    page.locator(".curve .plot").scroll_into_view_if_needed()
    box = page.locator(".curve .js-line").last.bounding_box()
    page.mouse.click(box["x"] + 2, box["y"])
    after_any_pick(page)
    assert page.get_by_label("Checkpoint in pane B").input_value() == before

    page.evaluate("DataTransferItem.prototype.webkitGetAsEntry = () => ({ isDirectory: true })")
    drop("logs", "")
    expect(page.locator(".curve .notice")).to_contain_text("That is a folder")
    unfold(page, "Options")
    page.get_by_label("Overlay another run").click()
    page.get_by_role("option", name="Tiny Shakespeare").click()
    until(lambda: any("Shakespeare" in name for name in lines(page)))
    choose(page, "What to draw", "learning rate")
    until(lambda: {"out: lr", "mine.csv: learning_rate"} <= lines(page).keys())

    with page.context.new_page() as other:
        other.goto(app.url)
        assert not [name for name in until(lambda: lines(other)) if "mine" in name]


def test_one_of_150_branches_is_picked_and_only_then_downloaded(served, page):
    app, _, hub = served
    visit(page, app).get_by_label("Checkpoint in pane A").click()
    options = page.get_by_role("option").filter(has_text="suite")
    # More come as it scrolls.
    until(lambda: options.last.scroll_into_view_if_needed() or options.count() == 151)
    expect(options.nth(9)).to_contain_text("step 10,000")
    choose(page, "Checkpoint in pane A", "step 77,000")
    assert "model.safetensors" not in hub.downloaded()
    pane = page.locator(".letter-A")
    pane.get_by_role("button", name="Load", exact=True).click()
    expect(pane.get_by_role("button", name="Loaded")).to_be_visible()
    assert hub.downloaded().count("model.safetensors") == 1
    expect(pane).to_contain_text("their weights are identical")


def test_a_log_is_limited_after_it_is_unpacked_and_its_name_is_no_path(served):
    curve = client(served[0], "curve")
    curve.upload("Add your own log", "a.csv", gzip.compress(bytes(101_000_000), 1))
    assert "over the limit of 100 MB" in curve.wait()
    curve.upload("Add your own log", "../../b.csv", b"?")
    assert "Cannot read b.csv as" in curve.wait()
